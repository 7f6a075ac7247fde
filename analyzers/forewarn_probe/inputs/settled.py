"""Which faults behind the first hold whatever was guessed: those between the settings of two layers."""

from __future__ import annotations

import ast

from forewarn_probe.protocol import Fault, FeatureMismatch, Size
from forewarn_probe.run import syntax


def holds_for_any_guess(fault: Fault, guessed_arguments: bool) -> bool:
    mismatch = fault.mismatch
    if not isinstance(mismatch, FeatureMismatch) or mismatch.expected is None or mismatch.got is None:
        return False

    def is_fixed(size: Size) -> bool:
        return size.source == "layer" and (not guessed_arguments or _is_literal(size))

    got, expected = mismatch.got, mismatch.expected
    if got.source == "product":
        return is_fixed(expected) and any(is_fixed(part) and expected.value % part.value for part in got.parts)
    return is_fixed(expected) and all(map(is_fixed, got.parts if got.source == "sum" else [got]))


def _is_literal(size: Size) -> bool:
    layer = size.layer
    if layer is None or not layer.built or size.parameter not in layer.signature:
        return False
    span, at = layer.built[0].span, layer.signature.index(size.parameter)
    given = [
        argument
        for node in ast.walk(syntax.tree_of(span.path))
        if isinstance(node, ast.Call) and node.lineno == span.line and span.column in (None, node.col_offset)
        for argument in [*node.args[at : at + 1], *(each.value for each in node.keywords if each.arg == size.parameter)]
    ]
    return bool(given) and all(isinstance(each, ast.Constant) and each.value == size.value for each in given)
