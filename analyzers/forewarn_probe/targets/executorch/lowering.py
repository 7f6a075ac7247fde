"""Runs ExecuTorch's own lowering up to the writing of the program, and takes it past each op that it refuses."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import Tensor, fx, nn
from torch._ops import HigherOrderOperator
from torch.fx.passes.infra.pass_base import PassResult
from torch.utils import _pytree as pytree

from forewarn_probe.engine.hollow import is_hollow
from forewarn_probe.protocol import Doubt, Refusal
from forewarn_probe.run import patches
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import abridging, capture_origins, converters, deferred, loading, pieces
from forewarn_probe.targets.common.converters import Captured
from forewarn_probe.targets.common.deferred import Call
from forewarn_probe.targets.common.failures import Finished, finish
from forewarn_probe.targets.common.tracing import entry_of

loading.import_without("executorch.backends.xnnpack.partition.xnnpack_partitioner", ["diffusers", "transformers"])

from executorch import exir  # noqa: E402
from executorch.backends.xnnpack import xnnpack_preprocess  # noqa: E402
from executorch.backends.xnnpack.operators import node_visitor  # noqa: E402
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS  # noqa: E402
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner  # noqa: E402
from executorch.exir import passes  # noqa: E402
from executorch.exir.emit import _emitter  # noqa: E402
from executorch.exir.program import _program  # noqa: E402
from executorch.exir.verification import verifier  # noqa: E402
from executorch.exir.verification.arg_validator import EdgeOpArgValidator  # noqa: E402
from executorch.extension.pytree import tree_flatten  # noqa: E402
from executorch.runtime import Runtime  # noqa: E402

_PLACE = "forewarn_place"
_CONFIG_AT = {"to_edge": 1, "to_edge_transform_and_lower": 3}
"""Where `compile_config` is among the recorded arguments."""


def convert(captured: Captured, options: Options) -> Answer:
    usual = Call("to_edge_transform_and_lower", (None, [XnnpackPartitioner()], None, None), {})
    calls = options.given.get("calls") or [usual]
    run = _Lowering(deferred.resolve(calls[0].args[_CONFIG_AT[calls[0].name]]) or exir.EdgeCompileConfig())
    try:
        with patches.swapped([*run.hooks(), *_without_weights()]):
            run.lower(captured, options.given.get("method", "forward"), calls)
    except Finished:
        pass
    except Exception as error:
        if not run.blame(error) and not run.refused:
            raise
    refusals = captured.refusals(run.refused) + _of_results(captured)
    if not refusals:
        _save(calls)
    is_partitioned = calls[0].name != "to_edge" and deferred.resolve(calls[0].args[1])
    has_delegate = is_partitioned or any(each.name == "to_backend" for each in calls)
    return Answer(refusals=refusals, doubt=run.doubt, coverage=run.coverage if has_delegate else None)


def replay(captured: Captured, options: Options) -> None:
    first, *later = calls = options.given["calls"]
    with patches.swapped([*_without_weights(), (_program, "emit_program", finish)]), suppress(Finished):
        edge = first.make(getattr(exir, first.name), {options.given["method"]: captured.model})
        for call in later:
            edge = call.make(getattr(edge, call.name))
    _save(calls)


def _save(calls: list[Call]) -> None:
    """Run the project's `save` up to where it opens the file. It needs no program before that."""
    if calls[-1].name == "save":
        with patches.swapped([(_program, "open", finish)]), suppress(Finished):
            calls[-1].make(exir.ExecutorchProgramManager.save, None)


def _without_weights() -> Iterator[patches.Member]:
    """These would copy the weights, or start `flatc`."""
    yield node_visitor.NodeVisitor, "get_serialized_buffer_index", lambda *_, **__: 0
    yield xnnpack_preprocess, "serialize_xnnpack_binary", lambda *_: b""
    yield _emitter._Emitter, "_tensor_spec_to_evalue", _without_values(_emitter._Emitter._tensor_spec_to_evalue)
    for kind in (Tensor, nn.Parameter):
        yield kind, "__deepcopy__", _sharing(kind.__deepcopy__)


def warm_up() -> None:
    converters.warm_up_with(convert)


