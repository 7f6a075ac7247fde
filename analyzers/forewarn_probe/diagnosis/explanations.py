"""Looks for signs that both sizes of a mismatch are as they were meant, and that the code between them is not."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import Tensor, nn

from forewarn_probe.diagnosis import unused
from forewarn_probe.engine import calls, layers
from forewarn_probe.engine.lineage import LAZY, Op, Value, failed_call, history, value_of
from forewarn_probe.protocol import DtypeMismatch, Explanation, FeatureMismatch, Mismatch
from forewarn_probe.run import places, syntax

_MOST_OPS = 1000


def of(error: BaseException, mismatch: Mismatch | None) -> list[Explanation]:
    if mismatch is None or not mismatch.operands or isinstance(mismatch, DtypeMismatch):
        return []
    call, visits = failed_call(error), calls.trail(error)
    operands = call[0].operands() if call else visits[0].inputs if visits else []
    # The model's own frames, or else the one that failed.
    frames = places.raised_in(error)
    frames = [each for each in frames if isinstance(places.receiver(each[0]), nn.Module)] or frames[:1]
    at_hand = [value_of(each) for frame, _ in frames for each in tensors_in(frame).values()]
    ops = list(itertools.islice(history([*operands, *at_hand]), _MOST_OPS))
    modules = [*(visit.module for visit in visits), *(op.module for op in ops if op.module is not None)]
    modules += [owner for frame, _ in frames if isinstance(owner := places.receiver(frame), nn.Module)]
    built = [each for each in dict.fromkeys(modules) if hasattr(each, "training")]  # A constructor may have failed.
    parts = list(dict.fromkeys(part for module in built for part in module.modules()))
    others = [each for each in (*at_hand, *(value for op in ops for value in op.operands())) if each not in operands]
    failing = visits[0].module if visits else None
    found = [*_uncalled_layers(parts), *_unused_values(frames, ops)]
    if _has_the_width(mismatch, others, [each for each in parts if each is not failing]):
        found.append(Explanation("same-width"))
    return list(dict.fromkeys(found))


def tensors_in(frame: FrameType) -> dict[str, Tensor]:
    """Return the frame's variables that hold a tensor."""
    variables = places.variables_of(frame).items()
    return {name: each for name, each in variables if issubclass(type(each), Tensor) and not isinstance(each, LAZY)}


def _uncalled_layers(modules: list[nn.Module]) -> Iterator[Explanation]:
    # One of a class stands for all of them.
    for owner in {type(each): each for each in modules if type(each) in layers.user_classes}.values():
        for name, layer in unused.layers_of(owner).items():
            built = layers.built_at(layer)
            yield Explanation("uncalled-layer", f"self.{name}", built[0].span() if built else None)


def _unused_values(frames: list[tuple[FrameType, places.Place]], ops: list[Op]) -> Iterator[Explanation]:
    found: list[tuple[str, Any]] = []
    for frame, place in frames:
        path = place.code.co_filename
        found += [(path, each) for each in unused.values_in(syntax.scope_at(path, place.line), tensors_in(frame))]
    # A script leaves much unread, so beyond its tensors only the code of models counts.
    in_models = [place for frame, place in frames if places.receiver(frame) is not None]
    in_models += [op.place for op in ops if op.place and op.module is not None]
    for code, place in {each.code: each for each in in_models}.items():
        if isinstance(scope := syntax.scope_at(code.co_filename, place.line), syntax.Function):
            found += [(code.co_filename, each) for each in (*unused.values_in(scope), *unused.results_in(scope))]
    failing = [each for _, place in frames for each in syntax.around(place.code.co_filename, place.line)[-1:]]
    for path, node in found:
        if syntax.statement_of(node) not in failing:
            name = node.arg if isinstance(node, ast.arg) else ast.unparse(node)
            yield Explanation("unused-value", name, places.span_of(path, node))


def _has_the_width(mismatch: Mismatch, tensors: list[Value], modules: list[nn.Module]) -> bool:
    """Return whether some other tensor or layer would supply the size that is wanted, alone or in a `cat`."""
    if mismatch.expected is None or mismatch.got is None:
        return False
    expected, got = mismatch.expected.value, mismatch.got.value
    wanted = {expected, expected - got} if isinstance(mismatch, FeatureMismatch) else {expected, got}
    widths = {size for each in tensors if not each.learned for size in each.shape[len(each.shape) > 1 :]}
    widths |= {port.size for each in modules if (port := layers.outlet(each, 2))}
    return not wanted.isdisjoint(widths)
