"""Joins the runs of a script's first rank and its last, and finds where they would wait for each other."""

import itertools
from dataclasses import replace

from forewarn.diagnostics.facts import Facts
from forewarn.rules.common.wording import quote
from forewarn_probe.protocol import Collective, Fault, Frame, ScriptEnded, UnmatchedCollective


def joined(facts: Facts, of_last: Facts) -> Facts:
    [first], last = facts.runs, next(iter(of_last.runs), None)
    number = first.ranks - 1
    # Any other error may be for want of what the first rank would have written or sent.
    faults = [each for each in of_last.certain_faults if each.mismatch]
    hazards = [each for each in of_last.hazards if each.error]
    if last and last.failed_at and (faults or hazards):
        first = replace(first, failed_at=last.failed_at)
    elif last is None or last.failed_at or last.gaps or first.gaps:
        first = replace(first, guesses=[*first.guesses, f"that rank {number} does as rank 0 does"])
    elif fault := _unmatched(first, last, number):
        first, hazards = replace(first, failed_at=fault.stack[0].span), [*hazards, fault]
    return replace(
        facts,
        runs=[first],
        other_ranks=of_last.runs,
        faults=facts.faults + faults,
        hazards=facts.hazards + hazards,
        read=facts.read | of_last.read,
    )


def _unmatched(first: ScriptEnded, last: ScriptEnded, number: int) -> Fault | None:
    for one, other in itertools.zip_longest(first.collectives, last.collectives):
        if not (_is_known(one, first) and _is_known(other, last)):
            break
        if one is None or other is None or _words(one) != _words(other):
            # Of two lines, the one that the other rank never comes to is the odd one.
            is_last = one is None or (other is not None and _comes(one, last) and not _comes(other, first))
            return _fault(other, number, one, 0) if is_last else _fault(one, 0, other, number)
    for (run, rank), (rest, other_rank) in itertools.permutations([(first, 0), (last, number)]):
        ops = {each.op for each in rest.collectives}
        if lone := next((each for each in run.collectives if each.is_certain and each.op not in ops), None):
            return _fault(lone, rank, None, other_rank)
    return None


def _is_known(call: Collective | None, run: ScriptEnded) -> bool:
    """Whether this is what the rank really does next. None is its end."""
    return call.is_certain and not call.after_a_cut if call else not run.is_cut


def _comes(call: Collective, run: ScriptEnded) -> bool:
    return any(each.span == call.span for each in run.collectives)


def _words(call: Collective) -> str:
    return quote(call.op) + (f" with {call.payload}" if call.payload else "")


def _fault(call: Collective, rank: int, other: Collective | None, other_rank: int) -> Fault:
    mismatch = UnmatchedCollective(
        rank=rank,
        call=_words(call),
        other_rank=other_rank,
        other_call=_words(other) if other else "",
        other_at=other.span if other else None,
    )
    return Fault(None, "RuntimeError", "", [Frame(call.span, "")], mismatch=mismatch)
