"""Tries guesses until one runs, always going on from the one that got furthest."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import replace

from forewarn_probe.infer import repairs
from forewarn_probe.infer.trials import Guess, Subject, Trial

# Budgets count work and not time, so that a busy machine gives the same answer.
_MOST_TRIALS = 150
MOST_OPS = 40_000


def search(subject: Subject, start: Guess) -> list[Trial]:
    """All trials. The last is the one that ran, if any did."""
    trials: list[Trial] = []
    seen: set[Guess] = set()
    order = itertools.count()
    # A line of guesses that gets no further costs more with each step, so that others have their turn.
    queue: list[tuple[float, int, int, Guess, int]] = [(0, 0, 0, start, -(10**9))]
    while queue and len(trials) < _MOST_TRIALS and subject.ops < MOST_OPS:
        _, _, stalls, guess, before = heapq.heappop(queue)
        if guess in seen:
            continue
        trial = subject.attempt(guess)
        seen |= {guess, trial.guess}
        record = all(trial.progress > each.progress for each in trials)
        trials.append(trial)
        if trial.error is None or (trial.doubt and trial.doubt.kind in ("import", "hardware", "kernel", "refused", "unset")):
            break
        stalls = 0 if record else stalls + (1 if trial.progress >= before else 2)
        records = sum(1 for _ in _records(trials))
        for cost, proposal in _proposals(subject, trial):
            heapq.heappush(queue, (cost + 2 * stalls - 6 * records, next(order), stalls, proposal, trial.progress))
    return trials


def _records(trials: list[Trial]) -> Iterator[int]:
    return iter(set(itertools.accumulate((trial.progress for trial in trials), max)))


def _proposals(subject: Subject, trial: Trial) -> Iterator[tuple[float, Guess]]:
    guess, clash = trial.guess, trial.fault.clash if trial.fault else None
    yield from _ranked(repairs.direct(subject, trial), -1.5, 0.5)
    yield from _ranked(repairs.by_numbers(subject, trial), 1.5, 0.5)
    yield from _ranked(repairs.alternatives(subject, guess), 2.5, 0.5)
    if not repairs.is_firm(clash, guess):
        yield from _ranked(repairs.by_text(subject, trial), 3 if clash else 1, 0.5)
        yield from _ranked(repairs.afresh(subject, guess), 4, 0.5)
        if guess.inputs is not None:
            yield 5, replace(guess, training=False)


def _ranked(guesses: Iterator[Guess], first: float, step: float) -> Iterator[tuple[float, Guess]]:
    return ((first + step * at, guess) for at, guess in enumerate(itertools.islice(guesses, 40)))
