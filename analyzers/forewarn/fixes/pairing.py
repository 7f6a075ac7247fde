"""Proposes to line up a column and a row that broadcast: drop the one's axis, or give it to the other."""

from collections.abc import Iterator

import libcst as cst

from forewarn.fixes.layout import at_span
from forewarn.fixes.proposal import Proposal, appending, cause, replacing
from forewarn.rules.common.spot import Spot
from forewarn.rules.common.wording import quote
from forewarn.rules.silent_broadcast import operands_at
from forewarn_probe.protocol import AllPairs


def proposals(mismatch: AllPairs, spot: Spot) -> Iterator[Proposal]:
    source = spot.source
    column, flat = mismatch.column, 1 - mismatch.column
    shapes = [each.shape for each in mismatch.operands]
    if made := mismatch.made:
        # A layer with one output is as it should be, where the other side has lost its axis.
        score = 3.0 if mismatch.by_layer else 5.0
        yield Proposal(score, at_span(made, f"the extra axis of {shapes[column]} comes from here", spot.files))
    if lost := mismatch.lost:
        yield Proposal(4.0, at_span(lost, f"the other becomes {shapes[flat]} here", spot.files))
    if not (nodes := operands_at(spot)):
        return
    axes = [-1 if axis == len(shapes[column]) - 1 else axis for axis in mismatch.axes]
    if len(axes) == 1:
        calls = [(column, f"squeeze({axes[0]})"), (flat, f"unsqueeze({axes[0]})")]
    else:
        calls = [(column, f"squeeze({tuple(mismatch.axes)})")]
    for rank, (position, call) in enumerate(calls):
        here = cause(source.path, source.ranges[nodes[position]], f"this is {shapes[position]}")
        name = spot.short(nodes[position])
        title = f"Add {quote('.' + call)}" + (f" to {quote(name)}" if name else "")
        edits = appending(source, nodes[position], call)
        if position == column and (bare := _without_unsqueeze(nodes[position])):
            title, edits = "Remove the `unsqueeze`", [replacing(source, nodes[position], source.code(bare))]
        yield Proposal(1.0 - rank / 2, here, title, edits, "align", mismatch.built_in)


def _without_unsqueeze(node: cst.BaseExpression) -> cst.BaseExpression | None:
    match node:
        case cst.Call(func=cst.Attribute(value=tensor, attr=cst.Name(value="unsqueeze")), args=[_]):
            return tensor
    return None
