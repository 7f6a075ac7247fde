"""Whether something in the program explains a shape fault otherwise than its likeliest fix does.

A layer can be resized to suit almost any mistake before it. The program then runs, and the mistake is hidden.
"""

import math

from forewarn.fixes.proposal import Proposal
from forewarn.project.files import Files
from forewarn.provenance.arguments import term_of
from forewarn.provenance.trail import origins
from forewarn_probe.protocol import Fault, ShapeMismatch, Size

_CODE = (".py", ".ipynb")


def is_explained(fault: Fault, passed: list[Proposal], files: Files) -> bool:
    """`passed` has the edits that got the program through, the likeliest first."""
    if not isinstance(mismatch := fault.mismatch, ShapeMismatch):
        return False
    best, slips = passed[0], {each.reading for each in fault.variants}
    if any(each.kind != "same-width" or best.resizes for each in fault.explanations):
        return True
    if not best.resizes:
        return False
    has_read_data = any(path.suffix not in _CODE and path.is_file() for path in files.opened)
    may_be_stale = has_read_data and not all(_is_in_code(each, files) for each in (mismatch.expected, mismatch.got))
    return may_be_stale or any(each.reading in slips for each in passed[1:])


def fits_otherwise(expected: int, got: int, factors: list[Size]) -> bool:
    """Return whether a missing step or another input would turn `got`, a product of `factors`, into `expected`.

    A `cat`, a `chunk` or a pixel shuffle gives a multiple or a fraction. A pool or a crop keeps only the channels.
    """
    if not got or not expected or expected % got == 0 or got % expected == 0:
        return True
    if channels := [each.value for each in factors if _is_from_a_layer(each)]:
        return expected % math.prod(channels) == 0
    # An image that is flattened as it comes: any number is some rectangle, so only a square one is a sign.
    colours = {1, math.prod(each.value for each in factors[:-2])} if factors else set()
    return any(each * math.isqrt(expected // each) ** 2 == expected for each in colours)


def _is_from_a_layer(size: Size) -> bool:
    return size.source == "layer" or any(map(_is_from_a_layer, size.parts))


def _is_in_code(size: Size | None, files: Files) -> bool:
    """Return whether each number that the size depends on is written in a Python file."""
    if size is None or size.parts:
        return size is None or all(_is_in_code(each, files) for each in size.parts)
    term = term_of(size, files)
    found = list(origins(term, 2 * size.value, files)) if term else []
    return bool(found) and all(each.path.suffix in _CODE for each in found)
