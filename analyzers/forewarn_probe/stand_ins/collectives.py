"""Keeps the list of a rank's collectives. What they would bring from the other ranks is a guess."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch import Tensor

from forewarn_probe.diagnosis import evidence
from forewarn_probe.engine import stages
from forewarn_probe.engine.hollow import marks
from forewarn_probe.engine.hollow.trees import leaves
from forewarn_probe.engine.missing import Missing
from forewarn_probe.protocol import Collective, Doubt
from forewarn_probe.runtime import doubts, patches, places
from forewarn_probe.torch_compat import internals

_OF_ONE_SIZE = ("all_reduce", "broadcast", "reduce")
_OF_TENSORS = (
    *_OF_ONE_SIZE, "all_gather", "all_gather_into_tensor", "all_to_all", "all_to_all_single", "barrier", "gather",
    "reduce_scatter", "reduce_scatter_tensor", "scatter",
)  # fmt: skip
_OF_OBJECTS = ("all_gather_object", "broadcast_object_list", "gather_object", "scatter_object_list")
_MOST = 2000


def install() -> None:
    for name in (*_OF_TENSORS, *_OF_OBJECTS, "recv"):
        patches.wrap(dist, name, functools.partial(_call, name))


def record(op: str, payload: str = "", is_certain: bool = True) -> None:
    own, frame = stages.current, next(places.user_frames(), None)
    own.is_cut |= len(own.collectives) >= _MOST
    is_news = len(own.collectives) < _MOST or all(each.op != op for each in own.collectives)
    if frame and is_news and (own.ranks or 1) > 1:
        is_certain = is_certain and all(each.kind == "cut" for each in evidence.here())
        own.collectives.append(Collective(places.Place.of(frame).span(), op, payload, is_certain, own.is_cut))


def _call(op: str, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if (stages.current.ranks or 1) == 1:
        return real(*args, **kwargs)
    given = inspect.signature(real).bind(*args, **kwargs).arguments
    tensors = leaves(list(given.values()), Tensor)
    if op != "recv" and given.get("group") in (None, dist.group.WORLD):
        sizes = (f"{each.numel():,} values of {each.dtype}" for each in tensors if op in _OF_ONE_SIZE)
        record(op, next(sizes, "").replace("torch.", ""))
    stages.current.has_received |= op != "barrier"
    if op in _OF_OBJECTS:
        return _receive_objects(op, given)
    result = real(*args, **kwargs)
    with internals.unobserved():
        for tensor in tensors:
            marks.add(tensor, marks.TAINTED)
    return result


def _receive_objects(op: str, given: dict[str, Any]) -> None:
    if op == "broadcast_object_list" and dist.get_rank() == (given.get("src") or 0):
        return
    doubts.note(Doubt("values", op))
    for name in ("object_list", "object_gather_list", "scatter_object_output_list"):
        if received := given.get(name):
            received[:] = [given.get("obj", Missing(Doubt("other-rank", op)))] * len(received)
