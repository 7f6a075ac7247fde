"""The probe's entry, started by its path: `python main.py fork|spawn SCRATCH`."""

from __future__ import annotations

import os
import sys

# Before any other import: the script's folder would shadow the user's modules, and the standard library's.
if sys.path and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(sys.argv[0])):
    del sys.path[0]

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from forewarn_probe.process.child import Work


def serve(load: Callable[[], Work]) -> None:
    """Answer plans until the runner hangs up. `load` gives the handler, once torch and the guard are there."""
    _import_package()
    from forewarn_probe.process import start

    mode, scratch = sys.argv[1:]
    del sys.argv[1:]
    start.serve(mode, scratch, load)


def _import_package() -> None:
    # By location, since the folder above holds our other libraries, which the user's code must not see.
    location = os.path.join(os.path.dirname(os.path.abspath(__file__)), "__init__.py")
    spec = importlib.util.spec_from_file_location("forewarn_probe", location)
    assert spec and spec.loader
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def _checker() -> Work:
    from forewarn_probe.check import install, run
    from forewarn_probe.engine import hollow
    from forewarn_probe.process import leftovers
    from forewarn_probe.process.child import Work

    install()
    return Work(run, hollow.warm_up, hollow.export_memo, hollow.import_memo, leftovers.any_there)


if __name__ == "__main__":
    serve(_checker)
