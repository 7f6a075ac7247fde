"""The shapes that an editor shows after assignments, and beside the layers of a Sequential."""

import re
from dataclasses import dataclass
from pathlib import Path

from forewarn.ide import sizes
from forewarn.outcome import Outcome
from forewarn.project.source import split_lines
from forewarn.report import Position
from forewarn_probe.protocol import Sight

_LONGEST_LABEL = 56
_LAST_COMMA = re.compile(r"\)?,(?=\s*(#|$))")


@dataclass(frozen=True)
class Hint:
    position: Position
    label: str
    tooltip: str
    """Markdown."""


def hints(path: Path, outcome: Outcome) -> list[Hint]:
    if outcome.view is None or outcome.files[0].path != str(path):
        return []
    lines, found = split_lines(outcome.texts[path]), []
    for each in outcome.view.sightings:
        if each.sight.inlay and (label := _label(each.sight)):
            end = each.range.end
            comma = _LAST_COMMA.match(lines[end.line - 1], end.column - 1)
            position = Position(end.line, comma.end() + 1) if comma else end
            found.append(Hint(position, label, sizes.describe(each.sight)))
    return sorted(found, key=lambda hint: hint.position)


def _label(sight: Sight) -> str:
    labels = list(dict.fromkeys(sizes.label(seen.outputs) for seen in sight.seen if any(seen.outputs)))
    text = " | ".join(labels)
    if len(labels) > 2 or (len(labels) == 2 and len(text) > _LONGEST_LABEL):
        text = f"{labels[0]} and {len(labels) - 1}{'+' * (sight.variants > len(sight.seen))} more"
    return f"{text} (guessed)" if text and sight.guessed else text
