"""Which statements of a file may set each variable, attribute and result, and from what."""

from __future__ import annotations

import ast
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from forewarn_probe.run import context, places, syntax
from forewarn_probe.run.syntax import Comprehension, Function

Key = tuple[object, str]
"""A name, and the function or comprehension that it belongs to, or else one of these:"""
GLOBAL, ATTRIBUTE, RESULT = "global", "attribute", "result"

_FILLERS = {name for kind in (list, dict, set, deque) for name in dir(kind)}
# What Python calls for a subscript, a loop or a builtin.
_IMPLIED = {
    ast.Subscript: ("__getitem__",),
    ast.For: ("__iter__", "__next__", "__getitem__"),
    ast.comprehension: ("__iter__", "__next__", "__getitem__"),
}


class Write(NamedTuple):
    path: str
    statement: ast.stmt
    sources: Sequence[ast.AST]


class WriteIndex:
    def __init__(self, path: str) -> None:
        self.writes: dict[Key, list[Write]] = defaultdict(list)
        self.calls: dict[str, list[Write]] = defaultdict(list)
        """By the last name of what is called. The one source is the call."""
        self.accumulated: set[str] = set()
        """The variables and attributes that some statement computes from their own last value, or fills."""
        self.counters: set[str] = set()
        """Those of them that it adds to."""
        self.imported: set[str] = set()
        nodes = list(ast.walk(syntax.tree_of(path)))
        self.imported.update(syntax.bound_by(node) for node in nodes if isinstance(node, ast.alias))
        for node in nodes:
            if isinstance(node, ast.Call):
                self.calls[syntax.last_name(node.func)].append(Write(path, syntax.statement_of(node), [node]))
            for key, sources in self.set_by(node):
                self.writes[key].append(Write(path, syntax.statement_of(node), sources))
            if isinstance(node, (ast.Assign, ast.AugAssign)):
                self.accumulated.update(names := list(_accumulated_by(node)))
                operator = getattr(node if isinstance(node, ast.AugAssign) else node.value, "op", None)
                self.counters.update(names if isinstance(operator, (ast.Add, ast.Sub)) else ())

    def set_by(self, node: Any) -> Iterator[tuple[Key, Sequence[ast.AST]]]:
        """What this one node may set or change, with the nodes that it reads for that."""
        if isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr)) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for place, value in _pairs(target, node.value):
                    indices = [each.slice for each in ast.walk(place) if isinstance(each, ast.Subscript)]
                    yield from ((key, [value, *indices]) for key in _holders(place))
        elif isinstance(node, (ast.For, ast.comprehension)):
            yield from ((key, [node]) for key in _holders(node.target))
        elif isinstance(node, ast.withitem) and node.optional_vars:
            yield from ((key, [node.context_expr]) for key in _holders(node.optional_vars))
        elif isinstance(node, (ast.Return, ast.Yield, ast.YieldFrom)) and (function := syntax.function_around(node)):
            yield (RESULT, function.name), [node.value] if node.value else []
        elif isinstance(node, (*Function, ast.ClassDef)):
            yield variable(node.name, syntax.parent_of(node)), list(getattr(node, "bases", ()))
        elif isinstance(node, ast.alias) and node.name != "*":
            yield variable(syntax.bound_by(node), node), [node]
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            method = call.func.attr if isinstance(call.func, ast.Attribute) else ""
            holders = _holders(call.func.value) if isinstance(call.func, ast.Attribute) else ()
            if method in _FILLERS or (method.endswith("_") and not method.endswith("__")):
                changed = (key for key in holders if key[1] not in ("self", *self.imported))
                yield from ((key, list(syntax.arguments_of(call))) for key in changed)

    def read_by(self, node: ast.AST) -> Iterator[Key]:
        if isinstance(node, ast.alias):
            yield from [(GLOBAL, node.name)] if node.asname else ()
            return
        if isinstance(node, (ast.For, ast.comprehension)):
            yield from ((RESULT, name) for name in _IMPLIED[type(node)])
            node = node.iter
        for each in ast.walk(node):
            if isinstance(each, ast.Name):
                yield variable(each.id, each)
            elif isinstance(each, ast.Attribute):
                yield from ((ATTRIBUTE, each.attr), (RESULT, each.attr))
                if syntax.dotted(each.value)[:1] and syntax.dotted(each.value)[0] in self.imported:
                    yield GLOBAL, each.attr
            elif isinstance(each, ast.Call):
                name = syntax.last_name(each.func)
                yield from ((RESULT, name), (RESULT, f"__{name}__"))
                if is_set_by_code(name):
                    yield from ((RESULT, "forward"), (RESULT, "__call__"))
            else:
                yield from ((RESULT, name) for name in _IMPLIED.get(type(each), ()))


