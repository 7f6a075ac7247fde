"""Runs the example in a `# forewarn:` comment, as if it stood at the end of its file."""

from __future__ import annotations

import ast
from typing import Any

from forewarn_probe import channel
from forewarn_probe.engine import faults
from forewarn_probe.loader import relevance
from forewarn_probe.loader.blocks import Block
from forewarn_probe.loader.effects import first_line
from forewarn_probe.loader.scope import Timeline
from forewarn_probe.loader.step import Context, Step
from forewarn_probe.protocol import Comment, Doubt, Ran, Span, Unchecked

# A comment may use these even where the file does not import them.
_PRELUDE = {
    "torch": "import torch",
    "nn": "from torch import nn",
    "SimpleNamespace": "from types import SimpleNamespace",
}


def run(comment: Comment, file: Block) -> None:
    end = comment.column + len(comment.code.encode())
    span = Span(file.scope.path, comment.line, comment.column, comment.line, end)
    try:
        body = ast.parse(comment.code).body
    except SyntaxError as error:
        return channel.emit(Unchecked(None, Doubt("example", f"SyntaxError: {error.msg}"), span=span))
    for node in (node for statement in body for node in ast.walk(statement) if hasattr(node, "lineno")):
        _move(node, comment)
    view = file.timeline.now()
    prelude = ast.parse("\n".join(line for name, line in _PRELUDE.items() if view.cell(name) is None)).body
    for step in Block([*prelude, *body], file.scope, Timeline(view), Context(whole=True)).steps:
        step.try_to_run()
        if step.failure and step.failure != faults.FAULT and step.failure.kind != "loop":
            return channel.emit(Unchecked(None, _blame(step.failure, span), span=span))
        _credit_function(step)
    return None


def _blame(doubt: Doubt, comment: Span) -> Doubt:
    inside = doubt.span is None or (doubt.span.path, doubt.span.line) == (comment.path, comment.line)
    return Doubt("example", doubt.subject, comment) if inside and doubt.kind == "failed" else doubt


def _credit_function(step: Step) -> None:
    """A plain function with an example counts as a model."""
    call = getattr(step.node, "value", None)
    source = relevance.source_of(relevance.defined(call.func, step.view)) if isinstance(call, ast.Call) else None
    if source:
        channel.emit(Ran(f"{source.scope.path}:{first_line(source.node)}", "comment", [], kind="function"))


def _move(node: Any, comment: Comment) -> None:
    node.lineno = node.end_lineno = comment.line
    node.col_offset += comment.column
    node.end_col_offset += comment.column
