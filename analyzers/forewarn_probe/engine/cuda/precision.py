"""Reduced precision as a GPU has it: CUDA autocast, and the half kernels that the CPU lacks."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch import Tensor

from forewarn_probe.engine.hollow import marks
from forewarn_probe.engine.hollow.trees import call_with, leaves, walk
from forewarn_probe.runtime import context, patches

_REDUCED = {torch.float16, torch.bfloat16}
_ABOUT_PRECISION = re.compile(r"half|float16|dtype|scalar type|create a primitive", re.IGNORECASE)
_NO_KERNEL = re.compile(r"not implemented for|unsupported (d|data )?type|on CPU|create a primitive", re.IGNORECASE)
_autocast_was_on = False
context.own_variables(globals(), "_autocast_was_on")


def install() -> None:
    autocast: Any = torch.autocast
    original_init, original_enter, original_exit = autocast.__init__, autocast.__enter__, autocast.__exit__

    def init(self: Any, device_type: Any, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None) -> None:
        self.acted = device_type if device_type in ("cuda", "mps", "xpu") else None
        if self.acted:
            # CUDA takes float32 as a way to say "off", where the CPU warns.
            device_type, dtype = "cpu", dtype or torch.float16
            enabled = enabled and dtype in _REDUCED
        original_init(self, device_type, dtype, enabled, cache_enabled)

    def enter(self: Any) -> Any:
        global _autocast_was_on
        original_enter(self)
        if self.acted:
            _autocast_was_on |= torch.is_autocast_enabled("cpu")
            # No op looks at CUDA's own switches, but code may ask for them.
            self.outer = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
            _switch_cuda(torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu"))
        return self

    def leave(self: Any, *error: Any) -> Any:
        if self.acted:
            _switch_cuda(*self.outer)
        return original_exit(self, *error)

    patches.put(autocast, __init__=init, __enter__=enter, __exit__=leave)


def _switch_cuda(enabled: bool, dtype: torch.dtype) -> None:
    torch.set_autocast_enabled("cuda", enabled)
    torch.set_autocast_dtype("cuda", dtype)


def _operands(args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    return leaves([args, list(kwargs.values())], Tensor)


def gpu_would_accept(error: Exception, args: Any, kwargs: dict[str, Any]) -> bool:
    operands = _operands(args, kwargs)
    dtypes = {tensor.dtype for tensor in operands} & {torch.float32, *_REDUCED}
    if not _ABOUT_PRECISION.search(str(error)):
        return False
    # The two devices cast different ops, so from here on the dtypes may not be the GPU's.
    if _autocast_was_on and (len(dtypes) > 1 or (dtypes and torch.is_autocast_enabled("cpu"))):
        return True
    return bool(dtypes & _REDUCED and _NO_KERNEL.search(str(error)) and any(map(marks.is_on_gpu, operands)))


def in_float32(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call it again on widened operands. Any other fault is raised here."""
    operands = _operands(args, kwargs)
    wide = {id(tensor): tensor.float() for tensor in operands if tensor.dtype in _REDUCED}
    with torch.autocast("cpu", enabled=False):
        result = call_with(func, args, kwargs, lambda value: wide.get(id(value), value))
    for tensor in operands:
        if id(tensor) in wide and (result is wide[id(tensor)] or (func is Tensor.__setitem__ and tensor is args[0])):
            tensor.copy_(wide[id(tensor)])
            return None if result is None else tensor
    dtype = next(tensor.dtype for tensor in operands if tensor.dtype in (torch.float32, *_REDUCED))
    return walk(result, lambda value: value.to(dtype) if getattr(value, "dtype", None) is torch.float32 else value)
