"""Turns places in a notebook's script into places in its cells, for people and for reports."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from forewarn.errors import ForewarnError
from forewarn.project.files import Unreadable, saved_notebook
from forewarn.project.ipynb import Cell, Notebook
from forewarn.project.notebooks import is_notebook
from forewarn.report import Diagnostic, Edit, Memory, Model, Position, Range, Related, Report, Run, Unreached

_Placed = TypeVar("_Placed", Diagnostic, Related, Edit, Unreached)
# How `rules/common/spot.py` says where a layer is built.
_MENTION = re.compile(r"(?<=`), (?:line |([^`]+?\.(?i:ipynb)):)(\d+)(?=\))")


def reworded(message: str, name_line: Callable[[str | None, int], str | None]) -> str:
    """`name_line` gets a notebook's file name, or None for the finding's own file. It may leave a line as it is."""

    def mention(found: re.Match[str]) -> str:
        name = name_line(found[1], int(found[2]))
        return found[0] if name is None else ", " + (f"{found[1]} " if found[1] else "") + name

    return _MENTION.sub(mention, message)


class Cells:
    """Of the saved notebooks among a check's texts."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = texts
        self._notebooks: dict[str, Notebook] = {}

    def place(self, path: str, where: Range) -> tuple[Cell | None, Range]:
        """Outside a notebook, no cell and the same range."""
        if not (is_notebook(path) and self.texts.get(path)):
            return None, where
        if path not in self._notebooks:
            self._notebooks[path] = _notebook_with(self.texts[path], path)
        return self._notebooks[path].place(where)

    def in_file(self, path: str, where: Range) -> Range:
        """For tools that know a notebook only as JSON."""
        cell, where = self.place(path, where)
        return cell.in_file(where) if cell else where

    def prefix(self, path: str, where: Range) -> str:
        """What such a tool's message starts with."""
        cell, line = self.line(path, where.start.line)
        return f"cell {cell}, line {line}: " if cell else ""

    def line(self, path: str, number: int) -> tuple[int | None, int]:
        """The cell's number, and the line there."""
        cell, where = self.place(path, Range(Position(number, 1), Position(number, 1)))
        return cell.number if cell else None, where.start.line

    def message(self, path: str, found: Diagnostic) -> str:
        def name_line(name: str | None, number: int) -> str | None:
            places = [*(each.path for each in found.related), *self.texts]
            file = next((each for each in places if Path(each).name == name), "") if name else path
            cell, line = self.line(file, number)
            return None if cell is None else f"cell {cell}, line {line}"

        return reworded(found.message, name_line)

    def report(self, report: Report) -> Report:
        files = [
            replace(
                file,
                models=[self._model(file.path, model) for model in file.models],
                diagnostics=[self._diagnostic(file.path, found) for found in file.diagnostics],
                runs=[self._run(file.path, run) for run in file.runs],
                unreached=[self._moved(file.path, each) for each in file.unreached],
            )
            for file in report.files
        ]
        return replace(report, files=files)

    def _model(self, path: str, model: Model) -> Model:
        cell, line = self.line(path, model.line)
        return replace(model, cell=cell, line=line, memory=self._memory(path, model.memory))

    def _run(self, path: str, run: Run) -> Run:
        cell, line = self.line(path, run.line) if run.line else (None, None)
        return replace(run, cell=cell, line=line, memory=self._memory(path, run.memory))

    def _memory(self, path: str, memory: Memory | None) -> Memory | None:
        cell, line = self.line(path, memory.line) if memory and memory.line else (None, None)
        return memory and replace(memory, cell=cell, line=line)

    def _diagnostic(self, path: str, found: Diagnostic) -> Diagnostic:
        return replace(
            self._moved(path, found),
            message=self.message(path, found),
            related=[self._moved(each.path, each) for each in found.related],
            fixes=[replace(fix, edits=[self._moved(each.path, each) for each in fix.edits]) for fix in found.fixes],
        )

    def _moved(self, path: str, placed: _Placed) -> _Placed:
        cell, where = self.place(path, placed.range)
        return replace(placed, cell=cell.number, range=where) if cell else placed


def _notebook_with(script: str, path: str) -> Notebook:
    try:
        if (notebook := saved_notebook(Path(path).absolute())).script.text == script:
            return notebook
    except Unreadable:
        pass
    raise ForewarnError(f"{path} changed while it was checked; run the check again")
