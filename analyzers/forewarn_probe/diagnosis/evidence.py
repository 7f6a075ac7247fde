"""Which of a program's doubts stand in the way of calling an error a fault."""

from __future__ import annotations

import ast
import re
from argparse import ArgumentError
from collections.abc import Iterable, Sequence

from torch import nn

from forewarn_probe.engine import calls, layers
from forewarn_probe.flow import trace
from forewarn_probe.flow.index import GLOBAL, indexes, is_set_by_code
from forewarn_probe.flow.trace import ABOUT_VALUES, ABSENCES, Search
from forewarn_probe.protocol import Doubt, DtypeMismatch, FeatureMismatch, Mismatch, Span
from forewarn_probe.run import doubts, places, syntax
from forewarn_probe.run.places import Place, user_frames

_NO_ATTRIBUTE = re.compile(r"'([\w.]+)'(?: object)? has no attribute '(\w+)'")
_NO_NAME = re.compile(r"name '(\w+)' is not defined")
_SIGNATURE = re.compile(r"\(\) (missing \d+ required|takes |got an unexpected|got multiple)|invalid keyword argument")
_OF_A_TYPE = re.compile(r"is not JSON serializable|axis -?\d+ is out of bounds for array of dimension [2-9]")
_MARK = "_forewarn_doubts"
_OF_A_PLACEHOLDER = re.compile(r"None|negative|by zero|greater than zero|positive|invalid combination")
_NUMBERS = ("int", "float", "bool", "str", "list", "tuple", "dict")


def here() -> list[Doubt]:
    """The doubts about what the running statement reads."""
    return at([Place.of(frame).span() for frame in user_frames()]) if trace.current else doubts.current()


def at(stack: Sequence[Span], mismatch: Mismatch | None = None) -> list[Doubt]:
    """The doubts about a mismatch between tensors. `stack` has the user's frames, innermost first."""
    found = doubts.current()
    if trace.current:
        found += _search(stack).of_value().of_way([*trace.GUESSED_TESTS, "values"]).found
    return _relevant(found, mismatch)


def _relevant(found: list[Doubt], mismatch: Mismatch | None) -> list[Doubt]:
    is_empty = mismatch is not None and any(0 in operand.shape for operand in mismatch.operands)
    found = [doubt for doubt in dict.fromkeys(found) if is_empty or doubt.kind not in ABSENCES]
    if mismatch and found and (built := _disagreeing_layers(mismatch)):
        # Whatever they were given, these two layers do not fit each other.
        own = {doubt for stack in built for doubt in _search(stack).of_value().of_way(trace.GUESSED_TESTS).found}
        return [doubt for doubt in found if doubt in own or doubt.kind not in ("branch", "flag", *ABOUT_VALUES)]
    if isinstance(mismatch, DtypeMismatch) and not is_empty:
        return [doubt for doubt in found if doubt.kind not in ABOUT_VALUES]
    return found


def of_construction(module: nn.Module, mismatch: Mismatch | None = None) -> list[Doubt]:
    """The doubts about the arguments that a module was built with."""
    stack = [place.span() for place in layers.built_at(module)]
    found = _search(stack).of_value().of_way(trace.GUESSED_TESTS).found if trace.current else ()
    return _relevant([doubt for doubt in found if doubt.kind not in ABSENCES], mismatch)


def attach(error: BaseException, found: Iterable[Doubt]) -> None:
    """Doubts that reach the error by a way that the text does not show."""
    vars(error).setdefault(_MARK, []).extend(found)


def about(error: BaseException, stack: Sequence[Span], mismatch: Mismatch | None) -> list[Doubt]:
    """The doubts about any error."""
    attached = vars(error).get(_MARK, [])
    if mismatch is not None or not ((trace.current or attached) and stack):
        return at(stack, mismatch) + _relevant(attached, mismatch)
    text, search = str(error), _search(stack)
    if isinstance(error, (ImportError, ArgumentError)) or getattr(error, "filename", None) in places.sources:
        # The text of a module, or the command line, is to blame. No value is.
        return list(search.of_way(trace.GUESSED_TESTS).found)
    member = _NO_ATTRIBUTE.search(text) if isinstance(error, AttributeError) else None
    name = _NO_NAME.search(text) if isinstance(error, NameError) else None
    owner = member[1] if member else ""
    unknown = member[2] if member else name[1] if name else None
    is_misspelt = unknown is not None and owner != "NoneType" and not is_set_by_code(unknown)
    is_misspelt &= not (name and any((GLOBAL, unknown) in index.writes for index in indexes()))
    if is_misspelt or (isinstance(error, TypeError) and _SIGNATURE.search(text)) or _OF_A_TYPE.search(text):
        # What was left out may have given an object more attributes, or another type, but not if it is a tensor.
        if owner not in ("Tensor", "Parameter") and not name:
            search.of_value(only_type=True)
        kept = [each for each in search.found if each.kind not in (*ABSENCES, *ABOUT_VALUES) or owner in _NUMBERS]
        return [*doubts.current(), *kept, *_search(stack).of_way(trace.GUESSED_TESTS).found]
    objects = isinstance(syntax.node_at(stack[0]), (ast.Raise, ast.Assert)) or isinstance(error, AssertionError)
    objects = objects or isinstance(error, SystemExit)
    tests = [*trace.GUESSED_TESTS, "values", *([*ABSENCES, "cut", "data"] if objects else [])]
    found = [
        doubt
        for doubt in search.of_value().of_way(tests).found
        if doubt.kind != "default" or _is_about_a_flag(doubt, text, stack[0] if objects else None)
    ]
    # A statement that was left out has effects that no name shows: gradients, files, the state of a library.
    unseen = trace.current.skipped[-1:] if not calls.trail(error) or "NoneType" in text else []
    unseen = [each if each.kind == "fault" else Doubt("left-out", "", each.span) for each in unseen]
    return list(dict.fromkeys([*doubts.current(), *attached, *found, *unseen]))


def _is_about_a_flag(flag: Doubt, message: str, objection: Span | None) -> bool:
    """Nearly everything depends on some flag, so the error has to speak of an empty value, or of this flag."""
    if flag.subject == "sys.argv" or _OF_A_PLACEHOLDER.search(message):
        return True
    node = syntax.node_at(objection) if objection else None
    around = (node, *syntax.ancestors(node)) if node else ()
    tests = " ".join(ast.unparse(each.test) for each in around if isinstance(each, (ast.If, ast.Assert)))
    return bool(re.search(rf"\bNone\b|\bnot\b|\b{re.escape(flag.subject.lstrip('-').replace('-', '_'))}\b", tests))


def _search(stack: Sequence[Span]) -> Search:
    # The script's other calls have no bearing on a comment's example, nor on a guessed one.
    return Search(stack, through_calls=calls.state.kind == "call-site")


def _disagreeing_layers(mismatch: Mismatch) -> list[list[Span]]:
    """The frames that built each layer, if both sizes come straight from layers."""
    if not isinstance(mismatch, FeatureMismatch) or not (mismatch.expected and mismatch.got):
        return []
    sizes = [mismatch.expected, *(mismatch.got.parts if mismatch.got.source == "sum" else [mismatch.got])]
    layers = [size.layer for size in sizes if size.source == "layer" and size.layer]
    return [[frame.span for frame in layer.built] for layer in layers] if len(layers) == len(sizes) else []
