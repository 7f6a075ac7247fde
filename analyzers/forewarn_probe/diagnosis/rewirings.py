"""The edits that would hand an op another tensor: another variable, another order of statements, a missing call."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import nn

from forewarn_probe.diagnosis import unused
from forewarn_probe.diagnosis.explanations import tensors_in
from forewarn_probe.protocol import Span, Variant
from forewarn_probe.run import patches, places, syntax

# An edit that puts an unused value or layer to use is likelier than any other slip. Some other variable fits by chance
# more often than another order does.
_PUTS_TO_USE, _OTHER_ORDER, _OTHER_VARIABLE = 3.0, 1.0, 0.0
_A_LINE_BACK = 0.02
_MOST_READS, _MOST_NAMES = 16, 16


def at_frame(frame: FrameType, span: Span, is_cheap: bool) -> Iterator[Variant]:
    """Propose edits to the code that has run in this frame, up to the statement at `span`.

    Unless trying one `is_cheap`, propose only those that put an unused value or layer to use.
    """
    scope, tensors, owner = syntax.scope_at(span.path, span.line), tensors_in(frame), places.receiver(frame)
    held = syntax.around(span.path, span.line)[-1:]
    body = scope.body if isinstance(scope, syntax.Function) else held
    nodes = list(syntax.own_nodes(ast.Module(body, [])))
    reads = [
        each
        for each in nodes
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load) and each.id in tensors
        if any(each.lineno <= (failing.end_lineno or 0) for failing in held)
    ]
    reads = sorted(reads, key=lambda each: -each.lineno)[:_MOST_READS]
    if is_cheap and isinstance(owner, nn.Module):
        yield from _other_variables(span, scope, reads, list(tensors), least_gain=0)
        yield from _other_orders(span, scope, nodes)
    else:
        unread = {getattr(each, "id", None) or each.arg: None for each in unused.values_in(scope, tensors)}
        yield from _other_variables(span, scope, reads, list(unread), least_gain=1)
    if isinstance(owner, nn.Module) and hasattr(owner, "training"):
        yield from _missing_calls(span, reads, list(unused.layers_of(owner)))


def _other_variables(
    span: Span, scope: Any, reads: list[ast.Name], names: list[str], least_gain: int
) -> Iterator[Variant]:
    """Skipping a layer gets past most mismatches, so an edit that leaves more values unused is no candidate."""
    for read, new in itertools.product(reads, names[-_MOST_NAMES:]):
        # A tensor always fits itself, as in `cat([h, h])`.
        beside = [syntax.dotted(each) for each in ast.iter_child_nodes(syntax.parent_of(read))]
        if [new] in beside or new == "_":
            continue
        old = read.id
        before = len(unused.values_in(scope, (old, new)))
        with patches.swapped([(read, "id", new)]):
            gain = before - len(unused.values_in(scope, (old, new)))
        if gain >= least_gain:
            where, score = places.span_of(span.path, read), _PUTS_TO_USE if gain else _OTHER_VARIABLE
            title = f"Change `{old}` to `{new}`" + f" on line {read.lineno}" * (read.lineno != span.line)
            yield Variant(where, new, title, f"{where}{new}", score - _distance(read, span))


def _other_orders(span: Span, scope: Any, nodes: list[ast.AST]) -> Iterator[Variant]:
    before = len(unused.values_in(scope))
    blocks = (getattr(node, name, None) for node in nodes for name in ("body", "orelse"))
    for block in (each for each in blocks if isinstance(each, list)):
        for at, (first, second) in enumerate(zip(block, block[1:])):
            if first.lineno > span.line or not all(isinstance(each, ast.Assign) for each in (first, second)):
                continue
            block[at : at + 2] = second, first
            try:
                gain = before - len(unused.values_in(scope))
            finally:
                block[at : at + 2] = first, second
            if gain >= 0:
                score = (_PUTS_TO_USE if gain else _OTHER_ORDER) + _A_LINE_BACK
                yield _swapped(span.path, first, second, score - _distance(second, span))


def _swapped(path: str, first: ast.stmt, second: ast.stmt, score: float) -> Variant:
    where = Span(path, first.lineno, first.col_offset, second.end_lineno, second.end_col_offset)
    gap = Span(path, first.end_lineno or 0, first.end_col_offset, second.lineno, second.col_offset)
    pieces = (places.span_of(path, second), gap, places.span_of(path, first))
    title = f"Swap the statements on lines {first.lineno} and {second.lineno}"
    return Variant(where, "".join(map(places.text_at, pieces)), title, f"{where}", score)


def _missing_calls(span: Span, reads: list[ast.Name], layers: list[str]) -> Iterator[Variant]:
    for read in reads:
        # The layer may belong after any of the calls that the variable goes through.
        node: Any = read
        while isinstance(node, (ast.Name, ast.Call)):
            where = places.span_of(span.path, node)
            for name in layers:
                text, score = f"self.{name}({places.text_at(where)})", _PUTS_TO_USE - 0.2 - _distance(read, span)
                yield Variant(where, text, f"Call `self.{name}`", f"self.{name}(", score)
            node = syntax.parent_of(node)


def _distance(node: ast.stmt | ast.expr, failing: Span) -> float:
    return min(0.5, _A_LINE_BACK * max(0, failing.line - node.lineno))
