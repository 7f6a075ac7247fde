"""The user's file and line for each place in an archive's code."""

import pickletools
import re
import warnings
from bisect import bisect_right
from contextlib import suppress
from typing import Any, NamedTuple

_STRING_TABLE = "FORMAT_WITH_STRING_TABLE"
_TRACED_FRAME = re.compile(r"^(.+)\((\d+)\): \S+$", re.MULTILINE)
_LIBRARY = re.compile(r"[/\\]torch[/\\]|(site|dist)-packages")
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, MemoryError)


class SourcePlace(NamedTuple):
    path: str
    line: int
    text: str


class SourceMap:
    """Damaged records cost only the places."""

    def __init__(self, records: bytes) -> None:
        self._strings: Any = None
        self._entries: list[Any] = []
        self._offsets: list[int] = []
        with suppress(*_MALFORMED):
            entries = _plain_data(records)
            if entries[0] == _STRING_TABLE:
                _, self._strings, entries = entries
            self._offsets = [int(entry[0]) for entry in entries]
            self._entries = entries

    @property
    def predate_string_tables(self) -> bool:
        """Torch 1.12 brought those."""
        return bool(self._entries) and self._strings is None

    def at(self, offset: int) -> SourcePlace | None:
        try:
            (text, path, first_line), start, _ = self._entries[bisect_right(self._offsets, offset) - 1][1]
            if self._strings is not None:
                text, path = "".join(self._strings[piece] for piece in text), self._strings[path]
            return _origin(text, path, int(first_line), int(start))
        except _MALFORMED:
            return None


def _origin(text: str, path: str, first_line: int, start: int) -> SourcePlace | None:
    # A trace records its Python stack in place of the source.
    if _TRACED_FRAME.match(text):
        frames = _TRACED_FRAME.findall(text)
        path, line = next((frame for frame in frames if not _LIBRARY.search(frame[0])), frames[0])
        return SourcePlace(path, int(line), "")
    row = text.encode()[:start].count(b"\n")
    return SourcePlace(path.strip(), first_line + row, text.split("\n")[row].strip()) if path else None


def _plain_data(pickle: bytes) -> Any:
    """Tuples of strings and numbers, put together from the opcodes. Nothing that a pickle names is looked up."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    with warnings.catch_warnings(action="ignore"):
        for opcode, argument, _ in pickletools.genops(pickle):
            name = opcode.name
            if name == "MARK":
                marks.append(len(stack))
            elif name == "TUPLE" or name in _TUPLES:
                first = marks.pop() if name == "TUPLE" else len(stack) - _TUPLES[name]
                stack[first:] = [tuple(stack[first:])]
            elif name.endswith("PUT"):
                memo[argument] = stack[-1]
            elif name.endswith("GET"):
                stack.append(memo[argument])
            elif name in ("EMPTY_LIST", "APPENDS"):
                first = len(stack) if name == "EMPTY_LIST" else marks.pop() - 1
                stack[first:] = [tuple(stack[first + 1 :])]
            elif name == "REDUCE":
                # Torch wraps a list of integers in a call that gives it its type.
                stack[-2:] = [stack[-1][0]]
            elif name not in ("PROTO", "STOP"):
                stack.append(argument)
    return stack[-1]
