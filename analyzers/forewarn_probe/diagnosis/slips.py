"""The small edits that would undo a usual slip: a wrong axis or index, a missing transpose, a keyword left out."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import nn

from forewarn_probe.engine import layers
from forewarn_probe.protocol import Span, Variant
from forewarn_probe.run import places, syntax

# Changing what is written is likelier to be right than adding to it.
_CHANGE, _KEYWORD, _ADDITION = 2.5, 2.0, 0.0
_AXES = ("dim", "axis", "dim0", "dim1", "start_dim", "end_dim")
# Where the first axis stands among the arguments after the tensor. Elsewhere a small integer is a size or a count.
_FIRST_AXIS = {
    **dict.fromkeys(["cat", "concat", "stack", "transpose", "swapaxes", "squeeze", "unsqueeze", "flatten"], 0),
    **dict.fromkeys(["size", "softmax", "log_softmax", "cumsum", "unbind", "gather", "index_select", "glu"], 0),
    **dict.fromkeys(["sum", "mean", "max", "min", "amax", "amin", "argmax", "argmin", "std", "var", "prod"], 0),
    **dict.fromkeys(["chunk", "split", "norm", "normalize", "topk", "repeat_interleave"], 1),
}
_REDUCTIONS = ("sum", "mean", "max", "min", "amax", "amin", "argmax", "argmin", "std", "var", "prod", "norm")
_USUAL_AXES = {"cat": (1, -1), "size": (0,), "shape": (0,), "flatten": (1, 2), "chunk": (1, -1), "transpose": (1, 2)}


def in_call(path: str, node: Any, rank: int, wanted: int | None = None) -> Iterator[Variant]:
    """Other axes and flags for one call, or one index into a shape. `rank` is that of the tensor that it works on.

    `wanted` is the axis that a layer takes its features from. A join along that one is as it should be.
    """
    if isinstance(node, ast.Subscript) and syntax.last_name(getattr(node.value, "func", node.value)) in (
        "shape",
        "size",
    ):
        yield from _other_axes(path, node.slice, "shape", rank, [])
    if not isinstance(node, ast.Call):
        return
    name = syntax.last_name(node.func)
    takes_a_tensor = ast.unparse(node.func).rpartition(".")[0] in (
        "",
        "torch",
        "F",
        "nn.functional",
        "torch.nn.functional",
    )
    given = node.args[takes_a_tensor:]
    axes = (
        given[_FIRST_AXIS[name] :][: 1 + (name in ("transpose", "swapaxes", "flatten"))] if name in _FIRST_AXIS else []
    )
    axes += [each.value for each in node.keywords if each.arg in _AXES]
    axes = [item for each in axes for item in getattr(each, "elts", [each])]
    for axis in axes:
        if name in ("cat", "concat") and wanted is not None and _integer(axis) in (wanted, wanted - rank):
            return
        yield from _other_axes(path, axis, name, rank + (name in ("unsqueeze", "stack")), axes)
    if name == "permute":
        yield from _other_orders(path, getattr(given[0], "elts", given) if given else [])
    if name in _REDUCTIONS and axes:
        yield from _flipped(path, node, "keepdim")
    if name in ("cat", "flatten") and not axes and (rank > 1):
        yield from (_with_argument(path, node, f"dim={at}" if name == "cat" else str(at)) for at in (1, 2))
    if name in ("cat", "stack") and isinstance(node.func, ast.Attribute):
        other = f"{ast.unparse(node.func.value)}.{'stack' if name == 'cat' else 'cat'}"
        yield _replacing(path, node.func, other, _KEYWORD - 0.5)


def after(path: str, node: Any, shape: tuple[int, ...]) -> Iterator[Variant]:
    """A call that may be missing after an expression of this shape."""
    rank, code = len(shape), _code(path, node)
    pairs = itertools.combinations(range(rank), 2) if rank <= 3 else [(1, 2), (2, 3), (0, 1), (1, 3)]
    calls = {f"transpose({a}, {b})": 0.4 if b - a == 1 and (a or rank == 2) else 0.2 * (b - a == 1) for a, b in pairs}
    calls.update({"permute(0, 2, 3, 1)": 0.5, "permute(0, 3, 1, 2)": 0.5} if rank == 4 else {})
    calls.update({"transpose(2, 3)": 0.55} if rank == 4 else {})
    calls.update({f"flatten({at})": 0.7 - at / 4 for at in (1, 2) if at < rank - 1})
    calls.update({f"flatten(0, {rank - 2})": 0.0} if rank > 2 else {})
    calls.update({f"squeeze({at})": 0.6 for at in range(rank) if shape[at] == 1})
    calls.update({f"unsqueeze({-1 if at == rank else at})": 0.3 * (at in (1, rank)) for at in range(rank + 1)})
    calls.update({"unsqueeze(-1).unsqueeze(-1)": 0.4} if rank == 2 else {})
    tight = isinstance(node, (ast.Name, ast.Attribute, ast.Call, ast.Subscript))
    for call, score in calls.items():
        text = f"{code}.{call}" if tight else f"({code}).{call}"
        yield Variant(places.span_of(path, node), text, f"Add `.{call}`", call, _ADDITION + score)


def in_constructor(layer: nn.Module | None, op: str) -> Iterator[Variant]:
    """A setting of the op's layer that is often left at its default."""
    built = layers.built_at(layer)[:1] if layer is not None else []
    node = syntax.node_at(span := built[0].span()) if built else None
    if not isinstance(node, ast.Call) or type(layer) in layers.user_classes:
        return
    if hasattr(layer, "batch_first"):
        yield from (replace(each, score=each.score + 0.7) for each in _flipped(span.path, node, "batch_first"))
    if isinstance(layer, nn.RNNBase) and not layer.bidirectional:
        yield from _flipped(span.path, node, "bidirectional")
    if not op.startswith(("conv", "max_pool", "avg_pool")) or len(node.args) > 4:
        return
    named = {each.arg: _code(span.path, each.value) for each in node.keywords}
    kernel, dilation, stride = (_side(getattr(layer, name, 1)) for name in ("kernel_size", "dilation", "stride"))
    if "padding" not in named and kernel > 2:
        padding = named["dilation"] if "dilation" in named and kernel == 3 else (kernel - 1) // 2 * dilation
        yield _with_argument(span.path, node, f"padding={padding}")
    in_scope = layers.construction_of(layer).frames[0][1] if layer is not None else {}
    if "stride" not in named and len(node.args) < 4 and stride == 1 and in_scope.get("stride", 1) > 1:
        yield _with_argument(span.path, node, "stride=stride")


