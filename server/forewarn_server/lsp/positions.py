"""The only conversion between our positions and the protocol's, which count from 0 in the negotiated encoding."""

from bisect import bisect_right
from itertools import accumulate

from lsprotocol import types
from pygls.workspace import PositionCodec

from forewarn.project.source import split_lines
from forewarn.report import Position, Range

BOM = "\ufeff"


class LineIndex:
    """pygls also ends lines at form feeds and U+2028, where editors do not; only its unit counter is used."""

    def __init__(self, text: str, codec: PositionCodec) -> None:
        self._text = text
        self._lines = split_lines(text)
        self._units = codec.client_num_units
        # Few editors keep a byte order mark in the buffer. Our columns never count it.
        self._mark = int(text.startswith(BOM))

    def to_lsp(self, span: Range) -> types.Range:
        return types.Range(self._to_lsp(span.start), self._to_lsp(span.end))

    def from_lsp(self, position: types.Position) -> Position:
        return Position(position.line + 1, self._index(position) + 1 - self._hidden(position.line))

    def edited(self, span: types.Range, text: str) -> str:
        return self._text[: self._offset(span.start)] + text + self._text[self._offset(span.end) :]

    def _to_lsp(self, position: Position) -> types.Position:
        row = position.line - 1
        return types.Position(row, self._units(self._line(row)[: position.column - 1 + self._hidden(row)]))

    def _offset(self, position: types.Position) -> int:
        return sum(map(len, self._lines[: position.line])) + self._index(position)

    def _index(self, position: types.Position) -> int:
        return bisect_right(list(accumulate(map(self._units, self._line(position.line)))), position.character)

    def _line(self, row: int) -> str:
        return self._lines[row].rstrip("\r\n") if row < len(self._lines) else ""

    def _hidden(self, row: int) -> int:
        return self._mark if row == 0 else 0
