"""An `.ipynb` file: its cells of Python, where each lies in the JSON, and edits that change nothing else."""

import functools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from forewarn.project.notebooks import Script, join_cells
from forewarn.project.source import split_lines
from forewarn.report import Edit, Position, Range

_BETWEEN = re.compile(r"[\s,:]*")
_STRING = re.compile(r'"((?:\\.|[^"\\])*+)"')
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)
_DECODER = json.JSONDecoder()


class Damaged(Exception):
    """The message says how."""


@dataclass(frozen=True)
class Cell:
    number: int
    """From 1, over all cells."""
    source: str
    spelled: str
    """The source as the file has it: a JSON string, or a list of them."""
    offset: int
    start: Position
    """Where in the file that begins."""

    @property
    def end(self) -> Position:
        return _after(Position(1, 1), self.source)

    def line(self, number: int) -> str:
        return "".join(split_lines(self.source)[number - 1 : number])

    def in_file(self, where: Range) -> Range:
        return Range(*(_after(self.start, self.spelled[: self.index(each)]) for each in (where.start, where.end)))

    def index(self, position: Position) -> int:
        """Of a place in the cell, within `spelled`."""
        strings = list(_STRING.finditer(self.spelled))
        starts = [each.start() for text in strings for each in _CHARACTER.finditer(self.spelled, *text.span(1))]
        starts.append(strings[-1].end(1) if strings else 0)
        before = sum(map(len, split_lines(self.source)[: position.line - 1])) + position.column - 1
        return starts[min(before, len(starts) - 1)]

    def spell(self, text: str) -> str:
        """New text for the inside of one of its strings. Where each line is a string, so is each new one."""
        first = re.match(r"\[(\s*)", self.spelled)
        joint = f'",{first[1] or " "}"' if first else ""
        return joint.join(
            json.dumps(line, ensure_ascii=self.spelled.isascii())[1:-1] for line in re.split("(?<=\n)", text)
        )


@dataclass(frozen=True)
class Notebook:
    cells: list[Cell]

    @functools.cached_property
    def script(self) -> Script:
        return join_cells([cell.source for cell in self.cells])

    def place(self, where: Range) -> tuple[Cell, Range]:
        """The cell in which a range of the script starts, and the range there."""
        index, line = self.script.locate(where.start.line)
        cell, end = self.cells[index], Position(line + where.end.line - where.start.line, where.end.column)
        last = Position(end.line, len(cell.line(end.line).rstrip("\r\n")) + 1)
        end = min(end, last, cell.end)
        return cell, Range(min(Position(line, where.start.column), end), end)

    def can_take(self, edit: Edit) -> bool:
        """Not where the script has something else in place of a magic."""
        cell, where = self.place(edit.range)
        own = split_lines(cell.source)[where.start.line - 1 : where.end.line]
        script = split_lines(self.script.text)[edit.range.start.line - 1 :][: len(own)]
        skipped = edit.range.start.column - 1
        return "".join(own)[skipped:].rstrip() == "".join(script)[skipped:].rstrip()


def read(data: bytes) -> Notebook:
    """One in another language has no cells."""
    try:
        text = data.decode("utf-8-sig")
        if not text.strip():
            return Notebook([])
        metadata = json.loads(text).get("metadata") or {}
        language = (metadata.get("kernelspec") or {}).get("language") or (metadata.get("language_info") or {}).get(
            "name"
        )
        return Notebook(list(_cells(text)) if _is_python(language) else [])
    except json.JSONDecodeError as error:
        raise Damaged(f"it is not valid JSON at line {error.lineno} of the file") from None
    except UnicodeError:
        raise Damaged("it is not UTF-8") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Damaged("it is not a Jupyter notebook of format 4") from None


def edited(data: bytes, edits: Iterable[Edit]) -> bytes:
    """The edits refer to the notebook's script."""
    notebook, text = read(data), data.decode("utf-8-sig")
    mark = data[: len(data) - len(text.encode())]
    for edit in sorted(set(edits), key=lambda each: each.range, reverse=True):
        cell, where = notebook.place(edit.range)
        start, end = (cell.offset + cell.index(each) for each in (where.start, where.end))
        text = text[:start] + cell.spell(edit.text) + text[end:]
    return mark + text.encode()


def _cells(text: str) -> Iterator[Cell]:
    position, done = Position(1, 1), 0
    for number, at in enumerate(_items(text, _members(text, text.index("{"))["cells"], "["), 1):
        cell, members = _value(text, at), _members(text, at)
        language = ((cell.get("metadata") or {}).get("vscode") or {}).get("languageId")
        if cell["cell_type"] == "code" and _is_python(language):
            start = members["source"]
            position, done = _after(position, text[done:start]), start
            spelled = text[start : _DECODER.raw_decode(text, start)[1]]
            yield Cell(number, "".join(cell["source"]), spelled, start, position)


def _is_python(language: str | None) -> bool:
    return not language or "python" in language.lower()


def _value(text: str, at: int) -> Any:
    return _DECODER.raw_decode(text, at)[0]


def _members(text: str, at: int) -> dict[str, int]:
    """Where each value of an object starts."""
    starts = list(_items(text, at, "{"))
    return {_value(text, key): value for key, value in zip(starts[::2], starts[1::2], strict=True)}


def _items(text: str, at: int, bracket: str) -> Iterator[int]:
    """Where each item of a list starts, or each key and value of an object. The JSON is known to be valid."""
    if text[at] != bracket:
        raise TypeError(bracket)
    at += 1
    while (gap := _BETWEEN.match(text, at)) and text[gap.end()] not in "]}":
        yield gap.end()
        at = _DECODER.raw_decode(text, gap.end())[1]


def _after(start: Position, text: str) -> Position:
    ends = text.count("\n") + text.count("\r") - text.count("\r\n")
    last = len(text) - max(text.rfind("\n"), text.rfind("\r"))
    return Position(start.line + ends, last if ends else start.column + len(text))