class _Lowering:
    def __init__(self, config: Any) -> None:
        self.refused: list[tuple[fx.Node, str | None]] = []
        self.doubt: Doubt | None = None
        self.coverage: Any = None
        self._verifies = config._check_ir_validity
        # The verifier would stop at its first error, and runs again after every pass.
        self._config = replace(config, _check_ir_validity=False)
        self._ops: list[fx.Node] = []

    def lower(self, captured: Captured, method: str, calls: list[Call]) -> None:
        first, args = calls[0], list(calls[0].args)
        args[_CONFIG_AT[first.name]] = self._config
        if first.name != "to_edge":
            args[0] = [self._verify]
        edge = replace(first, args=tuple(args)).make(getattr(exir, first.name), {method: captured.model})
        if first.name == "to_edge":
            self._verify(edge.exported_program(method).graph_module)
        for call in calls:
            edge = call.make(edge.to_backend) if call.name == "to_backend" else edge
        left = {node.meta.get(_PLACE) for node in _calls(edge.exported_program(method).graph_module) if _is_op(node)}
        # A batch norm goes where the op before it does.
        taken = [
            (capture_origins.series_of(node), at not in left)
            for at, node in enumerate(self._ops)
            for _ in range(1 + captured.dropped.pop(converters.call_of(node), 0))
        ]
        self.coverage = pieces.coverage(abridging.unfolded(taken))
        last = next((each for each in calls if each.name == "to_executorch"), Call("to_executorch", (None,), {}))
        config = deferred.resolve(last.args[0]) or exir.ExecutorchBackendConfig()
        config = replace(config, to_out_var_pass=passes.ToOutVarPass(ignore_to_out_var_failure=True))
        replace(last, args=(config, *last.args[1:])).make(edge.to_executorch)

    def blame(self, error: Exception) -> bool:
        nodes = (each for each in converters.at_hand(error) if isinstance(each, fx.Node) and _is_users(each))
        if node := next(nodes, None):
            self.refused.append((node, converters.CRASH))
        return node is not None

    def hooks(self) -> Iterator[patches.Member]:
        for kind in ALL_PARTITIONER_CONFIGS:
            yield kind, "check_constraints", self._passing_over(kind.check_constraints)
        for kind in set(node_visitor._node_visitor_dict.values()):
            yield kind, "define_node", self._passing_over(kind.define_node)
        check = _program._sanity_check_graph_for_non_decomp_ops
        yield _program, check.__name__, self._passing_over(check)
        yield _program, "emit_program", functools.partial(self._emit, _program.emit_program)

    def _passing_over(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                if not self.blame(error):
                    raise
                return False

        return call

    def _verify(self, module: fx.GraphModule) -> PassResult:
        self._ops = [node for node in _calls(module) if _is_op(node)]
        config = replace(self._config, _check_ir_validity=self._verifies)
        check = verifier.EXIREdgeDialectVerifier(config).check_valid_edge_op
        for at, node in enumerate(self._ops):
            node.meta[_PLACE] = at
            try:
                check(node.target)
            except verifier.SpecViolationError:
                self.refused.append((node, None))
        if self._verifies:
            with patches.swapped([(EdgeOpArgValidator, "run_node", self._noting_dtypes(EdgeOpArgValidator.run_node))]):
                verifier._check_tensor_args_matching_op_allowed_dtype(module)
        return PassResult(module, False)

    def _noting_dtypes(self, run_node: Callable[..., Any]) -> Callable[..., Any]:
        def run(validator: Any, node: fx.Node) -> Any:
            result = run_node(validator, node)
            if validator.violating_ops:
                dtypes, _ = validator.violating_ops.popitem()[1]
                names = dict.fromkeys(str(each).removeprefix("torch.") for each in dtypes.values() if each)
                self.refused.append((node, f"it does not take {' with '.join(names)}"))
            return result

        return run

    def _emit(self, emit: Callable[..., Any], programs: dict[str, Any], *rest: Any) -> None:
        for node in (node for each in programs.values() for node in _calls(each.graph_module) if _is_op(node)):
            schema = node.target._schema  # type: ignore[union-attr]
            name = f"{schema.name}.{schema.overload_name}".rstrip(".")
            if name == "aten::convolution.out" and len(node.args[3]) > 2:  # type: ignore[arg-type]
                self.refused.append((node, "its kernel takes no third dimension, so the program would not run"))
            if name in _kernels() or node.target in passes.to_out_var_skiplist:
                continue
            if not any(each.is_out for each in schema.arguments):
                self.refused.append((node, None))
            elif name.startswith("aten::"):
                self.refused.append((node, "its runtime has no kernel for it, so the program would not load"))
            else:
                self.doubt = Doubt("unfollowed", f"whether the runtime is built with {name}")
        if not self.refused and all(_is_writable(spec) for each in programs.values() for spec in each.call_spec):
            emit(programs, *rest)
        raise Finished


@functools.cache
def _kernels() -> set[str]:
    return set(Runtime.get().operator_registry.operator_names)


def _calls(module: fx.GraphModule) -> Iterator[fx.Node]:
    """With those in the branches of a `torch.cond`."""
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            yield from (node for node in each.graph.nodes if node.op == "call_function")


def _is_op(node: fx.Node) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem and hasattr(node.target, "_schema")


def _is_users(node: fx.Node) -> bool:
    """Return whether it is an op, or a wrapper around one of the user's, as an op with side effects gets."""
    return _is_op(node) or (isinstance(node.target, HigherOrderOperator) and bool(capture_origins.stack_of(node)))


def _is_writable(spec: pytree.TreeSpec) -> bool:
    """As the emitter writes the structure of a program's inputs and results."""
    try:
        tree_flatten(pytree.tree_unflatten([0] * spec.num_leaves, spec))[1].to_str()
    except NotImplementedError:
        return False
    return True


def _of_results(captured: Captured) -> list[Refusal]:
    program = captured.model
    if all(map(_is_writable, program.call_spec)):
        return []
    spec, nodes = program.call_spec.out_spec, program.graph.output_node().args[0]
    results = pytree.tree_unflatten(nodes[-spec.num_leaves :], spec)
    named = pytree.tree_leaves(results, lambda each: type(each).__module__ == "torch.return_types")
    found = captured.refusals(
        (each[0], "a model cannot return its named result") for each in named if isinstance(each, tuple)
    )
    reason = "ExecuTorch cannot write the class that holds this model's inputs or results"
    whole = Refusal(None, entry_of(captured.example.model), reason, kind="capture", details={"cause": "container"})
    return [replace(each, details={"named": True, "hint": "Return it as a plain tuple."}) for each in found] or [whole]


def _without_values(emit: Callable[..., Any]) -> Callable[..., Any]:
    def call(emitter: Any, spec: Any, *rest: Any) -> Any:
        return _emitter.EValue(_emitter.make_tensor_value(0, None, spec)) if spec.const else emit(emitter, spec, *rest)

    return call


def _sharing(deep_copy: Callable[..., Any]) -> Callable[..., Any]:
    return lambda tensor, memo: (
        tensor if type(tensor) in (Tensor, nn.Parameter) and is_hollow(tensor) else deep_copy(tensor, memo)
    )
