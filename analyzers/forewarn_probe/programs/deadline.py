"""Ends what takes too long from within, where a signal can, so that the run keeps what it has found and goes on."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from forewarn_probe.programs import gaps, program
from forewarn_probe.protocol import Doubt
from forewarn_probe.runtime import channel, places
from forewarn_probe.runtime.doubts import Unavailable
from forewarn_probe.runtime.places import Place

# The runner kills a child that is silent for the whole limit.
_SHARE_OF_THE_LIMIT = 0.8
_RETRY_SECONDS = 0.003


@contextmanager
def after(seconds: float) -> Iterator[None]:
    """One statement or model gets most of the time. When the whole run has had it, each loop ends with its turn."""
    if sys.platform == "win32":
        yield
        return
    run, doubt, patience = program.current, Doubt("timeout", f"in {seconds:g} s"), seconds * _SHARE_OF_THE_LIMIT
    started = interrupted = time.monotonic()

    def look(_number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        now = time.monotonic()
        # A loop that calls a model is never silent, and one that has no hooks never ends.
        since = interrupted if now - started > 2 * seconds else max(interrupted, channel.turned_at)
        is_stuck = now - since >= patience
        if (is_stuck or now - started >= seconds) and run.loops and not run.overdue:
            run.overdue = True
            run.trace.skipped.append(doubt)
            gaps.note_gap(doubt, [Place.of(each) for each in places.user_frames()])
        # Anywhere else, an exception could leave the engine or a library half changed.
        interrupts = is_stuck and frame is not None and places.is_user_file(frame.f_code.co_filename)
        interrupted = now if interrupts else interrupted
        wait = patience if interrupts else min(since + patience - now, seconds / 10)
        signal.setitimer(signal.ITIMER_REAL, max(wait, _RETRY_SECONDS))
        if interrupts:
            raise Unavailable(doubt)

    before = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, patience)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
