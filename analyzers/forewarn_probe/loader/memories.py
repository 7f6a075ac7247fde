"""Finds code that reads what other code piles up in an object, as an agent's update reads its transitions.

A slice takes one turn of the loop that fills it, or none, so the pile is shorter than in a real run.
"""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Iterator
from types import FunctionType
from typing import NamedTuple

from torch import Tensor, nn, optim

from forewarn_probe.loader.effects import dotted, is_aside, own_nodes
from forewarn_probe.loader.scope import View
from forewarn_probe.loader.texts import linked_tree, node_of, parent_of
from forewarn_probe.places import is_user_file, span_of
from forewarn_probe.protocol import Doubt

_NO_PILES = (nn.Module, nn.Parameter, optim.Optimizer)


class Growth(NamedTuple):
    """A statement that adds to an attribute."""

    statement: ast.stmt
    function: ast.AST | None
    on_self: bool


cut_loops: list[ast.stmt] = []
"""Until a loop has been cut short, every pile is whole."""


def doubts_about(statement: ast.AST, path: str, view: View) -> Iterator[Doubt]:
    for owner, names, running in _reads(statement, view) if cut_loops else ():
        own = {function: home for base in type(owner).__mro__ for function, home in _methods_of(base).items()}
        settled = {*running, *_reached(type(owner), "__init__")}
        held = [name for name in names if name in getattr(owner, "__dict__", ())]
        for home, name in itertools.product(dict.fromkeys([path, *own.values()]), held):
            for growth in _growths(home).get(name, ()):
                is_ours = growth.function in own or not growth.on_self
                if is_ours and growth.function not in settled and _can_grow(vars(owner)[name], growth.statement):
                    yield Doubt("left-out", "", span_of(home, growth.statement))


def _reads(statement: ast.AST, view: View) -> Iterator[tuple[object, list[str], list[ast.FunctionDef]]]:
    """Each object that the statement looks into, the attributes that it may read, and the methods that it runs."""
    for node in own_nodes(statement):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and (parts := dotted(node)):
            owner = functools.reduce(_attribute, parts[1:-1], view.peek(parts[0]))
            methods = _reached(type(owner), node.attr)
            read = [name for method in methods for name in _members(method)]
            # A plain attribute of any other object may be a setting, which the script is free to change.
            yield owner, [node.attr, *read] if isinstance(owner, nn.Module) else read, methods
            for given in map(view.peek, _handed_to(node, statement)) if methods else ():
                if not isinstance(given, nn.Module):
                    yield given, list(getattr(given, "__dict__", ())), []


def _handed_to(method: ast.Attribute, statement: ast.AST) -> list[str]:
    calls = [node for node in own_nodes(statement) if isinstance(node, ast.Call) and node.func is method]
    given = [each for call in calls for each in (*call.args, *(keyword.value for keyword in call.keywords))]
    return [each.id for each in given if isinstance(each, ast.Name)]


def _attribute(owner: object, name: str) -> object:
    """It runs no property."""
    held = getattr(owner, "__dict__", {})
    return held.get(name, held.get("_modules", {}).get(name))


@functools.cache
def _methods_of(cls: type) -> dict[ast.AST | None, str]:
    """The user's functions in the body of a class, each with its file."""
    codes = {each: getattr(each, "__code__", None) for each in vars(cls).values() if isinstance(each, FunctionType)}
    return {node_of(each): code.co_filename for each, code in codes.items() if code and is_user_file(code.co_filename)}


def _reached(cls: type, name: str) -> list[ast.FunctionDef]:
    """A method, and those that it calls on its own object."""
    names, found = [name], []
    for each in names:
        for member in (vars(base)[each] for base in cls.__mro__ if each in vars(base)):
            if isinstance(member, FunctionType) and (function := node_of(member)):
                found.append(function)
                names += [other for other in _members(function) if other not in names]
    return found


@functools.cache
def _members(method: ast.FunctionDef) -> list[str]:
    named = (dotted(node) for node in ast.walk(method) if isinstance(node, ast.Attribute))
    return list(dict.fromkeys(parts[1] for parts in named if parts[:1] == ["self"]))


def _can_grow(value: object, statement: ast.stmt) -> bool:
    return not isinstance(value, _NO_PILES) and not (isinstance(value, Tensor) and isinstance(statement, ast.Expr))


@functools.cache
def _growths(path: str) -> dict[str, list[Growth]]:
    found: dict[str, list[Growth]] = {}
    for statement in (node for node in ast.walk(linked_tree(path)) if isinstance(node, ast.stmt)):
        for parts in (parts for parts in map(dotted, _grown_by(statement)) if len(parts) > 1):
            function = parent_of(statement)
            while function and not isinstance(function, ast.FunctionDef):
                function = parent_of(function)
            found.setdefault(parts[-1], []).append(Growth(statement, function, parts[:-1] == ["self"]))
    return found


def _grown_by(statement: ast.stmt) -> Iterator[ast.AST]:
    """`a.b` for `a.b.append(x)`, `a.b[i] = x`, `a.b += x` and `a.b = cat([a.b, x])`."""
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        if isinstance(call.func, ast.Attribute) and (call.args or call.keywords) and not is_aside(call):
            yield _unsubscripted(call.func.value)
    elif isinstance(statement, ast.AugAssign):
        yield _unsubscripted(statement.target)
    elif isinstance(statement, ast.Assign):
        read = [dotted(node) for node in ast.walk(statement.value) if isinstance(node, ast.Attribute)]
        for target in statement.targets:
            if isinstance(target, ast.Subscript) or dotted(target) in read:
                yield _unsubscripted(target)


def _unsubscripted(node: ast.AST) -> ast.AST:
    return _unsubscripted(node.value) if isinstance(node, ast.Subscript) else node
