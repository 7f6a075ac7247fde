"""The initialisers that read their own values back, or visit a weight piece by piece."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from forewarn_probe.engine.hollow import internals, marks


@contextmanager
def shortened(small: int) -> Iterator[None]:
    originals = {name: getattr(torch.nn.init, name) for name in (internals.TRUNC_NORMAL, "sparse_")}
    for name, original in originals.items():
        setattr(torch.nn.init, name, _shorten(original, small))
    try:
        yield
    finally:
        for name, original in originals.items():
            setattr(torch.nn.init, name, original)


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
