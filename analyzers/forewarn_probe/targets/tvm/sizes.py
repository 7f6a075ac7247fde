"""Finds the sizes that TVM's VMShapeLower pass cannot compute from a function's inputs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import tvm
from torch.export import ExportedProgram
from tvm import relax

from forewarn_probe.engine import export_requests
from forewarn_probe.engine.calls import Example
from forewarn_probe.protocol import Doubt, Frame, Refusal
from forewarn_probe.targets import Options
from forewarn_probe.targets.common import capture, capture_sizes, failures
from forewarn_probe.targets.tvm import graph
from forewarn_probe.targets.tvm.importer import ImportedGraph, RelaxFunction, dimensions

_NOT_COMPUTED = re.compile(r"PrimExpr (.+?) (?:is not computed|in function \S+ has not been computed)")


def unresolved(
    result: ImportedGraph, program: ExportedProgram, example: Example, options: Options
) -> tuple[list[Refusal], Doubt | None]:
    if not any(graph.sizes_in(node) for function in result.functions for node in function.module.graph.nodes):
        return [], None
    names = capture_sizes.SymbolNames(program, options.given.get("dynamic_shapes"))
    found: dict[object, Refusal] = {}
    for function in result.functions:
        for size in _not_given(function):
            if function.cond:
                stack, cause = capture.refusal(function.cond, example).stack, "branch"
            else:
                stack, cause = names.declared(size) or ([options.call] if options.call else []), "input"
            refusal = _refusal(size, stack, cause, _name(function, example), names)
            found.setdefault((function.cond, str(size)), refusal)
    if found or result.module is None:
        return list(found.values()), None
    try:
        with tvm.target.Target("llvm"):
            relax.get_pipeline("default_build")(result.module)
    except Exception as error:
        blamed = _made_within(not_computed(error) or "", program, example, names)
        return ([blamed], None) if blamed else ([], failures.doubt_about(error))
    return [], None


def not_computed(error: Exception) -> str | None:
    """The size that the pass stopped at, in TVM's spelling, if that is what the error says."""
    match = _NOT_COMPUTED.search(str(error))
    return match[1] if match else None


def _not_given(function: RelaxFunction) -> Iterator[Any]:
    """The pass stops at its first fault and needs a whole function, so each input size gets one of its own."""
    pairs = [pair for node, variable in function.inputs.items() for pair in dimensions(node, variable)]
    plain = [ours for _, ours in pairs if tvm.ir.is_prim_var(ours)]
    for size, ours in pairs:
        if not tvm.ir.is_prim_var(ours) and not isinstance(ours, tvm.tirx.IntImm):
            builder = relax.BlockBuilder()
            with builder.function("main", [relax.Var("sizes", relax.TensorType([*plain, ours], "float32"))]):
                builder.emit_func_output(relax.Tuple([]))
            try:
                relax.transform.VMShapeLower()(builder.get())
            except tvm.error.InternalError as error:
                if not not_computed(error):
                    raise
                yield size


def _made_within(
    text: str, program: ExportedProgram, example: Example, names: capture_sizes.SymbolNames
) -> Refusal | None:
    """Blames the first op whose result has a size with the symbols in `text`."""
    symbols = set(re.findall(r"\b[su]\d+\b", text))
    for node in graph.calls(program.graph_module):
        for size in graph.sizes_in(node):
            if symbols == set(map(str, size.node.expr.free_symbols)):
                stack = capture.refusal(node, example).stack
                return _refusal(size, stack, "within", stack[0].function, names) if stack else None
    return None


def _refusal(size: Any, stack: list[Frame], cause: str, function: str, names: capture_sizes.SymbolNames) -> Refusal:
    details = {"cause": cause, "size": names.spelt(size), "roots": names.roots(size), "function": function}
    return Refusal(None, stack, None, kind="size", details=details)


def _name(function: RelaxFunction, example: Example) -> str:
    if function.cond:
        stacks = (capture.stack_of(node) for node in graph.calls(function.module))
        return next((stack[0].function for stack in stacks if stack), "<lambda>")
    model = example.model
    return (
        model.function.__name__
        if isinstance(model, export_requests.FunctionModule)
        else f"{type(model).__name__}.forward"
    )
