"""Starts probe processes, in their environment and under the janitor's eye."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from forewarn.errors import Cancelled, ForewarnError
from forewarn.runner import interpreter, janitor

Process = subprocess.Popen[bytes]

_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "-1",  # Windows drops a variable that is empty.
    "HIP_VISIBLE_DEVICES": "-1",
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MPLBACKEND": "agg",  # Or `plt.show()` opens a window.
    "PYTHONBREAKPOINT": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONIOENCODING": "utf-8:backslashreplace",  # So that no `print` fails for want of a terminal.
}


class Launcher:
    def __init__(self, entry: Path) -> None:
        self._entry = entry
        self._lock = threading.Lock()
        self._processes: set[Process] = set()
        self._closed = False
        self.scratch = Path(tempfile.mkdtemp(prefix="forewarn-")).resolve()
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", "-B", janitor.__file__, self.scratch],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C must not reach it.
        )

    def start(self, python: str, mode: str, stdin: int, stdout: int) -> Process:
        with self._lock:
            if self._closed:
                raise Cancelled
            try:
                self.scratch.mkdir(0o700, exist_ok=True)  # A server may outlive the system's sweep of old files.
                process = subprocess.Popen(
                    [python, self._entry, mode, self.scratch],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=None if os.environ.get("FOREWARN_DEBUG") == "1" else subprocess.DEVNULL,
                    env=os.environ | _ENVIRONMENT,
                    start_new_session=True,  # One signal then ends it and all its children.
                )
            except FileNotFoundError:
                raise interpreter.not_found(python) from None
            except OSError as error:
                raise ForewarnError(f"Cannot start `{python}`: {error.strerror}. Check `--python`.") from None
            self._processes.add(process)
            self._tell_janitor(f"+{process.pid}")
            return process

    def stop(self, process: Process) -> int:
        """End the process and its children, and give its exit status."""
        with self._lock:
            if process in self._processes:
                self._processes.remove(process)
                janitor.kill(process.pid)
                self._tell_janitor(f"-{process.pid}")
        return process.wait()

    def watch(self, child: int) -> None:
        """A fork leads a process group of its own, which the end of its parent does not reach."""
        with self._lock:
            self._tell_janitor(f"+{child}")

    def clear_away(self, child: int) -> None:
        """End what a dead child has started, and remove its temporary files."""
        with self._lock:
            if sys.platform != "win32":  # There, the number may already be another process's.
                janitor.kill(child)
            self._tell_janitor(f"-{child}")
        shutil.rmtree(self.scratch / str(child), ignore_errors=True)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            processes = list(self._processes)
        for process in processes:
            self.stop(process)
        with self._lock:
            self._janitor.communicate()

    def _tell_janitor(self, line: str) -> None:
        assert self._janitor.stdin
        with suppress(OSError, ValueError):
            self._janitor.stdin.write(f"{line}\n".encode())
