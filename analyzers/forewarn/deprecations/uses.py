"""Where a file uses something in the table."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from forewarn.deprecations.guards import is_guarded
from forewarn.deprecations.names import Names
from forewarn.deprecations.table import BY_NAME, CHANGES, METHODS, Change
from forewarn.deprecations.tensors import is_tensor
from forewarn.project.caching import per_file
from forewarn.project.parsing import parsed
from forewarn.project.source import Source
from forewarn.report import Range
from forewarn_probe.protocol import Span

_WORDS = frozenset(each.word for each in CHANGES)
_ARGUMENTS = frozenset(word for each in CHANGES if each.form == "with" for word in each.arguments)
_SIGNS = frozenset(each.word for each in CHANGES if each.form != "with") - {"Tensor"}
_ATTRIBUTE = re.compile(r"\.(?<!\bself\.)(?<!\bnp\.)[ \t]*(\w+)")
_IMPORT = re.compile(r"from\s+(?:func)?torch\S*\s+import\s*(\([^)]*|(?:.*\\\r?\n)*.*)")
# A complex signal needs no `return_complex`, and only a run can tell one from a real one.
_COMPLEX = re.compile(r"(?<!return_)complex|cfloat|cdouble|\bpolar\b|\d\.?j\b|\.i?fft|\biq\b", re.IGNORECASE)


@dataclass(frozen=True)
class Use:
    change: Change
    source: Source
    names: Names
    node: ast.expr | ast.stmt
    """The call if there is one, or else the name or the import."""
    receiver: ast.expr | None = None
    certain: bool = True
    """Otherwise it counts only when a run fails on it: it is guarded, or its receiver may be no tensor."""

    @property
    def range(self) -> Range:
        return range_of(self.node, self.source)

    @property
    def culprit(self) -> Range:
        """The old argument, or else the old name."""
        return range_of(
            self.argument or (self.node.func if isinstance(self.node, ast.Call) else self.node), self.source
        )

    @property
    def argument(self) -> ast.keyword | None:
        return next(_old_arguments(self.change, self.node), None)


def range_of(node: ast.expr | ast.stmt | ast.keyword, source: Source) -> Range:
    return source.range_of(Span(str(source.path), node.lineno, node.col_offset, node.end_lineno, node.end_col_offset))


def may_have_uses(text: str) -> bool:
    """A glance that spares most files the search."""
    if "torch" not in text:
        return False
    words = [*_ATTRIBUTE.findall(text), *re.findall(r"\w+", " ".join(_IMPORT.findall(text)))]
    return not _SIGNS.isdisjoint(words) or any(each in text for each in (*_ARGUMENTS, "torch.tensor import"))


@per_file(64)
def uses_in(source: Source) -> tuple[Use, ...]:
    tree = parsed(source.text)
    if tree is None:
        return ()
    names = Names(tree)
    suspects = [node for word in _WORDS | names.aliases(_WORDS) for node in names.reads.get(word, ())]
    imports = [node for node in names.parents if isinstance(node, ast.Import | ast.ImportFrom)]
    try:
        found = [use for node in (*imports, *suspects) for use in _uses_at(node, source, names)]
    except RecursionError:
        return ()
    return tuple(sorted(found, key=lambda use: (use.range, use.change.name)))


def is_patched(change: Change, text: str) -> bool:
    """Whether the code puts the old name back itself."""
    word, name = change.word, re.escape(change.name)
    owners = rf"(torch|th|Tensor|{change.name.split('.')[-2]})"
    pattern = rf"\b{owners}\.{word}\s*=[^=]|setattr\([\w.]+,\s*['\"]{word}['\"]|modules\[['\"]{name}['\"]\]\s*=[^=]"
    return word in text and re.search(pattern, text) is not None


def _uses_at(node: ast.expr | ast.stmt, source: Source, names: Names) -> Iterator[Use]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        for change in _imported(node):
            yield Use(change, source, names, node, certain=not is_guarded(node, names, False))
        return
    assert isinstance(node, ast.expr)
    parent, dotted = names.parents[node], names.dotted(node)
    whole = parent if isinstance(parent, ast.Call) and parent.func is node else node
    receiver = None
    if dotted is None and isinstance(node, ast.Attribute) and whole is not node:
        found, receiver = METHODS.get(node.attr), node.value
    else:
        found = BY_NAME.get(dotted or "")
    if found and _fits(found, whole, names, receiver is not None):
        certain = (
            (receiver is None or is_tensor(receiver, names))
            and not (found.word == "stft" and _COMPLEX.search(source.text))
            and not is_guarded(node, names, found.form != "name")
        )
        yield Use(found, source, names, whole, receiver, certain)


def _imported(node: ast.Import | ast.ImportFrom) -> list[Change]:
    prefix = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
    paths = [f"{prefix}{each.name}." for each in node.names]
    gone = (each for each in CHANGES if each.removed and each.form == "name")
    return [each for each in gone if any(path.startswith(f"{each.name}.") for path in paths)]


def _fits(change: Change, node: ast.expr, names: Names, is_method: bool) -> bool:
    function = node.func if isinstance(node, ast.Call) else node
    if change.form == "name" and isinstance(function, ast.Name):
        # The import or the assignment that made this name has the finding, unless it is an import that works.
        return not change.removed and all(isinstance(each, str) for each in names.meanings(function.id, function))
    if change.form == "name" or not isinstance(node, ast.Call):
        return change.form == "name"
    if change.form == "with":
        return any(_old_arguments(change, node))
    if change.form == "without":
        starred = any(isinstance(each, ast.Starred) for each in node.args)
        named = any(each.arg is None or each.arg in change.arguments for each in node.keywords)
        return not (starred or named or len(node.args) + is_method > change.position)
    return True


def _old_arguments(change: Change, node: ast.AST) -> Iterator[ast.keyword]:
    for each in node.keywords if isinstance(node, ast.Call) else ():
        unset = isinstance(each.value, ast.Constant) and each.value.value is None and not change.removed
        if each.arg in change.arguments and not unset:
            yield each
