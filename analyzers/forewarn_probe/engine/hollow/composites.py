"""Functions that torch builds from other ops, where the parts alone would mislead the engine."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from forewarn_probe.run import doubts


def _one_hot(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if (args[1] if len(args) > 1 else kwargs.get("num_classes", -1)) == -1:
        return func(*args, **kwargs)
    # Given the number of classes, it reads the labels only to check them.
    try:
        with doubts.ledger() as noted:
            return func(*args, **kwargs)
    except Exception:
        doubts.inherit(noted)
        raise


def _max_pool1d(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Under any dispatch mode it takes the path meant for gradients, which keeps the input's layout."""
    result = func(*args, **kwargs)
    return result.contiguous() if isinstance(result, Tensor) and not result.requires_grad else result


HANDLERS = {F.one_hot: _one_hot, F.max_pool1d: _max_pool1d, torch.max_pool1d: _max_pool1d}
