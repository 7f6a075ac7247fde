import pytest
from lsprotocol import types
from pygls.workspace import PositionCodec

from forewarn.report import Position, Range
from forewarn_server.lsp.positions import LineIndex


@pytest.mark.parametrize(("encoding", "character"), [("utf-8", 9), ("utf-16", 4), ("utf-32", 3)])
def test_columns_skip_a_byte_order_mark_and_count_the_editors_units(encoding: str, character: int) -> None:
    index = LineIndex("\ufeffé😀x\n", PositionCodec(encoding))
    ours, theirs = Position(1, 3), types.Position(0, character)
    assert index.to_lsp(Range(ours, ours)).start == theirs
    assert index.from_lsp(theirs) == ours


def test_an_edit_past_the_end_of_a_line_or_the_file_stops_there() -> None:
    index = LineIndex("a\r\nb\rc", PositionCodec())
    assert index.edited(types.Range(types.Position(0, 9), types.Position(0, 9)), "!") == "a!\r\nb\rc"
    assert index.edited(types.Range(types.Position(2, 0), types.Position(7, 0)), "!") == "a\r\nb\r!"
