"""The user's expression at which something happened, and the names that the code there uses."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import libcst as cst

from forewarn.discovery.outline import outline_of
from forewarn.project.files import Files
from forewarn.report import Diagnostic, Range, Related, Severity
from forewarn.rules.common.wording import quote
from forewarn_probe.protocol import Frame, Layer, Operand, Span

_LONGEST_NAME = 40
_DEEPEST_STACK = 12


@dataclass(frozen=True)
class Finding:
    path: Path
    diagnostic: Diagnostic


class Spot:
    def __init__(self, files: Files, stack: list[Frame], layer: Layer | None = None) -> None:
        self.files = files
        self.layer = layer
        # With no code of the user's around a layer, the line that built it is the nearest that there is.
        if layer and layer.built and (not stack or self._is_comment(stack[0].span)):
            stack = [layer.built[0], *stack]
        self.stack = stack
        self.source = files[stack[0].span.path]
        self.range = self.source.range_of(stack[0].span)

    @cached_property
    def node(self) -> cst.BaseExpression | None:
        node = self.source.enclosing(self.range, cst.BaseExpression)  # type: ignore[type-abstract]
        return node if node and self.source.ranges[node].end == self.range.end else None

    @property
    def callee(self) -> str | None:
        if not isinstance(self.node, cst.Call):
            return None
        function = self.node.func
        return self.short(function) or (function.attr.value if isinstance(function, cst.Attribute) else None)

    def short(self, node: cst.CSTNode | None) -> str | None:
        code = self.source.code(node) if node else ""
        return code if 0 < len(code) <= _LONGEST_NAME and "\n" not in code else None

    def subject(self, otherwise: str = "this") -> str:
        """The layer or function that failed, as the user would say it."""
        layer = self.layer
        if layer is None:
            return quote(self.callee) if self.callee else otherwise
        named = layer.name.startswith("self")
        on_built_line = bool(layer.built) and self.stack[0] is layer.built[0]
        name = layer.name if named else None if on_built_line or not self.callee else self.callee + layer.name
        if name is None:
            return f"this {quote(layer.kind)}"
        if layer.direct and not name.endswith("]"):
            return quote(name)
        return f"{quote(name)} ({quote(layer.kind)}{self._built_at(layer)})"

    def operands(self) -> list[cst.BaseExpression]:
        """The expressions that the op's tensors came from, in order, where the code shows them."""
        node = self.node
        if isinstance(node, cst.BinaryOperation):
            return [node.left, node.right]
        if node is None and (update := self.source.enclosing(self.range, cst.AugAssign)):
            return [update.target, update.value]
        if isinstance(node, cst.Subscript):
            return [node.value]
        if not isinstance(node, cst.Call):
            return []
        values = [argument.value for argument in node.args if not argument.star]
        if values and isinstance(values[0], cst.List | cst.Tuple) and not self._is_method(node):
            elements = values[0].elements
            return [each.value for each in elements] if all(isinstance(each, cst.Element) for each in elements) else []
        return [node.func.value, *values] if isinstance(node.func, cst.Attribute) and self._is_method(node) else values

    def named(self, operand: Operand, position: int) -> str:
        """`` `x` [2, 3] ``."""
        nodes = self.operands() if self.layer is None or self.layer.direct else []
        name = self.short(nodes[position]) if position < len(nodes) else None
        return f"{quote(name)} {operand.shape}" if name else f"a tensor {operand.shape}"

    def finding(self, code: str, message: str, severity: Severity = "error", **fields: Any) -> Finding:
        related = [*fields.pop("related", self._built()), *self._calls()]
        message = message[0].upper() + message[1:]
        diagnostic = Diagnostic(
            code=code, severity=severity, message=message, range=self.range, related=related, **fields
        )
        return Finding(self.source.path, diagnostic)

    def _is_method(self, call: cst.Call) -> bool:
        if self.layer is not None or not isinstance(call.func, cst.Attribute):
            return False
        owner = self.source.code(call.func.value)
        return owner != "self" and (
            not owner.replace(".", "").isidentifier() or owner.partition(".")[0] not in outline_of(self.source).imports
        )

    def _is_comment(self, span: Span) -> bool:
        return self.files[span.path].line(span.line).lstrip().startswith("#")

    def _built_at(self, layer: Layer) -> str:
        if not layer.built:
            return ""
        span = layer.built[0].span
        return f", line {span.line}" if Path(span.path) == self.source.path else f", {Path(span.path).name}:{span.line}"

    def _built(self) -> list[Related]:
        if not self.layer or not self.layer.built or self.stack[0] is self.layer.built[0]:
            return []
        span = self.layer.built[0].span
        return [Related("cause", span.path, f"the {quote(self.layer.kind)} is built here", self._range(span))]

    def _calls(self) -> list[Related]:
        pairs = list(zip(self.stack, self.stack[1:], strict=False))
        related = []
        for inner, outer in pairs:
            if not inner.function.endswith(">"):
                message = f"{quote(inner.function)} is called here"
                related.append(Related("call", outer.span.path, message, self._range(outer.span)))
        # Endless recursion repeats one call.
        return list(dict.fromkeys(related))[:_DEEPEST_STACK]

    def _range(self, span: Span) -> Range:
        return self.files[span.path].range_of(span)
