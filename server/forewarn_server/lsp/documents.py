"""The editor's open files."""

import os
from dataclasses import dataclass
from pathlib import Path

from lsprotocol import types
from pygls.uris import to_fs_path
from pygls.workspace import PositionCodec

from forewarn.project.source import split_lines
from forewarn_server.lsp.positions import BOM, LineIndex


@dataclass
class Document:
    uri: str
    path: Path
    version: int
    buffer: str

    @property
    def text(self) -> str:
        """The buffer as Python reads it."""
        return self.buffer.removeprefix(BOM)

    def apply(self, change: types.TextDocumentContentChangeEvent, codec: PositionCodec) -> int | None:
        """Returns the line at which the edit began, if the editor says."""
        if isinstance(change, types.TextDocumentContentChangePartial):
            self.buffer = LineIndex(self.buffer, codec).edited(change.range, change.text)
            return change.range.start.line + 1
        self.buffer = change.text
        return None

    def matches_disk(self) -> bool:
        try:
            saved = self.path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError:
            return False
        return same_text(saved, self.text)


def same_text(one: str, other: str) -> bool:
    """Editors change line ends on loading a file."""
    return [line.rstrip("\r\n") for line in split_lines(one)] == [line.rstrip("\r\n") for line in split_lines(other)]


def path_of(uri: str) -> Path | None:
    """None for what is no file, such as an untitled buffer."""
    path = to_fs_path(uri)
    return Path(os.path.abspath(path)) if path else None
