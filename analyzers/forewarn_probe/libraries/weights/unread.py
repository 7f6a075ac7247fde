"""What the code gets for weights that a check cannot see: something to pass to `load_state_dict`."""

from __future__ import annotations

import dis
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import torch

from forewarn_probe.diagnosis import evidence
from forewarn_probe.protocol import Doubt, DoubtKind
from forewarn_probe.run import context, doubts
from forewarn_probe.run.patches import nothing

_KIND: DoubtKind = "checkpoint"
_UNPACKING = {dis.opmap["DICT_MERGE"], dis.opmap["CALL_FUNCTION_EX"]}
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_CONVERSIONS = ("call", "index", "int", "float", "neg", "fspath", "eq", "ne", "lt", "le", "gt", "ge")

_listed: dict[Doubt, UnreadCheckpoint] = context.own({})
_withdrawn: list[tuple[doubts.Ledger, UnreadCheckpoint]] = context.own([])


class UnreadCheckpoint(dict[Any, Any]):
    """A file's contents, or any part of them. It has every key, and lists none.

    To list it is a guess. The doubt is withdrawn when the result only goes into `load_state_dict`.
    """

    latest = "a checkpoint"
    """The file that was last asked for. An error's text names only this class."""

    def __init__(self, name: str, why: Doubt | None = None) -> None:
        self._doubt = Doubt(_KIND, name)
        self._why = why
        """Why a file that exists was not read."""

    def __getitem__(self, key: Any, default: Any = None) -> UnreadCheckpoint:
        return UnreadCheckpoint(f"{self._doubt.subject}[{key!r}]", self._why)

    def __contains__(self, key: object) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        caller = sys._getframe(1)
        while caller.f_globals is globals() and caller.f_back:
            caller = caller.f_back
        # The probe looks through a function's variables too, and that steers nothing.
        if not caller.f_globals.get("__name__", "").startswith("forewarn_probe."):
            _listed[self._doubt] = self
            doubts.note(self._doubt)
        return iter(())

    def keys(self) -> Any:
        caller = sys._getframe(1)
        if caller.f_code.co_code[caller.f_lasti] in _UNPACKING:  # `Net(**saved["arguments"])`
            self._refuse()
        return _Keys(self)

    def items(self) -> Any:
        return list(self.__iter__())

    def __len__(self) -> int:
        return len(self.items())

    def __bool__(self) -> bool:
        return not self.items()

    def copy(self, *_: Any) -> UnreadCheckpoint:
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._doubt.subject}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        doubts.note(self._doubt)  # Native code may swallow the exception, and raise its own.
        raise doubts.Unavailable(self._doubt)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.copy_:
            return args[0]
        unread = next((each for each in args if isinstance(each, cls)), cls("a checkpoint"))
        return unread._refuse()


class _Keys:
    """`"model" in saved.keys()` lists nothing."""

    def __init__(self, owner: UnreadCheckpoint) -> None:
        self.owner = owner

    def __contains__(self, key: object) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        return iter(self.owner)

    def __len__(self) -> int:
        return len(self.owner)


def _complete(cls: Any) -> None:
    cls.get = cls.pop = cls.setdefault = cls.__getitem__
    cls.values = cls.items
    cls.state_dict = cls.__copy__ = cls.__deepcopy__ = cls.copy
    cls.update = cls.__setitem__ = cls.__delitem__ = nothing
    for name in (*_CONVERSIONS, *_OPERATORS, *(f"r{name}" for name in _OPERATORS)):
        setattr(cls, f"__{name}__", cls._refuse)


_complete(UnreadCheckpoint)


def unread(*args: Any, **kwargs: Any) -> UnreadCheckpoint:
    """Takes the place of any function that loads weights, from the file or address that it is given first."""
    source = next(iter([*args, *kwargs.values()]), None)
    name = source if isinstance(source, (str, os.PathLike)) else getattr(source, "name", "a checkpoint")
    UnreadCheckpoint.latest = os.path.basename(str(name))
    return UnreadCheckpoint(UnreadCheckpoint.latest)


def take_in(weights: object) -> UnreadCheckpoint | None:
    """The unread checkpoint that these weights are, or were filtered from. To have listed it is no doubt any more."""
    ledger = doubts.open_ledger()
    for doubt in [each for each in ledger if each in _listed]:
        del ledger[doubt]
        _withdrawn.append((ledger, _listed[doubt]))
    if isinstance(weights, UnreadCheckpoint):
        return weights
    if not isinstance(weights, Mapping):
        return None
    # What was filtered from one is a plain dictionary that lacks its entries, and one statement may make several.
    sources = [each for each in weights.values() if isinstance(each, UnreadCheckpoint)]
    sources += [each for owner, each in reversed(_withdrawn) if owner is ledger or not weights]
    sources += (
        [_listed[each] for doubt in evidence.here() if (each := replace(doubt, span=None)) in _listed]
        if _listed
        else []
    )
    return next(iter(sources), None)
