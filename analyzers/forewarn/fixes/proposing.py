"""All the readings of one fault, likeliest first."""

import math
from collections.abc import Iterator
from dataclasses import replace

from forewarn.fixes import casts, devices, gradients, layout, pairing, sizes, weights
from forewarn.fixes.proposal import Proposal
from forewarn.fixes.sizes import Wish
from forewarn.project.files import Files
from forewarn.report import Related
from forewarn.rules.common.spot import Spot
from forewarn.rules.common.wording import fixed_factor, follows_input
from forewarn_probe.protocol import Clash, Fault, Size

_MOST_CAUSES = 4


def proposals_for(fault: Fault, files: Files) -> list[Proposal]:
    found = _by_kind(fault.clash, Spot(files, fault.stack, fault.layer)) if fault.clash else iter(())
    if fault.clash and fault.example == "inferred":
        found = _under_guesses(fault.clash, found, files)
    unique: dict[object, Proposal] = {}
    for proposal in sorted(found, key=lambda each: -each.score):
        unique.setdefault(tuple(proposal.edits) or proposal.cause, proposal)
    return list(unique.values())


def causes_of(proposals: list[Proposal]) -> list[Related]:
    places: dict[object, Related] = {}
    for each in proposals:
        places.setdefault((each.cause.path, each.cause.range), each.cause)
    return list(places.values())[:_MOST_CAUSES]


def _by_kind(clash: Clash, spot: Spot) -> Iterator[Proposal]:
    files, expected, got = spot.files, clash.expected, clash.got
    match clash.kind:
        case "features" if expected and got:
            yield from _features(clash, expected, got, spot)
        case "join" | "broadcast" | "matmul" | "batch" if expected and got:
            yield from sizes.between(expected, got, files, lead=0)
            if clash.kind in ("join", "broadcast") and (_is_a_side(expected) or _is_a_side(got)):
                yield from layout.aligning(clash, spot)
        case "rank":
            yield from layout.before_layer(clash, spot)
        case "stride":
            yield from layout.contiguous(spot)
        case "reshape" if got:
            yield from layout.reshaping(clash, spot)
            yield from _refitting(clash, got, files)
        case "divide" if expected and got:
            yield from sizes.dividing(expected, got, files)
        case "kernel" if got:
            if expected:
                yield from sizes.grant(Wish(expected, got.value, 1.0, can_be_safe=False), files)
            yield from layout.input_sizes(got, files)
        case "index" if expected and clash.details.get("index", -1) >= expected.value:
            yield from sizes.grant(Wish(expected, clash.details["index"] + 1, 1.0, can_be_safe=False), files)
            if typed := clash.operands[0].typed if "role" in clash.details else None:
                yield Proposal(-1.0, layout.at_span(typed, "the indices are made here", files))
        case "device":
            yield from devices.proposals(clash, spot)
        case "checkpoint":
            yield from weights.proposals(clash.details, spot)
        case "pairs":
            yield from pairing.proposals(clash, spot)
        case "backward-edit" | "backward-scalar" | "backward-cut" | "backward-twice":
            yield from gradients.proposals(clash, spot)
        case "dtype":
            yield from casts.casts(clash, spot)
        case "shape" if got:
            yield from layout.input_sizes(got, files)
            yield from (Proposal(-0.5, each.cause) for each in sizes.grant(Wish(got, got.value + 1, 0.0), files))


def _features(clash: Clash, expected: Size, got: Size, spot: Spot) -> Iterator[Proposal]:
    laid_out = list(layout.before_layer(clash, spot))
    yield from laid_out
    yield from sizes.swapped(expected, got, spot.files)
    # Resizing a layer also passes where the fault is a missing batch dimension, `flatten` or `permute`.
    rank, kind = len(clash.operands[0].shape), expected.layer.kind if expected.layer else ""
    unbatched = rank == 1 or (clash.axis == 0 and kind.startswith("Conv")) or _lacks_batch(got, clash)
    misplaced = unbatched or _is_a_side(got)
    lead = 2.5 if got.source in ("product", "sum") else 0.5
    for proposal in sizes.between(expected, got, spot.files, lead):
        if misplaced and laid_out:
            yield replace(proposal, score=proposal.score - 2, can_be_safe=False, in_model=False)
        else:
            doubtful = misplaced or (bool(laid_out) and proposal.score < sizes.SIMPLIFIES)
            yield replace(proposal, can_be_safe=False) if doubtful else proposal


def _under_guesses(clash: Clash, proposals: Iterator[Proposal], files: Files) -> Iterator[Proposal]:
    """A number that comes from a guessed input is nothing to write down."""
    if not any(size and follows_input(size) for size in (clash.expected, clash.got)):
        yield from proposals
        return
    if clash.expected and clash.got and (factor := fixed_factor(clash.got)) > 1:
        sides = sum(map(follows_input, clash.got.parts))
        nearest = factor * round((clash.expected.value / factor) ** (1 / sides)) ** sides
        yield from sizes.grant(Wish(clash.expected, nearest, 3.0, can_be_safe=False), files)
    for each in proposals:
        yield each if each.score >= sizes.SIMPLIFIES else Proposal(each.score, each.cause)


def _is_a_side(size: Size) -> bool:
    """Whether the number is a map's height or width, which a layer is seldom meant to take as features."""
    return size.source == "scaled" and any(word in size.parameter for word in ("conv", "pool", "interp"))


def _lacks_batch(got: Size, clash: Clash) -> bool:
    """After a convolution of one sample, `flatten(1)` leaves the channels where the batch should be."""
    first = next(iter(clash.details.get("others", ())), None)
    return bool(first and clash.axis != 0 and first.source == "layer")


def _refitting(clash: Clash, got: Size, files: Files) -> Iterator[Proposal]:
    """The layer before a reshape may be the one that is wrong."""
    wanted = clash.details["shape"]
    if -1 not in wanted:
        yield from sizes.scaled(got, math.prod(wanted), files)
        return
    for part in got.parts:
        yield from sizes.simplified(part, files)
