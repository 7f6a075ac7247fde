"""Run the CPU kernel on miniatures of its arguments, to learn what meta kernels get wrong: dtypes and layouts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from math import prod
from typing import Any

import torch
from torch import Tensor

from forewarn_probe.engine.hollow.operators import Operator
from forewarn_probe.engine.hollow.tensors import Spec, spec_of
from forewarn_probe.engine.hollow.trees import leaves, walk

# Complaints that shrinking cannot have caused.
_ABOUT_TYPES = re.compile(
    r"dtype|data ?type|scalar ?type|not implemented for|bool|floating|complex|can't be cast|without overflow"
    r"|same type|type \(|integral|integer",
    re.IGNORECASE,
)
# Two keeps every dimension's place in the layout. Eight leaves room for a window, and one always divides.
_CAPS = (2, 8, 1)
_LARGEST = 1 << 16


class Objection(Exception):
    """The CPU kernel will refuse these arguments, whatever the meta kernel says."""


def rehearse(op: Operator, args: Any, kwargs: dict[str, Any], specs: Any) -> Any:
    """The meta kernel's specs, corrected."""
    if not op.builtin or not (leaves(args, Tensor) or "size" in op.sizes):
        return specs
    for cap in _CAPS:
        try:
            # Whether an op is rehearsed depends on the memo, which must not change a run's random numbers.
            with _same_random_state() if op.random else nullcontext():
                result = op.func(
                    *[_shrunk(value, cap, name in op.sizes) for name, value in zip(op.slots, args)],
                    **{name: _shrunk(value, cap, name in op.sizes) for name, value in kwargs.items()},
                )
        except Exception as error:
            if _ABOUT_TYPES.search(str(error)):
                raise Objection from error
        else:
            return _corrected(specs, result)
    return specs


@contextmanager
def _same_random_state() -> Iterator[None]:
    state = torch.get_rng_state()
    try:
        yield
    finally:
        torch.set_rng_state(state)


def _shrunk(argument: Any, cap: int, is_size: bool) -> Any:
    def shrink(value: Any) -> Any:
        if isinstance(value, Tensor):
            return _miniature(value, cap)
        if isinstance(value, torch.Generator):
            return None
        return min(value, cap) if is_size and type(value) is int else value

    return walk(argument, shrink)


def _miniature(tensor: Tensor, cap: int) -> Tensor:
    """Zeros with the same order of dimensions, and gaps and repeats in the same places."""
    shape = [min(n, cap) for n in tensor.shape]
    if prod(shape) > _LARGEST:
        raise OverflowError
    stride, step, dense = [0] * len(shape), 1, 1
    for dim in _inner_first(tensor.shape, tensor.stride()):
        if actual := tensor.stride(dim):
            if tensor.shape[dim] > 1:
                step *= 1 if actual == dense else 2
                dense = actual * tensor.shape[dim]
            stride[dim] = step
            step *= max(shape[dim], 1)
    return torch.zeros(step, dtype=tensor.dtype, device="cpu").as_strided_(shape, stride)


def _inner_first(shape: Sequence[int], stride: Sequence[int]) -> list[int]:
    return sorted(range(len(shape)), key=lambda dim: (stride[dim], shape[dim] > 1, -dim))


def _packed(shape: Sequence[int], order: list[int]) -> tuple[int, ...]:
    stride, step = [0] * len(shape), 1
    for dim in order:
        stride[dim] = step
        step *= max(shape[dim], 1)
    return tuple(stride)


def _corrected(spec: Any, result: Any) -> Any:
    if type(spec) in (list, tuple) and len(spec) == len(result):
        return type(spec)(map(_corrected, spec, result))
    if not (isinstance(spec, Spec) and isinstance(result, Tensor)):
        return spec
    seen = spec_of(result)
    order = _inner_first(seen.shape, seen.stride)
    comparable = [n > 1 for n in spec.shape] == [n > 1 for n in seen.shape]
    if comparable and _packed(seen.shape, order) == seen.stride:
        return Spec(spec.shape, _packed(spec.shape, order), seen.dtype)
    return spec._replace(dtype=seen.dtype)
