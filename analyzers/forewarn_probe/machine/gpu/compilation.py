"""`torch.compile` changes no shape, and needs a compiler, a cache on disk and minutes."""

from __future__ import annotations

from typing import Any

import torch

from forewarn_probe.run import patches


def _compile(model: Any = None, **options: Any) -> Any:
    return _compile if model is None else model


def install() -> None:
    patches.put(torch, compile=_compile)
    patches.put(torch.nn.Module, compile=patches.nothing)
