"""Whether code can tell an old class from its successor."""

import ast

from forewarn.deprecations.names import Names
from forewarn.deprecations.table import Change
from forewarn.project.parsing import parsed


def is_tested_for(change: Change, text: str) -> bool:
    """Return whether the code uses the old class other than to build one, or looks at the names of classes.

    `isinstance(layer, nn.UpsamplingBilinear2d)` is false of the `nn.Upsample` that would take the layer's place.
    """
    old, new = change.word, change.successor.rpartition(".")[2]
    if not change.is_class or not any(each in text for each in (old, new, ".__name__")) or not (tree := parsed(text)):
        return False
    names = Names(tree)
    if any(_is_a_value(node, names) for word in {old} | names.aliases({old}) for node in names.reads.get(word, ())):
        return True
    # The old class is a subclass of the new one, so only an exact test for the new one tells them apart.
    if any(isinstance(names.parents[node], ast.Compare) for node in names.reads.get(new, ())):
        return True
    strings = (each.value for each in names.parents if isinstance(each, ast.Constant) and isinstance(each.value, str))
    return ".__name__" in text and any(each == new != old or (each in old and each not in new) for each in strings)


def _is_a_value(node: ast.expr, names: Names) -> bool:
    """Return whether it is neither called nor part of an annotation."""
    if getattr(names.parents[node], "func", None) is node:
        return False
    return not any(
        child in (getattr(parent, "annotation", None), getattr(parent, "returns", None))
        for parent, child in names.around(node)
    )
