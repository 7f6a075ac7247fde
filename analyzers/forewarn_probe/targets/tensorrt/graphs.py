"""Work on a lowered graph that is the same whether the package or its table gives the verdict."""

from __future__ import annotations

import operator
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Union

import torch
from torch import fx


@dataclass(frozen=True)
class RefusedNode:
    reason: str | None = None


@dataclass(frozen=True)
class Undecided:
    crash: str | None = None
    """The class of the error that Torch-TensorRT raised."""


Ruling = Union[RefusedNode, Undecided, None]
"""None for an op that TensorRT takes."""

BY_ARGUMENTS = RefusedNode("its converter refuses these arguments")
BY_DYNAMIC_SHAPES = RefusedNode("its converter takes no dynamic shapes")
BY_COMPLEX_NUMBERS = RefusedNode("its converter takes no complex numbers")


@dataclass
class Judged:
    module: fx.GraphModule
    rulings: dict[fx.Node, Ruling]
    """For each op, those in the branches of a `torch.cond` too."""
    table: str | None = None
    counted: bool = True
    """False where Torch-TensorRT's own graph may have more ops, so that no block is known to be too small."""


def ops_of(module: fx.GraphModule) -> list[fx.Node]:
    return [node for node in module.graph.nodes if node.op == "call_function"]


def with_branches(module: fx.GraphModule) -> list[fx.GraphModule]:
    return [each for each in module.modules() if isinstance(each, fx.GraphModule)]


def values_at(node: fx.Node) -> list[Any]:
    """What it takes and gives."""
    values = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    return [part for value in values for part in (value if isinstance(value, (list, tuple)) else [value])]


def is_complex(node: fx.Node) -> bool:
    return any(isinstance(value, torch.Tensor) and value.is_complex() for value in values_at(node))


def gives_first_only(node: fx.Node) -> bool:
    return [user.args[1] if user.target is operator.getitem else None for user in node.users] == [0]


def fold_constants(module: fx.GraphModule, _settings: object = None) -> fx.GraphModule:
    """Drop what does not depend on the inputs, as Torch-TensorRT does, but without reading a weight."""
    constant = {node for node in module.graph.nodes if node.op == "get_attr"}
    for node in ops_of(module):
        if not constant.issuperset(node.all_input_nodes) or _stays(node.target):
            continue
        constant.add(node)
        if isinstance(value := node.meta.get("val"), torch.Tensor):
            shape = [size if isinstance(size, int) else 1 for size in value.shape]
            name = f"_folded_{node.name}"
            module.register_buffer(name, torch.zeros((), dtype=value.dtype).expand(shape))
            node.op, node.target, node.args, node.kwargs = "get_attr", name, (), {}
    module.graph.eliminate_dead_code()
    return module


def _stays(op: Any) -> bool:
    random = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
    return random or getattr(op, "namespace", "") in ("higher_order", "tensorrt")


def blocks(taken: dict[fx.Node, bool]) -> list[list[fx.Node]]:
    """As the default partitioner cuts them: each side in turn runs all that it can, and PyTorch starts."""
    turns: dict[fx.Node, int] = {}
    found: defaultdict[int, list[fx.Node]] = defaultdict(list)
    for node, on_tensorrt in taken.items():
        earliest = max((turns.get(each, 0) for each in node.all_input_nodes), default=0)
        turns[node] = earliest + (earliest % 2 != on_tensorrt)
        found[turns[node]].append(node)
    return [found[turn] for turn in sorted(found)]
