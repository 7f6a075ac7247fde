"""The one registry of what the probe has replaced in torch, in Python and in other libraries."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any

from forewarn_probe.run import context
from forewarn_probe.run.places import is_user_file

Member = tuple[Any, str, Any]
"""A module or a class, a name in it, and a value."""

_ABSENT = object()
_originals: dict[tuple[int, str], Member] = {}
_for_this_check = ExitStack()
context.on_reset(_for_this_check.close)


def put(owner: Any, **members: Any) -> None:
    """Replace members for the life of the process. A function keeps the attributes of the one that it replaces."""
    for name, value in members.items():
        _originals.setdefault((id(owner), name), (owner, name, vars(owner).get(name, _ABSENT)))
        setattr(owner, name, _like(inspect.getattr_static(owner, name, None), value))


def _like(original: Any, function: Any) -> Any:
    """Return a copy of `function` that passes for `original`: torch reads `__wrapped__` and `cache_clear`."""
    if isinstance(function, (classmethod, staticmethod)):
        return type(function)(_like(getattr(original, "__func__", original), function.__func__))
    if not isinstance(function, FunctionType) or not callable(original) or isinstance(original, type):
        return function
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy).update({name: getattr(original, name) for name in dir(original) if not name.startswith("__")})
    functools.update_wrapper(copy, original)
    vars(copy).update({name: value for name, value in vars(function).items() if name != "__wrapped__"})
    return copy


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
    stand_in = functools.partial(around, original)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return stand_in(*args, **kwargs)
        except TypeError as error:
            if not is_misuse(error, original, args, kwargs):
                raise
        return original(*args, **kwargs)

    put(owner, **{name: wrapper})


def for_the_user(module: Any, name: str, stand_in: Callable[..., Any]) -> None:
    """Replace a function for the calls that come from the user's files."""
    original = getattr(module, name)

    def choose(*args: Any, **kwargs: Any) -> Any:
        return (stand_in if is_user_file(sys._getframe(1).f_code.co_filename) else original)(*args, **kwargs)

    # A native function does not bind to an object, as a Python one does where a class holds it.
    put(module, **{name: choose if isinstance(original, FunctionType) else functools.partial(choose)})


def is_misuse(error: TypeError, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Return whether a stand-in has refused arguments that the original refuses too, and should in its own words."""
    if error.__traceback__ is None or error.__traceback__.tb_next:
        return False
    try:
        inspect.signature(original).bind(*args, **kwargs)
    except (TypeError, ValueError) as refusal:
        return isinstance(refusal, TypeError)
    return False


def redirect(function: Any, target: Callable[..., Any]) -> None:
    """Change a plain function itself, which also reaches the modules that have imported it by name."""

    def hand_on(*args: Any, _target: Any = None, **kwargs: Any) -> Any:
        return _target(*args, **kwargs)

    function.__code__, function.__defaults__, function.__kwdefaults__ = hand_on.__code__, None, {"_target": target}
