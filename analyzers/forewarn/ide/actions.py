"""What an editor offers to change, from the outcomes that it holds. Nothing is checked here."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from forewarn.diagnostics.outcome import Outcome
from forewarn.fixes import editing
from forewarn.ide import comments
from forewarn.report import Diagnostic, Edit, Fix, Range


@dataclass(frozen=True)
class Action:
    title: str
    edits: list[Edit]
    texts: Mapping[Path, str]
    """What the edits' ranges refer to. They suit no other text."""
    preferred: bool = False


def quick_fixes(path: Path, where: Range, outcomes: Collection[Outcome]) -> list[Action]:
    """Fixes, then examples, then ways to ignore. Two checks that share the file offer each once."""
    unique: dict[tuple[Edit, ...], Action] = {}
    for kind in (_fixes, _examples, _ignores):
        for action in (action for outcome in outcomes for action in kind(path, where, outcome)):
            unique.setdefault(tuple(action.edits), action)
    return list(unique.values())


def fix_all(path: Path, text: str, outcomes: Collection[Outcome]) -> Action | None:
    """Editors run this on a save, which must change no other file."""
    current = (outcome for outcome in outcomes if outcome.texts.get(path) == text)
    safe = editing.safe_fixes(found for outcome in current for _, found in _findings(outcome))
    edits = editing.by_file(fix for fix in safe if _paths(fix) == {path}).get(str(path))
    return Action("Apply Forewarn's safe fixes", edits, {path: text}) if edits else None


def _fixes(path: Path, where: Range, outcome: Outcome) -> Iterator[Action]:
    """Offered at the finding, and at the code that they change."""
    for shown_in, found in _findings(outcome):
        for fix in found.fixes:
            places = [(shown_in, found.range), *((Path(edit.path), edit.range) for edit in fix.edits)]
            if any(file == path and _touch(span, where) for file, span in places):
                others = ", ".join(sorted(other.name for other in _paths(fix) - {path}))
                yield Action(f"{fix.title} ({others})" if others else fix.title, fix.edits, outcome.texts, fix.safe)


def _examples(path: Path, where: Range, outcome: Outcome) -> Iterator[Action]:
    for example in outcome.examples if outcome.files[0].path == str(path) else ():
        if _touch(example.range, where):
            edit = comments.exemplifying(path, outcome.texts[path], example.line, example.code)
            yield Action("Add an example in a `# forewarn:` comment", [edit], outcome.texts)


def _ignores(path: Path, where: Range, outcome: Outcome) -> Iterator[Action]:
    for shown_in, found in _findings(outcome):
        # The comments of a file that does not parse are not read.
        unread = found.code == "not-checked" and not outcome.files[0].models
        wanted = shown_in == path and _touch(found.range, where) and not unread
        if wanted and (edit := comments.ignoring(path, outcome.texts[path], found)):
            yield Action(f"Ignore `{found.code}` here", [edit], outcome.texts)


def _findings(outcome: Outcome) -> Iterator[tuple[Path, Diagnostic]]:
    return ((Path(file.path), found) for file in outcome.files for found in file.diagnostics)


def _paths(fix: Fix) -> set[Path]:
    return {Path(edit.path) for edit in fix.edits}


def _touch(one: Range, other: Range) -> bool:
    return one.start <= other.end and other.start <= one.end
