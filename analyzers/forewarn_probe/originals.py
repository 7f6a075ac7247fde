"""Torch as it was before the probe patched it, for a tool that reads the code which it calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

Member = tuple[Any, str, Any]
"""A module or a class, a name in it, and a value."""

_ABSENT = object()
_before: list[tuple[Any, dict[str, Any]]] = []


def remember() -> None:
    cuda, backends = torch.cuda, torch.backends
    devices = [vars(torch)[name] for name in ("accelerator", "mps", "xpu") if name in vars(torch)]
    modules = [torch, torch.jit, nn.parallel, cuda, cuda.memory, cuda.nvtx, cuda.profiler, backends.cuda, *devices]
    classes = [nn.Module, nn.Parameter, nn.DataParallel, torch.Tensor, torch.autocast]
    _before[:] = _before or [(owner, dict(vars(owner))) for owner in (*modules, *classes)]


def replaced() -> list[Member]:
    """What has been replaced since, with its first value."""
    return [
        (owner, name, value)
        for owner, members in _before
        for name, value in members.items()
        if vars(owner).get(name, value) is not value and (callable(value) or isinstance(value, staticmethod))
    ]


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
