"""Proposes a cast: where the tensor got its dtype, or where it is refused."""

from collections.abc import Iterator

import libcst as cst

from forewarn.fixes.layout import at_span
from forewarn.fixes.proposal import Proposal, appending, cause
from forewarn.rules.common.spot import Spot
from forewarn.rules.common.wording import quote
from forewarn.rules.dtype_mismatch import cast_to
from forewarn_probe.protocol import DtypeMismatch


def casts(mismatch: DtypeMismatch, spot: Spot) -> Iterator[Proposal]:
    operand, wanted = mismatch.operands[0] if mismatch.operands else None, mismatch.wanted
    if operand is None or wanted is None:
        return
    call = cast_to(wanted)
    # Any other cast drops fractions, or hides that the tensor is not what the layer is for.
    harmless = (operand.dtype, wanted) == ("float64", "float32")
    # A mask is cast where it was last worked on, since other code may want it as it is.
    typed = operand.made[0] if mismatch.role == "mask" and operand.made else operand.typed
    if typed:
        here = at_span(typed, f"it {'becomes' if typed == operand.typed else 'is'} {operand.dtype} here", spot.files)
        source = spot.files[typed.path]
        last = next((span for span in operand.made if (span.path, span.line) == (typed.path, typed.line)), typed)
        where = source.range_of(last)
        node = source.enclosing(where, cst.BaseExpression)  # type: ignore[type-abstract]
        edits = appending(source, node, call) if node and source.ranges[node].end == where.end else []
        yield Proposal(2.0, here, f"Add {quote('.' + call)} where it is made", edits, "cast", harmless)
    if mismatch.cast_at:
        yield Proposal(2.5, at_span(mismatch.cast_at, f"the weights become {wanted} here", spot.files))
    nodes = spot.operands()
    if (position := mismatch.position) is not None and position < len(nodes):
        here = cause(spot.source.path, spot.source.ranges[nodes[position]], f"this is {operand.dtype}")
        yield Proposal(
            1.0, here, f"Add {quote('.' + call)}", appending(spot.source, nodes[position], call), "cast", harmless
        )