@context.cache
def index_of(path: str) -> WriteIndex:
    return WriteIndex(path)


def indexes() -> list[WriteIndex]:
    return [index_of(path) for path in sorted(places.user_files)]


def is_set_by_code(name: str) -> bool:
    """Whether the user's code assigns to a variable or an attribute of this name, so that it may hold any object."""
    return any(name in _assigned(index) for index in indexes())


@context.cache
def _assigned(index: WriteIndex) -> set[str]:
    plain = (ast.Import, ast.ImportFrom, ast.ClassDef, ast.Return, *Function)
    names = {key[1] for key, writes in index.writes.items() if any(not isinstance(w.statement, plain) for w in writes)}
    return names | {name for scope, _ in index.writes if isinstance(scope, Function) for name in parameters_of(scope)}


def variable(name: str, node: ast.AST) -> Key:
    """The variable that a name means at a node."""
    for depth, scope in enumerate(each for each in (node, *syntax.ancestors(node)) if isinstance(each, _SCOPES)):
        if name in _locals_of(scope) and not (depth and isinstance(scope, ast.ClassDef)):
            return (ATTRIBUTE if isinstance(scope, ast.ClassDef) else scope), name
    return GLOBAL, name


_SCOPES = (*Function, ast.Lambda, ast.ClassDef, *Comprehension)


@context.cache
def _locals_of(scope: Any) -> set[str]:
    if isinstance(scope, Comprehension):
        return set(syntax.names_bound(*(each.target for each in scope.generators)))
    body = scope.body if isinstance(scope.body, list) else [scope.body]
    nodes = (node for each in body for node in syntax.own_nodes(each))
    outer = {name for node in nodes if isinstance(node, (ast.Global, ast.Nonlocal)) for name in node.names}
    return {*syntax.names_bound(*body), *(() if isinstance(scope, ast.ClassDef) else parameters_of(scope))} - outer


def parameters_of(function: Any) -> list[str]:
    given = function.args
    named = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [each.arg for each in named if each]


def _pairs(target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    """`a, b = x, y` sets each from its own."""
    targets, values = getattr(target, "elts", []), getattr(value, "elts", [])
    starred = any(isinstance(each, ast.Starred) for each in (*targets, *values))
    return list(zip(targets, values)) if targets and len(targets) == len(values) and not starred else [(target, value)]


def _holders(node: ast.AST) -> Iterator[Key]:
    """`b` holds what is stored in `a.b[0]`."""
    if isinstance(node, (ast.Tuple, ast.List)):
        yield from (key for each in node.elts for key in _holders(each))
    elif isinstance(node, (ast.Subscript, ast.Starred)):
        yield from _holders(node.value)
    elif isinstance(node, ast.Attribute):
        yield from _holders(node.value) if node.attr == "data" and syntax.dotted(node.value) != ["self"] else ()
        yield ATTRIBUTE, node.attr
    elif isinstance(node, ast.Name):
        yield variable(node.id, node)


def _accumulated_by(node: ast.Assign | ast.AugAssign) -> Iterator[str]:
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        read = {syntax.last_name(each) for each in ast.walk(node.value)}
        for _, name in _holders(target):
            if isinstance(node, ast.AugAssign) or isinstance(target, ast.Subscript) or name in read:
                yield name
