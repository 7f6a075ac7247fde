"""Works out in which turn of a loop a test will go a way that has not been seen, as `step % 500 == 0` does."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from typing import NamedTuple

from forewarn_probe.programs import program, tallies
from forewarn_probe.programs.decisions import (
    LOOPS,
    UNKNOWN,
    Decision,
    Observation,
    Side,
    Values,
    decision_at,
    is_volatile,
    operands_of,
    steps_of,
    text_of,
    truth,
)
from forewarn_probe.programs.tallies import Rhythm, counter_in
from forewarn_probe.run import syntax
from forewarn_probe.run.syntax import At

_NEAR = 24
_MULTIPLES = 16
_MOST_ATTEMPTS = 3


class Goal(NamedTuple):
    turn: int
    side: Side


def next_goal(loop: ast.stmt, visits: dict[At, list[Observation]], now: int, tried: dict[object, int]) -> Goal | None:
    """The first turn after `now` that shows a new side of some test, or that leaves the loop."""
    run, goals, rhythms = program.current, [], tallies.rhythms(visits)
    for at, seen in visits.items():
        decision = decision_at(at)
        if decision is None or len(seen) < 2:
            continue
        for side in decision.sides:
            key, ends_loop = (side.at, side.outcome), ends(side, loop)
            is_new = side.outcome not in run.trace.sides[side.at] and run.attempts[key] < _MOST_ATTEMPTS
            if (ends_loop or is_new) and tried.get(key, 0) < _MOST_ATTEMPTS:
                turn = _first_turn(side, decision, seen[-2], seen[-1], now, rhythms)
                # The turn in which a `while` fails its test is none. The one before is its last.
                fails = syntax.statement_at(at) is loop
                goals += [Goal(max(turn - fails, now + 1), side)] if turn else []
    return min(goals, key=lambda goal: goal.turn, default=None)


def sides_of(at: At) -> list[Side]:
    decision = decision_at(at)
    return decision.sides if decision else []


def ends(side: Side, loop: ast.stmt) -> bool:
    return side.leaves is loop or (
        side.leaves is not None and not isinstance(side.leaves, LOOPS) and side.leaves in syntax.ancestors(loop)
    )


def may_end_unseen(loop: ast.stmt, visits: dict[At, list[Observation]]) -> bool:
    """Whether the loop has a way out that no counter tells of, so that a real run may never come to its later turns."""
    for at, seen in visits.items():
        decision = decision_at(at)
        for side in decision.sides if decision else ():
            steps = steps_of(decision.operands, *seen[-2:]) if decision and len(seen) > 1 else {}
            if ends(side, loop) and not any(steps.values()) and is_volatile(side.at, loop):
                return True
    return False


def _first_turn(
    side: Side, decision: Decision, earlier: Observation, later: Observation, now: int, rhythms: dict[str, Rhythm]
) -> int | None:
    operands, steps = decision.operands, steps_of(decision.operands, earlier, later)
    used = {text_of(each): each for test, _ in side.conditions for each in operands_of(test)}
    tallied = {
        text: rhythms[name] for text in used.keys() & steps.keys() if (name := counter_in(used[text])) in rhythms
    }
    steps.update({text: each.rate for text, each in tallied.items()})
    moving = {text: step for text, step in steps.items() if step and text in used}
    if not moving:
        return None
    fixed = [later.last[text] for text in sorted(used.keys() & steps.keys() - moving.keys())]
    marks = [n for each in fixed for n in (each if isinstance(each, tuple) else [each]) if type(n) in (int, float)]
    # The operands are read before the decision's own increments, and a test within it may come after one.
    own = {text: each for text in operands for each in decision.tallies if each.name == counter_in(operands[text])}
    added = {text: each.amount for text, each in own.items() if text in used and each.line < used[text].lineno}
    # An inner loop's own index takes all its values in each turn of this one.
    swept = {text for text in steps if added and not steps[text] and later.first.get(text) != later.last[text]}

    def holds(base: Values, turn: int, shifts: dict[float, float]) -> bool:
        values = {text: base[text] for text in steps if text in base and text not in swept}
        for text, step in moving.items():
            if type(values.get(text)) in (int, float):
                gain = tallied[text].gain(later.turn, turn) if text in tallied else step * (turn - later.turn)
                value = values[text] + gain + shifts.get(step, 0) + added.get(text, 0)
                values[text] = round(value) if type(values[text]) is int else value
        return all(truth(test, values) in (wanted, UNKNOWN) for test, wanted in side.conditions)

    candidates: list[tuple[int, dict[float, float]]] = [(now + ahead, {}) for ahead in range(1, _NEAR)]
    for text, step in sorted(moving.items()):
        start, here = later.last[text], later.last[text] + step * (now - later.turn)
        for target in _targets(marks, here):
            turn = later.turn + math.ceil((target - start) / step - 1e-9)
            # A test in an inner loop passes through many values in one turn of this one.
            passes = {step: target - start - step * (turn - later.turn)} if later.first.get(text) != start else {}
            around = math.ceil(1 / step) if text in tallied and 1 / step < _NEAR * 4 else 1
            candidates += [(turn, passes)] if turn > now else []
            candidates += [(each, {}) for each in range(turn - around + 1, turn + around + 1) if each > now < turn]
    candidates.sort(key=lambda each: each[0])
    bases = [(later.last, True), (later.first, False)] if later.first != later.last else [(later.last, True)]
    return next(
        (turn for turn, shifts in candidates if any(holds(base, turn, shifts if last else {}) for base, last in bases)),
        None,
    )


def _targets(marks: list[float], here: float) -> Iterator[float]:
    """The values near which a test may change: each number in it, and the multiples of one that follow another."""
    finite = [mark for mark in dict.fromkeys(marks) if math.isfinite(mark)][:8]
    for mark in finite:
        yield from (mark - 1, mark, mark + 1)
        for start in {here, *(each for each in finite if each > here)} if mark > 1 else ():
            first = math.floor(start / mark)
            for times in range(first, first + (_MULTIPLES if start == here else 3)):
                yield from (
                    times * mark + offset for offset in {-1, 0, 1, *(each for each in finite if 0 < each < mark)}
                )
