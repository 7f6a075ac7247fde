"""Counts the turns in which a counter grows, where a test such as `(i + 1) % 4 == 0` picks them."""

from __future__ import annotations

import ast
import itertools
import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from forewarn_probe.programs.decisions import Observation, Tally, decision_at, operands_of, steps_of, text_of, truth
from forewarn_probe.run import syntax
from forewarn_probe.run.syntax import At

_LONGEST_PERIOD = 1024


class Rhythm(NamedTuple):
    tally: Tally
    start: int
    """The turn in which its period begins."""
    sums: list[int]
    """What the counter has gained before each turn of one period, and after the last."""

    def gain(self, since: int, until: int) -> int:
        """From the start of one turn to the start of another."""
        return self._by(until) - self._by(since)

    @property
    def rate(self) -> float:
        return self.sums[-1] / (len(self.sums) - 1)

    def _by(self, turn: int) -> int:
        periods, rest = divmod(turn - self.start, len(self.sums) - 1)
        return periods * self.sums[-1] + self.sums[rest]


def rhythms(visits: Mapping[At, list[Observation]]) -> dict[str, Rhythm]:
    """By the counter's name. One that several statements add to has none."""
    found = [
        (tally, decision.operands, seen)
        for at, seen in visits.items()
        if len(seen) > 1 and (decision := decision_at(at))
        for tally in decision.tallies
    ]
    times = Counter(tally.name for tally, _, _ in found)
    measured = (_rhythm_of(tally, operands, *seen[-2:]) for tally, operands, seen in found if times[tally.name] == 1)
    return {each.tally.name: each for each in measured if each}


def gains(visits: Mapping[At, list[Observation]], since: int, until: int) -> dict[str, int]:
    return {name: each.gain(since, until) for name, each in rhythms(visits).items()}


def counter_in(operand: ast.expr) -> str:
    """Return the name in `step`, `self.step` or `step + 1`."""
    if isinstance(operand, ast.BinOp) and isinstance(operand.op, (ast.Add, ast.Sub)):
        return syntax.last_name(operand.left)
    return syntax.last_name(operand)


def _rhythm_of(tally: Tally, operands: dict[str, ast.expr], earlier: Observation, later: Observation) -> Rhythm | None:
    steps, tests = steps_of(operands, earlier, later), [test for test, _ in tally.conditions]
    used = {text_of(each) for test in tests for each in operands_of(test)}
    remainders = (each for test in tests for each in ast.walk(test) if isinstance(getattr(each, "op", None), ast.Mod))
    moduli = [later.last.get(text_of(each.right)) for each in remainders if isinstance(each, ast.BinOp)]
    # In an inner loop a test comes many times a turn, and the counter grows evenly.
    if not moduli or later.first != later.last or not used <= steps.keys() or not any(map(steps.get, used)):
        return None
    period = math.lcm(*(each if type(each) is int else 0 for each in moduli))
    if not 0 < period <= _LONGEST_PERIOD:
        return None

    def holds(ahead: int) -> bool:
        values = {
            text: later.last[text] + round(steps[text] * ahead) if steps[text] else later.last[text] for text in used
        }
        return all(truth(test, values) is wanted for test, wanted in tally.conditions)

    sums = itertools.accumulate((tally.amount * holds(ahead) for ahead in range(period)), initial=0)
    return Rhythm(tally, later.turn, list(sums))
