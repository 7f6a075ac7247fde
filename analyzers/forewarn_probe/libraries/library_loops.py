"""A loop inside a library has no hooks, so its stand-in cuts it, and says so here."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from typing import Any

from forewarn_probe.diagnosis import evidence
from forewarn_probe.engine import calls, stages
from forewarn_probe.engine.lineage import running
from forewarn_probe.flow import trace
from forewarn_probe.flow.index import ATTRIBUTE, GLOBAL, Write, indexes
from forewarn_probe.flow.trace import ABOUT_VALUES
from forewarn_probe.protocol import Doubt
from forewarn_probe.run import doubts, patches, places, syntax, upcalls

TURNS = 3
"""Of a loader, these are the first two batches and the last."""


def note_cut() -> None:
    """The weights are less trained than they would be, and whatever the user's objects pile up is short."""
    cut = Doubt("cut", "")
    doubts.note(cut)
    stages.current.cut_at.update(places.Place.of(frame).span() for frame in places.user_frames())
    stages.note_cut(sys.maxsize // 1000)
    for index in indexes():
        piles = (key for key, writes in index.writes.items() if key[0] in (ATTRIBUTE, GLOBAL) and _piles_up(writes))
        trace.current.doubt_keys(cut, piles)


def _piles_up(writes: list[Write]) -> bool:
    """What a constructor adds to is whole."""
    adding = (each.statement for each in writes if isinstance(each.statement, (ast.AugAssign, ast.Expr)))
    return any(getattr(syntax.function_around(each), "name", "__init__") != "__init__" for each in adding)


def with_doubts_last(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """What the trainer reads of a loss, or leaves out of a loader, has no bearing on the model's next batch."""
    caller, note, held = next(places.user_frames(), None), upcalls.note_doubt, doubts.Ledger()
    if note is None:
        return real(*args, **kwargs)

    def hold(doubt: Doubt) -> None:
        if doubt.kind in ABOUT_VALUES and not running and next(places.user_frames(), None) is caller:
            held[doubt] = None
        else:
            note(doubt)

    try:
        with patches.swapped([(upcalls, "note_doubt", hold)]):
            result = real(*args, **kwargs)
    except Exception as error:
        # The trainer's own checks are of settings. Only the user's callbacks and metrics look at values.
        lacks_a_metric = (
            isinstance(error, KeyError) or ".callbacks." in places.frames_of(error)[-1].f_globals["__name__"]
        )
        if not calls.trail(error) and (places.raised_in(error) or not lacks_a_metric):
            evidence.attach(error, (each for each in held if places.raised_in(error) or each.kind == "cut"))
        raise
    doubts.inherit(held)
    return result
