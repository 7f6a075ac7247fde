"""Replaces the text of a user's file, and nothing else about it."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from forewarn.fixes import editing
from forewarn.project import ipynb
from forewarn.project.notebooks import is_notebook
from forewarn.project.source import encoding_of
from forewarn.report import Edit

_CHANGED = "it changed since it was read"


class Unwritable(Exception):
    """The message says why."""


def original(path: Path, text: str) -> bytes:
    """The file's bytes, if they still spell `text` and may be replaced."""
    try:
        data = path.read_bytes()
        if text_of(path, data) != text:
            raise Unwritable(_CHANGED)
        # A rename would get past the mode, and so would root.
        if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
            raise Unwritable("it is read-only")
        if not os.access(path.resolve().parent, os.W_OK):
            raise Unwritable("its folder is read-only")
    except OSError as error:
        raise Unwritable(error.strerror or str(error)) from None
    except (SyntaxError, UnicodeError, ipynb.Damaged):
        raise Unwritable(_CHANGED) from None
    return data


def text_of(path: Path, data: bytes) -> str:
    return ipynb.read(data).script.text if is_notebook(path) else data.decode(encoding_of(data))


def edited(path: Path, data: bytes, edits: list[Edit]) -> bytes:
    """In the same encoding, and with a byte order mark if it had one."""
    if is_notebook(path):
        if not all(map(ipynb.read(data).can_take, edits)):
            raise Unwritable("the fix would change a magic")
        return ipynb.edited(data, edits)
    encoding = encoding_of(data)
    try:
        return editing.apply(text_of(path, data), edits).encode(encoding)
    except UnicodeError:
        raise Unwritable(f"the fix cannot be spelled in {encoding}") from None


def write(path: Path, old: bytes, new: bytes) -> None:
    """Atomic: a reader, or a crash, finds the old file or the new one."""
    path = path.resolve()
    try:
        # Beside the file: on Windows it would keep the private permissions of a temporary folder.
        handle, name = tempfile.mkstemp(prefix=".forewarn-", dir=path.parent)
        try:
            draft = Path(name)
            with os.fdopen(handle, "wb") as file:
                file.write(new)
                file.flush()
                os.fsync(file.fileno())
            with suppress(PermissionError, AttributeError):  # Only root may give a file away, and Windows has no owner.
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
            shutil.copymode(path, draft)
            if path.read_bytes() != old:
                raise Unwritable(_CHANGED)
            draft.replace(path)
        finally:
            Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise Unwritable(error.strerror or str(error)) from None
