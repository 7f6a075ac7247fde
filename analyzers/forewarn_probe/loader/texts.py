"""From a function of the user's back to its syntax tree."""

from __future__ import annotations

import ast
import functools
import inspect
from typing import Any

from forewarn_probe.loader.effects import effects_of, first_line
from forewarn_probe.places import is_user_file, sources


@functools.cache
def linked_tree(path: str) -> ast.Module:
    """Its nodes know their parents."""
    tree = ast.parse(sources[path])
    for node in ast.walk(tree):
        for child in ast.iter_child_nodes(node):
            child.parent = node  # type: ignore[attr-defined]
    return tree


def parent_of(node: ast.AST) -> Any:
    return getattr(node, "parent", None)


def node_of(function: Any) -> ast.FunctionDef | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or not is_user_file(code.co_filename):
        return None
    return _functions(code.co_filename).get(code.co_firstlineno)


@functools.cache
def _functions(path: str) -> dict[int, ast.FunctionDef]:
    found = [node for node in ast.walk(linked_tree(path)) if isinstance(node, ast.FunctionDef)]
    return {first_line(node): node for node in found}


def changes_argument(callee: Any, call: ast.Call, variable: str) -> bool:
    """Whether a function or a class alters the object that the call hands it from a variable."""
    function = node_of(callee.__init__ if isinstance(callee, type) else callee)  # type: ignore[misc]
    if function is None:
        return False
    parameters = [each.arg for each in function.args.args][isinstance(callee, type) :]
    given = [*zip(parameters, call.args), *((each.arg, each.value) for each in call.keywords)]
    names = {name for name, value in given if isinstance(value, ast.Name) and value.id == variable}
    return not names.isdisjoint(effects_of(*function.body).changes)


def changes_receiver(method: Any) -> bool:
    function = node_of(method) if callable(method) else None
    return function is not None and "self" in effects_of(*function.body).changes
