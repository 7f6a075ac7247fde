"""Ops that torch-xla lowers only for some arguments. The conditions are those of its `aten_xla_type.cpp`."""

from __future__ import annotations

from typing import Any

import torch

from forewarn_probe.engine.hollow.operators import Operator

_SEEDED = ("bernoulli", "exponential", "multinomial", "normal", "random", "uniform", "rand", "randn", "randint")


def refused(op: Operator, given: dict[str, Any]) -> str | None:
    """Why the op goes to the CPU with these arguments."""
    name = op.family
    if name in ("_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "adaptive_max_pool2d"):
        wanted = given["output_size"]
        for size, pooled in zip(given["self"].shape[-len(wanted) :], wanted):
            if pooled and size % pooled:
                return f"the input size {size} is no multiple of the output size {pooled}"
    if name in ("max_pool2d_with_indices", "max_pool3d_with_indices") and _is_dilated(given["dilation"]):
        return "dilation is not lowered"
    if name.removesuffix("_like") in _SEEDED and given.get("generator") is not None:
        return "a `generator` is not lowered"
    if name == "multinomial" and not given["replacement"] and given["num_samples"] != 1:
        return "several samples without replacement are not lowered"
    if name == "addmm" and (given["alpha"] != 1 or given["beta"] != 1):
        return "`alpha` and `beta` must be 1"
    if name == "cumprod" and _accumulates_in_int64(given):
        return "integers are not lowered"
    if name == "_linalg_eigh" and not given["compute_v"]:
        return "eigenvalues without their vectors are not lowered"
    if name == "linalg_inv_ex" and given["check_errors"]:
        return "`check_errors` is not lowered"
    if name == "norm" and given.get("p") == 0:
        return "the 0-norm is not lowered"
    if name == "randperm" and isinstance(given["dtype"], torch.dtype) and given["dtype"] != torch.int64:
        return "only int64 is lowered"
    if name == "scatter" and given.get("reduce", "add") != "add":
        return f"the reduction `{given['reduce']}` is not lowered"
    if name == "scatter_reduce" and given["reduce"] == "mean":
        return "the reduction `mean` is not lowered"
    if name == "scatter_reduce" and not given["include_self"]:
        return "`include_self=False` is not lowered"
    return _bag(given) if name == "_embedding_bag_forward_only" else None


def masks(op: Operator, given: dict[str, Any]) -> list[torch.Tensor]:
    """The masks among an op's indices. XLA turns each into positions with `nonzero`."""
    indices = given["indices"] if op.takes_indices else ()
    return [index for index in indices if index is not None and index.dtype in (torch.bool, torch.uint8)]


def _is_dilated(dilation: int | list[int]) -> bool:
    return any(step != 1 for step in ([dilation] if isinstance(dilation, int) else dilation))


def _accumulates_in_int64(given: dict[str, Any]) -> bool:
    dtype = given["self"].dtype
    return given["dtype"] == torch.int64 if given["dtype"] else not (dtype.is_floating_point or dtype.is_complex)


def _bag(given: dict[str, Any]) -> str | None:
    if given["mode"] == 1:
        return "the mode `mean` is not lowered"
    if given["scale_grad_by_freq"] or given["sparse"] or given["padding_idx"] != -1:
        return "`padding_idx`, `sparse` and `scale_grad_by_freq` are not lowered"
    return None
