"""What an editor shows above each model."""

from dataclasses import dataclass
from pathlib import Path

from forewarn.ide.actions import Action
from forewarn.outcome import Outcome
from forewarn.report import Range


@dataclass(frozen=True)
class Lens:
    range: Range
    title: str
    action: Action | None = None
    chooses_targets: bool = False


def lenses(path: Path, outcome: Outcome) -> list[Lens]:
    return []
