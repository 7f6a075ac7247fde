"""Runs the example in a `# forewarn:` comment, as if it stood at the end of its file."""

from __future__ import annotations

import ast
import inspect
import re
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from forewarn_probe.diagnosis import faults
from forewarn_probe.programs import compiling, program
from forewarn_probe.protocol import Comment, Doubt, Ran, Span, Unchecked
from forewarn_probe.runtime import channel, syntax

# A comment may use these even where the file does not import them.
_PRELUDE = {"torch": torch, "nn": torch.nn, "SimpleNamespace": SimpleNamespace}


def run(comment: Comment, module: ModuleType) -> None:
    path, variables = program.current.path, vars(module)
    span = Span(path, comment.line, comment.column, comment.line, comment.column + len(comment.code.encode()))
    try:
        syntax.add_statements(path, _parse(comment))
    except SyntaxError as error:
        return channel.emit(Unchecked(None, Doubt("example", f"SyntaxError: {error.msg}"), span=span))
    if re.search(r"[(=] ?\.\.\.[,)]", comment.code):
        return channel.emit(Unchecked(None, Doubt("unfilled", ""), span=span))
    variables["__builtins__"].update(_PRELUDE)
    own: dict[str, Any] = {}
    for statement in _parse(comment):
        called = syntax.dotted(getattr(getattr(statement, "value", None), "func", statement))
        try:
            with program.current.running_as("comment"), channel.working(f"{path}:{comment.line}:{comment.column}"):
                exec(compiling.compiled(path, statement, compiling.flags_of(path)), variables, own)
        except BaseException as error:
            failure = faults.settle(error)
            if failure != faults.FAULT:
                return channel.emit(Unchecked(None, _blame(failure, span), span=span))
        # A plain function with an example counts as a model.
        if (
            len(called) == 1
            and not isinstance(callee := variables.get(called[0]), type)
            and (node := syntax.node_of(callee))
        ):
            where = inspect.unwrap(callee).__code__.co_filename  # type: ignore[arg-type]
            channel.emit(Ran(f"{where}:{syntax.first_line(node)}", "comment", [], kind="function"))
    return None


def _parse(comment: Comment) -> list[ast.stmt]:
    body = ast.parse(comment.code).body
    for node in (node for statement in body for node in ast.walk(statement) if hasattr(node, "lineno")):
        _move(node, comment)
    return body


def _blame(doubt: Doubt, comment: Span) -> Doubt:
    inside = doubt.span is None or (doubt.span.path, doubt.span.line) == (comment.path, comment.line)
    return Doubt("example", doubt.subject, comment) if inside and doubt.kind == "failed" else doubt


def _move(node: Any, comment: Comment) -> None:
    node.lineno = node.end_lineno = comment.line
    node.col_offset += comment.column
    node.end_col_offset += comment.column
