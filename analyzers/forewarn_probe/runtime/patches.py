"""The one registry of what the probe has replaced in torch, in Python and in other libraries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from forewarn_probe.runtime import context

Member = tuple[Any, str, Any]
"""A module or a class, a name in it, and a value."""

_ABSENT = object()
_originals: dict[tuple[int, str], Member] = {}
_for_this_check = ExitStack()
context.on_reset(_for_this_check.close)


def put(owner: Any, **members: Any) -> None:
    """For the life of the process."""
    for name, value in members.items():
        _originals.setdefault((id(owner), name), (owner, name, vars(owner).get(name, _ABSENT)))
        setattr(owner, name, value)


def put_for_this_check(owner: Any, **members: Any) -> None:
    _for_this_check.enter_context(swapped((owner, name, value) for name, value in members.items()))


def originals() -> list[Member]:
    """What `put` has replaced, with its first value."""
    return [member for member in _originals.values() if member[2] is not _ABSENT]


@contextmanager
def swapped(members: Iterable[Member]) -> Iterator[None]:
    undo = []
    try:
        for owner, name, value in members:
            undo.append((owner, name, vars(owner).get(name, _ABSENT)))
            setattr(owner, name, value)
        yield
    finally:
        for owner, name, value in reversed(undo):
            if value is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, value)


def nothing(*args: Any, **kwargs: Any) -> None:
    """Takes the place of a function whose work bears on no shape."""
