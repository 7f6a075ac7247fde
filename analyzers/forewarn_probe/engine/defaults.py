"""The default dtype, device and grad mode. Call sites share one process, but each is a program with its own."""

from __future__ import annotations

from typing import NamedTuple

import torch

from forewarn_probe.engine.cuda import constructors
from forewarn_probe.engine.hollow import internals


class _Defaults(NamedTuple):
    dtype: torch.dtype = torch.float32
    device: torch.device | None = None
    gpu_type: bool = False
    grad: bool = True


program = ""
"""The file whose run is being acted."""
_left: dict[str, _Defaults] = {}


def switch_to(path: str) -> None:
    """Take up the defaults as that program left them, or as a new process has them."""
    global program
    now = _left[program] = _Defaults(
        torch.get_default_dtype(), internals.default_device(), constructors.gpu_type_is_default, torch.is_grad_enabled()
    )
    program, wanted = path, _left.get(path, _Defaults())
    torch.set_default_dtype(wanted.dtype)
    torch.set_grad_enabled(wanted.grad)
    constructors.gpu_type_is_default = wanted.gpu_type
    if wanted.device != now.device:
        torch.set_default_device(wanted.device)
