"""Gives a loop the batch in its `# forewarn: batch` comment, where its data is somewhere else."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType
from typing import Any

import torch

from forewarn_probe.diagnosis import faults
from forewarn_probe.diagnosis.faults import FAULT
from forewarn_probe.engine.missing import Missing
from forewarn_probe.programs import gaps, program
from forewarn_probe.protocol import Doubt
from forewarn_probe.run import doubts, places, syntax
from forewarn_probe.run.places import Place
from forewarn_probe.run.syntax import At

_COMMENT = re.compile(r":\s*(?:#.*)?#\s*forewarn:\s*batch\s+(.*\S)")
_TURNS = 2


def pinned_at(at: At) -> str | None:
    loop = syntax.statement_at(at)
    if not isinstance(loop, ast.For) or "forewarn:" not in places.sources[at[0]]:
        return None
    header = places.lines_of(at[0])[loop.lineno - 1 : loop.body[0].lineno - 1]
    return next((found[1] for line in header if (found := _COMMENT.search(line))), None)


def instead(at: At, lack: Doubt | None, frame: FrameType) -> Iterator[Any] | None:
    """The loop's turns, if it has such a comment. `lack` is why it has no data, unless that is only empty."""
    run, loop = program.current, syntax.statement_at(at)
    if lack == FAULT or (code := pinned_at(at)) is None:
        return None
    try:
        with doubts.ledger():
            items = [eval(code, {"torch": torch, **frame.f_globals}, dict(frame.f_locals)) for _ in range(_TURNS)]
    except (Exception, doubts.Unavailable) as error:
        gaps.note_gap(
            doubt := Doubt("example", faults.summary(error)),
            [Place.of(each) for each in (frame, *places.user_frames())],
        )
        gaps.doubt_loop(at, doubt)
        return iter([Missing(doubt)])
    run.trace.pinned.add(loop)
    run.trace.sides[at].add(True)
    gaps.doubt_piles(at, lack or Doubt("empty", ""))
    if lack:
        run.made_up_for.add(replace(lack, span=None))
    return enumerate(items) if is_enumerated(loop) else iter(items)


def is_enumerated(loop: ast.For) -> bool:
    """Also inside a progress bar."""
    source = loop.iter
    while isinstance(source, ast.Call) and source.args and syntax.last_name(source.func) != "enumerate":
        source = source.args[0]
    return isinstance(source, ast.Call) and syntax.last_name(source.func) == "enumerate"
