"""Fits a rewrite into the code around the old call."""

import ast
from dataclasses import dataclass

from forewarn.deprecations.calls import CallText, New, NoRewrite, Parts
from forewarn.deprecations.uses import Use, range_of
from forewarn.report import Edit, Position, Range

_SIX = {
    "string_classes": "(str, bytes)",
    "int_classes": "int",
    "inf": 'float("inf")',
    "nan": 'float("nan")',
    "PY2": "False",
    "PY3": "True",
    "PY37": "True",
}
_LONGEST_TITLE = 80


@dataclass(frozen=True)
class Rewriting:
    title: str
    edits: list[Edit]
    """The first replaces the old code."""
    exact: bool


def rewriting(use: Use, is_tested_for: bool = False) -> Rewriting | None:
    """`is_tested_for` says that some code can tell the old class from the new one."""
    try:
        node, new, imports = _rewritten(use)
    except NoRewrite:
        return None
    if is_tested_for:
        new = New(new.code, f"changes what a test for `{use.change.word}` finds")
    where = range_of(node, use.source)
    # A comment between the arguments would be lost.
    exact = not new.caveat and use.source.slice(where).count("#") == new.code.count("#")
    code = " ".join(new.code.split())
    title = f"Change to `{code if len(code) <= _LONGEST_TITLE else code[: _LONGEST_TITLE - 1] + '…'}`"
    edits = [Edit(str(use.source.path), new.code, where), *imports]
    return Rewriting(title + f", which {new.caveat}" * bool(new.caveat), edits, exact)


def _rewritten(use: Use) -> tuple[ast.expr | ast.stmt, New, list[Edit]]:
    if isinstance(use.node, ast.stmt):
        return use.node, _import(use.node), []
    if use.change.rewrite is None:
        raise NoRewrite
    torch = use.names.name_for("torch", use.node)
    new = use.change.rewrite(CallText(use.node, use.receiver, lambda node: _code(node, use), torch or "torch"))
    node, new = _read_of(new, use) if isinstance(new, Parts) else (use.node, new)
    return node, new, [] if torch or "torch." not in new.code else [_import_of_torch(use)]


def _read_of(parts: Parts, use: Use) -> tuple[ast.expr | ast.stmt, New]:
    """Only what the code takes from the tuple is computed."""
    parent, fields = use.names.parents[use.node], list(parts.fields.values())
    match parent:
        case ast.Subscript(slice=ast.Constant(value=int(index))) if index < len(fields):
            return parent, fields[index]()
        case ast.Attribute(attr=field) if field in parts.fields:
            return parent, parts.fields[field]()
        case _ if parts.whole:
            return use.node, parts.whole
        case ast.Assign(targets=[ast.Tuple(elts=targets) | ast.List(elts=targets)]) if len(targets) == len(fields):
            read = [(each, field) for each, field in zip(targets, fields, strict=True) if not _is_unread(each, use)]
            if len(read) == 1 and not isinstance(read[0][0], ast.Starred):
                new = read[0][1]()
                return parent, New(f"{_code(read[0][0], use)} = {new.code}", new.caveat)
    # Two fields are worth two calls, and more are not.
    if len(fields) > 2:
        raise NoRewrite
    first, second = (field() for field in fields)
    unpacked = isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Tuple | ast.List)
    caveat = first.caveat or second.caveat or ("" if unpacked else "is a tuple without names")
    return use.node, New(f"({first.code}, {second.code})", caveat)


def _is_unread(target: ast.expr, use: Use) -> bool:
    if not isinstance(target, ast.Name):
        return False
    # Another file may import a name of the top level.
    local = any(isinstance(each, ast.FunctionDef) for each, _ in use.names.around(target))
    return (local or target.id == "_") and not any(isinstance(e, ast.Name) for e in use.names.reads.get(target.id, ()))


def _import(node: ast.stmt) -> New:
    if not isinstance(node, ast.ImportFrom):
        raise NoRewrite
    lines = []
    for each in node.names:
        bound = each.asname or each.name
        match node.module, each.name:
            case "torch._six", "container_abcs":
                lines.append(f"import collections.abc as {bound}")
            case "torch._six", name if name in _SIX:
                lines.append(f"{bound} = {_SIX[name]}")
            case "torch.tensor", "Tensor":
                lines.append(f"from torch import {ast.unparse(each)}")
            case _:
                raise NoRewrite
    return New("; ".join(lines))


def _import_of_torch(use: Use) -> Edit:
    imports = (each for each in use.names.tree.body if isinstance(each, ast.Import | ast.ImportFrom))
    first = next((each for each in imports if "torch" in ast.unparse(each) and each.col_offset == 0), None)
    if first is None or first.lineno >= use.node.lineno or use.names.meanings("torch", use.node):
        raise NoRewrite
    line, start = use.source.line(first.lineno), Position(first.lineno, 1)
    return Edit(str(use.source.path), "import torch" + line[len(line.rstrip("\r\n")) :], Range(start, start))


def _code(node: ast.AST, use: Use) -> str:
    assert isinstance(node, ast.expr | ast.keyword)
    code = use.source.slice(range_of(node, use.source))
    return f"({code})" if isinstance(node, ast.NamedExpr | ast.Yield) else code
