"""The graph that TVM's importer is given, and a verdict on its nodes in the user's terms."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from forewarn_probe.engine.calls import Example
from forewarn_probe.protocol import Refusal
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import capture, pieces


def decomposed(program: ExportedProgram, options: Options) -> ExportedProgram:
    """After the project's own decompositions, and then those of `from_exported_program`."""
    result = program
    for table in options.given.get("decompositions", ()):
        result = result.run_decompositions(table)
    held = [*program.state_dict.values(), *program.constants.values()]
    sparse = any(getattr(each, "layout", torch.strided) != torch.strided for each in held)
    if options.given.get("run_ep_decomposition", True) and not sparse:
        result = result.run_decompositions()
    if result is not program:
        _trace_views_back(result, program)
    return result


def _trace_views_back(result: ExportedProgram, program: ExportedProgram) -> None:
    """A view of a tensor that changes in place is made anew, with no note of where it came from."""

    def spelling(node: fx.Node) -> tuple[object, str]:
        return node.target, str(fx.map_arg(node.args, lambda _: None))

    written = {spelling(node): node.meta for node in calls(program.graph_module)}
    for node in calls(result.graph_module):
        if "custom" not in node.meta and (meta := written.get(spelling(node))):
            node.meta.update({name: meta[name] for name in ("custom", "nn_module_stack") if name in meta})


def calls(module: Any) -> Iterator[fx.Node]:
    """In the order that they run, with those in the branches of a `torch.cond`."""
    for node in module.graph.nodes:
        if node.op == "call_function":
            yield node
            for branch in node.args[1:3] if key(node) == "cond" else ():
                yield from calls(getattr(module, branch.target))


def key(node: fx.Node) -> str:
    """What the importer looks a converter up by, such as `sum.dim_IntList`."""
    return str(getattr(node.target, "__name__", node.target))


def sizes_in(node: fx.Node) -> list[torch.SymInt]:
    """The dynamic sizes in a node's value."""
    values = tree_leaves(node.meta.get("val"))
    sizes = [size for each in values for size in (each.shape if isinstance(each, torch.Tensor) else [each])]
    return [size for size in sizes if isinstance(size, torch.SymInt) and size.node.expr.free_symbols]


def is_dynamic(node: fx.Node) -> bool:
    return any(sizes_in(each) for each in (node, *node.all_input_nodes))


def answer(program: ExportedProgram, refused: Mapping[fx.Node, str | None], example: Example) -> Answer:
    """One refusal for each call of the user's, however many of its parts are refused."""
    found: dict[object, Refusal] = {}
    for node, reason in refused.items():
        origin = repr(node.meta.get("custom") or id(node))
        if origin not in found or (reason is None and found[origin].reason):
            found[origin] = capture.refusal(node, example, reason)
    ops = [node for node in calls(program.graph_module) if node in refused or _computes(node)]
    return Answer(refusals=list(found.values()), coverage=pieces.coverage([node not in refused for node in ops]))


def _computes(node: fx.Node) -> bool:
    values = tree_leaves(node.meta.get("val"))
    return node.target is not operator.getitem and any(isinstance(each, torch.Tensor) for each in values)
