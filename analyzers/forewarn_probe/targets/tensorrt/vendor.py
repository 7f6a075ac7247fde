"""Torch-TensorRT's own lowering and converter registry. All of its private API is used here."""

from __future__ import annotations

import copy
import functools
import importlib
from collections.abc import Callable
from typing import Any
from unittest import mock

from torch import fx
from torch.export import ExportedProgram

from forewarn_probe.targets.tensorrt import arguments, graphs, placeholder
from forewarn_probe.targets.tensorrt.graphs import Judged, RefusedNode, Ruling, Undecided

_DECOMPOSITION_SETTINGS = ("enable_experimental_decompositions", "decompose_attention")
_SETTINGS = (*_DECOMPOSITION_SETTINGS, "assume_dynamic_shape_support", "immutable_weights")
_ORIGIN = ("custom", "nn_module_stack", "original_aten", "stack_trace")


@functools.cache
def loads() -> bool:
    """A release that was built for another torch does not."""
    try:
        _dynamo()
    except Exception:
        return False
    return True


def judge(program: ExportedProgram, given: dict[str, Any]) -> Judged:
    dynamo = _dynamo()
    crashes: dict[object, Undecided] = {}
    with placeholder.gpu():
        settings = dynamo.CompilationSettings(**{name: given[name] for name in _SETTINGS if name in given})
        decompositions = dynamo.lowering.get_decompositions(
            **{name: given[name] for name in _DECOMPOSITION_SETTINGS if name in given}
        )
        program = dynamo.lowering.pre_export_lowering(_copy(program), settings).run_decompositions(
            {op: _forgiving(op, function, crashes) for op, function in decompositions.items()}
        )
        try:
            module = _lowered(program, settings)
        except Exception as error:
            # The rewrite of complex numbers gives up on ops that it does not know. The other ops can do without it.
            module = _lowered(program, settings, without="complex_graph_detection")
            crashes.update((node, Undecided(type(error).__name__)) for node in _ops(module) if graphs.is_complex(node))
        dynamo.conversion.DYNAMO_CONVERTERS.set_compilation_settings(settings)
        rulings = {node: crashes.get(node) or crashes.get(node.target) or _rule(node) for node in _ops(module)}
    return Judged(module, rulings)


def _dynamo() -> Any:
    return placeholder.load().dynamo


def _ops(module: fx.GraphModule) -> list[fx.Node]:
    return [node for each in graphs.with_branches(module) for node in graphs.ops_of(each)]


def _copy(program: ExportedProgram) -> ExportedProgram:
    """With a graph of its own, which lowering changes, and the same weights."""
    clone = copy.copy(program)
    clone._graph_module = fx.GraphModule(program.graph_module, copy.deepcopy(program.graph))
    clone._graph_module.meta.update(program.graph_module.meta)
    return clone


def _forgiving(op: object, function: Callable[..., Any], crashes: dict[object, Undecided]) -> Callable[..., Any]:
    """An op whose decomposition crashes stays in the graph."""
    if not getattr(function, "__module__", "").startswith("torch_tensorrt"):
        return function

    def decompose(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            crashes[op] = Undecided(type(error).__name__)
            return NotImplemented

    return decompose


def _lowered(program: ExportedProgram, settings: Any, without: str = "") -> fx.GraphModule:
    lowering = _dynamo().lowering
    manager = importlib.import_module(f"{lowering.__name__}.passes._aten_lowering_pass").ATEN_POST_LOWERING_PASSES
    passes = [
        graphs.fold_constants if each.__name__ == "constant_fold" else _keeping_origins(each)
        for each in manager.passes
        if each.__name__ != without
    ]
    with mock.patch.object(manager, "passes", passes):
        module: fx.GraphModule = program.module()
        for each in graphs.with_branches(module):
            lowering.post_lowering(each, settings)
    return module


def _keeping_origins(lower: Callable[..., Any]) -> Callable[..., Any]:
    """A pass makes bare nodes. They come from the node that it erases next, or else from a neighbour."""

    def run(module: fx.GraphModule, settings: Any) -> Any:
        made: list[fx.Node] = []

        def on_erase(erased: fx.Node) -> None:
            while made:
                _inherit(made.pop(), [erased])

        module._register_create_node_hook(made.append)
        module._register_erase_node_hook(on_erase)
        result = lower(module, settings)
        module._unregister_create_node_hook(made.append)
        module._unregister_erase_node_hook(on_erase)
        for node in graphs.ops_of(module):
            _inherit(node, [*node.all_input_nodes, *node.users])
        return result

    return run


def _inherit(node: fx.Node, sources: list[fx.Node]) -> None:
    source = next((each for each in sources if each.op == "call_function" and "custom" in each.meta), None)
    if source and "custom" not in node.meta:
        node.meta.update({key: source.meta[key] for key in _ORIGIN if key in source.meta})


def _rule(node: fx.Node) -> Ruling:
    dynamo = _dynamo()
    converters = dynamo.conversion.DYNAMO_CONVERTERS
    support = dynamo.partitioning._global_partitioner.TorchTensorRTOperatorSupport()
    try:
        if support.is_node_supported({}, node):
            return None
        if node.target not in converters:
            return RefusedNode()
        if graphs.is_complex(node):
            return graphs.BY_COMPLEX_NUMBERS
        with mock.patch.object(converters.compilation_settings, "assume_dynamic_shape_support", True):
            if support.is_node_supported({}, node):
                return graphs.BY_DYNAMIC_SHAPES
    except Exception as error:
        return Undecided(type(error).__name__)
    explained = arguments.rule(node)
    return explained if isinstance(explained, RefusedNode) else graphs.BY_ARGUMENTS
