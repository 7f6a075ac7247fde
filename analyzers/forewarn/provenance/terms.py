"""An integer expression of the user's, with what is known of its value."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import libcst as cst

from forewarn.project.source import Source
from forewarn.report import Range
from forewarn_probe.protocol import Frame

_OPERATIONS: dict[type, Callable[[int, int], int]] = {
    cst.Add: operator.add,
    cst.Subtract: operator.sub,
    cst.Multiply: operator.mul,
    cst.FloorDivide: operator.floordiv,
}


@dataclass(frozen=True)
class Term:
    source: Source
    node: cst.BaseExpression
    value: int
    frames: tuple[Frame, ...] = ()
    """The frame in which it was evaluated, then that frame's callers. Empty where they are not known."""

    @property
    def range(self) -> Range:
        return self.source.ranges[self.node]

    @property
    def code(self) -> str:
        return self.source.code(self.node)

    @property
    def numbers(self) -> Mapping[str, int]:
        return self.frames[0].numbers if self.frames else {}

    @property
    def is_literal(self) -> bool:
        return evaluate(self.node, self.source, {}) is not None

    def at(self, node: cst.BaseExpression, value: int | None = None) -> "Term":
        return replace(self, node=node, value=self.value if value is None else value)

    def operands(self) -> Iterator[tuple["Term", Callable[[int], int | None]]]:
        """The sides of an operation, each with the value that it would need for the whole to have a given one."""
        node = self.node
        if not isinstance(node, cst.BinaryOperation) or type(node.operator) not in _OPERATIONS:
            return
        for side, other in ((node.left, node.right), (node.right, node.left)):
            if (fixed := evaluate(other, self.source, self.numbers)) is not None:
                solve = _solver(type(node.operator), fixed, side is node.left)
                value = evaluate(side, self.source, self.numbers)
                if (value := solve(self.value) if value is None else value) is not None:
                    yield self.at(side, value), solve


def evaluate(node: cst.CSTNode, source: Source, numbers: Mapping[str, int]) -> int | None:
    if isinstance(node, cst.Integer):
        return node.evaluated_value
    if isinstance(node, cst.BinaryOperation) and (operation := _OPERATIONS.get(type(node.operator))):
        left, right = evaluate(node.left, source, numbers), evaluate(node.right, source, numbers)
        return (
            None
            if left is None or right is None or (operation is operator.floordiv and not right)
            else operation(left, right)
        )
    return numbers.get(source.code(node))


def _solver(operation: type, fixed: int, is_left: bool) -> Callable[[int], int | None]:
    def solve(whole: int) -> int | None:
        if operation is cst.Add:
            return whole - fixed
        if operation is cst.Subtract:
            return whole + fixed if is_left else fixed - whole
        if operation is cst.Multiply:
            return whole // fixed if fixed and whole % fixed == 0 else None
        return whole * fixed if is_left else fixed // whole if whole and fixed % whole == 0 else None

    return solve
