"""Another program is not run. It is taken to succeed, and what it prints or writes is unknown."""

from __future__ import annotations

import os
import re
import subprocess
from typing import Any

from forewarn_probe.engine import stages
from forewarn_probe.engine.missing import Missing
from forewarn_probe.guard import overlay
from forewarn_probe.protocol import Doubt
from forewarn_probe.run import patches
from forewarn_probe.run.doubts import Unavailable

# Such a command may be the job itself, which nothing would then have checked.
_STARTS_A_JOB = re.compile(r"\.(py|sh)\b|\b(python[\d.]*|torchrun|accelerate|deepspeed|srun|sbatch)(?!\S)(?! -m pip)")


def install() -> None:
    patches.for_the_user(os, "system", _status)
    for name, stand_in in {"call": _status, "check_call": _status, "run": _run}.items():
        patches.for_the_user(subprocess, name, stand_in)
    for name in ("check_output", "getoutput"):
        patches.for_the_user(subprocess, name, _output)


def _output(*given: Any, **options: Any) -> Missing:
    command = given[0] if given else options.get("args", options.get("cmd", options.get("command")))
    words = " ".join(map(str, command)).split() if isinstance(command, (list, tuple)) else str(command).split()
    doubt = Doubt("refused", "start a process")
    if not words or _STARTS_A_JOB.search(" ".join(words)) or overlay.current is None:
        raise Unavailable(doubt)
    stages.guess(f"that `{os.path.basename(words[0])}` succeeds, since a check runs no other program")
    stages.current.has_skipped_a_program = True
    for word in words[1:]:
        overlay.current.log.short[os.path.abspath(word.rpartition("=")[2].strip("'\">"))] = doubt
    return Missing(doubt)


def _status(*given: Any, **options: Any) -> int:
    _output(*given, **options)
    return 0


def _run(*given: Any, **options: Any) -> subprocess.CompletedProcess[Any]:
    output = _output(*given, **options)
    return subprocess.CompletedProcess(given[0] if given else options["args"], 0, output, output)
