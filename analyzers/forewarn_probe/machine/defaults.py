"""The default dtype, device and grad mode, which each program has for itself."""

from __future__ import annotations

from typing import NamedTuple

import torch

from forewarn_probe.machine.gpu import constructors
from forewarn_probe.torch_compat import internals


class Defaults(NamedTuple):
    dtype: torch.dtype = torch.float32
    device: torch.device | None = None
    gpu_type: bool = False
    grad: bool = True


def current() -> Defaults:
    return Defaults(
        torch.get_default_dtype(), internals.default_device(), constructors.gpu_type_is_default, torch.is_grad_enabled()
    )


def restore(wanted: Defaults) -> None:
    torch.set_default_dtype(wanted.dtype)
    torch.set_grad_enabled(wanted.grad)
    constructors.gpu_type_is_default = wanted.gpu_type
    if wanted.device != internals.default_device():
        torch.set_default_device(wanted.device)
