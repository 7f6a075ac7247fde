"""The files that one check reads. Unsaved buffers override the disk."""

import functools
from collections.abc import Mapping
from pathlib import Path

from forewarn.project import ipynb
from forewarn.project.notebooks import is_notebook
from forewarn.project.source import Source, encoding_of

LARGEST_FILE = 2_000_000
# Most of a notebook is its outputs.
LARGEST_NOTEBOOK = 100_000_000


class Unreadable(Exception):
    """The message says why."""


class Files:
    def __init__(self, buffers: Mapping[Path, str]) -> None:
        self.buffers = {path: text.removeprefix("\ufeff") for path, text in buffers.items()}
        self.read: dict[Path, Source] = {}

    def __getitem__(self, path: Path | str) -> Source:
        path = Path(path)
        if path not in self.read:
            self.read[path] = _source(path, self.text(path))
        return self.read[path]

    def keep(self, path: Path, text: str) -> None:
        """Make the check depend on a file that has been read already."""
        self.read.setdefault(path, _source(path, text))

    def text(self, path: Path) -> str:
        """A file's text, or a notebook's script, without making the check depend on it."""
        if path in self.buffers:
            return self.buffers[path]
        if is_notebook(path):
            if len(script := saved_notebook(path).script.text) > LARGEST_FILE:
                raise Unreadable(f"its code is larger than {LARGEST_FILE // 1_000_000} MB")
            return script
        try:
            if path.stat().st_size > LARGEST_FILE:
                raise Unreadable(f"it is larger than {LARGEST_FILE // 1_000_000} MB")
            data = path.read_bytes()
            return data.decode(encoding_of(data))
        except OSError as error:
            raise Unreadable(error.strerror or str(error)) from None
        except (SyntaxError, UnicodeError, LookupError) as error:
            raise Unreadable(f"it is not in the encoding that Python would read it in ({error})") from None


def saved_notebook(path: Path) -> ipynb.Notebook:
    try:
        status = path.stat()
        if status.st_size > LARGEST_NOTEBOOK:
            raise Unreadable(f"it is larger than {LARGEST_NOTEBOOK // 1_000_000} MB, so its outputs need clearing")
        return _notebook(path, status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None
    except ipynb.Damaged as error:
        raise Unreadable(str(error)) from None


@functools.lru_cache(maxsize=64)
def _notebook(path: Path, *_version: int) -> ipynb.Notebook:
    return ipynb.read(path.read_bytes())


@functools.lru_cache(maxsize=64)
def _source(path: Path, text: str) -> Source:
    """Shared between checks, so that a file that has not changed is not parsed again."""
    return Source(path, text)
