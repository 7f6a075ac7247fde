"""Locks and tensors that processes would share. Really they lie in /dev/shm, where people also stage their data."""

from __future__ import annotations

import importlib
import os
import tempfile
import threading
from types import SimpleNamespace
from typing import Any

from forewarn_probe.run import patches
from forewarn_probe.run.imports import when_imported

_RECURSIVE = 0


class _SemLock:
    """As `_multiprocessing.SemLock`, for the threads of one process."""

    SEM_VALUE_MAX = 2**31 - 1
    handle, name = 0, None

    def __init__(self, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> None:
        self.kind, self.maxvalue, self._value = kind, maxvalue, value
        self._changed, self._owner, self._held = threading.Condition(), 0, 0

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        with self._changed:
            if not (self.kind == _RECURSIVE and self._is_mine()):
                if not self._changed.wait_for(lambda: self._value > 0, timeout if block else 0):
                    return False
                self._value -= 1
            self._owner, self._held = threading.get_ident(), self._held + 1
            return True

    def release(self, *_: object) -> None:
        with self._changed:
            if self._value >= self.maxvalue:
                raise ValueError("semaphore or lock released too many times")
            self._held -= 1
            if self.kind != _RECURSIVE or not self._held:
                self._value += 1
                self._changed.notify()

    __enter__, __exit__ = acquire, release

    def _is_mine(self) -> bool:
        return self._held > 0 and self._owner == threading.get_ident()

    def _count(self) -> int:
        return self._held

    def _get_value(self) -> int:
        return self._value

    def _is_zero(self) -> bool:
        return self._value == 0

    def _after_fork(self) -> None:
        self._held = 0


def install() -> None:
    patches.put(importlib.import_module("_multiprocessing"), SemLock=_SemLock)
    when_imported("multiprocessing.heap", lambda module: patches.put(module.Arena, _dir_candidates=[]))
    when_imported("multiprocessing.shared_memory", _in_the_scratch_folder)
    when_imported("torch", lambda torch: patches.put(torch.Tensor, share_memory_=_already_shared))


def _in_the_scratch_folder(module: Any) -> None:
    def path_of(name: str) -> str:
        return os.path.join(tempfile.gettempdir(), name.lstrip("/"))

    def open_file(name: str, flags: int, mode: int = 0o600) -> int:
        return os.open(path_of(name), flags, mode)

    patches.put(
        module, _posixshmem=SimpleNamespace(shm_open=open_file, shm_unlink=lambda name: os.remove(path_of(name)))
    )
    tracker = importlib.import_module("multiprocessing.resource_tracker")  # It is another process.
    patches.put(tracker, register=patches.nothing, unregister=patches.nothing)


def _already_shared(tensor: Any) -> Any:
    return tensor
