"""A notebook's code cells as one Python script, in which each line and column of a cell keeps its place."""

import bisect
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from forewarn.project.magics import without_magics
from forewarn.project.parsing import parse, parsed
from forewarn.project.positions import split_lines
from forewarn.report import Position, Range
from forewarn_probe.protocol import LARGEST_FILE, Doubt, DoubtKind

_LINE_END = re.compile(r"\r\n|\r|\n")
_CELL_MAGIC = re.compile(r"(?:\s|#[^\r\n]*+)*+%%(\w+)")
# These run their cell as Python. The others hand it to a shell, a file or another language.
_PYTHON_CELLS = ("time", "timeit", "capture", "prun", "debug")
_SIGN_OF_A_MODEL = re.compile(r"\bnn\.Module\b|\bnn\.Sequential\b|\bdef forward\b")
# A cell that is left out stays as comments, so that the script alone tells what it lacks.
_LEFT_OUT = re.compile(r"#\|(syntax|cell-magic)\|([^|]*)\|")
_COMMENTED = re.compile(r"^#\|(?:(?:syntax|cell-magic)\|[^|]*\|)? ")


@dataclass(frozen=True)
class Script:
    text: str
    starts: list[int]
    """The line on which each cell begins. An empty cell takes a line too."""

    def locate(self, line: int) -> tuple[int, int]:
        """The index of the line's cell, and the line's number there."""
        index = max(0, bisect.bisect_right(self.starts, line) - 1)
        return index, line - (self.starts[index] if self.starts else 1) + 1


def is_notebook(path: Path | str) -> bool:
    return str(path).lower().endswith(".ipynb")


def join_cells(cells: Sequence[str]) -> Script:
    parts, starts, line = [], [], 1
    for cell in cells:
        # A notebook with such a cell is refused, so it need not be parsed.
        code, lines = _python_in(cell) if len(cell) <= LARGEST_FILE else (f"{cell}\n", cell.count("\n") + 1)
        parts.append(code)
        starts.append(line)
        line += lines
    return Script("".join(parts), starts)


def as_typed(script: str) -> list[str]:
    """Its lines, with the cells that are left out as the editor shows them. A cell is, while a line is half typed."""
    lines = split_lines(script)
    return [_COMMENTED.sub("", line) for line in lines] if "#|" in script else lines


def left_out(script: str) -> Iterator[tuple[Range, Doubt]]:
    """For each cell of Python that the script lacks, the line to blame and why."""
    for number, line in enumerate(_LINE_END.split(script), 1):
        if mark := _LEFT_OUT.match(line):
            yield (
                Range(Position(number, 1), Position(number, len(line) - mark.end())),
                Doubt(cast(DoubtKind, mark[1]), mark[2]),
            )


@functools.lru_cache(maxsize=2048)
def _python_in(cell: str) -> tuple[str, int]:
    """The cell's part of the script, and how many lines that is."""
    lines = _LINE_END.split(cell)
    magic = _CELL_MAGIC.match(cell)
    if magic and magic[1] not in _PYTHON_CELLS:
        mark = f"cell-magic|%%{magic[1]}|"
        return _comments(lines, mark) if _SIGN_OF_A_MODEL.search(cell) else "\n" * len(lines), len(lines)
    code = cell if parsed(cell) else without_magics(cell)
    try:
        parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        why = (error.msg if isinstance(error, SyntaxError) else "it cannot be parsed").replace("|", "¦")
        line = min(getattr(error, "lineno", None) or 1, len(lines))
        return _comments(lines, f"syntax|{why.partition(' (detected at')[0]}|", line), len(lines)
    # After a lone carriage return, a line feed would end no line.
    return code + ("\r\n" if code.endswith("\r") else "\n"), len(lines)


def _comments(lines: list[str], mark: str, marked: int = 1) -> str:
    text = "".join(f"#|{mark * (number == marked)} {line}\n" for number, line in enumerate(lines, 1))
    return text.replace("\0", " ").encode(errors="replace").decode()
