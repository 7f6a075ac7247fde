"""The result of checking one file, with what an editor needs beyond the report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from forewarn.report import FileReport, Range


@dataclass(frozen=True)
class Note:
    """A remark on a model's name, shown in its hover and nowhere else."""

    range: Range
    text: str


@dataclass(frozen=True)
class Example:
    """A call that was inferred for a model, ready for a `# forewarn:` comment."""

    range: Range
    """Of the model's name."""
    line: int
    """The first of the class, with its decorators."""
    code: str
    ran: bool


@dataclass(frozen=True)
class Outcome:
    files: list[FileReport]
    """The checked file, then each other file in which it found a fault. Paths are absolute."""
    texts: Mapping[Path, str]
    """The text of each file that the check read. Ranges refer to it, and a change to it outdates the outcome."""
    notes: list[Note] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
