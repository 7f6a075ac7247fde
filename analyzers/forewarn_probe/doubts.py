"""Reasons why an error in the running code might not happen in a real run.

A doubt belongs to the innermost open ledger, and follows the values computed under it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from forewarn_probe.protocol import Doubt

Ledger = dict[Doubt, None]  # An ordered set.
_open: list[Ledger] = [{}]
doubted_names: set[str] = set()
"""The variables whose values came with a doubt."""


class Unavailable(BaseException):
    """The run needs something that it cannot have. No `Exception`, so that the user's handlers let it pass."""

    def __init__(self, doubt: Doubt) -> None:
        super().__init__(doubt)
        self.doubt = doubt


def note(doubt: Doubt) -> None:
    _open[-1][doubt] = None


def inherit(doubts: Iterable[Doubt]) -> None:
    _open[-1].update(dict.fromkeys(doubts))


def current() -> list[Doubt]:
    return list(_open[-1])


def open_ledger() -> Ledger:
    return _open[-1]


@contextmanager
def ledger() -> Iterator[Ledger]:
    _open.append({})
    try:
        yield _open[-1]
    finally:
        _open.pop()
