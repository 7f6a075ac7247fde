"""The steps of `torch.onnx.export(dynamo=True)`, with each node that fails recorded and passed over.

All use of that exporter's private API is in this module. Importing it fails where it cannot be asked.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx
from torch._export import utils as export_utils
from torch.export import ExportedProgram
from torch.onnx import _constants as defaults
from torch.onnx._internal.exporter import _constants, _core, _dynamic_shapes, _errors, _flags, _registration
from torch.onnx._internal.exporter._capture_strategies import CAPTURE_STRATEGIES
from torch.onnx._internal.exporter._core import _exported_program_to_onnx_program, _prepare_exported_program_for_export
from torch.onnx._internal.exporter._torchlib._torchlib_registry import get_torchlib_ops

from forewarn_probe.diagnosis import faults
from forewarn_probe.engine.calls import Example
from forewarn_probe.protocol import Doubt, Frame, Refusal
from forewarn_probe.run import patches
from forewarn_probe.run.places import frames_of
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import abridging
from forewarn_probe.targets.common.capture_origins import refusal, stack_of
from forewarn_probe.targets.common.capture_run import as_deployed, attempt, frozen_in, outside_engine
from forewarn_probe.targets.common.failures import message

core: Any = _core
_LOWEST_OPSET: int = _constants.TORCHLIB_OPSET
_lower = core._handle_call_function_node_with_lowering

Failures = dict[fx.Node, Exception]


@dataclass
class OnnxModel:
    model: Any
    """An `onnx_ir.Model`, with its functions inlined."""
    opset: int
    """The one that it has, which may not be the one that was asked for."""
    sources: dict[str, fx.Node]
    """By the name of an ONNX value, for the nodes that a change of opset has made anew."""
    frozen: list[Refusal]

    def source_of(self, node: Any) -> fx.Node | None:
        """The FX node that an ONNX node was made for. `capture.refusal` takes it."""
        pending = [node]
        while pending:
            each = pending.pop(0)
            named = (self.sources[value.name] for value in each.outputs if value.name in self.sources)
            if source := each.meta.get("node") or next(named, None):
                return source if isinstance(source, fx.Node) else None
            pending += each.successors()
        return None

    def stack_of(self, node: Any) -> list[Frame]:
        source = self.source_of(node)
        return stack_of(source) if source else []


@_flags.set_onnx_exporting_flag
def export(example: Example, options: Options) -> OnnxModel | Answer:
    opset = options.opset or defaults.ONNX_DEFAULT_OPSET
    program = _capture(example, options)
    if isinstance(program, Answer):
        return program
    with outside_engine():
        model, failures = _translate(program, opset, options)
        if failures:
            return _refuse(program, failures, example, options, opset, whole=model is not None)
        sources = {
            value.name: node.meta["node"] for node in model.graph if "node" in node.meta for value in node.outputs
        }
        model = core.onnxscript_apis.convert_version(model, opset)
    return OnnxModel(model, model.opset_imports.get("", opset), sources, frozen_in[program])


@_flags.set_onnx_exporting_flag
def warm_up() -> None:
    """The registry, and the caches that a first export fills, take longer than a small model does."""
    nn = torch.nn
    with torch.random.fork_rng(devices=[]):
        model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Linear(2, 2)).eval()
        _translate(torch.export.export(model, (torch.ones(1, 1, 4, 4),)), defaults.ONNX_DEFAULT_OPSET, Options())


def _capture(example: Example, options: Options) -> ExportedProgram | Answer:
    """The first strategy that works, or else what the first one said."""
    answers = []
    for strategy in CAPTURE_STRATEGIES:
        run = functools.partial(_capture_by, strategy, example.model, options.given)
        strict = "NonStrict" not in strategy.__name__
        capture = functools.partial(attempt, example, options, run, strict)
        with as_deployed(example.model, options):
            result = capture() if strict else abridging.attempt(example, capture)
        if not isinstance(result, Answer):
            return result
        answers.append(result)
    return answers[0]


def _capture_by(strategy: Any, model: Any, given: dict[str, Any], args: Any, kwargs: Any) -> ExportedProgram:
    shapes = given.get("dynamic_shapes")
    if shapes is None and given.get("dynamic_axes") is not None:
        shapes, args, kwargs = _dynamic_shapes.from_dynamic_axes_to_dynamic_shapes(
            model,
            args,
            kwargs,
            dynamic_axes=given["dynamic_axes"],
            input_names=given.get("input_names"),
            output_names=set(given.get("output_names") or ()),
        )
    program: ExportedProgram = strategy()._capture(
        model, args, kwargs, _dynamic_shapes.convert_str_to_export_dim(shapes)[0]
    )
    return program


@functools.cache
def _registry(opset: int, custom: tuple[tuple[Any, Any], ...]) -> Any:
    registry = _registration.ONNXRegistry.from_torchlib(opset_version=max(opset, _LOWEST_OPSET))
    for op, translation in custom:
        registry.register_op(op, translation, is_complex=False)
    return registry


def _translate(program: ExportedProgram, opset: int, options: Options) -> tuple[Any, Failures]:
    """The model is None where a node could not even be decomposed, which hides any other failure."""
    registry = _registry(opset, tuple((options.given.get("custom_translation_table") or {}).items()))
    # It would list all of the dispatcher's ops once for each namespace.
    list_ops = functools.cache(export_utils._materialize_cpp_cia_ops)
    try:
        with patches.swapped([(export_utils, "_materialize_cpp_cia_ops", list_ops)]):
            prepared = _prepare_exported_program_for_export(program, registry=registry)
    except Exception as error:
        if faults.excuse(error) or not (node := _node_at(error)):
            raise
        return None, {node: error}
    with _passing_over() as failures:
        try:
            return _exported_program_to_onnx_program(prepared, registry=registry).model, failures
        except Exception:
            if not failures:
                raise
            return None, failures


def _node_at(error: BaseException) -> fx.Node | None:
    """The node that a pass was at when it raised."""
    frames = [frame for frame in frames_of(error) if frame.f_code.co_name == "run_node"]
    nodes = [each for frame in frames for each in frame.f_locals.values() if isinstance(each, fx.Node)]
    return next((node for node in reversed(nodes) if node.op == "call_function"), None)


@contextmanager
def _passing_over() -> Iterator[Failures]:
    failures: Failures = {}

    def lower_or_record(model: Any, node: fx.Node, values: dict[str, Any], **options: Any) -> None:
        try:
            _lower(model, node, values, **options)
        except Exception as error:
            if faults.excuse(error):
                raise
            failures[node] = error
            values[node.name] = _stand_in(node.meta.get("val"), node.name)

    core._handle_call_function_node_with_lowering = lower_or_record
    try:
        yield failures
    finally:
        core._handle_call_function_node_with_lowering = _lower


def _stand_in(result: Any, name: str) -> Any:
    if isinstance(result, (list, tuple)):
        return [_stand_in(each, f"{name}__{at}") for at, each in enumerate(result)]
    value = core._tensors.SymbolicTensor(core._get_onnxscript_opset(_LOWEST_OPSET), name=name)
    if isinstance(result, (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)):
        core._set_shape_type(value, result, complex_to_float=True)
    return value


def _refuse(
    program: ExportedProgram, failures: Failures, example: Example, options: Options, opset: int, whole: bool
) -> Answer:
    refusals = _refusals(failures, example)
    ops = {op for node in failures for op in (node.target, node.meta.get("original_aten"))}
    for later in sorted({each.opset_introduced for each in get_torchlib_ops() if each.fx_target in ops}):
        if later > max(opset, _LOWEST_OPSET):
            model, still = _translate(program, later, options)
            for site in refusals.keys() - _refusals(still, example).keys() if model is not None else ():
                refusals[site] = replace(refusals[site], since=refusals[site].since or later)
    doubt = None if whole else Doubt("backend", "an error that hides the verdict on the other ops")
    return Answer(opset, list(refusals.values()), doubt=doubt)


def _refusals(failures: Failures, example: Example) -> dict[object, Refusal]:
    """One for each call, however many nodes it was decomposed into."""
    found: dict[object, Refusal] = {}
    for node, error in failures.items():
        found.setdefault(node.meta.get("custom", {}).get("forewarn", node.name), refusal(node, example, _reason(error)))
    return found


def _reason(error: BaseException) -> str | None:
    if isinstance(error, _errors.DispatchError):
        return "it has no conversion for complex tensors" if "complex-valued" in str(error) else None
    while error.__cause__:
        error = error.__cause__
    text = message(error).rstrip(".")
    worded = isinstance(error, (NotImplementedError, ValueError, AssertionError)) and 0 < len(text) < 160
    return text if worded else "its conversion fails on these arguments"
