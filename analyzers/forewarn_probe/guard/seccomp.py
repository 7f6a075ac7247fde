"""Linux's seccomp: the kernel refuses the connections of native code, which no hook in Python sees."""

from __future__ import annotations

import ctypes
import errno
import platform
import socket
import struct
import sys
from typing import NamedTuple


class _Machine(NamedTuple):
    """From <linux/audit.h> and the machine's table of system calls."""

    audit: int
    seccomp: int
    socket: int
    connect: int
    listen: int


_MACHINES = {"x86_64": _Machine(0xC000003E, 317, 41, 42, 50), "aarch64": _Machine(0xC00000B7, 277, 198, 203, 201)}
# From <linux/filter.h> and <linux/seccomp.h>. Offsets are into `struct seccomp_data`.
_LOAD, _IF_EQUAL, _AND, _RETURN = 0x20, 0x15, 0x54, 0x06
_NUMBER, _ARCHITECTURE, _FAMILY, _TYPE = 0, 4, 16, 24
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.ENETUNREACH
_SET_NO_NEW_PRIVILEGES, _SET_FILTER, _ALL_THREADS = 38, 1, 1


def restrict() -> bool:
    """Forbid connecting, listening, and the sockets that send without a connection. False where the kernel cannot."""
    machine = _MACHINES.get(platform.machine())
    if sys.platform != "linux" or machine is None:
        return False
    # Each is an operation, how many to skip if it holds, how many if not, and its operand.
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 0, 11, machine.audit),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_EQUAL, 8, 0, machine.connect),
        (_IF_EQUAL, 7, 0, machine.listen),
        (_IF_EQUAL, 0, 7, machine.socket),
        (_LOAD, 0, 0, _FAMILY),
        (_IF_EQUAL, 5, 0, socket.AF_UNIX),
        (_IF_EQUAL, 4, 0, socket.AF_NETLINK),  # It talks to the kernel alone, as to list interfaces.
        (_LOAD, 0, 0, _TYPE),
        (_AND, 0, 0, 0xF),
        (_IF_EQUAL, 1, 0, socket.SOCK_STREAM),
        (_RETURN, 0, 0, _REFUSE),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    library = ctypes.CDLL(None)
    library.prctl(*map(ctypes.c_long, (_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)))
    return bool(library.syscall(*map(ctypes.c_long, (machine.seccomp, _SET_FILTER, _ALL_THREADS)), header) == 0)
