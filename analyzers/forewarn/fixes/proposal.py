"""One reading of a fault: what to blame, and the edit that would follow."""

from dataclasses import dataclass, field
from pathlib import Path

import libcst as cst

from forewarn.project.source import Source
from forewarn.report import Edit, Range, Related

CLEAR_LEAD = 2.0
"""The lead in score at which another reading stops being a sensible one."""


@dataclass(frozen=True)
class Proposal:
    score: float
    cause: Related
    title: str = ""
    edits: list[Edit] = field(default_factory=list)
    """Empty where the cause is known and no edit is."""
    reading: str = ""
    """Proposals that share it are spellings of one idea, and no rivals."""
    can_be_safe: bool = False
    in_model: bool = False
    """Whether it changes a layer where that is built, and with it the weights' names or shapes."""
    bends: bool = False
    """Whether it changes the data to fit. That is offered only where nothing else passes."""
    resizes: bool = False
    """Whether it changes a size that the code states."""


def cause(path: Path, where: Range, message: str) -> Related:
    return Related("cause", str(path), message, where)


def replacing(source: Source, node: cst.CSTNode, text: str) -> Edit:
    return Edit(str(source.path), text, source.ranges[node])


def appending(source: Source, node: cst.BaseExpression, call: str) -> list[Edit]:
    """`x` becomes `x.call`, and `a + b` becomes `(a + b).call`."""
    code = source.code(node)
    tight = isinstance(node, cst.Name | cst.Attribute | cst.Call | cst.Subscript)
    return [replacing(source, node, f"{code}.{call}" if tight else f"({code}).{call}")]


def with_argument(source: Source, call: cst.Call, argument: str) -> Edit:
    """After the call's last one."""
    end = source.ranges[call.args[-1]].end
    return Edit(str(source.path), f", {argument}", Range(end, end))
