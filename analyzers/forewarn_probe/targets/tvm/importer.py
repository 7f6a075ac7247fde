"""Runs TVM's own importer with no weights, and takes it past each op that it refuses."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
import tvm
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from tvm import relax
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

from forewarn_probe.protocol import Doubt
from forewarn_probe.targets.common import failures
from forewarn_probe.targets.tvm import graph

_LONGEST_REASON = 90
_CHECK = re.compile(r"^Check failed: .*?(?:\) ?:|is false:) *")
_INTERNAL = re.compile(r"\b[TR]\.|\bs\d+\b|null pointer|[{}<>`]|Check failed|argument #|\(\)|NoneType")


@dataclass
class RelaxFunction:
    """One Relax function: the model's `forward`, or a branch of a `torch.cond`."""

    module: fx.GraphModule
    inputs: dict[fx.Node, Any]
    cond: fx.Node | None


@dataclass
class ImportedGraph:
    refused: dict[fx.Node, str | None] = field(default_factory=dict)
    converted: list[fx.Node] = field(default_factory=list)
    functions: list[RelaxFunction] = field(default_factory=list)
    module: Any = None
    """The Relax module, if it holds no stand-in."""
    doubt: Doubt | None = None


def is_known_version() -> bool:
    return hasattr(ExportedProgramImporter, "_translate_fx_graph") and hasattr(relax, "TensorType")


def converters() -> list[str]:
    return sorted(ExportedProgramImporter().convert_map)


def convert(program: ExportedProgram, custom: Collection[str] = ()) -> ImportedGraph:
    """`custom` names the ops that the project converts itself."""
    importer = _Importer(program, custom)
    # The importer copies every tensor that it finds here. Left unbound, each stays a parameter of `main`.
    weightless = SimpleNamespace(
        graph=program.graph, graph_module=program.graph_module, graph_signature=program.graph_signature,
        constants={}, named_buffers=tuple, named_parameters=tuple,
    )  # fmt: skip
    result = importer.result
    try:
        module = importer.from_exported_program(weightless, False, False, False, None)
        result.module = module if importer.is_whole else None
    except Exception as error:
        result.doubt = failures.doubt_about(error)
    return result


