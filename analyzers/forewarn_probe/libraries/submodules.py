"""Gives the user's code a submodule of torch that it reads without importing it.

Whether one has been loaded depends on what earlier checks needed.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

from forewarn_probe.libraries import packages
from forewarn_probe.run.places import is_user_file


def install() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.") and "._" not in name and type(module) is ModuleType and "__path__" in vars(module):
            vars(module).setdefault("__getattr__", functools.partial(_submodule, name))


def _submodule(package: str, name: str) -> Any:
    if is_user_file(sys._getframe(1).f_code.co_filename) and (inert := packages.is_inert(f"{package}.{name}")):
        return inert
    if is_user_file(sys._getframe(1).f_code.co_filename) and importlib.util.find_spec(f"{package}.{name}"):
        return importlib.import_module(f"{package}.{name}")
    raise AttributeError(f"module {package!r} has no attribute {name!r}")
