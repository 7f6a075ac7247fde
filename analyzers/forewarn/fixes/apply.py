"""`--fix` and `--diff`: apply the safe fixes and check again, until no new one appears."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from forewarn.diagnostics.outcome import Outcome
from forewarn.fixes import editing, writing
from forewarn.fixes.writing import Unwritable
from forewarn.project import ipynb
from forewarn.project.notebooks import is_notebook
from forewarn.project.walk import is_installed
from forewarn.report import Edit, Fix

_MOST_ROUNDS = 10

Check = Callable[[Iterable[Path], Mapping[Path, str]], dict[Path, Outcome]]
"""Checks these files, with these texts in place of what is on disk."""


@dataclass
class Autofix:
    """Files go by their real paths, so that one with two names is edited once."""

    dry: bool
    """Whether the new text stays in memory."""
    fixes: list[Fix] = field(default_factory=list)
    before: dict[Path, bytes] = field(default_factory=dict)
    after: dict[Path, bytes] = field(default_factory=dict)
    left_alone: dict[Path, str] = field(default_factory=dict)
    """Why each such file was."""
    _versions: dict[Path, list[str]] = field(default_factory=dict)

    def run(self, outcomes: Mapping[Path, Outcome], check: Check) -> dict[Path, Outcome]:
        """The outcomes once the fixes are in."""
        outcomes, buffers = dict(outcomes), dict[Path, str]()
        for _ in range(_MOST_ROUNDS):
            if not (changed := self._round(outcomes.values())):
                break
            read = {path for outcome in outcomes.values() for path in outcome.texts}
            texts = {path: self._versions[real][-1] for path in read if (real := path.resolve()) in changed}
            if self.dry:
                buffers |= texts
            outcomes |= check([path for path, outcome in outcomes.items() if outcome.texts.keys() & texts], buffers)
        return outcomes

    def _round(self, outcomes: Iterable[Outcome]) -> set[Path]:
        fixes = editing.compatible(fix for outcome in outcomes for fix in self._applicable(outcome))
        changed, placed = set(), [replace(fix, edits=list(map(self._by_cell, fix.edits))) for fix in fixes]
        for name, edits in editing.by_file(fixes).items():
            path = Path(name)
            old = self.after.get(path, self.before[path])
            try:
                data = writing.edited(path, old, edits)
                if not self.dry:
                    writing.write(path, old, data)
            except Unwritable as error:
                self.left_alone[path] = str(error)
                continue
            self.after[path] = data
            self._versions[path].append(writing.text_of(path, data))
            changed.add(path)
        self.fixes += [fix for fix in placed if all(Path(edit.path) in changed for edit in fix.edits)]
        return changed

    def _by_cell(self, edit: Edit) -> Edit:
        if not is_notebook(path := Path(edit.path)):
            return edit
        cell, where = ipynb.read(self.after.get(path, self.before[path])).place(edit.range)
        return replace(edit, cell=cell.number, range=where)

    def _applicable(self, outcome: Outcome) -> Iterator[Fix]:
        """A fix that one of its files cannot take goes into none of them."""
        for fix in editing.safe_fixes(found for file in outcome.files for found in file.diagnostics):
            paths = {Path(edit.path) for edit in fix.edits}
            if all(self._is_ready(path.resolve(), outcome.texts[path]) for path in paths):
                real = replace(fix, edits=[replace(edit, path=str(Path(edit.path).resolve())) for edit in fix.edits])
                if not self._goes_back(real):
                    yield real

    def _is_ready(self, path: Path, text: str) -> bool:
        try:
            if is_installed(path):
                raise Unwritable("it is part of an installed library")
            if path not in self._versions:
                self.before[path], self._versions[path] = writing.original(path, text), [text]
            elif text != self._versions[path][-1]:
                raise Unwritable("it changed since it was read")
        except Unwritable as error:
            self.left_alone[path] = str(error)
        return path not in self.left_alone

    def _goes_back(self, fix: Fix) -> bool:
        """Two callers that want different sizes would otherwise take turns."""
        versions = {name: self._versions[Path(name)] for name in editing.by_file([fix])}
        return any(
            editing.apply(versions[name][-1], edits) in versions[name] for name, edits in editing.by_file([fix]).items()
        )
