"""What instrumented code calls. Other threads, models and trials get the plain meaning of each statement."""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Iterator
from typing import Any

from torch import nn

from forewarn_probe.engine.lineage import running
from forewarn_probe.engine.missing import Missing, in_a_model
from forewarn_probe.programs import batches, branches, gaps, loops, program
from forewarn_probe.run.places import receiver
from forewarn_probe.run.syntax import At
from forewarn_probe.torch_compat import internals


class Hooks(threading.local):
    outcome = False
    item: Any = None

    def __init__(self) -> None:
        self._is_main = threading.current_thread() is threading.main_thread()
        self._turns: Iterator[Any] | None = None
        self._holes: list[tuple[int, int]] = []

    def _steers(self) -> bool:
        return self._is_main and not running and program.current.mode is not None

    def ran(self, at: At) -> None:
        program.current.ran.add(at)

    def recover(self, at: At, name: str | None = None) -> bool:
        """Whether the program goes on without this statement."""
        doubt = gaps.settle(sys._getframe(1)) if self._steers() else None
        if doubt is not None:
            gaps.leave_out(at, doubt, sys._getframe(1), name)
            self.item = Missing(doubt)
        return doubt is not None

    def recover_item(self, at: At) -> bool:
        doubt = gaps.settle(sys._getframe(1)) if self._steers() else None
        if doubt is not None:
            gaps.lose_item(at, doubt, sys._getframe(1))
        return doubt is not None

    def caught(self, at: At) -> None:
        if self._steers():
            gaps.note_caught(at)

    def manager(self, at: At, number: int, manager: Any) -> Any:
        if self._steers():
            program.current.managers.setdefault(at, [])[number:] = [manager]
        return manager

    def test(self, at: At, outcome: bool) -> None:
        self.outcome = branches.decide(at, outcome, sys._getframe(1)) if self._steers() else outcome

    def guess(self, at: At) -> bool:
        doubt = gaps.settle(sys._getframe(1)) if self._steers() else None
        if doubt is not None:
            self.outcome = branches.guess(at, doubt)
        return doubt is not None

    def open(self, at: At, source: Any) -> None:
        self._turns = loops.over(at, source, sys._getframe(1)) if self._steers() else iter(source)

    def open_without(self, at: At) -> bool:
        """One turn with no item still shows the faults that do not depend on it."""
        doubt = gaps.settle(sys._getframe(1)) if self._steers() else None
        if doubt is not None:
            self._turns = batches.instead(at, doubt, sys._getframe(1))
            if self._turns is None:
                gaps.doubt_loop(at, doubt)
                self._turns = iter([Missing(doubt)])
        return doubt is not None

    def repeat(self, at: At) -> None:
        self._turns = loops.over(at, loops.WHILE, sys._getframe(1)) if self._steers() else itertools.repeat(None)

    def turns(self) -> Iterator[Any] | None:
        """Only the loop may hold them, so that they are closed when it is left."""
        turns, self._turns = self._turns, None
        return turns

    def each(self, at: At, source: Any) -> Any:
        self._holes = []
        return loops.over(at, source, sys._getframe(1), self) if self._steers() else source

    def left(self, holes: list[tuple[int, int]]) -> None:
        self._holes = holes

    def fill(self, items: list[Any]) -> list[Any]:
        """Give a list the length that it has when its comprehension is not cut."""
        holes, self._holes = self._holes, []
        for after, count in reversed(holes):
            items[after:after] = items[after - 1 : after] * min(count, loops.MOST_COPIES)
        return items

    def forward(self, owner: Any) -> Any:
        """`model.forward(x)` counts as a call of the model."""
        plain = isinstance(owner, nn.Module) and type(owner).__call__ is nn.Module.__call__
        plain = plain and not internals.has_forward_hooks(owner)  # It passes them by, as FSDP's.
        from_outside = plain and self._steers() and receiver(sys._getframe(1)) is not owner and not in_a_model()
        return owner if from_outside else owner.forward


hooks = Hooks()
