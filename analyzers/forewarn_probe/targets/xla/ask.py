"""What falls back to the CPU on PyTorch/XLA, and what makes it compile again? Like XLA, this follows an eager run."""

from __future__ import annotations

import ast

from torch import nn

from forewarn_probe.diagnosis import faults
from forewarn_probe.engine.calls import Example
from forewarn_probe.protocol import Doubt, Frame, Refusal
from forewarn_probe.run import syntax
from forewarn_probe.run.places import span_of
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import eager, failures, pieces
from forewarn_probe.targets.xla import syncs, table
from forewarn_probe.targets.xla.fallbacks import Fallback, judge
from forewarn_probe.targets.xla.watch import Call, Watch

# The table describes forward passes.
_BACKWARD = ("backward", "grad")


def ask(example: Example, options: Options) -> Answer:
    run = _Run(example.model)
    doubt = None
    try:
        with Watch(run.note).watching():
            eager.run_on("xla", example)
    except Exception as error:
        doubt = faults.excuse(error) or failures.doubt_about(error)
    coverage = None if doubt else pieces.coverage(run.taken)
    doubt = doubt or (Doubt("unmeasured", ", ".join(run.unmeasured)) if run.unmeasured else None)
    return Answer(refusals=run.refusals, doubt=doubt, coverage=coverage, table=table.VERSION)


class _Run:
    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.refusals: list[Refusal] = []
        self.taken: list[bool] = []
        self.unmeasured: dict[str, None] = {}

    def note(self, call: Call) -> None:
        if call.name in _BACKWARD:
            return
        fallback, unmeasured = judge(call)
        cause = syncs.cause(call)
        self.unmeasured.update(dict.fromkeys(unmeasured))
        if call.steps or cause:
            self.taken.append(not fallback and not cause)
        if fallback or cause:
            self._refuse(fallback, cause)

    def _refuse(self, fallback: Fallback | None, cause: str | None) -> None:
        stack, layer = eager.here(self.model)
        if fallback:
            self.refusals.append(Refusal(fallback.op, stack, fallback.reason, layer=layer, falls_back=True))
        if cause:
            stack = [_at_test(stack[0]), *stack[1:]] if cause == "branch" and stack else stack
            details = {"cause": cause, "library": syncs.is_in_library()}
            self.refusals.append(Refusal(None, stack, None, layer=layer, kind="recompiles", details=details))


def _at_test(frame: Frame) -> Frame:
    """Python places the test of a branch on the whole statement."""
    node = syntax.node_at(frame.span)
    if isinstance(node, (ast.If, ast.While, ast.IfExp, ast.Assert)):
        return Frame(span_of(frame.span.path, node.test), frame.function)
    return frame
