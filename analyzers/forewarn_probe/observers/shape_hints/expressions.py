"""Rewrites a file's statements so that each value passes through `SEE`."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

from forewarn_probe.protocol import Span
from forewarn_probe.run.syntax import tree_of

SEE = "__forewarn_see__"
_WATCHED = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare)
_UNWATCHED_FIELDS = ("annotation", "returns", "decorator_list", "pattern", "bases", "type_params")


class Expression(NamedTuple):
    """Roles: `value`; `callee`; `built`, which may make a layer; `listed`, which may be one of a Sequential;
    and `result`, a whole assignment or `return`."""

    span: Span
    role: str


class Expressions:
    def __init__(self, path: str) -> None:
        self.path = path
        self.all: list[Expression] = []
        self._numbers: dict[Expression, int] = {}
        self._roles: dict[Span, dict[type, str]] = {}

    def watched(self, node: ast.stmt) -> list[ast.stmt]:
        """Statements that do the same, and report their values."""
        if not self._roles:
            for each, role in _roles(tree_of(self.path)):
                self._roles.setdefault(self._span(each), {})[type(each)] = role
        return [ast.fix_missing_locations(each) for each in self._rewrite(node)]

    def _rewrite(self, node: Any) -> list[Any]:
        if not isinstance(node, ast.AST):
            return [node]
        # The loader makes nodes of its own, which have no role.
        role = self._roles.get(self._span(node), {}).get(type(node)) if hasattr(node, "end_lineno") else None
        targets = _targets(node)
        names = [name for target in targets for name in _names(target)]
        whole = bool(targets) and all(map(_is_readable, names))
        seen = [self._see(_read(name), name, "built") for name in names if self._is_written(name)]
        if role and whole:
            seen.append(self._see(ast.Tuple([_read(name) for name in _names(targets[0])], ast.Load()), node, "result"))
        for field, value in ast.iter_fields(node):
            if field not in _UNWATCHED_FIELDS and isinstance(value, list):
                setattr(node, field, [new for each in value for new in self._rewrite(each)])
            elif field not in _UNWATCHED_FIELDS:
                setattr(node, field, self._rewrite(value)[0])
        after = [ast.copy_location(ast.Expr(each), node) for each in seen]
        if isinstance(node, ast.For):
            node.body[:0] = after
            return [node]
        if isinstance(node, ast.FunctionDef) and any(isinstance(each, ast.Return) for each in ast.walk(node)):
            at = int(ast.get_docstring(node) is not None)
            node.body[at:at] = map(self._parameter, (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs))
        if role and not whole and isinstance(node, (ast.Return, ast.Assign)) and node.value:
            node.value = self._see(node.value, node, "result")
        if role and isinstance(node, _WATCHED) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return [self._see(node, node, role)]
        return [node, *after]

    def _is_written(self, name: ast.expr) -> bool:
        return _is_readable(name) and type(name) in self._roles.get(self._span(name), {})

    def _parameter(self, parameter: ast.arg) -> ast.stmt:
        name = ast.copy_location(ast.Name(parameter.arg, ast.Load()), parameter)
        name.end_lineno, name.end_col_offset = name.lineno, name.col_offset + len(name.id.encode())
        return ast.copy_location(ast.Expr(self._see(name, name, "value")), name)

    def _see(self, value: ast.expr, at: ast.AST, role: str) -> ast.expr:
        site = Expression(self._span(at), role)
        if site not in self._numbers:
            self._numbers[site] = len(self.all)
            self.all.append(site)
        call = ast.Call(ast.Name(SEE, ast.Load()), [ast.Constant(self._numbers[site]), value], [])
        return ast.copy_location(call, at)

    def _span(self, node: Any) -> Span:
        line, column = getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
        return Span(self.path, line, column, node.end_lineno, node.end_col_offset)


def _roles(tree: ast.Module) -> Iterator[tuple[ast.AST, str]]:
    # Before Python 3.12 the parts of an f-string have unreliable positions.
    quoted = {each for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for each in ast.walk(node)}
    for parent in ast.walk(tree):
        for node in ast.iter_child_nodes(parent):
            if node not in quoted and isinstance(
                node, (*_WATCHED, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return)
            ):
                yield node, _role(node, parent)


def _role(node: ast.AST, parent: ast.AST) -> str:
    if isinstance(parent, ast.Call):
        if node is parent.func:
            return "callee"
        callee = getattr(parent.func, "attr", getattr(parent.func, "id", ""))
        if callee == "Sequential" or (isinstance(node, ast.Call) and callee in ("append", "add_module", "insert")):
            return "listed"
    if isinstance(node, ast.Call):
        return "listed" if isinstance(parent, (ast.List, ast.Tuple, ast.ListComp)) else "built"
    return "value"


def _targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, (ast.AugAssign, ast.For)) or (isinstance(node, ast.AnnAssign) and node.value):
        return [node.target]
    return node.targets if isinstance(node, ast.Assign) else []


def _names(target: ast.expr) -> list[ast.expr]:
    if isinstance(target, (ast.Tuple, ast.List)):
        return [name for each in target.elts for name in _names(each)]
    return _names(target.value) if isinstance(target, ast.Starred) else [target]


def _is_readable(target: ast.expr) -> bool:
    if isinstance(target, ast.Attribute):
        return isinstance(target.value, ast.Name) and target.value.id == "self"
    return isinstance(target, ast.Name)


def _read(target: Any) -> ast.expr:
    # A deep copy would follow the `parent` of the one `Store` that all trees share.
    read: ast.Name = copy.copy(target)
    read.ctx = ast.Load()
    return read
