"""What the program can still come to. The probe itself keeps every model and optimiser, long after a real run would."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from forewarn_probe.engine.layers import Construction
from forewarn_probe.engine.lineage import Value
from forewarn_probe.run import places

_MOST_OBJECTS = 1_000_000


def reachable(held: Iterable[object]) -> set[int] | None:
    """The ids of all objects that the running code leads to. None where they are too many."""
    seen: set[int] = set()
    pending: list[Any] = list(held)
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if places.is_user_file(frame.f_code.co_filename):
            variables = places.variables_of(frame)
            pending += [each for name, each in (*frame.f_globals.items(), *variables.items()) if name != "__builtins__"]
        elif not str(frame.f_globals.get("__package__") or "forewarn_probe").startswith("forewarn_probe"):
            pending += places.variables_of(frame).values() if frame.f_code.co_name != "<module>" else ()
        frame = frame.f_back
    while pending:
        if id(each := pending.pop()) not in seen:
            seen.add(id(each))
            pending += filter(gc.is_tracked, _held_by(each))
            if len(seen) > _MOST_OBJECTS:
                return None
    return seen


def _held_by(value: Any) -> Any:
    kind = type(value)
    if kind in (Value, Construction, CodeType, FrameType):
        return ()
    if kind is FunctionType:
        return value.__closure__ or ()
    if issubclass(kind, (type, ModuleType)):
        module = value if issubclass(kind, ModuleType) else sys.modules.get(value.__module__)
        return (
            list(vars(value).values()) if places.is_user_file(getattr(module, "__dict__", {}).get("__file__")) else ()
        )
    return gc.get_referents(value)
