"""Gives a compiled model the keys that it really has, which start with `_orig_mod.`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from forewarn_probe.torch_compat import internals

_MARK = "_forewarn_compiled"
_state_dict = nn.Module.state_dict


class _Pair:
    """Kept in the model, so that a deep copy of a compiled model is a compiled one."""

    def __init__(self, model: nn.Module) -> None:
        self.original = model
        self.twin = object.__new__(type(model))
        object.__setattr__(self.twin, "__dict__", vars(model))


class _Original:
    def __get__(self, model: nn.Module | None, owner: type) -> Any:
        if model is None:
            return self
        if not _is_compiled(model):
            raise AttributeError("_orig_mod")
        return vars(model)[_MARK].original


def compiled(model: nn.Module) -> nn.Module:
    """The model under a second identity. It shares every attribute, and so runs and is recorded as the model."""
    if _MARK not in vars(model):
        vars(model)[_MARK] = _Pair(model)
        type(model)._orig_mod = _Original()  # type: ignore[attr-defined]
    twin: nn.Module = vars(model)[_MARK].twin
    return twin


def _is_compiled(model: nn.Module) -> bool:
    return _MARK in vars(model) and vars(model)[_MARK].twin is model


def _real_form(model: nn.Module) -> nn.Module:
    if not _is_compiled(model):
        return model
    wrapper = nn.Module()
    internals.children_of(wrapper)["_orig_mod"] = _real_form(vars(model)[_MARK].original)
    return wrapper


@contextmanager
def as_saved(model: nn.Module) -> Iterator[nn.Module]:
    """For a while, the model has the tree of modules that torch would give it."""
    undo = []
    model = _real_form(model)
    pending = [model]
    for owner in pending:
        for name, child in list(internals.children_of(owner).items()):
            if child is not None:
                pending.append(real := _real_form(child))
                if real is not child:
                    undo.append((owner, name, child))
                    internals.children_of(owner)[name] = real
    try:
        yield model
    finally:
        for owner, name, child in undo:
            internals.children_of(owner)[name] = child


def state_dict(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return _state_dict(_real_form(self), *args, **kwargs)
