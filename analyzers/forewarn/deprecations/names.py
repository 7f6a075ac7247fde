"""What the names in a file stand for. Python's own parser tells, at a small part of the cost of libcst's scopes."""

import ast
from collections import defaultdict
from collections.abc import Container, Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
_Scope = Function | ast.Lambda | ast.ClassDef | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_Binder = ast.stmt | ast.Name | ast.arg | ast.ExceptHandler | ast.MatchAs
Meaning = str | ast.expr | ast.arg | None
"""What one binding gives a name: an import's dotted name, a value, a parameter, or something unknown."""


class Names:
    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        self.reads: dict[str, list[ast.expr]] = defaultdict(list)
        """Names and attributes, by their last word."""
        self._bound: dict[ast.AST, dict[str, list[Meaning]]] = defaultdict(dict)
        for node in self.parents:
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                self.reads[_last_word(node)].append(node)
            for name, meaning in self._bindings(node) if isinstance(node, _Binder) else ():
                scope = next(self._scopes(node))
                self._bound[scope].setdefault(name, []).append(meaning)
                if isinstance(node, ast.Global | ast.Nonlocal):
                    self._bound[tree].setdefault(name, []).append(None)

    def meanings(self, name: str, at: ast.AST) -> list[Meaning]:
        return next((self._bound[scope][name] for scope in self._scopes(at) if name in self._bound[scope]), [])

    def dotted(self, node: ast.AST, seen: frozenset[str] = frozenset()) -> str | None:
        """`torch.eig` for `th.eig`, if every binding of the name agrees."""
        if isinstance(node, ast.Attribute):
            owner = self.dotted(node.value, seen)
            return owner and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name) or node.id in seen:
            return None
        found = {
            self.dotted(each, seen | {node.id}) if isinstance(each, ast.AST) else each
            for each in self.meanings(node.id, node)
        }
        return found.pop() if len(found) == 1 else None

    def aliases(self, words: Container[str]) -> set[str]:
        """The names that an import or an assignment may have given to something called one of these words."""
        last_words = [
            (name, each.rpartition(".")[2] if isinstance(each, str) else _last_word(each))
            for scope in self._bound.values()
            for name, meanings in scope.items()
            for each in meanings
        ]
        found: set[str] = set()
        while more := {name for name, word in last_words if word in words or word in found} - found:
            found |= more
        return found

    def name_for(self, module: str, at: ast.AST) -> str | None:
        names = (name for scope in self._scopes(at) for name in self._bound[scope])
        return next((name for name in names if set(self.meanings(name, at)) == {module}), None)

    def around(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each ancestor, with its child on the way to the node."""
        while parent := self.parents.get(node):
            yield parent, node
            node = parent

    def _scopes(self, node: ast.AST) -> Iterator[ast.AST]:
        nested = False
        for parent, child in self.around(node):
            if isinstance(parent, _Scope) and child not in getattr(parent, "decorator_list", ()):
                # Annotations and defaults belong to the scope outside, and a method does not see its class's names.
                outside = isinstance(child, ast.arguments) and not isinstance(node, ast.arg)
                if not outside and not (nested and isinstance(parent, ast.ClassDef)):
                    yield parent
                nested |= not outside
        yield self.tree

    def _bindings(self, node: ast.AST) -> Iterator[tuple[str, Meaning]]:
        match node:
            case ast.Import():
                for each in node.names:
                    top = each.name.partition(".")[0]
                    yield (each.asname, each.name) if each.asname else (top, top)
            case ast.ImportFrom():
                for each in node.names:
                    yield each.asname or each.name, f"{'.' * node.level}{node.module}.{each.name}"
            case ast.Name(ctx=ast.Store()):
                parent = self.parents[node]
                yield node.id, parent.value if isinstance(parent, ast.Assign | ast.AnnAssign) else None
            case ast.arg():
                yield node.arg, node
            case ast.Global() | ast.Nonlocal():
                yield from ((name, None) for name in node.names)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name, None
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
                yield name, None


def _last_word(node: Meaning) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
