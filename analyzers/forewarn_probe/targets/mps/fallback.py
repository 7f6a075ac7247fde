"""Whether ops without an MPS kernel fall back to the CPU. Torch reads that setting once, when it is imported."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from forewarn_probe.programs import program
from forewarn_probe.run import context, patches
from forewarn_probe.run.places import user_frames

VARIABLE = "PYTORCH_ENABLE_MPS_FALLBACK"

_at_import: dict[program.Program, str] = context.own({})
"""The value that torch has read, for each program that has changed the variable since."""


def is_enabled() -> bool:
    value = _at_import.get(program.current, os.environ.get(VARIABLE, "")).strip()
    return value.isdigit() and int(value) != 0


def install() -> None:
    for name in ("putenv", "unsetenv"):
        patches.wrap(os, name, _note_change)


def _note_change(change: Callable[..., None], name: Any, *value: Any) -> None:
    if os.fsdecode(name) == VARIABLE and _has_imported_torch():
        _at_import.setdefault(program.current, os.environ.get(VARIABLE, ""))
    change(name, *value)


def _has_imported_torch() -> bool:
    """Return whether the user's running code has. The probe itself always has, so `sys.modules` cannot tell."""
    scopes = [frame.f_globals for frame in user_frames()]
    scopes += [vars(module) for module in program.current.loaded.values()] if scopes else []
    return any(_package_of(value) in ("torch", "torchvision") for scope in scopes for value in scope.values())


def _package_of(value: object) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]
