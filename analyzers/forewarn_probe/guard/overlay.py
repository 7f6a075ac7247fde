"""Lets a program write, rename and delete as it likes, and read back the result, while the disk stays as it is.

What it writes goes to a copy of the path in the scratch folder. What it deletes is only hidden. Whatever does not come
through here still meets the guard's rules.
"""

from __future__ import annotations

import builtins
import errno
import functools
import io
import os
import pathlib
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

from forewarn_probe.guard import files
from forewarn_probe.guard.write_log import WriteLog
from forewarn_probe.runtime import context

_real: Any = SimpleNamespace(**vars(os))
_open = io.open
_NO_FOLDER = "_forewarn_no_folder"
_thread = threading.local()


class Overlay:
    def __init__(self, fallback: str = "") -> None:
        """A relative path that is not there is tried from the folder `fallback` too."""
        self._fallback = fallback
        self._hidden: set[str] = set()
        self._root = ""
        self.log = WriteLog()
        self.on_read: Callable[[str], str | None] = lambda path: None
        """Hears of each file that is opened, and may give its unsaved text."""
        self.on_absence: Callable[[str], None] = lambda name: None
        """Hears of each file that was looked for in vain, and of each folder that was found all but empty."""

    def copy_of(self, path: str) -> str:
        self._root = self._root or os.path.realpath(tempfile.mkdtemp())
        drive, rest = os.path.splitdrive(path)
        return os.path.join(self._root, drive.strip(":\\/"), rest.lstrip("\\/")).rstrip("\\/")

    def path_of(self, name: str, follow: bool = True) -> str:
        """The path that the program means, in full."""
        path = os.path.realpath(name) if follow else files.resolve(name.rstrip("\\/") or name, follow=False)
        if self._root and files.is_within(path, self._root):
            inner = os.path.relpath(path, self._root)
            return os.path.normpath(os.sep + inner if os.name == "posix" else inner.replace(os.sep, ":" + os.sep, 1))
        return path

    def is_written(self, path: str) -> bool:
        return bool(self._root) and os.path.lexists(self.copy_of(path))

    def _is_hidden(self, path: str) -> bool:
        return any(files.is_within(path, each) for each in self._hidden)

    def to_read(self, name: str) -> str:
        """Where the program's file really is. If it has none, nothing is there."""
        if self._root or self._hidden:
            path = self.path_of(name)
            if self.is_written(path) or self._is_hidden(path):
                return self.copy_of(path)
            name = path if files.is_within(os.getcwd(), self._root or os.devnull) else name
        if self._fallback and name and not os.path.lexists(name):
            other = os.path.join(self._fallback, name)
            return other if os.path.isfile(other) else name
        return name

    def to_write(self, name: str, keep: bool = False, follow: bool = True) -> str:
        """Where the file goes. With `keep`, what it holds is there already."""
        path = self.path_of(name, follow)
        if files.is_free(path):
            return name
        self.log.note(path)
        copy, old = self.copy_of(path), self.to_read(path)
        if not os.path.isdir(self.to_read(os.path.dirname(path))):
            error = FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
            vars(error)[_NO_FOLDER] = not os.path.isabs(name) and not name.startswith((os.pardir, "~"))
            raise error
        os.makedirs(copy if os.path.isdir(old) else os.path.dirname(copy), exist_ok=True)
        if keep and old != copy and os.path.isfile(old):
            shutil.copyfile(old, copy)
        return copy

    def note_read(self, name: str) -> None:
        if self.log.short:
            self.log.note_read(self.path_of(name))

    def names_in(self, name: str) -> list[str]:
        path = self.path_of(name)
        copy = self.copy_of(path) if self.is_written(path) else None
        if copy is None and not self._hidden:
            return os.listdir(name)
        real = os.listdir(path) if os.path.isdir(path) else [] if copy else os.listdir(self.to_read(name))
        shown = [each for each in real if not self._is_hidden(os.path.join(path, each))]
        return list(dict.fromkeys([*shown, *(os.listdir(self.to_read(name)) if copy or not shown else ())]))

    def make_folder(self, name: str) -> None:
        if os.path.lexists(self.to_read(name)):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), name)
        os.mkdir(self.to_write(name))

    def delete(self, name: str) -> None:
        """A file, or a folder with all that is in it."""
        path = self.path_of(name, follow=False)
        if self.is_written(path):
            copy = self.copy_of(path)
            (shutil.rmtree if stat.S_ISDIR(os.lstat(copy).st_mode) else os.remove)(copy)
        elif (self._is_hidden(path) or not os.path.lexists(path)) and not self.log.twins_of(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        self._hidden.add(path)

    def rename(self, source: str, target: str) -> None:
        if os.path.isdir(self.to_read(source)):
            os.makedirs(self.to_write(target), exist_ok=True)
            for each in self.names_in(source):
                self.rename(os.path.join(source, each), os.path.join(target, each))
        else:
            os.lstat(self.to_read(source))
            os.replace(self.to_write(source, keep=True), self.to_write(target, follow=False))
        if self.path_of(source) != self.path_of(target) and os.path.lexists(self.to_read(source)):
            self.delete(source)


current: Overlay | None = None
context.own_variables(globals(), "current")


def checkpoint_at(name: str) -> str | None:
    """Where it is. One that a skipped turn would have saved is taken to be like those of the other turns."""
    twins = current.log.twins_of(current.path_of(name)) if current else []
    return next((locate(each) for each in (name, *twins) if os.path.isfile(locate(each))), None)


def is_a_folder_never_made(error: BaseException) -> bool:
    """Whether a write went to a folder of the project that is not there. One elsewhere may be on another machine."""
    return bool(vars(error).get(_NO_FOLDER))


def _is_path(file: object) -> bool:
    return isinstance(file, (str, bytes, os.PathLike))


def _redirected(real: Callable[..., Any], act: Callable[..., Any]) -> Callable[..., Any]:
    """`act(overlay, name, ...)` takes the function's place for a path. Inside it, every function is the real one."""

    @functools.wraps(real)
    def function(*args: Any, **kwargs: Any) -> Any:
        if current is None or getattr(_thread, "inside", False) or kwargs.get("dir_fd") is not None:
            return real(*args, **kwargs)
        options = dict(kwargs)
        file = args[0] if args else next((options.pop(key) for key in ("file", "path", "src") if key in options), ".")
        if not _is_path(file):
            return real(*args, **kwargs)
        _thread.inside, name = True, os.fsdecode(file)
        try:
            return act(current, name, *args[1:], **options)
        except OSError as error:
            if error.filename is not None:
                error.filename = name
            raise
        finally:
            _thread.inside = False

    # A native function does not bind to an object, as a Python one does where a class holds it.
    return functools.update_wrapper(functools.partial(function), real)


def _open_file(overlay: Overlay, name: str, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("opener"):
        _thread.inside = False  # The opener calls `os.open` itself.
        return _open(name, mode, *args, **kwargs)
    if set(mode) & set("wax+"):
        where = overlay.to_write(name, keep="w" not in mode)
    else:
        where = overlay.to_read(name)
        overlay.note_read(name)
        if (buffer := overlay.on_read(where)) is not None:
            return _unsaved(buffer, name, mode)
    file: Any = _open(where, mode, *args, **kwargs)
    if file.writable():
        overlay.log.open_files[file] = overlay.path_of(name)
    if where != name:
        getattr(getattr(file, "buffer", file), "raw", file).name = name
    return file


def _unsaved(text: str, name: str, mode: str) -> Any:
    buffer: Any = io.BytesIO(text.encode()) if "b" in mode else io.StringIO(text, newline=None)
    buffer.name = name
    return buffer


def _open_descriptor(overlay: Overlay, name: str, flags: int, *args: Any, **kwargs: Any) -> Any:
    writes = flags & files.WRITE_FLAGS
    where = overlay.to_write(name, keep=not flags & os.O_TRUNC) if writes else overlay.to_read(name)
    return _real.open(where, flags, *args, **kwargs)


def _looking(real: Callable[..., Any]) -> Callable[..., Any]:
    def look(overlay: Overlay, name: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return real(overlay.to_read(name), *args, **kwargs)
        except FileNotFoundError:
            overlay.on_absence(name)
            overlay.note_read(name)
            raise

    return look


def _changing(real: Callable[..., Any]) -> Callable[..., Any]:
    return lambda overlay, name, *args, **kwargs: real(overlay.to_write(name, keep=True), *args, **kwargs)


def _list(overlay: Overlay, name: str) -> list[str]:
    names: list[str] = []
    overlay.note_read(name)
    try:
        names = overlay.names_in(name)
    finally:
        # A folder of data that is kept in git holds a README at most.
        if sum(not each.startswith(".") for each in names) < 2:
            overlay.on_absence(name)
    return names


class _Entry(os.PathLike):  # type: ignore[type-arg]
    """What `os.scandir` gives. Each question goes through the overlay."""

    def __init__(self, folder: str, name: str) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> str:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False


class _Entries(nullcontext):  # type: ignore[type-arg]
    def __init__(self, entries: Iterator[_Entry]) -> None:
        super().__init__(self)
        self._entries = entries

    def __iter__(self) -> Iterator[_Entry]:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def close(self) -> None:
        self._entries = iter(())


def _scan(overlay: Overlay, name: str) -> Any:
    names = _list(overlay, name)
    if overlay.to_read(name) == name and names == os.listdir(name):
        return _real.scandir(name)
    return _Entries(_Entry(name, each) for each in names)


def _deleting(real: Callable[..., Any], only_empty: bool = False) -> Callable[..., Any]:
    def delete(overlay: Overlay, name: str, *args: Any, **kwargs: Any) -> None:
        if files.is_free(overlay.path_of(name, follow=False)):
            return real(name, *args, **kwargs)  # type: ignore[no-any-return]
        if only_empty and overlay.names_in(name):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), name)
        try:
            return overlay.delete(name)
        except FileNotFoundError:
            if kwargs.get("ignore_errors") or any(args[:1]):
                return None
            raise

    return delete


def _rename(overlay: Overlay, source: str, dst: Any, **_: Any) -> None:
    overlay.rename(source, os.fsdecode(dst))


def _link(overlay: Overlay, source: str, dst: Any, *_: Any, **__: Any) -> None:
    """A copy serves for a link: a write through a real one would change the original."""
    target = os.fsdecode(dst)
    if os.path.lexists(overlay.to_read(target)):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target)
    near = os.path.join(os.path.dirname(target), source)
    original = next(filter(os.path.exists, map(overlay.to_read, (near, source))), os.devnull)
    (shutil.copytree if os.path.isdir(original) else shutil.copyfile)(original, overlay.to_write(target))


