"""Proposes edits that change how a tensor is laid out on its way into an op."""

import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, combinations, pairwise

import libcst as cst

from forewarn.discovery.outline import outline_of
from forewarn.fixes.explained import fits_otherwise
from forewarn.fixes.proposal import Proposal, appending, cause, replacing
from forewarn.project.files import Files
from forewarn.project.source import Source
from forewarn.provenance.arguments import argument, call_at, dimensions, term_of
from forewarn.provenance.terms import evaluate
from forewarn.report import Edit, Range, Related
from forewarn.rules.common.spot import Spot
from forewarn.rules.common.wording import quote
from forewarn_probe.protocol import (
    BroadcastMismatch,
    FeatureMismatch,
    JoinMismatch,
    RankMismatch,
    ReshapeMismatch,
    Size,
    Span,
    StrideMismatch,
)


def before_layer(mismatch: FeatureMismatch | RankMismatch, spot: Spot) -> Iterator[Proposal]:
    """A missing `flatten`, `permute` or `unsqueeze`."""
    shape, rank = mismatch.operands[0].shape, len(mismatch.operands[0].shape)
    ranks = mismatch.ranks if isinstance(mismatch, RankMismatch) else []
    calls: list[tuple[str, float]] = []
    if isinstance(mismatch, FeatureMismatch) and mismatch.expected and mismatch.axis is not None:
        wanted, axis = mismatch.expected.value, mismatch.axis % rank
        if axis == rank - 1:
            calls += [(f"flatten({at})", 3.5) for at in (1, 2) if at < rank - 1 and math.prod(shape[at:]) == wanted]
        for other in (at for at in range(1, rank) if shape[at] == wanted):
            order = [at for at in range(rank) if at != other]
            order.insert(axis, other)
            call = (
                f"transpose({min(axis, other)}, {max(axis, other)})"
                if abs(axis - other) == 1
                else f"permute({', '.join(map(str, order))})"
            )
            calls.append((call, 2.5))
        if axis == 0 and wanted == 1:
            calls.append(("unsqueeze(1)", 3.5))
    elif ranks and rank < min(ranks):
        calls += [(f"unsqueeze({at})", 1 - at / 10) for at in dict.fromkeys((0, 1, rank))]
        calls += [("unsqueeze(0).unsqueeze(0)", 0.5)] * (max(ranks) - rank == 2)
    elif ranks:
        calls += [(f"squeeze({at})", 1.0) for at in range(rank) if shape[at] == 1]
        calls.append((f"flatten({max(ranks) - 1})", 0.5))
    for call, score in calls:
        yield from _applied(call, score, spot)


def _applied(call: str, score: float, spot: Spot) -> Iterator[Proposal]:
    layer = spot.layer
    if (
        layer
        and not layer.direct
        and layer.built
        and call == "flatten(1)"
        and (found := call_at(layer.built[0].span, spot.files))
    ):
        source, built = found
        package = source.code(built.func).rpartition(".")[0]
        start = source.ranges[built].start
        before = source.line(start.line)[: start.column - 1]
        gap = " " if before.strip() else source.newline + before
        edit = Edit(str(source.path), f"{package}.Flatten(),{gap}", Range(start, start))
        here = cause(source.path, source.ranges[built], "nothing flattens its input")
        yield Proposal(score, here, f"Add {quote(package + '.Flatten()')} before it", [edit], call, True, True)
    for node in spot.operands()[:1]:
        here = cause(spot.source.path, spot.source.ranges[node], "the input is passed as it is")
        title = f"Add {quote('.' + call)}"
        yield Proposal(score - 0.1, here, title, appending(spot.source, node, call), call, call.startswith("flatten"))


def contiguous(mismatch: StrideMismatch, spot: Spot) -> Iterator[Proposal]:
    if (
        isinstance(spot.node, cst.Call)
        and isinstance(method := spot.node.func, cst.Attribute)
        and method.attr.value.startswith("view")
    ):
        new = method.attr.value.replace("view", "reshape")
        here = cause(spot.source.path, spot.source.ranges[method.attr], "`view` never copies")
        edits = [replacing(spot.source, method.attr, new)]
        title, shape = f"Change `{method.attr.value}` to `{new}`", mismatch.operands[0].shape
        is_in_order = _keeps_axes(shape, mismatch.shape)
        yield Proposal(4.0, here, title, edits, "reshape", is_in_order)
        for other in () if is_in_order else _other_transposes(method.value, shape, mismatch.shape, spot.source):
            yield replace(
                other, title=f"{other.title}, and `{method.attr.value}` to `{new}`", edits=other.edits + edits
            )


