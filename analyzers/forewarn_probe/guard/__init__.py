"""Refuses side effects: writes, the network, other processes, and loading data.

It prevents accidents and is no sandbox. An audit hook sees most of what Python does; what the hook
cannot see is wrapped; and on Linux the kernel stops the writers that neither knows.
"""

from __future__ import annotations

import errno
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from urllib.parse import unquote, urlsplit

from forewarn_probe import doubts
from forewarn_probe.guard import landlock, wrapping
from forewarn_probe.protocol import Doubt

LARGEST_READ = 32 * 2**20

_CACHE_VARIABLES = (
    "HF_MODULES_CACHE",
    "MPLCONFIGDIR",
    "NUMBA_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_DEVICES = (os.devnull, "/dev/stdout", "/dev/stderr")
# These ask the system about itself through `ldconfig`, `uname` and the like, often while a library is imported.
_SYSTEM_LOOKUPS = ("ctypes.util", "platform", "uuid")

_scratch = ""
_interpreter_folders: list[str] = []
_thread = threading.local()


class Refused(PermissionError):
    """An `OSError`, since libraries often catch those and go on."""

    def __init__(self, doubt: Doubt) -> None:
        super().__init__(errno.EACCES, f"a check does not {doubt.subject}")
        self.doubt = doubt


def install(scratch: str) -> None:
    """From now on, this process and its forks change nothing outside `scratch`. It cannot be undone."""
    global _scratch
    _scratch = os.path.realpath(scratch)
    _interpreter_folders.extend({os.path.realpath(f"{prefix}/lib") for prefix in (sys.prefix, sys.base_prefix)})
    sys.dont_write_bytecode = True
    tempfile.tempdir = _scratch
    os.environ.update(TMPDIR=_scratch, TEMP=_scratch, TMP=_scratch)
    os.environ.update({name: os.path.join(_scratch, name.lower()) for name in _CACHE_VARIABLES})
    wrapping.install(_UNAUDITED, _judge)
    sys.addaudithook(_audit)
    landlock.restrict(writable=[_scratch, os.devnull, "/dev/shm"])  # Locks, as tqdm's, live in /dev/shm.


@contextmanager
def lifted() -> Iterator[None]:
    """Let this thread read what it likes. The kernel may still refuse its writes."""
    before = getattr(_thread, "lifted", False)
    _thread.lifted = True
    try:
        yield
    finally:
        _thread.lifted = before


def doubt_about(error: BaseException) -> Doubt | None:
    """The refusal that may lie behind an error. The kernel's refusals are noted nowhere, and show only here."""
    if isinstance(error, Refused):
        return error.doubt
    if os.strerror(errno.EACCES) in str(error):
        return Doubt("refused", "write a file")
    return None


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _AUDITED:
        _judge(_AUDITED[event], *arguments)


def _judge(rule: Callable[..., None], *arguments: Any) -> None:
    if not getattr(_thread, "lifted", False):
        rule(*arguments)


def _refuse(action: str) -> NoReturn:
    doubt = Doubt("refused", action)
    doubts.note(doubt)
    raise Refused(doubt)


# Files


def _name(file: Any) -> str | None:
    """The path, unless `file` is a buffer or a descriptor: those were judged when they were opened."""
    return os.fsdecode(file) if isinstance(file, (str, bytes, os.PathLike)) else None


def _resolve(name: str, folder: int | None = None, follow: bool = True) -> str:
    if folder is not None and folder >= 0:
        name = os.path.join(_path_of_descriptor(folder), name)
    head, tail = os.path.split(name)
    if follow or tail in ("", ".", ".."):
        return os.path.realpath(name)
    return os.path.join(os.path.realpath(head), tail)


def _path_of_descriptor(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return f"/proc/self/fd/{descriptor}"


def _within(path: str, folder: str) -> bool:
    return os.path.normcase(path + os.sep).startswith(os.path.normcase(os.path.join(folder, "")))


def _change(verb: str, file: Any, folder: int | None = None, follow: bool = True) -> None:
    name = _name(file)
    if name is not None and not _within(_resolve(name, folder, follow), _scratch):
        _refuse(f"{verb} `{name}`")


def _write(file: Any, *_: Any) -> None:
    if _name(file) not in _DEVICES:
        _change("write", file)


def _read(file: Any, *_: Any) -> None:
    name = _name(file)
    if name is None:
        return
    try:
        size = os.stat(name).st_size
    except (OSError, ValueError):
        return
    if size > LARGEST_READ and not _is_installed(os.path.realpath(name)):
        amount = f"{size / 2**30:.1f} GB" if size >= 2**30 else f"{size / 2**20:.0f} MB"
        _refuse(f"read `{name}` ({amount})")


def _is_installed(path: str) -> bool:
    in_a_package = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return in_a_package or any(_within(path, folder) for folder in [_scratch, *_interpreter_folders])


def _open(file: Any, _mode: Any, flags: int) -> None:
    (_write if flags & _WRITE_FLAGS else _read)(file)


def _open_by_mode(file: Any, mode: Any) -> None:
    (_read if mode in (None, "r", "rb") else _write)(file)


def _map(file: Any, shared: Any) -> None:
    (_write if shared else _read)(file)


def _make_folder(path: Any, _mode: int, folder: int) -> None:
    # Making a folder that exists changes nothing, and must fail as it really would.
    if not os.path.lexists(_resolve(os.fsdecode(path), folder, follow=False)):
        _change("create the folder", path, folder)


def _delete(path: Any, folder: int | None = None) -> None:
    _change("delete", path, folder, follow=False)


def _rename(source: Any, target: Any, source_folder: int, target_folder: int) -> None:
    _change("rename", source, source_folder, follow=False)
    _change("write", target, target_folder, follow=False)


def _link(source: Any, target: Any, source_folder: int, target_folder: int) -> None:
    _change("create the link", target, target_folder, follow=False)
    _change("link to", source, source_folder)  # Or a write to the link would change the original.


def _alter(file: Any, folder: int | None = None) -> None:
    if isinstance(file, int):  # Unlike a write, this works on a descriptor that was opened for reading.
        file = os.path.realpath(_path_of_descriptor(file))
    _change("change", file, folder)


def _connect_to_database(database: Any) -> None:
    name = _name(database) or ""
    if name.startswith("file:"):
        address = urlsplit(name)
        name = "" if "mode=memory" in address.query else unquote(address.path)
    if name not in ("", ":memory:"):
        _change("open the database", name)


# The network and other processes


def _connect(*_: Any) -> None:
    if sys.platform == "win32":  # There a socket pair, as asyncio makes, is a connection of a process to itself.
        callers = (frame for frame, _line in traceback.walk_stack(sys._getframe()))
        if any(each.f_globals.get("__name__") == "socket" and "socketpair" in each.f_code.co_name for each in callers):
            return
    _refuse("open a network connection")


def _bind(_socket: Any, address: Any) -> None:
    # Any free port reaches nobody until it listens, and this is how urllib3 tests for IPv6 on import.
    if not (isinstance(address, tuple) and address[1:2] == (0,)):
        _connect()


def _start_process(*_: Any) -> None:
    callers = {frame.f_globals.get("__name__") for frame, _line in traceback.walk_stack(sys._getframe())}
    if "matplotlib.font_manager" in callers:
        # Its first import runs `fc-list` and does well without, which casts no doubt on any model.
        raise Refused(Doubt("refused", "start a process"))
    if callers.isdisjoint(_SYSTEM_LOOKUPS):
        _refuse("start a process")


def _signal(pid: int, number: int) -> None:
    asks_if_alive = number == 0 and os.name == "posix"
    if pid != os.getpid() and not asks_if_alive:
        _refuse("send a signal to another process")


def _detach() -> None:
    _refuse("leave its process group")


_AUDITED: dict[str, Callable[..., None]] = {
    "open": _open,
    "os.truncate": _write,
    "os.mkdir": _make_folder,
    "os.remove": _delete,
    "os.rmdir": _delete,
    "shutil.rmtree": _delete,
    "os.rename": _rename,
    "os.link": _link,
    "os.symlink": lambda _source, target, folder: _change("create the link", target, folder, follow=False),
    "os.chmod": lambda file, _mode, folder: _alter(file, folder),
    "os.chown": lambda file, _user, _group, folder: _alter(file, folder),
    "os.utime": lambda file, _times, _nanoseconds, folder: _alter(file, folder),
    **dict.fromkeys(["os.chflags", "os.setxattr", "os.removexattr"], lambda file, *_: _alter(file)),
    "_winapi.CopyFile2": lambda _source, target, _flags: _write(target),
    "sqlite3.connect": _connect_to_database,
    "socket.bind": _bind,
    **dict.fromkeys(["socket.connect", "socket.sendto", "socket.sendmsg"], _connect),
    **dict.fromkeys(["socket.getaddrinfo", "socket.getnameinfo"], _connect),
    **dict.fromkeys(["socket.gethostbyname", "socket.gethostbyaddr"], _connect),
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.exec"], _start_process),
    **dict.fromkeys(["os.posix_spawn", "os.spawn", "os.startfile", "_winapi.CreateProcess"], _start_process),
    "os.kill": _signal,
    "os.killpg": lambda _group, number: _signal(0, number),
}

# What raises no audit event: by module, the callable, its rule, and the rule's arguments as "position:keyword".
_UNAUDITED: dict[str, list[wrapping.Wrap]] = {
    "os": [
        ("mkfifo", _write, "0:path"),
        ("mknod", _write, "0:path"),
        ("setsid", _detach, ""),
        ("setpgid", _detach, ""),
        ("setpgrp", _detach, ""),
    ],
    # `connect` and `sendto` look the name up before they raise their event.
    "socket": [(f"socket.{method}", _connect, "") for method in ("connect", "connect_ex", "sendto", "listen")],
    "multiprocessing.process": [("BaseProcess.start", _start_process, "")],
    "multiprocessing.util": [("spawnv_passfds", _start_process, "")],
    "multiprocessing.shared_memory": [("SharedMemory.__init__", _start_process, "")],  # It starts a tracker.
    "dbm": [("open", _open_by_mode, "0:file 1:flag")],
    "torch": [
        ("save", _write, "1:f"),
        ("serialization.save", _write, "1:f"),
        ("from_file", _map, "0:filename 1:shared"),
        ("UntypedStorage.from_file", _map, "0:filename 1:shared"),
        ("_C.PyTorchFileWriter.__init__", _write, "1:file_name"),
        ("_C.PyTorchFileReader.__init__", _read, "1:file_name"),
        ("_C.ScriptModule.save", _write, "1:filename"),
        ("_C.ScriptModule._save_for_mobile", _write, "1:filename"),
        ("_C.ScriptFunction.save", _write, "1:filename"),
        ("_C.import_ir_module", _read, "1:filename"),
        ("_C._distributed_c10d.FileStore.__init__", _write, "1:file_name"),
        ("_C._distributed_c10d.TCPStore.__init__", _connect, ""),
    ],
    "cv2": [("imwrite", _write, "0:filename"), ("VideoWriter", _write, "0:filename")],
    "h5py": [("File.__init__", _open_by_mode, "1:name 2:mode")],
    "lmdb": [("open", _write, "0:path")],
    "pyarrow": [("OSFile", _open_by_mode, "0:path 1:mode"), ("output_stream", _write, "0:source")],
    "pyarrow.csv": [("write_csv", _write, "1:output_file")],
    "pyarrow.feather": [("write_feather", _write, "1:dest")],
    "pyarrow.parquet": [("ParquetWriter.__init__", _write, "1:where"), ("read_table", _read, "0:source")],
    "safetensors": [("serialize_file", _write, "1:filename"), ("safe_open", _read, "0:filename")],
}
