"""`torch.compile` changes no shape, and needs a compiler, a cache on disk and minutes."""

from __future__ import annotations

from typing import Any

import torch


def _compile(model: Any = None, **options: Any) -> Any:
    return _compile if model is None else model


def install() -> None:
    vars(torch)["compile"] = _compile
    module: Any = torch.nn.Module
    module.compile = lambda self, *args, **kwargs: None
