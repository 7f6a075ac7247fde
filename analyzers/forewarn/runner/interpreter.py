"""Which Python runs the probe."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from forewarn.errors import ForewarnError

# The working directory leaves the path first, so that no file of the user's is imported.
_ASK_VERSION = """
import os, sys
sys.path[:] = filter(None, sys.path)
from importlib.metadata import distribution
torch = distribution("torch")
sys.stdout.buffer.write(os.fsencode(f"{torch.version}\\n{torch.locate_file('')}"))
"""
_PATIENCE_SECONDS = 10
_versions: dict[str, tuple[tuple[int, int] | None, Path, object]] = {}


def find_interpreter(requested: str | None) -> str:
    """The requested interpreter; else `FOREWARN_PYTHON`; else the active environment's, if it has torch; else ours.

    Links are not resolved: a virtual environment's `python` links to one that lacks its packages.
    """
    if requested := requested or os.environ.get("FOREWARN_PYTHON"):
        path = os.path.expanduser(requested)
        found = _python_in(Path(path)) or shutil.which(path)
        if found is None:
            raise not_found(requested)
        return os.path.abspath(found)
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if (prefix := os.environ.get(variable)) and _has_torch(Path(prefix)) and (found := _python_in(Path(prefix))):
            return os.path.abspath(found)
    return sys.executable


def torch_version(python: str) -> tuple[int, int] | None:
    """From the package's metadata, so torch is not imported. Asked again only once it or its packages change."""
    if python not in _versions or (identity(python), modified(_versions[python][1])) != _versions[python][2]:
        try:
            answer = subprocess.run(
                [python, "-B", "-c", _ASK_VERSION],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PATIENCE_SECONDS,
                check=False,
            ).stdout
        except (OSError, subprocess.TimeoutExpired):
            answer = b""
        found = re.search(r"^(\d+)\.(\d+).*\n(.+)", os.fsdecode(answer), re.MULTILINE)
        packages = Path(found[3].strip() if found else python)
        version = (int(found[1]), int(found[2])) if found else None
        _versions[python] = version, packages, (identity(python), modified(packages))
    return _versions[python][0]


def compiles(python: str, code: str) -> bool:
    """Return whether another interpreter than ours accepts this code. Nothing of it is run."""
    command = [python, "-I", "-S", "-c", "import sys; compile(sys.stdin.buffer.read().decode(), '', 'exec')"]
    if python == sys.executable:
        return False
    with suppress(OSError, subprocess.TimeoutExpired, UnicodeError):
        done = subprocess.run(command, input=code.encode(), capture_output=True, timeout=_PATIENCE_SECONDS, check=False)
        return done.returncode == 0
    return False


def identity(python: str) -> object:
    """Changes when the interpreter is replaced, or its link leads elsewhere."""
    try:
        return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in (os.lstat(python), os.stat(python))]
    except OSError:
        return None


def modified(path: Path | str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def not_found(python: str) -> ForewarnError:
    return ForewarnError(f"There is no Python at `{python}`. Name the interpreter that has your torch with `--python`.")


def _python_in(environment: Path) -> str | None:
    places = ("bin/python", "Scripts/python.exe", "python.exe")
    return next(filter(None, (shutil.which(str(environment.absolute() / place)) for place in places)), None)


def _has_torch(environment: Path) -> bool:
    # The second pattern finds a torch that is installed from a checkout.
    if any(
        any(environment.glob(f"{packages}/{torch}"))
        for packages in ("lib/python*/site-packages", "Lib/site-packages")
        for torch in ("torch/__init__.py", "torch-*-info")
    ):
        return True
    try:
        lines = (environment / "pyvenv.cfg").read_text(errors="replace").splitlines()
    except OSError:
        return False
    settings = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
    if settings.get("include-system-site-packages") != "true" or "home" not in settings:
        return False
    home = Path(settings["home"])
    base = home.parent if home.name == "bin" else home
    return base != environment and _has_torch(base)
