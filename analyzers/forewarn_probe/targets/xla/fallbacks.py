"""Whether XLA hands a call, or a part of it, to the CPU."""

from __future__ import annotations

from typing import NamedTuple

from forewarn_probe.engine.hollow import internals
from forewarn_probe.engine.hollow.operators import operator_of
from forewarn_probe.targets.xla import arguments, table
from forewarn_probe.targets.xla.watch import Call, Step, on_device

# Of these ops XLA lowers other modes, so it is the argument that the user can change.
_MODES = {
    "upsample_bicubic2d": "the mode `bicubic` is not lowered",
    "upsample_linear1d": "the mode `linear` is not lowered",
    **dict.fromkeys(["upsample_nearest1d", "upsample_nearest3d"], "the mode `nearest` is lowered only for images"),
    **{f"_upsample_nearest_exact{rank}d": "the mode `nearest-exact` is not lowered" for rank in (1, 2, 3)},
    **dict.fromkeys(["_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"], "`antialias` is not lowered"),
}
# Their bodies run where no mode sees them.
_OPAQUE = ("while_loop", "scan", "associative_scan", "map_impl", "flex_attention")


class Fallback(NamedTuple):
    op: str
    reason: str | None


def judge(call: Call, training: bool) -> tuple[Fallback | None, list[str]]:
    """The call's first fallback, or else those of its ops that the table does not know."""
    if call.name == "one_hot":  # Torch checks the labels with ops of its own, but not on XLA.
        return None, []
    unmeasured = [call.name] if call.name in _OPAQUE and on_device(call.args) else []
    for step in call.steps:
        op, given, _ = step if training else _without_gradients(step)
        reason, verdict = arguments.refused(op, given), table.verdict(op)
        if reason or verdict == "falls_back":
            name = op.name if call.name.startswith("_") or not op.builtin else call.name.partition(".")[0]
            return Fallback(f"aten::{name}", reason or _MODES.get(op.name)), []
        if verdict is None:
            unmeasured.append(op.name)
    return None, unmeasured


def _without_gradients(step: Step) -> Step:
    """The op that torch picks under `no_grad`, which is how a model in eval mode is likely to run."""
    if step.op.name == "_embedding_bag":
        return step._replace(op=operator_of(internals.aten._embedding_bag_forward_only.default))
    return step