def _keeps_axes(shape: list[int], wanted: list[int]) -> bool:
    """Return whether a reshape only merges or splits axes. One that does both to the same axes scrambles them."""
    rest = math.prod(shape) // max(1, -math.prod(wanted))
    old, new = (set(accumulate(each, operator.mul)) for each in (shape, [rest if n == -1 else n for n in wanted]))
    cuts = sorted((old | new) - {1})
    return not any({a, b} & (old - new) and {a, b} & (new - old) for a, b in pairwise(cuts))


def _other_transposes(node: cst.CSTNode, shape: list[int], wanted: list[int], source: Source) -> Iterator[Proposal]:
    """Other axes for the `transpose` that has made this shape, with which a reshape would keep the axes apart."""
    if not (isinstance(node, cst.Call) and source.code(node.func).endswith(".transpose") and len(node.args) == 2):
        return
    axes = [source.code(each.value) for each in node.args]
    if not all(each.removeprefix("-").isdigit() for each in axes):
        return
    where = Range(source.ranges[node.args[0].value].start, source.ranges[node.args[1].value].end)
    here = cause(source.path, where, "this leaves the axes in another order than the new shape has")
    before = _transposed(shape, *map(int, axes))
    for a, b in combinations(range(1, len(shape)), 2):
        if _keeps_axes(_transposed(before, a, b), wanted):
            edit = Edit(str(source.path), f"{a}, {b}", where)
            yield Proposal(5.0 - (b - a) / 10, here, f"Change the axes to `{edit.text}`", [edit], edit.text)


def _transposed(shape: list[int], a: int, b: int) -> list[int]:
    result = list(shape)
    result[a], result[b] = shape[b], shape[a]
    return result


def reshaping(mismatch: ReshapeMismatch, spot: Spot) -> Iterator[Proposal]:
    """A hard-coded batch size, or a stale size after the convolutions."""
    source, call = spot.source, spot.node
    shape, wanted = mismatch.operands[0].shape, mismatch.shape
    if not (isinstance(call, cst.Call) and isinstance(call.func, cst.Attribute) and shape):
        return
    nodes, tensor = dimensions(call), call.func.value
    if len(nodes) != len(wanted) or len(nodes) < 2:
        return
    per_item, rest = math.prod(shape[1:]), math.prod(size for size in wanted[1:] if size > 0)
    if wanted[0] not in (-1, shape[0]) and rest and (per_item == rest or (-1 in wanted and per_item % rest == 0)):
        text = f"{source.code(tensor)}.size(0)" if isinstance(tensor, cst.Name) else "-1"
        here = cause(source.path, source.ranges[nodes[0]], "the batch size is fixed here")
        title = f"Change {quote(source.code(nodes[0]))} to {quote(text)}"
        yield Proposal(
            3.0, here, title, [replacing(source, nodes[0], text)], "batch", isinstance(nodes[0], cst.Integer)
        )
    elif len(wanted) == 2 and wanted[0] in (-1, shape[0]):
        here = cause(source.path, source.ranges[nodes[1]], "the size is set here")
        edit, old = replacing(source, nodes[1], str(per_item)), source.code(nodes[1])
        title = f"Change {old if old.isdigit() else quote(old)} to {per_item}"
        safe = isinstance(nodes[1], cst.Integer) and not (
            mismatch.got and fits_otherwise(wanted[1], per_item, mismatch.got.parts[1:])
        )
        if twins := list(_linear_inputs(source, source.ranges[call], wanted[1], old)):
            edits = [edit, *(replacing(source, node, str(per_item)) for node in twins)]
            yield Proposal(
                1.5, here, f"{title}, here and in the `Linear`", edits, "flat size", safe, True, resizes=True
            )
        yield Proposal(1.0, here, title, [edit], "flat size", safe, resizes=True)
    else:
        yield Proposal(-0.5, cause(source.path, source.ranges[call], "the shape is set here"))


def _linear_inputs(source: Source, near: Range, value: int, code: str) -> Iterator[cst.BaseExpression]:
    owner = source.enclosing(near, cst.ClassDef)
    for call in source.nodes(cst.Call, near=near):
        inside = owner is not None and source.ranges[owner].holds(source.ranges[call].start)
        node = argument(call, "in_features", 0) if inside and source.code(call.func).endswith("Linear") else None
        if node and (evaluate(node, source, {}) == value or source.code(node) == code):
            yield node


