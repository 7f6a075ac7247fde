"""Runs `ct.convert` up to the writing of the weights, and takes it past each op that it refuses."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from forewarn_probe.protocol import Doubt
from forewarn_probe.run import patches
from forewarn_probe.run.places import sources
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import converters, loading
from forewarn_probe.targets.common.converters import Captured
from forewarn_probe.targets.common.deferred import Call
from forewarn_probe.targets.common.failures import Finished, finish

loading.import_without(
    "coremltools", ["executorch", "libsvm", "sklearn", "tensorflow", "torchao", "transformers", "xgboost"]
)

import coremltools as ct  # noqa: E402
from coremltools.converters import _converters_entry as entry  # noqa: E402
from coremltools.converters.mil import Builder, converter, mil  # noqa: E402
from coremltools.converters.mil.backend.mil.load import MILProtoExporter  # noqa: E402
from coremltools.converters.mil.frontend.torch import ops, utils  # noqa: E402
from coremltools.converters.mil.frontend.torch.internal_graph import InternalTorchIRNode  # noqa: E402
from coremltools.converters.mil.mil.scope import ScopeSource  # noqa: E402
from coremltools.models import model as models  # noqa: E402

_MOST_DIMENSIONS = 5
# They copy weights, and change no verdict.
_ON_WEIGHTS = re.compile(r"const_deduplication|add_(fp|int)16_cast|fuse_conv_|fuse_linear_bias|fuse_matmul_weight")
_REGISTRATION = re.compile(r"@[\w.]*register_torch_op(.*)\s+def (\w+)")
_UNKNOWN_OP = re.compile(r"Unsupported fx node|convert function for op '\w*' not implemented")


class _Node(NamedTuple):
    origin: Any
    results: dict[str, Any]
    """By name, a tensor or a list of tensors like each result. None where that is not known."""
    error: Exception | None = None


def convert(captured: Captured, options: Options) -> Answer:
    calls = options.given.get("calls") or [_usual_call(captured)]
    run = _Conversion(captured)
    try:
        with patches.swapped(run.hooks()):
            _make(calls, captured.model)
    except Exception as error:
        blamed = (run.made(each) for each in converters.at_hand(error) if isinstance(each, mil.Operation))
        if edits := _edits_of_inputs(captured):
            run.refused += [(node, "a model may not change its input in place") for node in edits]
        elif not run.has_stand_ins and (node := next(filter(None, blamed), None) or run.unmade(error)):
            run.refused.append((node.origin, _reason(error)))
        elif not run.refused and not run.own:
            raise
    doubt = Doubt("unfollowed", f"the project's own conversion of {run.own[0]}") if run.own else None
    return Answer(refusals=captured.refusals(run.refused), doubt=doubt)


def replay(captured: Captured, options: Options) -> None:
    _make(options.given["calls"], captured.model)


def _usual_call(captured: Captured) -> Call:
    if captured.is_trace:
        return Call("convert", (), {"inputs": [_input_type(each) for each in tree_leaves(captured.inputs)]})
    captured.model = captured.model.run_decompositions({})
    has_states = captured.model.graph_signature.buffers_to_mutate
    return Call("convert", (), {"minimum_deployment_target": ct.target.iOS18} if has_states else {})


def _make(calls: list[Call], model: Any) -> None:
    """Convert the model and save it as the calls say, each up to where it would write."""
    try:
        with patches.swapped(_without_files()):
            converted = calls[0].make(ct.convert, model)
            for call in calls[1:]:
                with suppress(Finished):
                    call.make(converted.save)
    finally:
        converter._reset_conversion_state()


def _without_files() -> Iterator[patches.Member]:
    paths = SimpleNamespace(expanduser=os.fspath, exists=patches.nothing, splitext=os.path.splitext)
    yield MILProtoExporter, "create_file_value", lambda *_: ct.proto.MIL_pb2.Value()
    yield entry, "mil_convert", _to_spec
    yield entry, "_record_build_metadata", lambda model, *_, **__: model
    yield entry, "gc", SimpleNamespace(collect=patches.nothing)
    yield models, "_os", SimpleNamespace(path=paths)
    yield models, "_shutil", SimpleNamespace(copytree=finish)
    yield ct.models.utils, "open", finish
    yield ct.models.utils, "_create_mlpackage", finish
    yield ct.models.utils, "_ModelPackage", object


def warm_up() -> None:
    converters.warm_up_with(convert)


def _input_type(tensor: Tensor) -> Any:
    dtype = utils.NUM_TO_NUMPY_DTYPE[utils.TORCH_DTYPE_TO_NUM[tensor.dtype]]
    return ct.TensorType(shape=tuple(tensor.shape) or (1,), dtype=None if tensor.dtype == torch.float32 else dtype)


class _Conversion:
    def __init__(self, captured: Captured) -> None:
        self.refused: list[tuple[Any, str | None]] = []
        self.own: list[str] = []
        """The ops that the project converts itself. A check runs none of its registrations."""
        self.has_stand_ins = False
        self._captured = captured
        self._nodes: dict[str, _Node] = {}
        self._converted: list[_Node] = []
        # Values that no stand-in can be made for. What takes one is not asked: it would fail for the wrong reason.
        self._unknown: set[str] = set()
        self._kept: list[Any] = []
        self._registered = {
            name
            for text in sources.values()
            for found in _REGISTRATION.findall(text)
            for name in re.findall(r"\w+", " ".join(found))
        }

    def hooks(self) -> Iterator[patches.Member]:
        from_export, from_trace = InternalTorchIRNode.from_exir_node, InternalTorchIRNode.from_torchscript_node
        convert_node, check = ops.convert_single_node, mil.Program._check_invalid_tensor_rank
        set_outputs = mil.Function.set_outputs

        def of_export(node: fx.Node) -> Any:
            known = _Node(node, {node.name: node.meta.get("val")})
            try:
                internal = from_export(node)
            except Exception as error:
                kind = str(getattr(node.target, "__name__", "")).partition(".")[0]
                internal = InternalTorchIRNode(kind, [], [node.name], name=node.name, meta=node.meta)
                internal.inputs, known = [each.name for each in node.all_input_nodes], known._replace(error=error)
            self._nodes[node.name] = known
            return internal

        def of_trace(node: Any, parent: Any) -> Any:
            results = {each.debugName(): _like(each.type()) for each in node.outputs()}
            self._nodes.update(dict.fromkeys(results, _Node(self._captured.origin(node), results)))
            return from_trace(node, parent)

        def keeping(function: Any, outputs: list[Any]) -> None:
            """What led to a refused op has to stay, or its own faults would not show."""
            kept, self._kept = self._kept, []
            set_outputs(function, list(dict.fromkeys([*outputs, *kept])) if kept else outputs)

        def check_ranks(program: Any) -> None:
            try:
                check(program)
            except ValueError:
                if not self._refuse_high_ranks(program):
                    raise

        yield InternalTorchIRNode, "from_exir_node", staticmethod(of_export)
        yield InternalTorchIRNode, "from_torchscript_node", staticmethod(of_trace)
        yield ops, "convert_single_node", lambda context, node: self._convert(convert_node, context, node)
        yield mil.Function, "set_outputs", keeping
        yield mil.Program, "_check_invalid_tensor_rank", check_ranks
        yield mil.Program, "validate", patches.nothing  # It checks the passes, after each one.

    def made(self, op: Any) -> _Node | None:
        """The node that a MIL op comes from."""
        marks = op.scopes.get(ScopeSource.EXIR_STACK_TRACE) or op.scopes.get(ScopeSource.TORCHSCRIPT_MODULE_NAME)
        found = re.fullmatch(r"forewarn(\d+)", str(marks[-1])) if marks else None
        return self._converted[int(found[1])] if found else None

    def unmade(self, error: Exception) -> _Node | None:
        """Some ops are converted only as a part of the next one, and make nothing themselves."""
        found = re.match(r"Torch var (\S+) not found", str(error))
        return self._nodes.get(found[1]) if found else None

    def _convert(self, real: Any, context: Any, node: Any) -> None:
        # The front end's own passes add nodes, which belong with the one before.
        known = self._nodes.get(node.name) or _Node(self._converted[-1].origin if self._converted else None, {})
        # Each later pass hands a scope on to the ops that it makes.
        mark = f"forewarn{len(self._converted)}"
        node.meta, node.get_scope_info = {**(node.meta or {}), "stack_trace": mark}, lambda: ([mark], [mark])
        self._converted.append(known)
        names = [each for each in tree_leaves([node.inputs, node.kwinputs]) if isinstance(each, str)]
        is_blind = not self._unknown.isdisjoint(names)
        try:
            if known.error or (is_blind and node.kind not in ops._TORCH_OPS_REGISTRY):
                raise known.error or NotImplementedError("Unsupported fx node")
            if not is_blind:
                real(context, node)
                return
        except MemoryError:
            raise
        except Exception as error:
            if node.kind in self._registered:
                self.own.append(node.kind)
            # Checks on the size of a refused op's result go when that op does.
            elif not is_blind or any(isinstance(each, Tensor) for each in tree_leaves(known.results)):
                self.refused.append(
                    ((self.unmade(error) or known).origin, None if _UNKNOWN_OP.search(str(error)) else _reason(error))
                )
        given = [each for name in names if name in context for each in tree_leaves(context[name])]
        variables = [each for each in given if isinstance(each, mil.Var) and each.val is None]
        self._kept += [each for each in variables if each.op and _is_plain(each)] if not is_blind else []
        self._stand_in(context, node, known, bool(variables) or is_blind)

    def _stand_in(self, context: Any, node: Any, known: _Node, varies: bool) -> None:
        self.has_stand_ins = True
        for name in node.outputs:
            like = known.results.get(name)
            parts: Any = like if isinstance(like, (list, tuple)) else [like]
            # The converter may need the value of a constant.
            if not varies or not all(isinstance(each, Tensor) and not each.is_complex() for each in parts):
                self._unknown.add(name)
                made = [None]
            else:
                made = [
                    _variable(each, f"stand_in_{len(self._converted)}_{name}_{at}") for at, each in enumerate(parts)
                ]
            context.add(made if parts is like and made[0] is not None else made[0], torch_name=name, override=True)

    def _refuse_high_ranks(self, program: Any) -> bool:
        """Only where a tensor first gets too many, since the ops after that go with it."""
        before = len(self.refused)
        for op in program.functions["main"].operations:
            rank = max((each.rank for each in op.outputs if not isinstance(each, mil.ListVar)), default=0)
            given = [each for each in op.get_flattened_inputs() if each.op and each.val is None]
            is_first = all(each.rank <= _MOST_DIMENSIONS for each in given)
            if rank > _MOST_DIMENSIONS and is_first and (node := self.made(op)):
                reason = f"it makes a tensor of {rank} dimensions, and the limit is {_MOST_DIMENSIONS}"
                self.refused.append((node.origin, reason))
        return len(self.refused) > before


def _edits_of_inputs(captured: Captured) -> list[fx.Node]:
    is_program = isinstance(captured.model, ExportedProgram)
    names = captured.model.graph_signature.user_inputs_to_mutate if is_program else ()
    return [node for node in captured.model.graph.nodes if node.name in names] if names else []


def _to_spec(model: Any, convert_from: str, convert_to: str, compute_units: Any, **options: Any) -> Any:
    """Return an `MLModel` that has its description and no files."""
    pipeline = options["main_pipeline"]
    pipeline.remove_passes(set(filter(_ON_WEIGHTS.search, pipeline.passes)))
    spec, program = converter.mil_convert_to_proto(
        model, convert_from, convert_to, converter.ConverterRegistry, weights_dir="", **options
    )
    if convert_to not in ("mlprogram", "neuralnetwork"):
        return program
    made = models.MLModel.__new__(models.MLModel)
    made._spec, made._input_description = spec, models._FeatureDescription(spec.description.input)
    made.is_package, made.package_path = convert_to == "mlprogram", None
    return made


def _reason(error: Exception) -> str:
    if found := re.search(
        r"Input \w+=.* expects .* dtype from type domain .* but got (?:tensor\[.*?)?(\w+)\]?$", str(error)
    ):
        return f"it does not take {found[1]}"
    text = converters.reason(error)
    return converters.CRASH if re.search(r'Op "|[Vv]ar\b|[Nn]ode\b', text) else text


def _like(kind: Any) -> Tensor | None:
    is_known = isinstance(kind, torch.TensorType) and kind.sizes() is not None
    return torch.empty(kind.sizes(), dtype=kind.dtype(), device="meta") if is_known else None


def _is_plain(variable: Any) -> bool:
    return not isinstance(variable, mil.ListVar) and not mil.types.is_complex(variable.dtype)


def _variable(like: Tensor, name: str) -> Any:
    """A further input of the model."""
    shape = [each if isinstance(each, int) else mil.get_new_symbol() for each in like.shape]
    types = mil.types
    dtype = types.fp32 if like.is_floating_point() else types.bool if like.dtype == torch.bool else types.int32
    placeholder = Builder.placeholder(tuple(shape), dtype, allow_rank0_input=True, name=name)
    function = mil.block.curr_block()
    function.placeholder_inputs[name], function.inputs[name] = placeholder, placeholder.outputs[0]
    return placeholder.outputs[0]
