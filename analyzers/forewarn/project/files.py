"""The files that one check reads. Unsaved buffers override the disk."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from forewarn.project import ipynb
from forewarn.project.caching import per_file
from forewarn.project.notebooks import is_notebook
from forewarn.project.source import Source, encoding_of
from forewarn_probe.protocol import LARGEST_FILE

# Most of a notebook is its outputs.
LARGEST_NOTEBOOK = 100_000_000
_LARGE_CODE = 300_000
_SIGNS = ("torch", "forewarn:", "nn.Module", "def forward")
_CHUNK = 1 << 20


class Unreadable(Exception):
    """The message says why."""


class TooLarge(Unreadable):
    def __init__(self, subject: str, parts: Iterable[str]) -> None:
        super().__init__(f"{subject} is larger than {LARGEST_FILE // 1_000_000} MB")
        self.may_hold_models = any(map(_may_hold_models, parts))


def is_python(path: Path) -> bool:
    return path.suffix.lower() in (".py", ".ipynb")


def is_data(code: str) -> bool:
    """Whether it is large and has no sign of torch. It is then not parsed, and nothing is said of it."""
    return len(code) > _LARGE_CODE and not _may_hold_models(code)


def _may_hold_models(code: str) -> bool:
    return any(sign in code for sign in _SIGNS)


class Files:
    def __init__(self, buffers: Mapping[Path, str]) -> None:
        self.buffers = {path: text.removeprefix("\ufeff") for path, text in buffers.items()}
        self.read: dict[Path, Source] = {}
        self.opened: set[Path] = set()

    def __getitem__(self, path: Path | str) -> Source:
        path = Path(path)
        if path not in self.read:
            self.read[path] = _source(path, self.text(path))
        return self.read[path]

    def depend_on(self, path: Path) -> None:
        """On any file that a run has opened, or looked for. A cause or a fix may lie in code or in a config."""
        self.opened.add(path)
        if path.suffix.lower() in (".py", ".ipynb", ".yaml", ".yml", ".json", ".toml"):
            with suppress(Unreadable):
                self[path]

    def keep(self, path: Path, text: str) -> None:
        """Make the check depend on a file that has been read already."""
        self.read.setdefault(path, _source(path, text))

    def text(self, path: Path) -> str:
        """A file's text, or a notebook's script, without making the check depend on it."""
        if path in self.buffers:
            if len(self.buffers[path]) > LARGEST_FILE:
                raise TooLarge("its code" if is_notebook(path) else "it", [self.buffers[path]])
            return self.buffers[path]
        if is_notebook(path):
            notebook = saved_notebook(path)
            if sum(len(cell.source) for cell in notebook.cells) > LARGEST_FILE:
                raise TooLarge("its code", (cell.source for cell in notebook.cells))
            return notebook.script.text
        try:
            if _status(path).st_size > LARGEST_FILE:
                raise TooLarge("it", _chunks(path))
            data = path.read_bytes()
            return data.decode(encoding_of(data))
        except OSError as error:
            raise Unreadable(error.strerror or str(error)) from None
        except (SyntaxError, UnicodeError, LookupError) as error:
            raise Unreadable(f"it is not in the encoding that Python would read it in ({error})") from None


def saved_notebook(path: Path) -> ipynb.Notebook:
    try:
        status = _status(path)
        if status.st_size > LARGEST_NOTEBOOK:
            raise Unreadable(f"it is larger than {LARGEST_NOTEBOOK // 1_000_000} MB, so its outputs need clearing")
        return _notebook(path, status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None
    except ipynb.Damaged as error:
        raise Unreadable(str(error)) from None


def _status(path: Path) -> os.stat_result:
    """Reading a pipe or a device may never end."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable("it is not a regular file")
    return status


def _chunks(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK) + file.readline(_CHUNK):
            yield chunk.decode("latin-1")


@per_file(64)
def _notebook(path: Path, *_version: int) -> ipynb.Notebook:
    return ipynb.read(path.read_bytes())


@per_file(64)
def _source(path: Path, text: str) -> Source:
    """Shared between checks, so that a file that has not changed is not parsed again."""
    return Source(path, text)
