"""Finds the syntax at a place in a loaded file."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator

from forewarn_probe.protocol import Span
from forewarn_probe.runtime import context, places

_Placed = (ast.stmt, ast.expr, ast.arg)


@context.cache
def _parents(path: str) -> dict[ast.AST, ast.AST]:
    """Outer nodes come first."""
    try:
        tree = ast.parse(places.sources.get(path) or "".join(linecache.getlines(path)))
    except SyntaxError:
        return {}
    return {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}


def span_of(path: str, node: ast.AST) -> Span:
    assert isinstance(node, _Placed)
    return Span(path, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


def node_at(span: Span) -> ast.AST | None:
    """The smallest node that covers the span. Without columns, the statement on that line."""
    start, end = (span.line, span.column or 0), (span.end_line or span.line, span.end_column or 0)
    found: ast.AST | None = None
    for node in _parents(span.path):
        if isinstance(node, _Placed) and node.lineno <= span.line <= (last := node.end_lineno or 0):
            if span.column is None:
                found = node if isinstance(node, ast.stmt) else found
            elif (node.lineno, node.col_offset) <= start and end <= (last, node.end_col_offset or 0):
                found = node
    return found


def outwards(path: str, node: ast.AST | None) -> Iterator[ast.AST]:
    """The node, and then all that lie around it."""
    while node is not None:
        yield node
        node = _parents(path).get(node)


def header_of(node: ast.AST) -> ast.AST:
    """A compound statement without its blocks."""
    if isinstance(node, (ast.If, ast.While)):
        return node.test
    if isinstance(node, ast.For):
        return ast.Tuple([node.target, node.iter], ast.Load())
    if isinstance(node, ast.With):
        return ast.Tuple([item.context_expr for item in node.items], ast.Load())
    return node.args if isinstance(node, ast.FunctionDef) else node


def name_of(node: ast.AST) -> str:
    """The last part of a dotted name."""
    return str(getattr(node, "id", "") or getattr(node, "attr", ""))


def names_in(node: ast.AST) -> set[str]:
    return {name_of(each) for each in ast.walk(node)} - {""}
