"""Leaves out the statements that did not compile, and knows which later errors may come from that alone."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

from forewarn_probe.protocol import Span
from forewarn_probe.run import syntax
from forewarn_probe.run.places import is_user_file, span_of
from forewarn_probe.targets.jit_script.errors import CompilerError


@dataclass
class _Function:
    """A function that the compiler has read."""

    path: str
    node: ast.FunctionDef
    statements: list[ast.stmt] = field(default_factory=list)
    """Those that are left out."""
    parameters: set[str] = field(default_factory=set)
    """Those whose types are left open. `return` stands for the result."""


class Omissions:
    def __init__(self) -> None:
        self._functions: dict[tuple[str, int], _Function] = {}

    def apply(self, path: str, first_line: int, tree: ast.FunctionDef) -> None:
        """Change the compiler's own copy of a function, whose lines count from `first_line` and which is dedented."""
        line = first_line + tree.lineno - 1
        if (path, line) not in self._functions:
            around = syntax.outwards(syntax.node_at(Span(path, line)))
            if node := next((each for each in around if isinstance(each, ast.FunctionDef)), None):
                self._functions[path, line] = _Function(path, node)
            return
        function = self._functions[path, line]
        indent = function.node.col_offset - tree.col_offset
        gone = {(each.lineno - first_line + 1, each.col_offset - indent) for each in function.statements}
        _open_up(tree, function.parameters)
        _Remover(gone, tree).generic_visit(tree)

    def leave_out(self, failure: CompilerError) -> bool:
        """False where there is nothing more to leave out."""
        for frame in failure.stack:
            function, statement, around = self._locate(frame.span)
            if function and statement is function.node:
                blamed = {each.arg for each in around if isinstance(each, ast.arg)}
                blamed |= {"return"} if function.node.returns in around else set()
                every = {"return", *(each.arg for each in ast.walk(function.node.args) if isinstance(each, ast.arg))}
                if new := (blamed - function.parameters) or (every - function.parameters):
                    function.parameters |= new
                    return True
            elif function and statement and statement not in function.statements:
                function.statements.append(statement)
                return True
        return False

    def may_explain(self, failure: CompilerError) -> bool:
        """Whether the error might not be there if the earlier ones were mended."""
        if failure.holds_for_any_types and failure.stack:
            return self._mistakes_a_variable(failure)
        function, statement, around = self._locate(failure.stack[0].span) if failure.stack else (None, None, [])
        if not function or not statement or not is_user_file(function.path) or "redefine" in failure.message:
            return True
        changed = self._changed()
        unsure = _unsure_names(function, changed)
        if statement is function.node or re.search(r"\breturn", failure.message, re.IGNORECASE):
            return bool(unsure or function.statements or _calls(function.node, function.node, changed))
        # A test that is left out may have narrowed an Optional, or kept a branch from being compiled.
        tests = [each.test for each in around if isinstance(each, ast.If)]
        return any(_is_unsure(each, function.node, unsure, changed) for each in (statement, *tests))

    def _mistakes_a_variable(self, failure: CompilerError) -> bool:
        """A variable that is no longer set is looked for among the globals, and may be found there."""
        own = next((frame for frame in failure.stack if is_user_file(frame.span.path)), None)
        if own is None:
            return failure.stack[0].function != "forward"
        function, _, around = self._locate(own.span)
        node = around[0] if around else None
        while isinstance(node, (ast.Call, ast.Attribute)):
            node = node.func if isinstance(node, ast.Call) else node.value
        return bool(function and isinstance(node, ast.Name) and node.id in _unsure_names(function, self._changed()))

    def parameter_blamed(self, failure: CompilerError) -> dict[str, object] | None:
        """The parameter that was taken for a tensor, for want of an annotation, and what the call passes."""
        inferred = re.search(r"Inferred '(\w+)' to be of type 'Tensor'", failure.message)
        given = re.search(r"but instead found type '([^']+)'", failure.message)
        callee = re.match(r"(\w+)\((.*)\) -> ", failure.message)
        if not (inferred and given and callee):
            return None
        owner = re.match(r"__torch__\.\S*?(\w+) self", callee[2])
        found = [
            (function, parameter)
            for function in self._functions.values()
            if function.node.name == callee[1] and is_user_file(function.path)
            if not owner or any(getattr(n, "name", "") == owner[1] for n in syntax.outwards(function.node))
            for parameter in (*function.node.args.args, *function.node.args.kwonlyargs)
            if parameter.arg == inferred[1] and not parameter.annotation
        ]
        if len(found) != 1:
            return None
        return {"span": span_of(found[0][0].path, found[0][1]), "type": given[1]}

    def _locate(self, span: Span) -> tuple[_Function | None, ast.stmt | None, list[ast.AST]]:
        around = syntax.outwards(syntax.node_at(span))
        known = (self._functions.get((span.path, each.lineno)) for each in around if isinstance(each, ast.FunctionDef))
        return next(filter(None, known), None), next((n for n in around if isinstance(n, ast.stmt)), None), around

    def _changed(self) -> set[str]:
        """The names of the functions whose results may have other types than they should."""
        functions = list(self._functions.values())
        changed = {each.node.name for each in functions if each.statements or each.parameters}
        while more := {
            each.node.name
            for each in functions
            if each.node.name not in changed and _calls(each.node, each.node, changed)
        }:
            changed |= more
        return changed