def _side(setting: Any) -> int:
    """0 unless it is the same along each axis."""
    sides = set(setting) if isinstance(setting, (tuple, list)) else {setting}
    return sides.pop() or 0 if len(sides) == 1 else 0


def _other_axes(path: str, node: ast.expr, name: str, rank: int, beside: list[ast.expr]) -> Iterator[Variant]:
    if (old := _integer(node)) is None or not rank:
        return
    taken = {value % rank for value in map(_integer, beside) if value is not None and value < rank}
    for new in (axis for axis in range(rank) if axis not in taken and axis != (old % rank if old < rank else old)):
        spelled = new - rank if old < 0 and new >= rank - 2 else new
        usual = {new, new - rank}.intersection(_USUAL_AXES.get(name, (1, -1)))
        # Work along the batch axis fits surprisingly often, and mixes the samples. `size(0)` is seldom a slip.
        is_odd = (old if name in ("size", "shape") else new) == 0
        yield _replacing(path, node, str(spelled), _CHANGE + 0.3 * bool(usual) - 1.5 * is_odd)


def _other_orders(path: str, nodes: list[ast.expr]) -> Iterator[Variant]:
    order = [_integer(each) for each in nodes]
    if None in order or len(order) < 2:
        return
    span = Span(path, nodes[0].lineno, nodes[0].col_offset, nodes[-1].end_lineno, nodes[-1].end_col_offset)
    for a, b in itertools.combinations(range(len(order)), 2):
        new = [order[b] if at == a else order[a] if at == b else axis for at, axis in enumerate(order)]
        if new != list(range(len(new))):
            text = ", ".join(map(str, new))
            yield Variant(span, text, f"Change the order to `{text}`", f"{span}{text}", _CHANGE + 0.2 * (new[0] == 0))


def _flipped(path: str, call: ast.Call, name: str) -> Iterator[Variant]:
    given = next((each.value for each in call.keywords if each.arg == name), None)
    if isinstance(given, ast.Constant):
        span, new = places.span_of(path, given), str(not given.value)
        yield Variant(span, new, f"Set `{name}` to `{new}`", f"{span}", _KEYWORD + 0.5)
    elif given is None:
        yield _with_argument(path, call, f"{name}=True")


def _with_argument(path: str, call: ast.Call, text: str, score: float = _KEYWORD) -> Variant:
    code = _code(path, call)[:-1].rstrip().removesuffix(",")
    new = f"{code}{'' if code.endswith('(') else ', '}{text})"
    return Variant(span := places.span_of(path, call), new, f"Pass `{text}`", f"{span}{text}", score)


def _replacing(path: str, node: ast.expr, text: str, score: float) -> Variant:
    span, old = places.span_of(path, node), _code(path, node)
    words = [each if each.lstrip("-").isdigit() else f"`{each}`" for each in (old, text)]
    return Variant(span, text, f"Change {words[0]} to {words[1]}", f"{span}{text}", score)


def _integer(node: ast.expr) -> int | None:
    text = ast.unparse(node)
    return int(text) if text.removeprefix("-").isdigit() else None


def _code(path: str, node: ast.expr) -> str:
    return places.text_at(places.span_of(path, node))
