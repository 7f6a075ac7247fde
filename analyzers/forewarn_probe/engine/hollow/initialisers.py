"""The initialisers that read their own values back, or visit a weight piece by piece."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from forewarn_probe.engine.hollow import marks
from forewarn_probe.run import patches
from forewarn_probe.torch_compat import internals


def shortened(small: int) -> AbstractContextManager[None]:
    init, norm = torch.nn.init, internals.NormBase
    members = [(init, name, _shorten(getattr(init, name), small)) for name in (internals.TRUNC_NORMAL, "sparse_")]
    return patches.swapped([*members, (norm, "__init__", _unobserved_if_small(norm.__init__, small))])


def _unobserved_if_small(build: Callable[..., None], small: int) -> Callable[..., None]:
    """A norm layer makes and fills five small tensors, and half of a ResNet's layers are norms."""

    @wraps(build)
    def build_norm(self: Any, num_features: Any, *args: Any, **kwargs: Any) -> None:
        plain = type(num_features) is int and 0 < num_features <= small and kwargs.get("device") is None
        with internals.unobserved() if plain and internals.function_modes() <= 1 else nullcontext():
            build(self, num_features, *args, **kwargs)

    return build_norm


def _fill(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Most of a build's ops give a weight its first values, and need none of the engine's care."""
    target: Any = args[0] if args else kwargs.get("tensor")
    plain = type(target) is torch.nn.Parameter and not internals.tracing_state() and target.is_cpu
    if not plain or any(isinstance(each, Tensor) for each in args[1:]):
        return func(*args, **kwargs)
    if marks.is_hollow(target) and func is torch.nn.init.kaiming_uniform_ and target.dim() > 1:
        return target
    if marks.is_tainted(target):
        return func(*args, **kwargs)
    with internals.no_dispatch_modes():
        return func(*args, **kwargs)


HANDLERS = dict.fromkeys((torch.nn.init.kaiming_uniform_, torch.nn.init.uniform_, Tensor.fill_, Tensor.zero_), _fill)


def _shorten(original: Callable[..., Tensor], small: int) -> Callable[..., Tensor]:
    @wraps(original)
    def initialise(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if tensor.numel() > small or marks.is_tainted(tensor):
            with torch.no_grad():
                tensor.normal_()
        if not marks.is_tainted(tensor):
            return original(tensor, *args, **kwargs)
        with internals.unobserved():  # A miniature meets the same checks.
            original(torch.empty([1] * tensor.dim(), dtype=tensor.dtype), *args, **kwargs)
        return tensor

    return initialise
