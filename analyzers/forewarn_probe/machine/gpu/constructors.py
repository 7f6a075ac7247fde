"""Ways to make something on a GPU that name no `device=`: defaults, legacy types and checkpoints."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from forewarn_probe.engine.hollow import marks
from forewarn_probe.machine.gpu.placement import placed, wants_gpu
from forewarn_probe.run import context, patches
from forewarn_probe.torch_compat import internals

_LEGACY_TYPES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")

gpu_type_is_default = False
"""If so, `torch.Tensor(...)` is on the GPU, but no mode sees that call to mark its result."""
context.own_variables(globals(), "gpu_type_is_default")


class _LegacyType(type):
    """Such as `torch.cuda.FloatTensor`."""

    is_cuda = True

    @property
    def dtype(cls) -> Any:
        return getattr(torch, cls.__name__).dtype

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        return placed(getattr(torch, cls.__name__)(*args), True, args[0] if args else None)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Tensor) and value.dtype == cls.dtype and marks.is_on_gpu(value)


def install() -> None:
    for name in _LEGACY_TYPES:
        patches.put(torch.cuda, **{f"{name}Tensor": _LegacyType(f"{name}Tensor", (), {"__module__": "torch.cuda"})})
    _default_device()
    _default_type()
    _checkpoints()


def _default_device() -> None:
    """`with torch.device(...)` and `set_default_device` add their device beneath every other function mode."""
    original: Any = internals.DeviceContext.__torch_function__

    def __torch_function__(self: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # noqa: N807
        kwargs = kwargs or {}
        if func in internals.device_constructors() and kwargs.get("device") is None and wants_gpu(self.device):
            return placed(func(*args, **{**kwargs, "device": "cpu"}), True, args[0] if args else None)
        return original(self, func, types, args, kwargs)

    patches.put(internals.DeviceContext, __torch_function__=__torch_function__)


def _default_type() -> None:
    original = torch.set_default_tensor_type

    def set_default_tensor_type(kind: Any) -> None:
        global gpu_type_is_default
        name = f"torch.cuda.{kind.__name__}" if isinstance(kind, _LegacyType) else kind
        on_gpu = gpu_type_is_default = isinstance(name, str) and name.startswith("torch.cuda.")
        original(name.replace("cuda.", "") if on_gpu else kind)
        torch.set_default_device("cuda" if on_gpu else None)

    patches.put(torch, set_default_tensor_type=set_default_tensor_type)


def _checkpoints() -> None:
    def restore(storage: Any, location: str) -> Any:
        if not wants_gpu(location):
            return None
        marks.add_to_storage(storage, marks.GPU)
        return storage

    # The lowest number goes first, and torch's own start at 10.
    torch.serialization.register_package(0, lambda storage: None, restore)
