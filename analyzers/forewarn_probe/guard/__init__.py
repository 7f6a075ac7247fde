"""Refuses side effects: writes, the network, other processes, and loading data.

It prevents accidents and is no sandbox. An audit hook sees most of what Python does; what the hook
cannot see is wrapped; and the kernel stops the writers and connections that neither knows.
An overlay in front of all this gives a program's own writes somewhere to go.
"""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from forewarn_probe.guard import files, landlock, native, redirects, seatbelt, seccomp, shared_memory, wrapping
from forewarn_probe.guard.calls import AUDITED, UNAUDITED
from forewarn_probe.guard.files import LARGEST_READ
from forewarn_probe.guard.refusal import Refused, doubt_about

__all__ = ["LARGEST_READ", "Refused", "doubt_about", "install", "lifted"]

_CACHE_VARIABLES = (
    "HF_MODULES_CACHE",
    "MPLCONFIGDIR",
    "NUMBA_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)

_LARGEST_WRITE = 1 << 30

_thread = threading.local()


def install(scratch: str) -> None:
    """From now on, this process and its forks change nothing outside `scratch`. It cannot be undone."""
    scratch = os.path.realpath(scratch)
    files.confine_to(scratch)
    # tiktoken keeps its vocabularies in the temporary folder, which is about to change.
    os.environ.setdefault("DATA_GYM_CACHE_DIR", os.path.join(tempfile.gettempdir(), "data-gym-cache"))
    sys.dont_write_bytecode = True
    tempfile.tempdir = scratch
    os.environ.update(TMPDIR=scratch, TEMP=scratch, TMP=scratch)
    os.environ.update({name: os.path.join(scratch, name.lower()) for name in _CACHE_VARIABLES})
    landlock.restrict(writable=[scratch, os.devnull])
    seatbelt.restrict(writable=[scratch, os.devnull])
    if not native.has_barrier():
        native.keep_out_the_unknown()
    redirects.install()
    shared_memory.install()
    wrapping.install(UNAUDITED, _judge)
    sys.addaudithook(_audit)
    seccomp.restrict()
    if sys.platform != "win32":
        import resource

        # The overlay's files are real, and an array of hollow zeros can be larger than the disk.
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        if hard == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_FSIZE, (_LARGEST_WRITE, hard))


@contextmanager
def lifted() -> Iterator[None]:
    """Let this thread read what it likes. The kernel may still refuse its writes."""
    before = getattr(_thread, "lifted", False)
    _thread.lifted = True
    try:
        yield
    finally:
        _thread.lifted = before


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in AUDITED:
        _judge(AUDITED[event], *arguments)


def _judge(rule: Callable[..., None], *arguments: Any) -> None:
    if not getattr(_thread, "lifted", False):
        rule(*arguments)
