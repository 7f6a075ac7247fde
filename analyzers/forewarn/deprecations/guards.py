"""Code that its author has kept for another version of torch."""

import ast
import re

from forewarn.deprecations.names import Function, Names

_ABOUT_VERSIONS = re.compile(
    r"version|torch_?(v?\d|ver|g[te]|l[te]|greater|less|major|minor|old|new)|(old|new|legacy)_?(py)?torch|^TYPE_CHECKING$",
    re.IGNORECASE,
)
_LOOKUPS = {"hasattr", "getattr", "callable", "dir", "isinstance", "ismodule", "type"}
_MISSING = {"ImportError", "ModuleNotFoundError", "AttributeError", "Exception", "BaseException"}
_REFUSED = {"RuntimeError", "TypeError"}


def is_guarded(node: ast.AST, names: Names, raises_when_called: bool, follow: bool = True) -> bool:
    for parent, child in names.around(node):
        match parent:
            case ast.If() | ast.IfExp() | ast.While() if _asks_torch(parent.test, names, set()):
                return True
            case ast.BoolOp() if any(_asks_torch(each, names, set()) for each in parent.values if each is not child):
                return True
            case ast.Try() if child not in parent.finalbody and child not in parent.orelse:
                if _catches(parent, _MISSING | _REFUSED if raises_when_called else _MISSING):
                    return True
            case ast.With() if any(_words(each.context_expr) & {"suppress", "raises"} for each in parent.items):
                return True
        if any(_leaves_first(each, names) for each in _before(child, parent)):
            return True
        if follow and isinstance(parent, Function):
            if any(_asks_torch(each, names, set()) for each in parent.decorator_list):
                return True
            callers = names.reads.get(parent.name, [])
            if callers and all(is_guarded(each, names, raises_when_called, follow=False) for each in callers):
                return True
    return False


def _asks_torch(test: ast.AST, names: Names, seen: set[ast.AST]) -> bool:
    if any(map(_ABOUT_VERSIONS.search, _words(test))):
        return True
    for node in ast.walk(test):
        match node:
            case ast.Call(args=[first, *_]) if _words(node.func) & _LOOKUPS:
                if (names.dotted(first) or "").partition(".")[0] == "torch":
                    return True
            case ast.Compare(left=ast.Constant(value=str(module))) if module.startswith("torch."):
                return True
            case ast.Name() if node not in seen:
                seen.add(node)
                values = [each for each in names.meanings(node.id, node) if isinstance(each, ast.expr)]
                if any(_is_an_answer(each, names, seen) for each in values):
                    return True
    return False


def _is_an_answer(value: ast.expr, names: Names, seen: set[ast.AST]) -> bool:
    """Whether a flag holds the result of such a question, or is set by its branches."""
    if not isinstance(value, ast.Constant):
        return _asks_torch(value, names, seen)
    block = names.parents[names.parents[value]]
    if isinstance(block, ast.If):
        return _asks_torch(block.test, names, seen)
    block = names.parents[block] if isinstance(block, ast.ExceptHandler) else block
    return isinstance(block, ast.Try) and _catches(block, _MISSING)


def _leaves_first(statement: ast.AST, names: Names) -> bool:
    """`if new: return ...` leaves the rest of its block to the old torch."""
    if not isinstance(statement, ast.If | ast.Try) or not isinstance(statement.body[-1], ast.Return | ast.Continue):
        return False
    if isinstance(statement, ast.Try):
        return _catches(statement, _MISSING)
    return _asks_torch(statement.test, names, set())


def _before(child: ast.AST, parent: ast.AST) -> list[ast.AST]:
    blocks = [getattr(parent, field, []) for field in ("body", "orelse")] if isinstance(child, ast.stmt) else []
    return next((block[: block.index(child)] for block in blocks if child in block), [])


def _catches(block: ast.Try, errors: set[str]) -> bool:
    return any(each.type is None or _words(each.type) & errors for each in block.handlers)


def _words(tree: ast.AST) -> set[str]:
    nodes = (each for each in ast.walk(tree) if isinstance(each, ast.Name | ast.Attribute))
    return {each.id if isinstance(each, ast.Name) else each.attr for each in nodes}
