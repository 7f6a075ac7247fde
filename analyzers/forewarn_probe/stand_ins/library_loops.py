"""A loop inside a library has no hooks, so its stand-in cuts it, and says so here."""

from __future__ import annotations

import ast
import sys

from forewarn_probe.engine import stages
from forewarn_probe.flow import trace
from forewarn_probe.flow.index import ATTRIBUTE, GLOBAL, Write, indexes
from forewarn_probe.protocol import Doubt
from forewarn_probe.runtime import doubts, places, syntax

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
