"""Finds the argument of a call that gave a layer, or a new tensor, one of its sizes."""

import libcst as cst

from forewarn.project.files import Files
from forewarn.project.source import Source
from forewarn.provenance.terms import Term, evaluate
from forewarn_probe.protocol import Frame, Layer, Size, Span

# What torch's composite layers call the settings that they hand to their parts.
_OTHER_NAMES = {"embed_dim": "d_model", "num_heads": "nhead"}
_FACTORIES = ("rand", "zeros", "ones", "empty", "full", "Tensor", "FloatTensor")


def call_at(span: Span, files: Files) -> tuple[Source, cst.Call] | None:
    source = files[span.path]
    where = source.range_of(span)
    call = source.enclosing(where, cst.Call)
    return (source, call) if call and source.ranges[call].end == where.end else None


def argument(call: cst.Call, name: str, position: int | None) -> cst.BaseExpression | None:
    for at, each in enumerate(call.args):
        if each.star == "*":
            position = None
        if (each.keyword and each.keyword.value == name) or (at == position and not each.keyword and not each.star):
            return each.value
    return None


def setting(layer: Layer, parameter: str, value: int, files: Files) -> Term | None:
    if not layer.built or not (found := call_at(layer.built[0].span, files)):
        return None
    (source, call), numbers = found, layer.built[0].numbers
    callee = source.code(call.func)
    position = layer.signature.index(parameter) if parameter in layer.signature else None
    if "Transformer" in callee and layer.kind not in callee:
        parameter = _OTHER_NAMES.get(parameter, "")
        position = ("d_model", "nhead").index(parameter) if parameter else None
    elif position is not None and callee.endswith(".__init__") and not callee.startswith("super"):
        position += 1
    node = argument(call, parameter, position)
    if isinstance(node, cst.List | cst.Tuple) and len(node.elements) == 1:
        node = node.elements[0].value
    if node is None or evaluate(node, source, numbers) not in (None, value):
        node = next((each.value for each in call.args if evaluate(each.value, source, numbers) == value), None)
    return Term(source, node, value, tuple(layer.built)) if node else None


def term_of(size: Size, files: Files) -> Term | None:
    """The expression that a size was written as, if it is a layer's setting or a new tensor's dimension."""
    if size.source == "layer" and size.layer:
        return setting(size.layer, size.parameter, size.value, files)
    if size.source == "op" and size.frames and size.parameter.startswith(_FACTORIES):
        return _dimension(size, size.frames[0], files)
    return None


def dimensions(call: cst.Call) -> list[cst.BaseExpression]:
    """The sizes in `randn(2, 3)`, `view((2, 3))` or `randint(9, [2, 3])`."""
    values = [each.value for each in call.args if not each.keyword or each.keyword.value in ("size", "shape")]
    listed = next((each for each in values if isinstance(each, cst.List | cst.Tuple)), None)
    items = listed.elements if listed else [each for each in call.args if not each.keyword]
    starred = any(isinstance(each, cst.StarredElement) or getattr(each, "star", "") for each in items)
    return [] if starred else [each.value for each in items]


def _dimension(size: Size, frame: Frame, files: Files) -> Term | None:
    if not (found := call_at(frame.span, files)) or size.axis >= len(nodes := dimensions(found[1])):
        return None
    node = nodes[size.axis]
    return Term(found[0], node, size.value, (frame,)) if evaluate(node, found[0], {}) in (None, size.value) else None
