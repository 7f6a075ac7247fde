"""A float32 batch norm in eval mode always converts, and costs a capture as much as five other layers."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from forewarn_probe.torch_compat.internals import unobserved

_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def is_plain(module: nn.Module) -> bool:
    if type(module) not in _NORMS or module.training or "forward" in vars(module):
        return False
    weights = (getattr(module, name) for name in ("weight", "bias", "running_mean", "running_var"))
    return all(each is not None and each.dtype == torch.float32 for each in weights)


def skip(norm: nn.Module, forward: object, /, input: Tensor) -> Tensor:
    with unobserved():
        usual = input.dtype == torch.float32 and type(input.shape[1]) is int and not norm.training
    if not usual:
        raise RuntimeError("a norm without its weights is needed after all")
    return input.clone()
