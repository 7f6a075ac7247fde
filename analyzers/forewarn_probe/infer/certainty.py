"""Decides whether a mismatch met under guesses is one that no other guess could mend.

Each guess is varied in turn, and the two sizes are watched. Whatever cannot be shown counts against a report.
"""

from __future__ import annotations

from fractions import Fraction

from forewarn_probe.infer import repairs
from forewarn_probe.infer.trials import Guess, Subject, Trial

_MOST_STEPS = 6


def is_certain(subject: Subject, trial: Trial, others: list[Trial]) -> bool:
    fault, guess = trial.fault, trial.guess
    if fault is None or fault.clash is None or fault.doubts:
        return False
    if trial.progress < 0:
        return not any(subject.option(guess, name) and len(slot.options) > 1 for name, slot in subject.slots.items())
    if any(slot.hides_shapes for slot in subject.slots.values()) or not _is_firm(trial):
        return False
    # At another rank, the same layer may be handed a size that the input does set.
    if any(other.site == trial.site and not _is_firm(other) for other in others):
        return False
    gap = _sides(trial)
    for varied in _other_inputs(guess):
        other = subject.attempt(varied)
        if _gets_past(other, trial) or (other.site == trial.site and _sides(other) != gap):
            return False
    for varied in repairs.flags(subject, guess):
        other = _reach(subject, varied, trial)
        if other is None or (other.site == trial.site and not _is_firm(other)):
            return False
    return _no_number_mends(subject, trial)


def _is_firm(trial: Trial) -> bool:
    return repairs.is_firm(trial.fault.clash if trial.fault else None, trial.guess)


def _sides(trial: Trial) -> tuple[int, int]:
    """The two sizes, less any factor that the input's size sets."""
    clash = trial.fault.clash if trial.fault else None
    assert clash and clash.got
    expected = repairs.firm_factor(clash.expected, trial.guess) if clash.expected else clash.details["shape"][-1]
    return expected, repairs.firm_factor(clash.got, trial.guess)


def _gets_past(other: Trial, trial: Trial) -> bool:
    return other.error is None or (other.site != trial.site and other.progress > trial.progress)


def _other_inputs(guess: Guess) -> list[Guess]:
    sizes = {(each.name, axis): size for each in guess.tensors for axis, size in enumerate(each.shape)}
    groups = [[axis] for axis in sizes] + [[axis for axis in sizes if axis[1] == at] for at in range(5)]
    groups.append([axis for axis in sizes if axis[1] > 1])
    varied = [guess.resizing({axis: sizes[axis] * 2 for axis in group}) for group in groups if group]
    return [each for each in dict.fromkeys(varied) if each != guess]


def _reach(subject: Subject, guess: Guess, trial: Trial) -> Trial | None:
    """Adapt a varied guess's inputs until it fails at the same place. None if it gets past it, or never there."""
    for _ in range(_MOST_STEPS):
        other = subject.attempt(guess)
        if other.site == trial.site:
            return other
        repaired = None if other.error is None else next(repairs.direct(subject, other), None)
        if repaired is None:
            # A choice with which the model cannot even be built is no way out.
            return other if other.progress < 0 else None
        guess = repaired
    return None


def _no_number_mends(subject: Subject, trial: Trial) -> bool:
    expected, got = _sides(trial)
    samples: list[tuple[int, int]] = []
    lowest = Fraction(expected - got)
    for name, value in subject.knobs(trial.guess).items():
        slot, slope = subject.slots[name], Fraction(0)
        for varied in (value * 2, value * 32) if slot.is_width else (value + 2 if value % 2 else value * 2 or 1,):
            other = _reach(subject, trial.guess.numbering({name: varied}), trial)
            if other is None or other.site != trial.site or not _is_firm(other):
                # A stride or a padding changes no width, though it may break something else first.
                if slot.is_width or _gets_past(subject.attempt(trial.guess.numbering({name: varied})), trial):
                    return False
                continue
            samples.append(_sides(other))
            slope = Fraction(samples[-1][0] - samples[-1][1] - expected + got, varied - value)
        lowest -= slope * (value - 1)
    if all(sample == (expected, got) for sample in samples):
        return True
    if repairs.free_axes(trial.fault.clash.got, trial.guess):  # type: ignore[union-attr]
        # One side must divide the other, which a number that sets only one of them could bring about.
        return all((one == expected) == (other == got) and one % other == expected % got for one, other in samples)
    if all(one * got == other * expected for one, other in samples):
        return True
    # Otherwise the gap must widen as any number grows, and be there even when all are 1.
    sign = 1 if expected > got else -1
    return all(sign * (one - other) >= sign * (expected - got) for one, other in samples) and sign * lowest > 0
