"""Finds which sizes follow an input, by calling the model again with one axis of that input changed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from forewarn_probe.engine import axes, calls
from forewarn_probe.observers.shape_hints.watching import WatchedCall
from forewarn_probe.run import channel, doubts


class Axis(NamedTuple):
    name: str
    old: int
    new: int
    run: WatchedCall
    """The call with the new size."""
    scales: bool
    """Whether it may be a factor. `H*W*16` would hide that an image has been pooled."""


def axes_of(run: WatchedCall) -> list[Axis]:
    """The axes that the model takes at another size too."""
    assert run.model is not None
    named = axes.annotated(run.model, run.args, run.kwargs)
    found: list[Axis] = []
    changed: set[axes.Member] = set()
    for choices in _choices(run, named):
        name, old = choices[0].name, choices[0].size
        if not old or not changed.isdisjoint(choices[0].members):
            continue
        spatial = name in ("D", "H", "W", "L")
        # A sequence may be as long as the model allows, and an image may have to divide evenly.
        sizes = [old * 2] if spatial else [old * 2, old - 1 if old > 2 else old + 1]
        for new, axis in ((new, axis) for new in dict.fromkeys(sizes) for axis in choices):
            again = _call_resized(run, axis, new)
            if again and (again.ended if run.ended else again.progress == run.progress):
                found.append(Axis(name, old, new, again, not spatial))
                changed |= axis.members
                break
    if not named and any(axis.name == "B" and _is_time(run, axis) for axis in found):
        found = [axis._replace(name={"B": "T", "T": "B"}.get(axis.name, axis.name)) for axis in found]
    return sorted(found, key=lambda axis: axis.name != "B")


def name(size: int, others: list[tuple[Axis, int]]) -> str:
    """`others` has what the size became when each axis changed."""
    followed = [axis for axis, other in others if size and size * axis.new == other * axis.old]
    if len(followed) == 1 and size == followed[0].old:
        return followed[0].name
    factors = [axis for axis in followed if axis.scales]
    rest, remainder = divmod(size, math.prod(axis.old for axis in factors))
    if remainder or not factors:
        moved = [(axis, other) for axis, other in others if other != size]
        return (_derived(size, *moved[0]) if len(moved) == 1 else None) or str(size)
    return "*".join([*(axis.name for axis in factors), *[str(rest)] * (rest != 1)])


def _derived(size: int, axis: Axis, other: int) -> str | None:
    """`H/4`, `H*2` or `H/2-2`, from the line through two points that lie far enough apart."""
    slope = Fraction(other - size, axis.new - axis.old)
    offset = size - slope * axis.old
    if (
        axis.new != 2 * axis.old
        or slope <= 0
        or 1 not in (slope.numerator, slope.denominator)
        or offset.denominator > 1
    ):
        return None
    scale = "" if slope == 1 else f"*{slope}" if slope > 1 else f"/{slope.denominator}"
    return f"{axis.name}{scale}{f'{int(offset):+}' * bool(offset)}"


def _choices(run: WatchedCall, named: list[axes.Axis]) -> Iterator[list[axes.Axis]]:
    tensors = axes.tensors_in(run.args, run.kwargs)
    if named or not tensors:
        return (axes.widened(each, tensors) for each in named)
    return (axes.ties(tensors, tensors[0], dim, name) for dim, name in axes.usual(tensors[0]))


def _call_resized(run: WatchedCall, axis: axes.Axis, size: int) -> WatchedCall | None:
    assert run.model is not None
    with channel.held() as messages, doubts.ledger(), suppress(Exception, SystemExit, doubts.Unavailable):
        calls.run_module(run.model, *axes.resized((run.args, run.kwargs), {axis: size}))
    return next((each for each in messages if isinstance(each, WatchedCall) and each.model is run.model), None)


def _is_time(run: WatchedCall, axis: Axis) -> bool:
    return (axis.old, axis.new) in zip(run.first_axis_is_time, axis.run.first_axis_is_time)
