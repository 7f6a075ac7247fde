"""What a name holds when the statement that was to set it could not run."""

from __future__ import annotations

import re
import sys
from typing import Any, NoReturn

from torch import nn

from forewarn_probe.engine.hollow.trees import leaves
from forewarn_probe.engine.lineage import running
from forewarn_probe.protocol import PLACEHOLDER, Doubt
from forewarn_probe.run import context, doubts, upcalls
from forewarn_probe.run.places import is_user_file, receiver, user_frames

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_ABSORBED = ("getitem", "setitem", "delitem", "neg", "invert", "abs", "round", "enter", "lt", "le", "gt", "ge")
_REFUSED = ("bool", "iter", "next", "len", "index", "int", "float", "fspath", "contains", "mro_entries", "array")
_spelled: dict[Doubt, int] = context.own({})
"""The number that stands for each doubt in the text of a missing value."""


class Supplier:
    """Makes a call all the same, with guesses for what is missing. Where it cannot, it gives `NotImplemented`."""

    def call_module(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], lack: Doubt) -> Any:
        return NotImplemented

    def call_op(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], lack: Doubt) -> Any:
        return NotImplemented


supplier = Supplier()


class Missing:
    """What is computed from it is missing too, so that the rest of a statement still runs. A model may not use it."""

    def __init__(self, doubt: Doubt) -> None:
        object.__setattr__(self, "_doubt", doubt)

    def _absorb(self, *_: Any, is_called: bool = False) -> Missing:
        frame = sys._getframe(1)
        while frame.f_globals is globals() and frame.f_back:
            frame = frame.f_back
        if (
            not is_user_file(frame.f_code.co_filename)
            or in_a_model()
            or not upcalls.use_missing(doubt_of(self), frame, is_called)
        ):
            self._refuse()
        return self

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        doubts.note(doubt_of(self))  # Native code may swallow the exception, and raise its own.
        raise doubts.Unavailable(doubt_of(self))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Missing:
        return self._absorb(is_called=True)

    def __getattr__(self, name: str) -> Missing:
        # Python, libraries and the probe all look for attributes that an object need not have.
        if not is_user_file(sys._getframe(1).f_code.co_filename):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute {name!r}")
        return self._absorb()

    def __setattr__(self, name: str, value: object) -> None:
        self._absorb()

    def __eq__(self, other: object) -> Any:
        return self._absorb() if is_user_file(sys._getframe(1).f_code.co_filename) else self is other

    __hash__ = object.__hash__

    def __exit__(self, *_: object) -> None:
        return None

    def __format__(self, _: str = "") -> str:
        doubts.note(doubt_of(self))
        return repr(self)

    __str__ = __format__

    def __repr__(self) -> str:
        return f"{PLACEHOLDER}{_spelled.setdefault(doubt_of(self), len(_spelled))}_"

    def __deepcopy__(self, _: object = None) -> Missing:
        return self

    __copy__ = __deepcopy__

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first = leaves([args, kwargs], cls)[0]
        result = supplier.call_op(func, getattr(func, "__name__", ""), args, kwargs or {}, doubt_of(first))
        return first._refuse() if result is NotImplemented else result


# Python's own errors name the type.
Missing.__name__ = Missing.__qualname__ = PLACEHOLDER
for _name in (*_ABSORBED, *_ARITHMETIC, *(f"r{each}" for each in _ARITHMETIC)):
    setattr(Missing, f"__{_name}__", Missing._absorb)
for _name in _REFUSED:
    setattr(Missing, f"__{_name}__", Missing._refuse)


def doubt_of(missing: Missing) -> Doubt:
    doubt: Doubt = vars(missing)["_doubt"]
    return doubt


def behind(text: str) -> Doubt | None:
    """Return the doubt of a missing value that has found its way into this text, such as an error's or a path."""
    if (found := re.search(rf"{PLACEHOLDER}(\d*)", text)) is None:
        return None
    return next((doubt for doubt, number in _spelled.items() if str(number) == found[1]), Doubt("left-out", ""))


def in_a_model() -> bool:
    """Whether a module is being called or built. Half of that would pass for the whole."""
    builders = (frame for frame in user_frames() if frame.f_code.co_name == "__init__")
    return bool(running) or any(isinstance(receiver(frame), nn.Module) for frame in builders)
