"""The guard's rules for the network and for other processes."""

from __future__ import annotations

import os
import sys
import traceback
from typing import Any

from forewarn_probe.guard.refusal import Refused, refuse
from forewarn_probe.protocol import Doubt
from forewarn_probe.run.places import is_user_file

# These ask the system about itself through `ldconfig`, `uname` and the like, often while a library is imported.
_SYSTEM_LOOKUPS = ("ctypes.util", "platform", "uuid")


def connect(*_: Any) -> None:
    if sys.platform == "win32":  # There a socket pair, as asyncio makes, is a connection of a process to itself.
        callers = (frame for frame, _line in traceback.walk_stack(sys._getframe()))
        if any(each.f_globals.get("__name__") == "socket" and "socketpair" in each.f_code.co_name for each in callers):
            return
    refuse("open a network connection")


def bind(_socket: Any, address: Any) -> None:
    # Any free port reaches nobody until it listens, and this is how urllib3 tests for IPv6 on import.
    if not (isinstance(address, tuple) and address[1:2] == (0,)):
        connect()


def start_process(program: Any = sys.executable, *_: Any) -> None:
    frames = [frame for frame, _line in traceback.walk_stack(sys._getframe())]
    if any(each.f_globals.get("__name__") in _SYSTEM_LOOKUPS for each in frames):
        return
    paths = (each.f_code.co_filename for each in frames if "forewarn_probe" not in str(each.f_globals.get("__name__")))
    asker = next((each for each in paths if "-packages" in each or is_user_file(each)), "")
    if "-packages" in asker and program != sys.executable:
        # A library that asks `nvidia-smi` or `fc-list` does well without, which casts no doubt on any model.
        raise Refused(Doubt("refused", "start a process"))
    refuse("start a process")


def send_signal(pid: int, number: int) -> None:
    asks_if_alive = number == 0 and os.name == "posix"
    if pid != os.getpid() and not asks_if_alive:
        refuse("send a signal to another process")


def detach() -> None:
    refuse("leave its process group")
