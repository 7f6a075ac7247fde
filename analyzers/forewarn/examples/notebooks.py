"""Keeps findings out of notebooks, whose lines the probe knows only as those of a script."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from forewarn.merge import merge_diagnostics
from forewarn.outcome import Outcome
from forewarn.report import Diagnostic, Position, Range, Related

_START = Range(Position(1, 1), Position(1, 1))


def without_notebooks(outcome: Outcome) -> Outcome:
    """A fault in a cell moves to its cause in the checked file. With none there, it is the notebook's own."""
    if not any(map(_is_notebook, outcome.texts)):
        return outcome
    checked, *others = outcome.files
    moved = [
        new
        for file in others
        if _is_notebook(file.path)
        for old in file.diagnostics
        for new in _moved(old, file.path, checked.path)
    ]
    checked = replace(checked, diagnostics=merge_diagnostics([*checked.diagnostics, *moved], add_up=False))
    files = [
        replace(
            file, diagnostics=[replace(each, related=list(map(_blurred, each.related))) for each in file.diagnostics]
        )
        for file in (checked, *others)
        if not _is_notebook(file.path)
    ]
    return replace(outcome, files=files)


def _moved(found: Diagnostic, notebook: str, checked: str) -> Iterator[Diagnostic]:
    if cause := next((each for each in found.related if each.path == checked), None):
        yield replace(found, range=cause.range, related=[Related("call", notebook, "called here", _START)])


def _blurred(place: Related) -> Related:
    return replace(place, range=_START) if _is_notebook(place.path) else place


def _is_notebook(path: Path | str) -> bool:
    return Path(path).suffix == ".ipynb"