def _enter(overlay: Overlay, name: str) -> None:
    path = overlay.path_of(name)
    os.chdir(path if os.path.isdir(path) else overlay.to_read(name))


def _working_folder() -> str:
    here: str = _real.getcwd()
    if current is None or getattr(_thread, "inside", False):
        return here
    return str(_redirected(os.path.abspath, lambda overlay, name: overlay.path_of(name))(here))


locate = _redirected(os.fspath, lambda overlay, name: overlay.to_read(name))
"""Where a file that the program names is really read from. For native code, which no patch reaches."""
divert = _redirected(os.fspath, lambda overlay, name: overlay.to_write(name, keep=True))
"""Where it is really written."""


def install() -> None:
    acts: dict[str, Callable[..., Any]] = {
        "open": _open_descriptor,
        **{name: _looking(getattr(os, name)) for name in ("stat", "lstat", "access", "statvfs") if hasattr(os, name)},
        **{name: _changing(getattr(os, name)) for name in ("chmod", "utime", "truncate")},
        **dict.fromkeys(["remove", "unlink"], _deleting(os.remove)),
        **dict.fromkeys(["rename", "replace"], _rename),
        **dict.fromkeys(["link", "symlink"], _link),
        "rmdir": _deleting(os.rmdir, only_empty=True),
        "mkdir": lambda overlay, name, *args, **kwargs: overlay.make_folder(name),
        "listdir": _list,
        "scandir": _scan,
        "chdir": _enter,
    }
    if hasattr(os, "listxattr"):  # `shutil.copy2` copies these.
        acts["listxattr"] = lambda overlay, name, **options: []
    # Before Python 3.11, pathlib keeps the functions that it found on import.
    accessor = getattr(pathlib, "_NormalAccessor", SimpleNamespace())
    for name, act in acts.items():
        real, function = getattr(os, name), _redirected(getattr(os, name), act)
        setattr(os, name, function)
        if getattr(accessor, name, None) is real:
            setattr(accessor, name, staticmethod(function))
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supported.update([function] if real in supported else [])
    os.getcwd = _working_folder
    vars(shutil)["rmtree"] = _redirected(shutil.rmtree, _deleting(shutil.rmtree))
    vars(builtins)["open"] = vars(io)["open"] = _redirected(_open, _open_file)
    # These keep the function that they found on import.
    for module, name in (("bz2", "_builtin_open"), ("tarfile", "bltn_open")):
        if module in sys.modules:
            setattr(sys.modules[module], name, io.open)
    if getattr(accessor, "open", None) is _open:
        accessor.open = staticmethod(io.open)
