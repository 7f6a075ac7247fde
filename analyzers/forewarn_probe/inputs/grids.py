"""The sets of sizes that a comment declares, as in `net(torch.randn(b, t)) for b in (1, 8) for t in range(1, 99)`."""

from __future__ import annotations

import ast
import copy
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from forewarn_probe.protocol import Doubt, OtherSizes, Span
from forewarn_probe.run import context
from forewarn_probe.run.doubts import Unavailable

Cell = tuple[int, ...]
"""A position along each of a grid's dimensions."""
_MOST_LISTED = 1_000_000
_HOISTED = "__forewarn_model__"


@dataclass
class Grid:
    span: Span
    dimensions: list[dict[str, Sequence[Any]]]
    """The values of the variables that change along each. All combinations of these are declared."""
    call: Callable[[dict[str, Any]], object]
    model: object
    """What is called, where no variable bears on it."""

    @property
    def shape(self) -> list[int]:
        return [len(next(iter(each.values()))) for each in self.dimensions]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def values(self, cell: Cell) -> dict[str, Any]:
        return {name: column[at] for at, each in zip(cell, self.dimensions) for name, column in each.items()}

    def described(self, cell: Cell) -> OtherSizes:
        return OtherSizes("declared", {name: repr(each)[:40] for name, each in self.values(cell).items()}, self.span)


declared: list[Grid] = context.own([])
"""Those whose first combination has run."""


def read(node: ast.GeneratorExp, span: Span, evaluator: Callable[[ast.expr], Callable[[dict[str, Any]], Any]]) -> Grid:
    """`evaluator` compiles an expression to a function of its variables."""
    names = list(dict.fromkeys(name for each in node.generators for name in _names(each.target)))
    is_tied = any(
        set(names) & _names(each.iter).keys() or _names(*each.ifs).keys() & (names - _names(each.target).keys())
        for each in node.generators
    )
    dimensions = [
        _columns(clauses, evaluator)
        for clauses in ([node.generators] if is_tied else [[each] for each in node.generators])
    ]
    call, fixed = copy.deepcopy(node.elt), {}
    # Building the model once is most of the time saved.
    if isinstance(call, ast.Call) and not _names(call.func).keys() & names:
        fixed[_HOISTED] = evaluator(call.func)({})
        call.func = ast.copy_location(ast.Name(_HOISTED, ast.Load()), call.func)
    run = evaluator(call)
    grid = Grid(span, dimensions, lambda values: run({**fixed, **values}), fixed.get(_HOISTED))
    if not grid.count:
        raise Unavailable(Doubt("sampled", "it declares no sizes"))
    return grid


def _columns(clauses: list[ast.comprehension], evaluator: Any) -> dict[str, Sequence[Any]]:
    first = clauses[0]
    if len(clauses) == 1 and isinstance(first.target, ast.Name) and not first.ifs:
        values = evaluator(first.iter)({})
        if isinstance(values, range):
            return {first.target.id: values if values.step > 0 else values[::-1]}
    names = list(_names(*(each.target for each in clauses)))
    row = ast.Tuple([ast.Name(name, ast.Load()) for name in names], ast.Load())
    listing = ast.fix_missing_locations(ast.copy_location(ast.GeneratorExp(row, clauses), first.iter))
    rows = list(itertools.islice(evaluator(listing)({}), _MOST_LISTED + 1))
    if len(rows) > _MOST_LISTED:
        raise Unavailable(
            Doubt("sampled", f"it lists over {_MOST_LISTED:,} sizes in clauses that are no plain `range`")
        )
    if all(type(value) is int for each in rows for value in each):
        rows.sort()
    return {name: [each[at] for each in rows] for at, name in enumerate(names)}


def _names(*nodes: ast.AST) -> dict[str, None]:
    return {each.id: None for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}
