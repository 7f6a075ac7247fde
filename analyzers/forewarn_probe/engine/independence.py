"""Finds that two layers disagree whatever value a guessed branch or flag gave to some variable."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from forewarn_probe import doubts, places
from forewarn_probe.protocol import Clash, Doubt, Frame, Size


def relevant(found: list[Doubt], clash: Clash | None) -> list[Doubt]:
    """The doubts that could bear on the clash."""
    guesses = [doubt for doubt in found if doubt.kind in ("branch", "flag")]
    if guesses and clash and clash.kind == "features" and clash.expected and clash.got:
        sizes = [clash.expected, *(clash.got.parts if clash.got.source == "sum" else [clash.got])]
        if all(map(_is_unaffected, sizes)):
            return [doubt for doubt in found if doubt not in guesses]
    return found


def _is_unaffected(size: Size) -> bool:
    return size.source == "layer" and size.layer is not None and not any(map(_reads_a_guess, size.layer.built))


def _reads_a_guess(frame: Frame) -> bool:
    span, nodes = frame.span, list(ast.walk(places.tree_of(frame.span.path)))
    scopes = [node for node in nodes if isinstance(node, (ast.ClassDef, ast.FunctionDef))]
    scope = next((node for node in reversed(scopes) if node.lineno <= span.line <= (node.end_lineno or 0)), None)
    guessed = _spread(set(doubts.doubted_names), scope) if scope else doubts.doubted_names
    calls = [
        node
        for node in nodes
        if isinstance(node, ast.Call) and (node.lineno, node.col_offset) == (span.line, span.column)
    ]
    if guessed is None or not calls:
        return True
    given = [each for call in calls for each in (*call.args, *call.keywords)]
    return any(guessed.intersection(_names(each)) for each in given)


def _spread(guessed: set[str], scope: ast.AST) -> set[str] | None:
    """Add the names that are computed from guessed ones. None if a guess decides what code runs."""
    size = 0
    while size != (size := len(guessed)):
        for node in ast.walk(scope):
            if isinstance(node, (ast.If, ast.While, ast.For)):
                if guessed.intersection(_names(node.iter if isinstance(node, ast.For) else node.test)):
                    return None
            elif isinstance(node, (ast.Assign, ast.AugAssign)) and guessed.intersection(
                read := set(_names(node.value))
            ):
                guessed |= set(_names(node)) - read - {"self"}
    return guessed


def _names(node: ast.AST) -> Iterator[str]:
    for each in ast.walk(node):
        if isinstance(each, (ast.Name, ast.Attribute)):
            yield each.id if isinstance(each, ast.Name) else each.attr
