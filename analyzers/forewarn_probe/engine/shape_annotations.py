"""Reads jaxtyping's annotations, such as `Float[Tensor, "batch xyz=3"]`, as text, so that it need not be installed."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

# Modifiers come in any order, and a label such as `rows=` is one of them.
_AXIS = re.compile(r"(?P<before>[#*_?]*)(?:(?P<label>[^=]*)=(?!.*=)(?P<after>[#*_?]*))?(?P<size>.*)")


class Dimension(NamedTuple):
    name: str | None = None
    """The variable that it binds. A number, an expression and an anonymous axis bind none."""
    size: int | None = None
    """The number that it is fixed at."""
    is_variadic: bool = False
    uses: frozenset[str] = frozenset()
    """The names in its expression, as in `2*dim`."""


def dimensions_of(node: ast.AST) -> list[Dimension]:
    """Return the axes of an array type, and none for any other syntax."""
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple) and len(node.slice.elts) == 2:
        array, shape = node.slice.elts
        if isinstance(shape, ast.Constant) and isinstance(shape.value, str):
            # `Float[Float[Tensor, "h w"], "batch"]` puts the outer axes first.
            return [*map(_parse, shape.value.split()), *dimensions_of(array)]
    return []


def dimensions_in(annotation: ast.expr) -> list[Dimension]:
    """Return the axes of the first array type within an annotation, such as an `Optional`."""
    return next(filter(None, map(dimensions_of, ast.walk(annotation))), [])


def _parse(word: str) -> Dimension:
    found = _AXIS.fullmatch("*_" if word == "..." else word)
    assert found
    modifiers, size = found["before"] + (found["after"] or ""), found["size"]
    if size.isdecimal():
        return Dimension(size=int(size))
    if size.isidentifier() or not size:
        return Dimension(None if "_" in modifiers else size or None, is_variadic="*" in modifiers)
    return Dimension(uses=frozenset(re.findall(r"[^\W\d]\w*", size)))
