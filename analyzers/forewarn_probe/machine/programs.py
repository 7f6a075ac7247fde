"""Another program is not run. It is taken to succeed, and what it prints or writes is unknown."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Callable
from typing import Any

from forewarn_probe.engine import stages
from forewarn_probe.guard import overlay
from forewarn_probe.protocol import Doubt
from forewarn_probe.run import doubts, patches, places

# Such a command may be the job itself, which nothing would then have checked.
_STARTS_A_JOB = re.compile(r"\.(py|sh)\b|\b(python[\d.]*|torchrun|accelerate|deepspeed|srun|sbatch)(?!\S)(?! -m pip)")
_PIPES = slice(10, 16)


def install() -> None:
    patches.for_the_user(os, "system", _system)
    patches.wrap(subprocess.Popen, "_execute_child", _start)


def _system(command: Any) -> int:
    _skip(command)
    return 0


def _start(real: Callable[..., None], process: Any, /, *args: Any) -> None:
    """All of `subprocess` comes here, and so does `os.popen`. The pipes close with nothing in them."""
    if not places.is_asked_by_the_user("os", "subprocess"):
        return real(process, *args)
    _skip(process.args)
    process._close_pipe_fds(*args[_PIPES])
    process.pid, process.returncode = -1, 0
    return None


def _skip(command: Any) -> None:
    words = " ".join(map(str, command)).split() if isinstance(command, (list, tuple)) else str(command).split()
    doubt = Doubt("refused", "start a process")
    if not words or _STARTS_A_JOB.search(" ".join(words)) or overlay.current is None:
        raise doubts.Unavailable(doubt)
    stages.guess(f"that `{os.path.basename(words[0])}` succeeds, since a check runs no other program")
    stages.current.has_skipped_a_program = True
    for word in words[1:]:
        overlay.current.log.short[os.path.abspath(word.rpartition("=")[2].strip("'\">"))] = doubt
    doubts.note(doubt)
