"""Turns a fresh interpreter into a warm parent or, where fork is not safe, into a spare child."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress

from forewarn_probe import guard
from forewarn_probe.process import child, parent
from forewarn_probe.process.channel import Channel
from forewarn_probe.run import doubts


def serve(mode: str, scratch: str, load: Callable[[], child.Work]) -> None:
    incoming, outgoing = _take_standard_streams()
    _volunteer_for_the_oom_killer()
    child.note_installation()
    with child.uncollected():
        work = _load(scratch, load)
    if mode == "fork":
        parent.serve(incoming, work, scratch)
    else:
        channel = Channel(incoming, outgoing)
        child.prepare(channel.receive(), work)
        child.live(channel, work, scratch, may_stay=True)


def _take_standard_streams() -> tuple[int, int]:
    """Keep the runner's streams for ourselves, so that user code reads nothing and prints into nothing."""
    taken = os.dup(0), os.dup(1)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    os.close(null)
    return taken


def _volunteer_for_the_oom_killer() -> None:
    """If memory runs out before the runner's limit is reached, Linux ends the probe and not the editor."""
    if sys.platform == "linux":
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")


def _load(scratch: str, load: Callable[[], child.Work]) -> child.Work | Exception:
    try:
        import torch

        # After one parallel op in the parent, a forked child would hang.
        torch.set_num_threads(1)
        guard.install(scratch)
        with doubts.ledger():
            return load()
    except Exception as error:
        return error
