"""The memory that skipped turns would have piled up: a key-value cache, a list of outputs, graphs that are kept."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from forewarn_probe.observers.cost.ledger import Block, Event, Ledger
from forewarn_probe.programs import program
from forewarn_probe.programs.loops import Loop
from forewarn_probe.run.places import Place

Source = tuple["Place | None", bool]
"""What makes the tensors, and whether they are on the GPU."""


@dataclass
class _Turns:
    starts: deque[int] = field(default_factory=lambda: deque(maxlen=2))
    """Where the latest began in the ledger, with no skip since."""
    each: Counter[Source] = field(default_factory=Counter)
    piled: list[Block] = field(default_factory=list)


class Growth:
    """Only what two turns have both added counts, since a table that is made once grows in one."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._loops: dict[Loop, _Turns] = {}

    def start_turn(self, loop: Loop) -> None:
        self._loops.setdefault(loop, _Turns()).starts.append(len(self._ledger.events))

    def skip(self, move_on: Callable[[], object], loop: Loop, count: int) -> None:
        turns, events = self._loops.setdefault(loop, _Turns()), self._ledger.events
        starts, end = list(turns.starts), len(events)
        earlier = _net(events[starts[0] : starts[1]]) if len(starts) == 2 else turns.each
        turns.each = earlier & _net(events[starts[-1] :]) if starts and not _may_be_bounded(loop) else Counter()
        turns.starts.clear()
        move_on()
        # That has lengthened the tensors which each turn joins to.
        made_up = sum(_net(events[end:]).values())
        for (place, gpu), size in turns.each.most_common():
            counted = max(0, min(made_up, size * count))
            made_up -= counted
            turns.piled.append(self._ledger.reserve(size * count - counted, place, "activations", gpu))

    def end(self, loop: Loop) -> None:
        for block in self._loops.pop(loop, _Turns()).piled:
            self._ledger.free(block)

    def repeat(self, ends: Sequence[int], count: int) -> None:
        """`ends` are where three calls of a model ended, of which there would have been `count` more."""
        if len(ends) == 3:
            events, (first, second, end) = self._ledger.events, ends
            each, later = _net(events[first:second]) & _net(events[second:end]), events[end:]
            del events[end:]
            piled = [self._ledger.reserve(size * count, at, "activations", gpu) for (at, gpu), size in each.items()]
            for block in piled:
                self._ledger.free(block)
            events += later


def _net(events: Sequence[Event]) -> Counter[Source]:
    net: Counter[Source] = Counter()
    for block, sign in events:
        if block.role in ("activations", "other"):
            net[block.place, block.is_on_gpu] += sign * block.size_on(block.is_on_gpu)
    return net


def _may_be_bounded(loop: Loop) -> bool:
    """Whether it carries a pile that has a greatest length, or that has been seen to shrink."""
    piles = {key: slot.value for key, slot in loop.states[-1][1].items() if isinstance(slot.value, (list, deque))}
    return any(key in program.current.resets or getattr(pile, "maxlen", None) for key, pile in piles.items())
