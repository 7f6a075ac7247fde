"""Linux's Landlock: the kernel refuses the writes of native code, which no hook in Python sees."""

from __future__ import annotations

import ctypes
import os
import platform
import struct
import sys

# From <linux/landlock.h>, <linux/prctl.h>, and the system call table that these machines share.
_MACHINES = ("x86_64", "aarch64", "ppc64le", "s390x", "riscv64")
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_SET_NO_NEW_PRIVILEGES = 38
_WRITE_REMOVE_MAKE_REFER = 0b11_1111_1111_0010
_WRITE = 1 << 1
_TRUNCATE = 1 << 14


def version() -> int:
    """The kernel's Landlock version, or less than 1 if it has none."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return 0
    return _call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)


def restrict(writable: list[str]) -> None:
    """Forbid changes to files outside these paths, where the kernel can."""
    level = version()
    if level < 2:  # The first version forbids every move between folders, even between allowed ones.
        return
    rights = _WRITE_REMOVE_MAKE_REFER | (_TRUNCATE if level >= 3 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    if ruleset < 0:
        return
    for path in filter(os.path.exists, writable):
        descriptor = os.open(path, os.O_RDONLY)
        allowed = rights if os.path.isdir(path) else _WRITE
        _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, descriptor), 0)
        os.close(descriptor)
    _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _call(function: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    return int(ctypes.CDLL(None)[function](*words))
