"""Answers without TVM, from what `scripts/measure_tvm.py` saw the real importer do."""

from __future__ import annotations

import json
import operator
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from forewarn_probe.engine.calls import Example
from forewarn_probe.protocol import Doubt
from forewarn_probe.targets import Answer
from forewarn_probe.targets.common import capture
from forewarn_probe.targets.tvm import graph

PATH = Path(__file__).with_name("table.json")
"""`converters` are all that there are, and `steady` those that never failed. For the others, `takes` has the forms
of call that always converted, and `refuses` those that never did, each with its reason."""


def ask(program: ExportedProgram, custom: Collection[str], example: Example) -> Answer:
    table = json.loads(PATH.read_text(encoding="utf-8"))
    refused: dict[fx.Node, str | None] = {}
    unsure: list[str] = []
    for node in graph.calls(program.graph_module):
        key, call = graph.key(node), form(node)
        if key in custom or key in table["steady"] or call in table["takes"]:
            continue
        if key not in table["converters"] or call in table["refuses"]:
            refused[node] = table["refuses"].get(call)
        elif hasattr(node.target, "namespace"):
            unsure.append(str(capture.refusal(node, example).op).removeprefix("aten::"))
    values = [node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"]
    if not all(isinstance(each, torch.Tensor) and not each.is_complex() for each in values):
        unsure.append("inputs that are not real tensors")
    if any(graph.sizes_in(node) for node in program.graph.nodes):
        unsure.append("dynamic sizes")
    answer = graph.answer(program, refused, example)
    answer.table = f"TVM {table['tvm']}"
    answer.doubt = Doubt("unmeasured", ", ".join(dict.fromkeys(unsure))) if unsure else None
    return answer


def form(node: fx.Node) -> str:
    """A call without its sizes and numbers, such as `index.Tensor(float, [bool])`."""
    named = [f"{name}={_kind(value)}" for name, value in sorted(node.kwargs.items())]
    return f"{graph.key(node)}({', '.join([*map(_kind, node.args), *named, *_details(node)])})"


def _details(node: fx.Node) -> list[str]:
    """The further facts that a common op's converter is known to turn on."""
    args: Any = node.args
    if graph.key(node) == "convolution.default" and any(map(operator.ge, args[7], args[3])):
        return ["padded by a stride or more"]
    if graph.key(node) == "squeeze.dims" and graph.key(args[0]).startswith("_adaptive_avg_pool"):
        return ["after adaptive pooling"]
    return []


def _kind(value: Any) -> str:
    value = value.meta.get("val") if isinstance(value, fx.Node) else value
    if isinstance(value, torch.Tensor):
        kind = "float" if value.is_floating_point() else str(value.dtype).removeprefix("torch.")
        return kind if value.dim() else f"{kind} scalar"
    if isinstance(value, (tuple, list)):
        return f"[{' '.join(dict.fromkeys(map(_kind, value)))}]"
    if value is None or isinstance(value, (bool, str, torch.dtype)):
        return str(value)
    return "number" if isinstance(value, (int, float, torch.SymInt)) else type(value).__name__
