"""What a function's text does with a variable, which hints at what the variable holds."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from forewarn_probe.run.syntax import dotted, last_name, parent_of

_SEQUENCE_METHODS = {"append", "insert", "extend", "pop", "index", "copy"}
_TEXT_METHODS = {"lower", "upper", "startswith", "endswith", "format"}


@dataclass
class Usage:
    called: bool = False
    built_with: bool = False
    """Called in a constructor, so a class or a factory."""
    tested: bool = False
    counted: bool = False
    """Handed to `range`."""
    computed: bool = False
    """Used in arithmetic, or passed on."""
    length: int = 0
    """How many items it must have, if it is used as a sequence."""
    rank: int | None = None
    texts: list[str] = field(default_factory=list)
    """The strings that it is compared with."""
    numbers: list[int] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)

    @property
    def is_record(self) -> bool:
        known = _SEQUENCE_METHODS | _TEXT_METHODS | {"split"}
        return bool(self.keys or self.attributes - known) and not self.called and not self.is_tensor

    @property
    def is_tensor(self) -> bool:
        return bool(self.attributes) and all(hasattr(Tensor, name) for name in self.attributes)


def of_parameter(function: ast.FunctionDef | None, name: str) -> Usage:
    """Also follows `self.name = name` into the other methods."""
    if function is None:
        return Usage()
    uses: list[ast.expr] = [node for node in ast.walk(function) if isinstance(node, ast.Name) and node.id == name]
    uses = _before_rebinding(sorted(uses, key=lambda node: (node.lineno, not _is_read(node))))
    return _read([*uses, *_kept(uses)])


def of_field(function: ast.FunctionDef | None, name: str) -> Usage:
    """For a field of a configuration, which any code in the file may read."""
    top: Any = function
    while parent_of(top) is not None:
        top = parent_of(top)
    # `self.dropout` is more likely a layer than the setting that it was built from.
    uses = [use for use in _attributes(top or ast.Pass(), {name}) if dotted(use) != ["self", name]]
    return _read([*uses, *_kept(uses)])


def _kept(uses: list[ast.expr]) -> Iterator[ast.expr]:
    """The uses, within its class, of an attribute that the value is assigned to."""
    for around in map(parent_of, uses):
        if isinstance(around, ast.Assign):
            cls: Any = around
            while parent_of(cls) is not None and not isinstance(cls, ast.ClassDef):
                cls = parent_of(cls)
            yield from _attributes(cls, {each.attr for each in around.targets if isinstance(each, ast.Attribute)})


def _is_read(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load)


def _before_rebinding(uses: list[ast.expr]) -> list[ast.expr]:
    """After `x = self.conv(x)`, uses of `x` say nothing of the argument."""
    for at, use in enumerate(uses):
        if not _is_read(use) and isinstance(parent_of(parent_of(use)), ast.FunctionDef):
            return uses[:at]
    return uses


def _attributes(tree: ast.AST, names: set[str]) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        key = node.attr if isinstance(node, ast.Attribute) else None
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            key = node.slice.value  # type: ignore[assignment]
        if key in names and isinstance(node, ast.expr):
            yield node


def _read(uses: Iterable[ast.expr]) -> Usage:
    usage = Usage()
    for use in filter(_is_read, uses):
        around = parent_of(use)
        if isinstance(around, ast.Call):
            _note_call(usage, use, around)
        elif isinstance(around, ast.Attribute):
            usage.attributes.add(around.attr)
            usage.rank = usage.rank or _rank_from(around)
        elif isinstance(around, ast.Subscript):
            _note_subscript(usage, use, around)
        elif isinstance(around, ast.Compare):
            constants = [node.value for node in ast.walk(around) if isinstance(node, ast.Constant)]
            usage.texts += [each for each in constants if isinstance(each, str) and each not in usage.texts]
            if isinstance(around.ops[0], (ast.Eq, ast.In)):
                usage.numbers += [each for each in constants if type(each) is int and each not in usage.numbers]
        elif isinstance(around, (ast.If, ast.IfExp, ast.BoolOp)) or isinstance(getattr(around, "op", None), ast.Not):
            usage.tested |= getattr(around, "test", use) is use
        elif isinstance(around, (ast.For, ast.comprehension, ast.Starred)):
            usage.length = usage.length or 2
        elif isinstance(around, ast.Assign) and isinstance(around.targets[0], (ast.Tuple, ast.List)):
            usage.length = len(around.targets[0].elts)
        elif isinstance(around, (ast.BinOp, ast.keyword)):
            usage.computed = True
            if isinstance(getattr(around, "op", None), ast.Add) and ast.List in (type(around.left), type(around.right)):  # type: ignore[union-attr]
                usage.length = usage.length or 2
    return usage


def _note_call(usage: Usage, use: ast.expr, call: ast.Call) -> None:
    name = last_name(call.func)
    if call.func is use:
        scope = call
        while scope is not None and not isinstance(scope, ast.FunctionDef):
            scope = parent_of(scope)
        usage.called = True
        usage.built_with |= scope is not None and not scope.name.startswith("forward")
    elif name == "range":
        usage.counted = True
    elif name in ("len", "enumerate", "zip", "list", "tuple", "sum", "reversed", "cat", "stack") and isinstance(
        call.func, ast.Name
    ) | (name in ("cat", "stack")):
        usage.length = usage.length or 2
    elif name in ("rearrange", "reduce", "repeat") and len(call.args) > 1 and isinstance(call.args[1], ast.Constant):
        axes = re.findall(r"\([^)]*\)|\S+", str(call.args[1].value).partition("->")[0])
        usage.rank = usage.rank or (None if "..." in axes else len(axes))
    elif name != "isinstance":
        usage.computed = True


def _note_subscript(usage: Usage, use: ast.expr, subscript: ast.Subscript) -> None:
    index = subscript.slice
    if index is use:
        table = subscript.value.keys if isinstance(subscript.value, ast.Dict) else []
        usage.texts += [key.value for key in table if isinstance(key, ast.Constant) and isinstance(key.value, str)]
    elif isinstance(index, ast.Constant) and isinstance(index.value, str):
        usage.keys += [index.value] * (index.value not in usage.keys)
    elif isinstance(index, ast.Tuple):
        usage.attributes.add("shape")
    else:
        usage.length = max(
            usage.length, index.value + 1 if isinstance(index, ast.Constant) and type(index.value) is int else 2
        )


def _rank_from(attribute: ast.Attribute) -> int | None:
    around = parent_of(attribute)
    if attribute.attr == "permute" and isinstance(around, ast.Call) and len(around.args) > 1:
        return len(around.args)
    if isinstance(around, ast.Call) and not around.args:
        around = parent_of(around)
    if attribute.attr in ("shape", "size") and isinstance(around, ast.Assign):
        names = getattr(around.targets[0], "elts", [])
        return None if any(isinstance(name, ast.Starred) for name in names) else len(names) or None
    if (
        attribute.attr in ("dim", "ndim")
        and isinstance(around, ast.Compare)
        and isinstance(parent_of(around), ast.Assert)
    ):
        wanted = getattr(around.comparators[0], "value", None)
        return wanted if type(wanted) is int and isinstance(around.ops[0], ast.Eq) else None
    return None
