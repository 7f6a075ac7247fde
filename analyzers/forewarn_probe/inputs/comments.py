"""Runs the example in a `# forewarn:` comment, as if it stood at the end of its file."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from forewarn_probe.diagnosis import faults
from forewarn_probe.engine import calls
from forewarn_probe.inputs import grids
from forewarn_probe.programs import compiling, program
from forewarn_probe.protocol import Comment, Doubt, Ran, Span, Unchecked
from forewarn_probe.run import channel, syntax
from forewarn_probe.run.positions import compile_tree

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
        value = getattr(statement, "value", None)
        called = syntax.dotted(getattr(value.elt if isinstance(value, ast.GeneratorExp) else value, "func", statement))
        try:
            with program.current.running_as("comment"), channel.working(f"{path}:{comment.line}:{comment.column}"):
                if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.GeneratorExp):
                    _declare(statement.value, span, {**variables, **own})
                else:
                    exec(compiling.compiled(path, statement, compiling.flags_of(path)), variables, own)
        except BaseException as error:
            failure = faults.settle(error)
            calls.state.sizes = None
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


def _declare(node: ast.GeneratorExp, span: Span, scope: dict[str, Any]) -> None:
    """The smallest sizes are an ordinary example. `sizes/` tries the others."""

    def evaluator(expression: ast.expr) -> Callable[[dict[str, Any]], Any]:
        statement = ast.fix_missing_locations(
            ast.copy_location(ast.Assign([ast.Name("_", ast.Store())], expression), expression)
        )
        code = compile_tree(ast.Module([statement], []), span.path, 0)

        def evaluate(values: dict[str, Any]) -> Any:
            exec(code, variables := {**scope, **values})
            return variables["_"]

        return evaluate

    grid = grids.read(node, span, evaluator)
    first = (0,) * len(grid.dimensions)
    calls.state.sizes = grid.described(first)
    grid.call(grid.values(first))
    calls.state.sizes = None
    grids.declared.append(grid)


def _parse(comment: Comment) -> list[ast.stmt]:
    try:
        body = ast.parse(comment.code).body
    except SyntaxError:
        # Sets of sizes need no brackets. The opening one takes the place of a space, so that columns hold.
        head, separator, tail = comment.code.rpartition("; ")
        if not re.search(r"\bfor\b", tail):
            raise
        body = ast.parse(f"{head}{separator.strip()}({tail}\n)").body
        comment = comment if separator else replace(comment, column=comment.column - 1)
    for node in (node for statement in body for node in ast.walk(statement) if hasattr(node, "lineno")):
        _move(node, comment)
    return body


def _blame(doubt: Doubt, comment: Span) -> Doubt:
    inside = doubt.span is None or (doubt.span.path, doubt.span.line) == (comment.path, comment.line)
    return Doubt("example", doubt.subject, comment) if inside and doubt.kind == "failed" else doubt


def _move(node: Any, comment: Comment) -> None:
    end = node.end_col_offset if node.end_lineno == 1 else len(comment.code.encode()) + 1
    node.lineno = node.end_lineno = comment.line
    node.col_offset, node.end_col_offset = node.col_offset + comment.column, end + comment.column
