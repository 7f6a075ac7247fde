"""The shapes that an editor shows at the ends of lines."""

from dataclasses import dataclass
from pathlib import Path

from forewarn.outcome import Outcome
from forewarn.report import Position


@dataclass(frozen=True)
class Hint:
    position: Position
    label: str
    tooltip: str
    """Markdown."""


def hints(path: Path, outcome: Outcome) -> list[Hint]:
    return []
