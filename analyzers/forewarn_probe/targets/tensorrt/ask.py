"""Which ops does Torch-TensorRT leave to PyTorch?"""

from __future__ import annotations

import importlib.util
import operator
import re
from dataclasses import replace
from typing import Any

from torch import fx

from forewarn_probe.engine.calls import Example
from forewarn_probe.protocol import Doubt, Refusal
from forewarn_probe.run.places import sources
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import capture, pieces
from forewarn_probe.targets.common.tracing import entry_of
from forewarn_probe.targets.tensorrt import graphs, table, vendor
from forewarn_probe.targets.tensorrt.graphs import Judged, RefusedNode, Undecided

_MIN_BLOCK_SIZE = 5
_REGISTRATION = re.compile(r"tensorrt_converter\(\s*(?:key=)?(?:torch\.)?(?:ops\.)?([\w.]+)")
_OTHER_FRONT_ENDS = {"ts": "TorchScript", "torchscript": "TorchScript", "fx": "FX"}


def ask(example: Example, options: Options) -> Answer:
    settings = {**options.given, **(options.given.get("options") or {})}
    if front_end := _OTHER_FRONT_ENDS.get(settings.get("ir", "")):
        return Answer(doubt=Doubt("front-end", front_end))
    with capture.outside_engine():
        installed = importlib.util.find_spec("torch_tensorrt") is not None and vendor.loads()
    if not (installed or table.covers(settings)):
        return Answer(unavailable=Doubt("backend-missing", "torch-tensorrt"))
    program = capture.program(example, options)
    if isinstance(program, Answer):
        if "backend" in settings and program.refusals:
            # `torch.compile` breaks the graph where an export gives up.
            return Answer(doubt=Doubt("backend", program.refusals[0].reason or "a graph break"))
        return program
    with capture.outside_engine():
        judged = (vendor.judge if installed else table.judge)(program, settings)
    return _answer(judged, settings, example, options)


def _answer(judged: Judged, settings: dict[str, Any], example: Example, options: Options) -> Answer:
    sent = {str(op).removeprefix("torch.ops.") for op in settings.get("torch_executed_ops") or ()}
    whole = bool(settings.get("require_full_compilation"))
    refusals: dict[object, Refusal] = {}
    unknown: dict[str, Undecided] = {}
    for node, ruling in judged.rulings.items():
        if ruling is None or node.target is operator.getitem or _names(node) & sent:
            continue
        if _has_own_converter(node):
            ruling = Undecided()
        if isinstance(ruling, RefusedNode):
            refusal = replace(capture.refusal(node, example), reason=ruling.reason, falls_back=not whole)
            # One call of the user's may have become several nodes.
            refusals.setdefault((refusal.op, str(node.meta.get("custom") or id(node))), refusal)
        else:
            unknown.setdefault((capture.refusal(node, example).op or "").removeprefix("aten::"), ruling)

    ops = graphs.ops_of(judged.module)
    able = {node: judged.rulings[node] is None and str(node.target) not in sent for node in ops}
    least = settings.get("min_block_size", _MIN_BLOCK_SIZE)
    # Too few ops in all are left alone even where the whole model was asked for.
    least_block = 1 if not judged.counted or (whole and sum(able.values()) >= least) else least
    blocks = graphs.blocks(able)
    taken = [able[block[0]] and len(block) >= least_block for block in blocks for _ in block]
    if not any(taken) and not unknown:
        longest = max((len(block) for block in blocks if able[block[0]]), default=0)
        details = {"ops": len(ops), "longest": longest, "min_block_size": least}
        stack = [options.call] if options.call else entry_of(example.model)
        refusals["nothing"] = Refusal(None, stack, None, kind="nothing", details=details, falls_back=True)
    return Answer(
        refusals=list(refusals.values()), doubt=_doubt(unknown), coverage=pieces.coverage(taken), table=judged.table
    )


def _has_own_converter(node: fx.Node) -> bool:
    """A check runs no registration of the project's, so the text has to tell."""
    registered = (name for text in sources.values() for name in _REGISTRATION.findall(text))
    return not _names(node).isdisjoint(registered)


def _names(node: fx.Node) -> set[str]:
    """The ways in which `torch_executed_ops` may show that the user knows of this op."""
    overloads = {str(node.target), str(node.meta.get("original_aten"))}
    return overloads | {name.rpartition(".")[0] for name in overloads}


def _doubt(unknown: dict[str, Undecided]) -> Doubt | None:
    if not unknown:
        return None
    crash = next(iter(unknown.values())).crash
    names = ", ".join(unknown)
    return Doubt("backend", f"{crash} on {names}") if crash else Doubt("unmeasured", names)
