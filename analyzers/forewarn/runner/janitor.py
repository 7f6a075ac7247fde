"""Cleans up after a pool, even one whose process was killed. It runs as a script, on the standard library alone.

It reads `+PID` and `-PID` lines. When its input ends, it kills what is still listed and removes the scratch folder.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress


def kill(pid: int) -> None:
    """End a probe and its children."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def main(scratch: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Windows, Ctrl-C reaches every process of the console.
    pids: set[int] = set()
    for line in sys.stdin:
        (pids.add if line.startswith("+") else pids.discard)(int(line[1:]))
    for pid in pids:
        kill(pid)
    for _ in range(50):  # A dying process may still hold or add a file.
        shutil.rmtree(scratch, ignore_errors=True)
        if not os.path.exists(scratch):
            break
        time.sleep(0.02)


if __name__ == "__main__":
    main(sys.argv[1])
