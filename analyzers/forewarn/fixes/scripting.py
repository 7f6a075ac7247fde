"""Proposes edits for what TorchScript cannot compile."""

from collections.abc import Iterator

from forewarn.fixes.proposal import Proposal
from forewarn.rules.spot import Spot
from forewarn_probe.protocol import Refusal


def proposals(refusal: Refusal, spot: Spot) -> Iterator[Proposal]:
    return iter(())
