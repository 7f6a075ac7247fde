"""Times a command, and watches the memory of all that it starts."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

FOREWARN = (sys.executable, "-m", "forewarn_server")
_RUN = "import runpy, sys, torch; {before}; made = runpy.run_path(sys.argv[1], run_name='__main__'); {after}"
ON_META = (sys.executable, "-c", _RUN.format(before="torch.set_default_device('meta')", after="pass"))
EXPORT = (
    sys.executable,
    "-c",
    _RUN.format(before="pass", after="torch.onnx.export(made['model'].eval(), (made['x'],))"),
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    processes: int


def seconds(*command: str | Path, says: str = "") -> float:
    """`says` must be in its output, so that a quick failure is not taken for speed."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    taken = time.perf_counter() - start
    assert says in done.stdout + done.stderr if says else done.returncode == 0, done.stdout + done.stderr
    return taken


def cost(*command: str | Path, says: str, pause: float = 0.1) -> Cost:
    start, peak, seen = time.perf_counter(), 0.0, set()
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, megabytes(process))
                seen |= {each.pid for each in process.children(recursive=True)}
            time.sleep(pause)
        output = process.stdout.read()
    assert says in output, output
    return Cost(time.perf_counter() - start, peak, len(seen))


def megabytes(process: psutil.Process) -> float:
    """Of the process and its descendants together, with each shared page counted once."""
    total = 0
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            memory = each.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total / 2**20
