"""Finds the nodes that ONNX Runtime's CPU provider cannot load, with sessions that hold no weights.

A session names only its first failing node, so each node of a model that fails gets a session of its own.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import onnx
import onnxruntime  # type: ignore[import-untyped]
import onnxscript.optimizer
from onnx import helper
from onnxscript import ir

# The exporter folds constants up to this size, and a folded node needs no kernel.
_LARGEST_CONSTANT = 8192
_REFUSED = re.compile(r"NOT_IMPLEMENTED|Type Error|is not a registered function/op|No Op registered")
_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}


class MissingKernel(NamedTuple):
    node: Any
    """The node of the given model that is to blame, if one can be told."""
    op: str
    dtypes: list[str]


class _Failure(NamedTuple):
    name: str
    outputs: list[str]
    op: str
    dtypes: list[str]


def missing(model: Any, optimize: bool) -> tuple[list[MissingKernel], str | None]:
    """The gaps, and any error that they do not explain."""
    skeleton = _without_weights(model)
    nodes = dict(zip((each.name for each in skeleton.graph.all_nodes()), model.graph.all_nodes()))
    written = final = ir.to_proto(skeleton)
    if optimize:
        final = ir.to_proto(onnxscript.optimizer.optimize(skeleton))
    if (error := _error_of(final)) is None:
        return [], None
    failures = _failures(final)
    # A node that the optimiser made may stand for several, and have the name of the wrong one.
    suspects = _failures(written) if any(each.name not in nodes for each in failures) else []
    makers = {value.name: node for node in model.graph.all_nodes() for value in node.outputs}
    gaps = []
    for each in failures:
        alike = [nodes[other.name] for other in suspects if other.op == each.op and other.dtypes[:1] == each.dtypes[:1]]
        blamed = [nodes[each.name]] if each.name in nodes else alike or [makers.get(each.outputs[0])]
        gaps += [MissingKernel(node, each.op, each.dtypes) for node in blamed]
    return gaps, None if gaps else error


def _without_weights(model: Any) -> Any:
    """A copy that takes its large weights as inputs."""
    skeleton = model.clone()
    graph = skeleton.graph
    for name, value in list(graph.initializers.items()):
        tensor = value.const_value
        if tensor is None or tensor.size > _LARGEST_CONSTANT:
            del graph.initializers[name]
            value.const_value = None
            if tensor is not None:
                value.dtype, value.shape = tensor.dtype, tensor.shape
            if not value.is_graph_input():
                graph.inputs.append(value)
    for at, node in enumerate(graph.all_nodes()):
        node.name = f"forewarn{at}"
    return skeleton


def _error_of(model: onnx.ModelProto) -> str | None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        return str(error)
    return None


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _failures(model: onnx.ModelProto) -> list[_Failure]:
    graphs = list(_graphs(onnx.shape_inference.infer_shapes(model).graph))
    types = {
        each.name: helper.make_tensor_type_proto(each.data_type, each.dims) for g in graphs for each in g.initializer
    }
    types.update(
        (each.name, each.type)
        for graph in graphs
        for each in (*graph.input, *graph.value_info, *graph.output)
        if each.type.WhichOneof("value")
    )
    refused: dict[object, bool] = {}
    failures = []
    for node in (node for graph in graphs for node in graph.node):
        inputs = [name for name in node.input if name]
        if not inputs or any(each.HasField("g") for each in node.attribute) or not types.keys() >= set(inputs):
            continue
        dtypes = [_dtype(types[name]) for name in inputs]
        key = node.domain, node.op_type, *dtypes, *(each.SerializeToString() for each in node.attribute)
        if key not in refused:
            refused[key] = bool(_REFUSED.search(_error_of(_alone(node, types, model)) or ""))
        if refused[key]:
            failures.append(_Failure(node.name, list(node.output), node.op_type, list(dict.fromkeys(dtypes))))
    return failures


def _alone(node: onnx.NodeProto, types: dict[str, onnx.TypeProto], model: onnx.ModelProto) -> onnx.ModelProto:
    inputs = [helper.make_value_info(name, types[name]) for name in dict.fromkeys(node.input) if name]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "alone", inputs, outputs)
    return helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version, functions=model.functions
    )


def _dtype(kind: onnx.TypeProto) -> str:
    tensor = kind.sequence_type.elem_type.tensor_type if kind.HasField("sequence_type") else kind.tensor_type
    name: str = onnx.TensorProto.DataType.Name(tensor.elem_type)
    return _DTYPES.get(name, name.lower())
