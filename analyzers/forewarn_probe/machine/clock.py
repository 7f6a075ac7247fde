"""The user's clock moves on by each sleep and each turn that is skipped."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable

from forewarn_probe.engine import stages
from forewarn_probe.machine import workers
from forewarn_probe.run import patches

_SECONDS_A_TURN = 0.01
_LONGEST_REAL_SLEEP = 0.01
_sleep = time.sleep


def install() -> None:
    patches.for_the_user(time, "sleep", _skip)
    for name in ("time", "monotonic", "perf_counter"):
        patches.for_the_user(time, name, functools.partial(_now, getattr(time, name), 1))
        patches.for_the_user(time, f"{name}_ns", functools.partial(_now, getattr(time, f"{name}_ns"), 10**9))


def skip_turns(count: int) -> None:
    stages.current.skipped_seconds += count * _SECONDS_A_TURN


def _now(real: Callable[[], float], unit: int) -> float:
    now = real()
    return now + type(now)(stages.current.skipped_seconds * unit)


def _skip(seconds: float, /) -> None:
    _sleep(min(seconds, _LONGEST_REAL_SLEEP if workers.start_pending() else 0))  # So that they get on.
    stages.current.skipped_seconds += seconds
