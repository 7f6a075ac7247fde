"""One file's text and its libcst tree."""

import functools
import io
import itertools
import re
import sys
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from forewarn.project.bulk import DEEPEST, excess_in
from forewarn.report import Position, Range
from forewarn_probe.protocol import Span

N = TypeVar("N", bound=cst.CSTNode)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def split_lines(text: str) -> list[str]:
    """As Python counts lines. `str.splitlines` would also split at a form feed."""
    return _LINE.findall(text)


def encoding_of(data: bytes) -> str:
    return tokenize.detect_encoding(io.BytesIO(data).readline)[0]


class Source:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text
        self.lines = split_lines(text)

    @functools.cached_property
    def excess(self) -> str | None:
        """The limit that its code passes, if any. Its tree is then empty."""
        return excess_in(self.text)

    @functools.cached_property
    def tree(self) -> cst.Module:
        # Each level takes three frames of a visitor.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 4 * DEEPEST))
        return cst.parse_module("" if self.excess else self.text)

    @functools.cached_property
    def ranges(self) -> dict[cst.CSTNode, Range]:
        positions = MetadataWrapper(self.tree, unsafe_skip_copy=True).resolve(PositionProvider)
        return {
            node: Range(Position(at.start.line, at.start.column + 1), Position(at.end.line, at.end.column + 1))
            for node, at in positions.items()
            if not isinstance(node, cst.BaseParenthesizableWhitespace)
        }

    def nodes(self, kind: type[N]) -> Iterator[N]:
        return (node for node in self.ranges if isinstance(node, kind))

    def range_of(self, span: Span) -> Range:
        """Without columns, the whole line."""
        if span.column is None or span.end_line is None or span.end_column is None:
            line = self.line(span.line).rstrip()
            return Range(Position(span.line, len(line) - len(line.lstrip()) + 1), Position(span.line, len(line) + 1))
        return Range(self._position(span.line, span.column), self._position(span.end_line, span.end_column))

    def enclosing(self, where: Range, kind: type[N]) -> N | None:
        """The smallest node of a kind that covers the range."""
        covering = [
            n for n in self.nodes(kind) if self.ranges[n].start <= where.start and where.end <= self.ranges[n].end
        ]
        return min(covering, key=lambda node: len(self.slice(self.ranges[node])), default=None)

    def code(self, node: cst.CSTNode) -> str:
        return self.slice(self.ranges[node])

    def slice(self, where: Range) -> str:
        return self.text[self.offset(where.start) : self.offset(where.end)]

    def offset(self, position: Position) -> int:
        return self._line_starts[min(position.line, len(self._line_starts)) - 1] + position.column - 1

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    @functools.cached_property
    def _line_starts(self) -> list[int]:
        return list(itertools.accumulate(map(len, self.lines), initial=0))

    def _position(self, line: int, byte: int) -> Position:
        return Position(line, len(self.line(line).encode()[:byte].decode(errors="ignore")) + 1)
