"""Imports a converter's package, and our module for it."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Collection
from importlib.util import find_spec
from types import ModuleType

from forewarn_probe.protocol import Doubt
from forewarn_probe.targets import Answer
from forewarn_probe.targets.common.capture_run import outside_engine


def backend(name: str, package: str) -> ModuleType | Answer:
    """Return our module that imports the package, or why it cannot be had."""
    try:
        with outside_engine():
            if find_spec(package) is None:
                return Answer(unavailable=Doubt("backend-missing", package))
            return importlib.import_module(f"forewarn_probe.targets.{name}")
    except (ImportError, AttributeError, OSError):
        return Answer(unavailable=Doubt("backend-version", package))


def loads(name: str, package: str) -> Callable[[], bool]:
    """Return a function that imports the backend once, and tells whether that worked."""
    return functools.cache(lambda: isinstance(backend(name, package), ModuleType))


def import_without(package: str, optional: Collection[str]) -> None:
    """A converter imports every framework that it finds, which takes longer than its work."""
    hidden = [name for name in optional if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module(package)
    finally:
        for name in hidden:
            del sys.modules[name]
