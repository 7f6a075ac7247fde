"""The cast that a wrapper in another precision makes of its inputs."""

from __future__ import annotations

from typing import Any

import torch

from forewarn_probe.torch_compat.internals import tree_map_only


def cast(tree: Any, dtype: torch.dtype) -> Any:
    return tree_map_only(torch.Tensor, lambda each: each.to(dtype) if each.is_floating_point() else each, tree)