class _Importer(ExportedProgramImporter):  # type: ignore[misc]
    def __init__(self, program: ExportedProgram, custom: Collection[str]) -> None:
        super().__init__()
        self.result = ImportedGraph()
        self.is_whole = True
        self._program, self._custom = program, custom
        self._conds: list[fx.Node] = []
        # Values that Relax has no exact type for. What takes one is not asked: it would fail for the wrong reason.
        self._untyped: set[fx.Node] = set()
        self._real: dict[str, Callable[[fx.Node], Any]] = dict(self.convert_map)  # type: ignore[has-type]
        self.convert_map = {graph.key(node): self._convert for node in graph.calls(program.graph_module)}

    def create_input_vars(self, _: object) -> Any:
        """Leaves out the inputs that TVM cannot declare, so that the ops are still asked."""
        program, specs = self._program, []
        for spec, node in zip(program.graph_signature.input_specs, program.graph.nodes):
            value = node.meta.get("val")
            if spec.kind != InputKind.TOKEN and self._dtype(value):
                specs.append(spec)
                continue
            self.is_whole = False
            self._untyped.add(node)
            # A token stands for an op with an effect, which is refused in its own place.
            if spec.kind != InputKind.TOKEN:
                kind = getattr(value, "dtype", type(value).__name__)
                self.result.doubt = Doubt("backend", f"the input {spec.target or node.name}, of type {kind}")
        names = ("graph", "range_constraints", "named_buffers", "tensor_constants", "state_dict")
        kept = {name: getattr(program, name) for name in names}
        return super().create_input_vars(SimpleNamespace(**kept, graph_signature=SimpleNamespace(input_specs=specs)))

    def _translate_fx_graph(self, module: Any, nodes: Any, variables: dict[str, Any], *rest: Any) -> Any:
        cond = self._conds[-1] if self._conds else None
        inputs = [node for node in nodes if node.op == "placeholder"]
        for node, operand in zip(inputs, cond.args[3] if cond else inputs):  # type: ignore[arg-type]
            if operand in self._untyped:
                self._untyped.add(node)
                self.env[node] = self._opaque(relax.AnyType())
        typed = {node: variables.get(node.name, self.env.get(node)) for node in inputs if node not in self._untyped}
        self.result.functions.append(RelaxFunction(module, typed, cond))
        return super()._translate_fx_graph(module, nodes, variables, *rest)

    def _convert(self, node: fx.Node) -> Any:
        key = graph.key(node)
        blind = not self._untyped.isdisjoint(node.all_input_nodes)
        if key in self._custom:
            return self._stand_in(node)
        if key not in self._real:
            # Sums and checks on the size of a refused op's result go when that op does.
            if not blind or hasattr(node.target, "namespace"):
                self.result.refused[node] = None
            return self._stand_in(node)
        if blind and key != "cond":
            return self._stand_in(node)
        before = len(self._untyped)
        try:
            value = self._real[key](node)
        except MemoryError:
            raise
        except Exception as error:
            if not blind and len(self._untyped) == before:
                self.result.refused[node] = _reason(error, node)
            return self._stand_in(node)
        self.result.converted.append(node)
        # A branch may have returned a value with no type.
        return value if len(self._untyped) == before else self._stand_in(node)

    def _cond(self, node: fx.Node) -> Any:
        self._conds.append(node)
        try:
            return super()._cond(node)
        finally:
            self._conds.pop()

    def _stand_in(self, node: fx.Node) -> Any:
        """A value of the type that torch gives the node."""
        self.is_whole = False
        known: dict[str, Any] = {}
        for each in set(node.all_input_nodes) - self._untyped:
            known.update((str(size), ours) for size, ours in dimensions(each, self.env[each]))
        if (kind := self._type(node.meta.get("val"), known)) is None:
            self._untyped.add(node)
        return self._opaque(relax.AnyType() if kind is None else kind)

    def _opaque(self, kind: Any) -> Any:
        return self.block_builder.emit(relax.call_pure_packed("stand_in", ty_args=kind))

    def _type(self, value: Any, known: dict[str, Any]) -> Any:
        if isinstance(value, (tuple, list)):
            parts = [self._type(each, known) for each in value]
            return None if any(each is None for each in parts) else relax.TupleType(parts)
        if not (dtype := self._dtype(value)):
            return None
        shape = [int(str(size)) if str(size).isdigit() else known.get(str(size)) for size in value.shape]
        return None if any(each is None for each in shape) else relax.TensorType(shape, dtype)

    def _dtype(self, value: Any) -> str | None:
        try:
            return str(self._convert_data_type(value.dtype)) if isinstance(value, torch.Tensor) else None
        except NotImplementedError:
            return None


def dimensions(node: fx.Node, variable: Any) -> list[tuple[Any, Any]]:
    """Each dimension of a tensor, as torch has it and as Relax has it."""
    shape = getattr(getattr(variable, "ty", None), "shape", None)
    value = node.meta.get("val")
    if isinstance(value, torch.Tensor) and isinstance(shape, relax.ShapeExpr) and len(shape) == value.dim():
        return list(zip(value.shape, shape))
    return []


def _reason(error: Exception, node: fx.Node) -> str:
    """TVM's first sentence, where it was written for a user."""
    masks = (getattr(each.meta.get("val"), "dtype", None) == torch.bool for each in node.all_input_nodes[1:])
    if graph.key(node).startswith("index") and any(masks) and "integer dtype" in str(error):
        return "it takes no boolean mask as an index"
    text = re.split(r"\.\s|\n|, but | However", _CHECK.sub("", str(error).strip()))[0].rstrip(". ")
    deliberate = isinstance(
        error, (AssertionError, NotImplementedError, TypeError, ValueError, tvm.error.InternalError)
    )
    if deliberate and " " in text and len(text) <= _LONGEST_REASON and not _INTERNAL.search(text):
        return re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", text).lower()
    return "its converter fails on " + ("a dynamic size" if graph.is_dynamic(node) else "these arguments")
