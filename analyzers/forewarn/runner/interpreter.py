"""Which Python runs the probe."""

import os
import shutil
import sys
from pathlib import Path

from forewarn.errors import ForewarnError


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
