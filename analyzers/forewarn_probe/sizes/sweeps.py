"""Tries all the sizes that a comment declares: by running each, or else by samples and a proof for the rest."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator

from forewarn_probe.diagnosis import faults
from forewarn_probe.inputs.grids import Cell, Grid
from forewarn_probe.protocol import Doubt, Unchecked
from forewarn_probe.run import channel
from forewarn_probe.sizes import proofs
from forewarn_probe.sizes.trials import Trial, attempt, edge

# Budgets count work and not time, so that a busy machine gives the same answer.
_MOST_OPS = 20_000
_FEWEST_RUNS, _MOST_RUNS = 12, 200
_MOST_SYMBOLIC_OPS = 2500
_MOST_PROOFS = 16
_FIRST_FEW = 3


class Sweep:
    def __init__(self, grid: Grid, kind: str = "comment") -> None:
        self.grid = grid
        self.trials: dict[Cell, Trial] = {}
        self._kind = kind

    def runs(self, cell: Cell) -> bool:
        if cell not in self.trials:
            values = self.grid.values(cell)
            self.trials[cell] = attempt(lambda: self.grid.call(values), self.grid.model, self._kind)
        return self.trials[cell].passed

    def prove(self, most_ops: int) -> bool:
        """Whether every cell runs. Each round runs the first that is open, and closes all that go the same way."""
        if self.grid.count > proofs.MOST_CELLS:
            return False
        cover, spent = proofs.Cover(self.grid), 0
        for _ in range(_MOST_PROOFS):
            if (cell := cover.first_open()) is None:
                return True
            if not self.runs(cell):
                return False
            cover.close(cell)
            if cover.count() > _FIRST_FEW:
                spent += self.trials[cell].cost
                if spent > most_ops or not cover.close_around(cell, self.runs):
                    return False
        return cover.first_open() is None

    def smallest_failure(self) -> Cell | None:
        cell = min((cell for cell, trial in self.trials.items() if trial.fault), default=None)
        for dim in range(len(cell)) if cell and self.grid.count > len(self.trials) else ():
            assert cell
            cell = self._lowered(cell, dim)
        return cell

    def _lowered(self, cell: Cell, dim: int) -> Cell:
        def fails(at: int) -> bool:
            moved = (*cell[:dim], at, *cell[dim + 1 :])
            return not self.runs(moved) and bool(self.trials[moved].fault)

        lowest = next(filter(fails, range(min(cell[dim], _FIRST_FEW))), None)
        if lowest is None:
            lowest = edge(cell[dim], min(cell[dim], _FIRST_FEW) - 1, 1, fails)
        return (*cell[:dim], lowest, *cell[dim + 1 :])


def check(grid: Grid) -> None:
    sweep, first = Sweep(grid), (0,) * len(grid.shape)
    sweep.runs(first)
    affordable = max(_FEWEST_RUNS, min(_MOST_RUNS, _MOST_OPS // (1 + sweep.trials[first].cost)))
    if grid.count <= affordable:
        is_whole = all(map(sweep.runs, itertools.product(*map(range, grid.shape))))
    else:
        is_whole = all(map(sweep.runs, _corners(grid.shape))) and sweep.prove(_MOST_SYMBOLIC_OPS)
        if not is_whole and not any(each.fault for each in sweep.trials.values()):
            all(sweep.runs(each) or not sweep.trials[each].fault for each in _drawn(grid.shape, affordable))
    if (cell := sweep.smallest_failure()) is not None:
        channel.emit(sweep.trials[cell].reported(grid.described(cell)))
    elif not is_whole:
        channel.emit(Unchecked(None, _doubt(sweep), span=grid.span))


def _doubt(sweep: Sweep) -> Doubt:
    for cell, trial in sweep.trials.items():
        if trial.error:
            sizes = ", ".join(f"{name} = {value}" for name, value in sweep.grid.described(cell).values.items())
            return trial.doubt or Doubt("example", f"{faults.summary(trial.error)} (with {sizes})")
    count = f"{len(sweep.trials)} of its {sweep.grid.count:,} combinations of sizes"
    return Doubt("sampled", f"{count} were run, and the rest could not be proved")


def _corners(shape: list[int]) -> Iterator[Cell]:
    """Most faults show at an odd size or at the largest."""
    for dim, length in reversed(list(enumerate(shape))):
        for at in (*range(1, min(length, _FIRST_FEW)), length - 1):
            yield tuple(at if each == dim else 0 for each in range(len(shape)))
    yield tuple(length - 1 for length in shape)


def _drawn(shape: list[int], count: int) -> Iterator[Cell]:
    draws = random.Random(0)
    return (tuple(map(draws.randrange, shape)) for _ in range(count))
