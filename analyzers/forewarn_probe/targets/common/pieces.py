"""Counts what a target takes of a model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from forewarn_probe.protocol import OpShare


def coverage(taken: Sequence[bool]) -> OpShare:
    """`taken` has one entry for each op, in the order that they run."""
    return OpShare(len(taken), sum(taken), sum(1 for _ in groupby(taken)))
