"""The verdict without Torch-TensorRT, from what `scripts/measure_tensorrt.py` read out of it."""

from __future__ import annotations

import functools
import json
import operator
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._decomp import decomposition_table
from torch.export import ExportedProgram

from forewarn_probe.targets.tensorrt import arguments, graphs
from forewarn_probe.targets.tensorrt.graphs import Judged, RefusedNode, Ruling, Undecided

PATH = Path(__file__).with_name("table.json")
_ONE_FOR_ONE = ("aten.view.default", "aten._unsafe_view.default")


def covers(settings: dict[str, Any]) -> bool:
    """It was measured with the default lowering. Before torch 2.6, an export cannot keep an op whole."""
    other = settings.get("enable_experimental_decompositions") or settings.get("decompose_attention")
    return not other and hasattr(torch.export, "default_decompositions")


def judge(program: ExportedProgram, settings: dict[str, Any]) -> Judged:
    table = _table()
    composite = {op: each for op, each in torch.export.default_decompositions().items() if is_composite(op)}
    decompositions = {op: each for op, each in composite.items() if str(op) not in table["kept"]}
    decompositions.update((op, each) for op, each in decomposition_table.items() if str(op) in table["decomposed"])
    module: Any = program.run_decompositions(decompositions).module()
    rulings: dict[fx.Node, Ruling] = {}
    for each in graphs.with_branches(module):
        _tidy(graphs.fold_constants(each))
        for node in graphs.ops_of(each):
            # A part of a result goes where the op goes.
            is_part = node.target is operator.getitem
            rulings[node] = rulings.get(node.all_input_nodes[0]) if is_part else _rule(node, settings)
    counted = all(str(node.target) in _ONE_FOR_ONE or str(node.target) not in table["rewritten"] for node in rulings)
    return Judged(module, rulings, table["measured"], counted)


def is_composite(op: Any) -> bool:
    return bool(op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd))


@functools.cache
def _table() -> dict[str, Any]:
    table = json.loads(PATH.read_text(encoding="utf-8"))
    return {key: set(value) if isinstance(value, list) else value for key, value in table.items()}


def _tidy(module: fx.GraphModule) -> None:
    """Torch-TensorRT drops assertions and whatever else nothing uses, and the indices of a pool."""
    for node in reversed(module.graph.nodes):
        name = str(node.target)
        if node.op.startswith("call_") and not node.users:
            module.graph.erase_node(node)
        elif name.startswith("aten.max_pool") and "_with_indices" in name and graphs.gives_first_only(node):
            node.target = getattr(torch.ops.aten, name.split(".")[1].removesuffix("_with_indices")).default
            [part] = node.users
            part.replace_all_uses_with(node)
            module.graph.erase_node(part)


def _rule(node: fx.Node, settings: dict[str, Any]) -> Ruling:
    table, name = _table(), str(node.target)
    if graphs.is_complex(node):
        # Torch-TensorRT rewrites much of complex arithmetic with real numbers, but no transform.
        return RefusedNode() if name.startswith("aten._fft_") else Undecided()
    if name in table["refused"]:
        return RefusedNode()
    if name in table["static"] and arguments.is_dynamic(node) and not settings.get("assume_dynamic_shape_support"):
        return graphs.BY_DYNAMIC_SHAPES
    if name in table["conditional"] or name in table["rewritten"]:
        return arguments.rule(node)
    return None if name in table["converted"] else Undecided()
