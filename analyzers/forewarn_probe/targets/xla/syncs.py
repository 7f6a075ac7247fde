"""Calls for which the host needs a tensor's values, so that XLA must end its graph and run it."""

from __future__ import annotations

import re
import sys
from types import FrameType

from torch import Tensor

from forewarn_probe.run.places import is_user_file
from forewarn_probe.targets.common.eager import on_device
from forewarn_probe.targets.xla import arguments, table
from forewarn_probe.targets.xla.watch import Call, Step

_READS = {
    **dict.fromkeys(["__bool__", "is_nonzero", "cond"], "branch"),
    **dict.fromkeys(["item", "__int__", "__float__", "__complex__", "__index__"], "number"),
    **dict.fromkeys(["tolist", "numpy", "__array__"], "copy"),
    **dict.fromkeys(["__repr__", "__format__"], "text"),
}
_MOVES = ("cpu", "to", "type", "type_as", "as_tensor", "tensor")
_SIZED_BY_VALUES = (
    "nonzero", "masked_select", "bincount", "_unique", "_unique2", "unique_dim", "unique_consecutive",
    "unique_dim_consecutive",
)  # fmt: skip
# Frames that only pass a read on.
_GO_BETWEENS = re.compile(r"[/\\](forewarn_probe[/\\]|numpy[/\\]|torch[/\\](_tensor|overrides)\.py)")
_INDEXING = ("__getitem__", "__setitem__", "narrow")


def cause(call: Call) -> str | None:
    """`rules/recompiles.py` lists the causes."""
    first = call.args[0] if call.args else None
    if call.name in _READS:
        return _READS[call.name] if on_device(first) else None
    if call.name in _MOVES and on_device(first) and not isinstance(first, Tensor):
        return "number"
    if call.name in _MOVES and on_device(first) and isinstance(call.result, Tensor) and not on_device(call.result):
        return "copy"
    if call.name == "copy_" and not on_device(first) and on_device(call.args[1:]):
        return "copy"
    if any(on_device(arguments.masks(step.op, step.given)) for step in call.steps):
        return "mask"
    if any(map(_is_sized_by_values, call.steps)):
        return "size"
    if any(table.verdict(step.op) == "reads" for step in call.steps) and not _only_checks_on_cpu(call):
        return "bound" if call.name in _INDEXING else "inside"
    return None


def is_in_library() -> bool:
    """Whether a library's code, and not the user's own expression, makes the call that is under way."""
    frame: FrameType | None = sys._getframe()
    while frame and _GO_BETWEENS.search(frame.f_code.co_filename) and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame is None or not is_user_file(frame.f_code.co_filename)


def _is_sized_by_values(step: Step) -> bool:
    if step.op.name == "repeat_interleave":
        return step.given.get("output_size") is None
    return step.op.name in _SIZED_BY_VALUES


def _only_checks_on_cpu(call: Call) -> bool:
    """Given the number of classes, `one_hot` reads its labels to check them, but not on XLA."""
    return call.name == "one_hot" and (*call.args, call.kwargs.get("num_classes", -1))[1] != -1