def _calls(node: ast.AST, function: ast.FunctionDef, changed: set[str]) -> bool:
    """Whether the code may call a changed function. Any attribute or variable may be a module with that `forward`."""
    if syntax.names_in(node) & changed:
        return True
    own = {"self", *_bound(function)}
    callees = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
    return bool(changed & {"forward", "__init__"}) and any(
        "__init__" in changed or syntax.last_name(callee) in own or "self" in syntax.names_in(callee)
        for callee in callees
    )


def _bound(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def _is_unsure(node: ast.AST, function: ast.FunctionDef, unsure: set[str], changed: set[str]) -> bool:
    return bool(syntax.names_in(node) & unsure) or _calls(node, function, changed)


def _unsure_names(function: _Function, changed: set[str]) -> set[str]:
    """The variables that may be unset, or of another type, because of what is left out."""
    unsure = set(function.parameters) - {"self"}
    for statement in function.statements:
        unsure |= _bound(statement)
        if isinstance(statement, (ast.If, ast.Assert)):
            unsure |= syntax.names_in(statement.test) - {"self"}
        for each in ast.walk(statement):
            if isinstance(each, ast.alias):
                unsure.add((each.asname or each.name).partition(".")[0])
            elif isinstance(each, (ast.FunctionDef, ast.ClassDef)):
                unsure.add(each.name)
    parts = [syntax.header_of(each) for each in ast.walk(function.node) if isinstance(each, ast.stmt)][1:]
    while (
        more := {n for each in parts if _is_unsure(each, function.node, unsure, changed) for n in _bound(each)} - unsure
    ):
        unsure |= more
    return unsure


def _open_up(tree: ast.FunctionDef, names: set[str]) -> None:
    given = tree.args
    if "return" in names:
        tree.returns = None
        given.kw_defaults = [None] * len(given.kw_defaults)
    if given.vararg and given.vararg.arg in names:
        given.vararg = None
    if given.kwarg and given.kwarg.arg in names:
        given.kwarg = None
    for each in (*given.args, *given.kwonlyargs):
        if each.arg in names and each.arg != "self":
            each.annotation = ast.copy_location(ast.Name("Any", ast.Load()), each)


class _Remover(ast.NodeTransformer):
    def __init__(self, gone: set[tuple[int, int]], function: ast.FunctionDef) -> None:
        self.gone = gone
        plain = [each.arg for each in function.args.args if not each.annotation and each.arg != "self"]
        # Most functions return a tensor, and so their callers can still be compiled.
        self.ending = f"return {plain[0]}" if plain and not function.returns else "raise Exception()"

    def visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, ast.stmt) or (node.lineno, node.col_offset) not in self.gone:
            return self.generic_visit(node)
        returns = not isinstance(node, ast.FunctionDef) and any(isinstance(n, ast.Return) for n in ast.walk(node))
        other = ast.parse(self.ending if returns else "pass").body[0]
        for each in ast.walk(other):
            ast.copy_location(each, node)
        return other
