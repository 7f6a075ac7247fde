"""Weights on disk or on the web. None are read: the code gets something to pass to `load_state_dict`."""

from __future__ import annotations

import dis
import os
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from torch import nn
from torch.nn.modules.module import _IncompatibleKeys

from forewarn_probe import doubts
from forewarn_probe.protocol import Doubt
from forewarn_probe.stand_ins.hooks import nothing, when_imported

_KIND = "checkpoint"
_UNPACKING = {dis.opmap["DICT_MERGE"], dis.opmap["CALL_FUNCTION_EX"]}
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_CONVERSIONS = ("call", "index", "int", "float", "neg", "fspath", "eq", "ne", "lt", "le", "gt", "ge")

_load = torch.load
_load_state_dict = nn.Module.load_state_dict
_listed: set[Doubt] = set()


class UnreadCheckpoint(dict[Any, Any]):
    """A file's contents, or any part of them. It has every key, and lists none.

    To list it is a guess. The doubt is withdrawn when the result only goes into `load_state_dict`.
    """

    def __init__(self, name: str) -> None:
        self._doubt = Doubt(_KIND, name)

    def __getitem__(self, key: Any, default: Any = None) -> UnreadCheckpoint:
        return UnreadCheckpoint(f"{self._doubt.subject}[{key!r}]")

    def __contains__(self, key: object) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        caller = sys._getframe(1)
        while caller.f_globals is globals() and caller.f_back:
            caller = caller.f_back
        # The probe looks through a function's variables too, and that steers nothing.
        if not caller.f_globals.get("__name__", "").startswith("forewarn_probe."):
            _listed.add(self._doubt)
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
    return UnreadCheckpoint(os.path.basename(str(name)))


def _torch_load(*args: Any, **kwargs: Any) -> Any:
    # The exporters use `torch.load` on what they have just saved.
    own = sys._getframe(1).f_globals.get("__name__", "").startswith(("torch._", "torch.export", "torch.onnx"))
    return (_load if own else unread)(*args, **kwargs)


def _take_weights(self: nn.Module, state_dict: Any, strict: bool = True, *args: Any, **kwargs: Any) -> Any:
    if isinstance(state_dict, UnreadCheckpoint):
        harmless = {state_dict._doubt}
    elif _listed or any(isinstance(each, UnreadCheckpoint) for each in getattr(state_dict, "values", list)()):
        harmless = _listed  # What was filtered from a checkpoint is a plain dictionary, and lacks its entries.
    else:
        return _load_state_dict(self, state_dict, strict, *args, **kwargs)
    for doubt in harmless:
        doubts.open_ledger().pop(doubt, None)
    names = ("missing_keys", "unexpected_keys")
    return _IncompatibleKeys(*([] if strict else UnreadCheckpoint(name) for name in names))


def _hub_load(repo_or_dir: Any, model: Any = "", *args: Any, **kwargs: Any) -> NoReturn:
    raise doubts.Unavailable(Doubt("hub", f"{repo_or_dir}: {model}"))


def install() -> None:
    vars(torch)["load"] = vars(torch.serialization)["load"] = _torch_load
    nn.Module.load_state_dict = _take_weights  # type: ignore[method-assign]
    vars(torch.hub).update(load=_hub_load, load_state_dict_from_url=unread)
    when_imported("torch.utils.model_zoo", lambda module: vars(module).update(load_url=unread))
    when_imported("safetensors.torch", lambda module: vars(module).update(load_file=unread, load_model=_load_model))
    when_imported("torchvision.models._api", lambda module: setattr(module.WeightsEnum, "get_state_dict", unread))
    when_imported(
        "timm.models._builder",
        lambda module: vars(module).update(load_pretrained=nothing, load_custom_pretrained=nothing),
    )
    when_imported("timm.models._factory", lambda module: vars(module).update(load_checkpoint=nothing))


def _load_model(model: nn.Module, filename: Any, strict: bool = True, *_: Any, **__: Any) -> Any:
    return _take_weights(model, unread(filename), strict)