def aligning(mismatch: JoinMismatch | BroadcastMismatch, spot: Spot) -> Iterator[Proposal]:
    """Padding or resizing, for two maps of a skip connection that differ in height or width."""
    if not (mismatch.expected and mismatch.got) or len(shapes := [each.shape for each in mismatch.operands]) != 2:
        return
    if len(shapes[0]) != len(shapes[1]) or (mismatch.axis or 0) < 2 or len(shapes[0]) < 3:
        return
    nodes = spot.operands()
    at = mismatch.position if isinstance(mismatch, JoinMismatch) else 1
    nodes = [nodes[0], nodes[at]] if at < len(nodes) else []
    small = int(mismatch.got.value < mismatch.expected.value)
    for size, side in ((mismatch.expected, 0), (mismatch.got, 1)):
        other = spot.short(nodes[1 - side]) if nodes and isinstance(nodes[1 - side], cst.Name) else None
        yield from _at_resizer(size, other, side == small, spot.files)
    functional = _functional(spot.source)
    if nodes and functional and isinstance(nodes[1 - small], cst.Name):
        own, other = spot.source.code(nodes[small]), spot.source.code(nodes[1 - small])
        here = cause(spot.source.path, spot.source.ranges[nodes[small]], "this one is the smaller")
        resized = f"{functional}.interpolate({own}, size={other}.shape[2:])"
        yield Proposal(
            0.5,
            here,
            f"Resize {quote(own)} to match {quote(other)}",
            [replacing(spot.source, nodes[small], resized)],
            "resize",
        )
        if isinstance(nodes[small], cst.Name):
            pads = ", ".join(
                f"0, {other}.size({axis}) - {own}.size({axis})" for axis in range(len(shapes[0]) - 1, 1, -1)
            )
            padded = replacing(spot.source, nodes[small], f"{functional}.pad({own}, ({pads}))")
            yield Proposal(0.4, here, f"Pad {quote(own)} to match {quote(other)}", [padded], "pad")


def _at_resizer(size: Size, other: str | None, is_smaller: bool, files: Files) -> Iterator[Proposal]:
    """The op that last changed the size."""
    if size.source != "scaled" or not size.frames:
        return
    layer = size.layer
    span = layer.built[0].span if layer and layer.built else size.frames[0].span
    here, found = at_span(span, f"this makes {size.parts[0].value} into {size.value}", files), call_at(span, files)
    yield Proposal(0.0 if is_smaller else -1.0, here)
    if found is None:
        return
    source, call = found
    scale = next((each for each in call.args if each.keyword and each.keyword.value == "scale_factor"), None)
    if scale and scale.keyword and other and not layer:
        edit = Edit(
            str(source.path),
            f"size={other}.shape[2:]",
            Range(source.ranges[scale.keyword].start, source.ranges[scale.value].end),
        )
        yield Proposal(2.0, here, f"Resize to the size of {quote(other)}", [edit], "resize")
    lost = size.parts[0].value - size.value
    if (
        layer
        and layer.kind.startswith("Conv")
        and 0 < lost <= 10
        and lost % 2 == 0
        and call.args
        and not argument(call, "padding", 4)
    ):
        end = source.ranges[call.args[-1].value].end
        edit = Edit(str(source.path), f", padding={lost // 2}", Range(end, end))
        yield Proposal(2.0, here, f"Add `padding={lost // 2}`", [edit], "padding")


def input_sizes(size: Size, files: Files) -> Iterator[Proposal]:
    """The example's own size, rounded up to one that halves well."""
    while size.source == "scaled":
        size = size.parts[0]
    if size.source == "op" and (term := term_of(size, files)):
        here = cause(term.source.path, term.range, "the size starts here")
        rounded = [
            each for each in dict.fromkeys(size.value + -size.value % step for step in (8, 32)) if each != size.value
        ]
        yield Proposal(-1.5, here)
        for new in rounded if term.is_literal else ():
            yield Proposal(
                -1.5,
                here,
                f"Change {term.code} to {new}",
                [replacing(term.source, term.node, str(new))],
                "input",
                bends=True,
            )


def at_span(span: Span, message: str, files: Files) -> Related:
    source = files[span.path]
    return cause(source.path, source.range_of(span), message)


def _functional(source: Source) -> str | None:
    """How the file can spell `torch.nn.functional` with the imports that it has."""
    imports = outline_of(source).imports
    for package, rest in (("torch.nn.functional", ""), ("torch.nn", ".functional"), ("torch", ".nn.functional")):
        if name := next((name for name, origin in imports.items() if origin == package), None):
            return name + rest
    return None
