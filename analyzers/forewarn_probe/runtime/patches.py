"""The one registry of what the probe has replaced in torch, in Python and in other libraries."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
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


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Have `around(original, ...)` called in place of a function or a method."""
    original = getattr(owner, name)
    put(owner, **{name: functools.wraps(original)(lambda *args, **kwargs: around(original, *args, **kwargs))})


def redirect(function: Any, target: Callable[..., Any]) -> None:
    """Change a plain function itself, which also reaches the modules that have imported it by name."""

    def hand_on(*args: Any, _target: Any = None, **kwargs: Any) -> Any:
        return _target(*args, **kwargs)

    function.__code__, function.__defaults__, function.__kwdefaults__ = hand_on.__code__, None, {"_target": target}
