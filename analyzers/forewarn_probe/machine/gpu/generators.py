"""A generator draws only on its own device. Those of the GPU are the CPU's underneath."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from forewarn_probe.engine import refusals
from forewarn_probe.engine.hollow import marks
from forewarn_probe.machine.gpu import placement
from forewarn_probe.run import patches
from forewarn_probe.torch_compat import internals

_Generator = torch.Generator


class _OnGpu(_Generator):
    asked_for = torch.device("cuda")

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.asked_for


class _Either(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        if not placement.wants_gpu(device):
            return _Generator(device)
        generator = _OnGpu()
        generator.asked_for = placement.some_gpu()
        return generator

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, _Generator)


def install() -> None:
    patches.put(torch, Generator=_Either("Generator", (), {"__module__": "torch"}))


def check(args: Any, kwargs: dict[str, Any]) -> None:
    """For a call that is given a generator."""
    source = next((each for each in (*args[:1], kwargs.get("tensor")) if isinstance(each, Tensor)), None)
    device = kwargs.get("device") or (internals.default_device() if source is None else None)
    if device is None and source is None and internals.function_modes():
        return  # `with torch.device(...)` has yet to name it.
    is_on_gpu = placement.wants_gpu(device) if device is not None else source is not None and marks.is_on_gpu(source)
    if is_on_gpu != isinstance(kwargs["generator"], _OnGpu) and not (source is not None and source.is_meta):
        refusals.refuse("cpu-generator" if is_on_gpu else "gpu-generator")
