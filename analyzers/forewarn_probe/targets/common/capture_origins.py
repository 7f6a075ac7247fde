"""Marks each FX node with the user's frames that made it. Its own stack trace has no columns and no plain functions."""

from __future__ import annotations

import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from torch import fx, nn

from forewarn_probe.engine import layers
from forewarn_probe.engine.calls import Example
from forewarn_probe.protocol import Frame, Layer, Refusal, Span
from forewarn_probe.run import context, patches
from forewarn_probe.run.places import Place, is_user_file, user_frames
from forewarn_probe.targets.common import abridging

_MARK = "forewarn"
_TRACE_LINE = re.compile(r'File "(.+)", line (\d+), in (\S+)')


class _Origin(NamedTuple):
    called: str | None
    places: list[Place]
    series: tuple[abridging.Series, ...] = ()


_origins: list[_Origin] = context.own([])

calling: list[str] = context.own([])
"""The torch functions whose call is under way, outermost first."""


@contextmanager
def marking() -> Iterator[None]:
    create = fx.proxy.TracerBase.create_node

    def create_and_mark(*args: Any, **kwargs: Any) -> fx.Node:
        node = create(*args, **kwargs)
        places = [Place.of(frame) for frame in user_frames()]
        if _MARK not in node.meta.get("custom", {}) and (places or abridging.current()):
            called = calling[0] if calling else None
            if hasattr(args[0], "output_graph"):
                called, places = None, _inlined(args[0]) + places
            elif called == "cond":
                called, places = None, _replayed() or places
            # Every pass hands `custom` on to the nodes that it makes from this one.
            node.meta["custom"] = {**node.meta.get("custom", {}), _MARK: len(_origins)}
            _origins.append(_Origin(called, places, abridging.current()))
        return node

    with patches.swapped([(fx.proxy.TracerBase, "create_node", create_and_mark)]):
        yield


def _inlined(tracer: Any) -> list[Place]:
    """The user's functions that Dynamo is reading, innermost first. It runs none of their frames."""
    reader, places = tracer.output_graph.current_tx, []
    while reader is not None:
        if is_user_file(reader.f_code.co_filename) and reader.current_instruction.offset is not None:
            places.append(Place(reader.f_code, reader.current_instruction.offset))
        reader = reader.parent
    return places


def _replayed() -> list[Place]:
    """Where Dynamo read the op that its generated code is running now."""
    frame: Any = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<eval_with_key>"):
        frame = frame.f_back
    if frame is None or not isinstance(module := frame.f_locals.get("self"), fx.GraphModule):
        return []
    name = re.split(r"[ :]", linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip())[0]
    return next((_origin(node).places for node in module.graph.nodes if node.name == name), [])


def stack_of(node: fx.Node) -> list[Frame]:
    """The user's frames, innermost first. There are none within a model that is put together from torch's layers."""
    if places := _origin(node).places:
        return [place.frame() for place in places]
    # Dynamo runs no frame of the user's.
    return frames_in(node.meta.get("stack_trace") or "")


def frames_in(trace: str) -> list[Frame]:
    found = _TRACE_LINE.findall(trace)
    return [Frame(Span(path, int(line)), name) for path, line, name in reversed(found) if is_user_file(path)]


def refusal(node: fx.Node, example: Example, reason: str | None = None) -> Refusal:
    """A refusal of the op that the user wrote, of which this node may be a part."""
    modules = _modules(node, example.model)
    built = layers.construction_of(modules[-1]).frames or layers.construction_of(example.model).frames
    stack = stack_of(node) or [place.frame() for place, _ in built[:1]]
    return Refusal(_name(node), stack, reason, layer=_layer(modules), count=abridging.times(series_of(node)))


def series_of(node: fx.Node) -> tuple[abridging.Series, ...]:
    return _origin(node).series


def _origin(node: fx.Node) -> _Origin:
    index: int | None = node.meta.get("custom", {}).get(_MARK)
    return _Origin(None, []) if index is None else _origins[index]


def _name(node: fx.Node) -> str:
    called = _origin(node).called
    op = node.meta.get("original_aten") or node.target
    if getattr(op, "__name__", "") == "with_effects":
        op = node.args[1]
    namespace = getattr(op, "namespace", "aten")
    if namespace not in ("aten", "prims") or not called or called.startswith("_"):
        return f"{namespace}::{getattr(op, '__name__', str(op)).partition('.')[0]}"
    return f"aten::{called.partition('.')[0]}"


def _modules(node: fx.Node, model: nn.Module) -> list[nn.Module]:
    """Those whose call made the node, outermost first."""
    found = [model]
    for path, _ in node.meta.get("nn_module_stack", {}).values():
        with suppress(AttributeError):
            found.append(model.get_submodule(path))
    return found


def _layer(modules: list[nn.Module]) -> Layer | None:
    owner = next((each for each in reversed(modules) if type(each) in layers.user_classes), None)
    return layers.of_torchs_own(modules[-1], owner)
