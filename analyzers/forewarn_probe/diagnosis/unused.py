"""Finds the layers that nothing calls and the values that nothing reads."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Container, Iterator
from types import FunctionType
from typing import Any

from torch import Tensor, nn

from forewarn_probe.engine import calls, layers
from forewarn_probe.run import syntax

# With these, a method can reach a layer that it does not name.
_WITHOUT_A_NAME = ("getattr", "children", "named_children", "_modules")


def layers_of(owner: nn.Module) -> dict[str, nn.Module]:
    """Return, by name, the children that have not run and that no method of the class names after `__init__`."""
    classes = [cls for cls in type(owner).__mro__ if not issubclass(nn.Module, cls)]
    methods = [method for cls in classes for name, method in vars(cls).items() if name != "__init__"]
    named = {name for method in methods for name in _names_in(method)}
    if type(owner) not in layers.user_classes or not named.isdisjoint(_WITHOUT_A_NAME):
        return {}
    children = dict(owner.named_children())
    used = {id(each) for name, child in children.items() if name in named for each in child.modules()}
    return {
        name: child
        for name, child in children.items()
        if id(child) not in used and not any(each in calls.state.passed for each in child.modules())
    }


def _names_in(method: Any) -> set[str]:
    """Leave out `conv` in `self.conv.weight`: a method that initialises a layer does not call it."""
    function = method.fget if isinstance(method, property) else method
    if not isinstance(function, FunctionType):
        return set()
    if (definition := syntax.node_of(function)) is None:
        return set(getattr(inspect.unwrap(function), "__code__", function.__code__).co_names)
    nodes = list(ast.walk(definition))
    initialised = {each.value for each in nodes if isinstance(each, ast.Attribute) and each.attr in ("weight", "bias")}
    called = {each.func for each in nodes if isinstance(each, ast.Call)}
    named = [each for each in nodes if isinstance(each, ast.Attribute) or each in called]
    return {syntax.last_name(each) for each in named if each not in initialised}


def values_in(scope: Any, names: Container[str] | None = None) -> list[Any]:
    """Return the assignments in a function or a script that nothing reads.

    With `names`, look at those variables alone, and at parameters too.
    """
    nodes = list(syntax.own_nodes(ast.Module(scope.body, [])))
    inner = [each for each in nodes if isinstance(each, (*syntax.Function, ast.ClassDef, ast.Lambda))]
    parameters = scope.args.args if isinstance(scope, syntax.Function) else []
    stores = [
        each
        for node in nodes
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value and _may_be_a_tensor(node.value)
        for each in _targets(node)
        if not each.id.startswith("_") and (names is None or each.id in names)
    ]
    return [
        *(each for each in parameters if names and each.arg in names and not _reads(scope.body, each.arg)),
        *(each for each in stores if not _is_read_later(each, scope) and not _reads(inner, each.id)),
    ]


def results_in(scope: Any) -> list[ast.Call]:
    """Return the calls whose result is dropped, such as `x.flatten(1)` on a line of its own."""
    statements = (each for each in syntax.own_nodes(ast.Module(scope.body, [])) if isinstance(each, ast.Expr))
    return [each.value for each in statements if isinstance(each.value, ast.Call) and _makes_a_tensor(each.value)]


def _targets(node: ast.Assign | ast.AnnAssign) -> Iterator[ast.Name]:
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        yield from (each for each in getattr(target, "elts", [target]) if isinstance(each, ast.Name))


def _may_be_a_tensor(node: ast.expr) -> bool:
    """It is usual to unpack all sizes of a shape and need only some."""
    node = node.value if isinstance(node, ast.Subscript) else node
    is_a_shape = syntax.last_name(getattr(node, "func", node)) in ("shape", "size")
    return not is_a_shape and not isinstance(node, (ast.Constant, ast.JoinedStr))


def _makes_a_tensor(call: ast.Call) -> bool:
    name = syntax.last_name(call.func)
    is_an_op = (hasattr(Tensor, name) or hasattr(nn.functional, name)) and name != "backward"
    return not name.endswith("_") and (is_an_op or syntax.dotted(call.func)[:-1] == ["self"])


def _reads(nodes: list[Any], name: str) -> bool:
    return any(
        (isinstance(each, ast.Name) and each.id == name and isinstance(each.ctx, ast.Load))
        or (isinstance(each, ast.AugAssign) and syntax.dotted(each.target) == [name])
        for node in nodes
        for each in ast.walk(node)
    )


def _is_read_later(store: ast.Name, scope: ast.AST) -> bool:
    """Follow the statements after an assignment, out through the blocks around it, until one reads or rebinds it."""
    statement = syntax.statement_of(store)
    while statement is not scope:
        parent = syntax.parent_of(statement)
        block = next(each for _, each in ast.iter_fields(parent) if isinstance(each, list) and statement in each)
        for later in block[block.index(statement) + 1 :] if isinstance(statement, ast.stmt) else ():
            if _reads([later], store.id):
                return True
            if isinstance(later, ast.Assign) and store.id in syntax.names_bound(*later.targets):
                return False
        if isinstance(parent, (ast.For, ast.While, ast.Try)) and _reads([parent], store.id):
            return True
        statement = parent
    return False
