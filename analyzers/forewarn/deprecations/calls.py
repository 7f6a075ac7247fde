"""An old call's arguments by their old names, and what a rewrite of it returns."""

import ast
from collections.abc import Callable
from dataclasses import dataclass


class NoRewrite(Exception):
    """The code does not show enough to keep the call's meaning."""


@dataclass(frozen=True)
class New:
    code: str
    caveat: str = ""
    """How it may differ from the old call. A rewrite with one is never safe."""


@dataclass(frozen=True)
class Parts:
    """For a call that gave a named tuple: each field, in order, written only if the code reads it."""

    fields: dict[str, Callable[[], New]]
    whole: New | None = None


class CallText:
    def __init__(self, node: ast.expr, receiver: ast.expr | None, code: Callable[[ast.AST], str], torch: str) -> None:
        self.torch = torch
        """The module's name in this scope."""
        self.code = code
        self.is_called = isinstance(node, ast.Call)
        self.function = node.func if isinstance(node, ast.Call) else node
        self.positional = [*filter(None, [receiver]), *(node.args if isinstance(node, ast.Call) else [])]
        self.keywords = node.keywords if isinstance(node, ast.Call) else []
        self.given: dict[str, ast.expr] = {}

    def takes(self, parameters: str) -> None:
        """Any other argument, such as `out`, rules the rewrite out."""
        names = parameters.split()
        self.given = dict(zip(names, self.positional, strict=False)) | {k.arg or "": k.value for k in self.keywords}
        starred = any(isinstance(each, ast.Starred) for each in self.positional)
        if not self.is_called or starred or len(self.positional) > len(names) or self.given.keys() - set(names):
            raise NoRewrite

    def __getitem__(self, name: str) -> str:
        if name not in self.given:
            raise NoRewrite
        return self.code(self.given[name])

    def owner(self, name: str) -> str:
        """The argument, ready for a dot or an operator."""
        tight = isinstance(self.given.get(name), ast.Name | ast.Attribute | ast.Call | ast.Subscript | ast.Constant)
        return self[name] if tight else f"({self[name]})"

    def again(self, name: str) -> str:
        """The argument, where evaluating it once more changes nothing."""
        code = self.owner(name)
        if any(isinstance(each, ast.Call | ast.NamedExpr | ast.Await) for each in ast.walk(self.given[name])):
            raise NoRewrite
        return code

    def literal(self, name: str, default: object = None) -> object:
        try:
            return ast.literal_eval(self.given[name]) if name in self.given else default
        except (ValueError, TypeError):
            raise NoRewrite from None

    def passed(self, *names: str, **renamed: str) -> str:
        """`, name=value` for each of these that is given."""
        pairs = {name: name for name in names} | renamed
        return "".join(f", {new}={self[old]}" for old, new in pairs.items() if old in self.given)

    def arguments(self, *extra: str, without: tuple[str, ...] = ()) -> str:
        kept = [*self.positional, *(each for each in self.keywords if each.arg not in without)]
        return ", ".join([*map(self.code, kept), *extra])


Rewrite = Callable[[CallText], New | Parts]
