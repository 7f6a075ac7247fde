"""Torch as it was before the probe patched it, for a tool that reads the code which it calls."""

from __future__ import annotations

import torch
from torch import nn

from forewarn_probe.run import patches


def replaced() -> list[patches.Member]:
    """The members that a model's code may name, with their first values."""
    cuda, backends = torch.cuda, torch.backends
    devices = [vars(torch)[name] for name in ("accelerator", "mps", "xpu") if name in vars(torch)]
    modules = [torch, torch.jit, nn.parallel, cuda, cuda.memory, cuda.nvtx, cuda.profiler, backends.cuda, *devices]
    owners = set(map(id, [*modules, nn.Module, nn.Parameter, nn.DataParallel, torch.Tensor, torch.autocast]))
    return [
        (owner, name, value)
        for owner, name, value in patches.originals()
        if id(owner) in owners and (callable(value) or isinstance(value, staticmethod))
    ]
