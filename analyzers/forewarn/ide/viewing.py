"""Puts the facts of a run with `sights` in their places in the text."""

from collections.abc import Iterator
from pathlib import Path

from forewarn.facts import Facts
from forewarn.outcome import Sighting, Table, Trail, View
from forewarn.project.files import Files
from forewarn.project.source import Source
from forewarn.report import Range
from forewarn.roster import Roster
from forewarn.rules.spot import Spot
from forewarn_probe.protocol import Operand, Sight, Span

_MOST_STEPS = 5
_LONGEST_STEP = 60


def view_of(source: Source, facts: Facts, files: Files) -> View:
    entries = Roster(source, facts, files).entries
    return View(
        [Sighting(source.range_of(sight.span), sight) for sight in facts.sights],
        [Table(entry.range, facts.layers[entry.key].rows) for entry in entries if entry.key in facts.layers],
        list(_trails(source, facts, files)),
    )


def _trails(source: Source, facts: Facts, files: Files) -> Iterator[Trail]:
    sights = {sight.span: sight for sight in facts.sights if not sight.statement}
    faults: dict[Range, tuple[list[Operand], Span]] = {}
    for fault in facts.certain_faults:
        spot = Spot(files, fault.stack, fault.layer)
        if fault.clash and spot.source.path == source.path:
            faults.setdefault(spot.range, (fault.clash.operands[: 1 if fault.layer else 2], spot.stack[0].span))
    for where, (operands, span) in faults.items():
        for operand in operands:
            if steps := _steps(operand, span, sights, source):
                yield Trail(where, operand.shape, steps)


def _steps(
    operand: Operand, end: Span, sights: dict[Span, Sight], source: Source
) -> list[tuple[str, list[int] | None]]:
    steps = []
    made = [span for span in operand.made if span != end and Path(span.path) == source.path]
    for span in made[:_MOST_STEPS]:
        seen = sights[span].seen if span in sights else []
        shape = seen[0].outputs[0] if len(seen) == 1 and len(seen[0].outputs) == 1 else None
        text = " ".join(source.slice(source.range_of(span)).split())
        steps.append(
            (text if len(text) <= _LONGEST_STEP else text[:_LONGEST_STEP] + "…", shape.sizes if shape else None)
        )
    return steps[::-1]
