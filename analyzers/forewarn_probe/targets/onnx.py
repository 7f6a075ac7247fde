"""Which ops does `torch.onnx.export(dynamo=True)` refuse?"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from forewarn_probe.engine.calls import Example
from forewarn_probe.protocol import Doubt, Refusal
from forewarn_probe.run import doubts
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import capture


def ask(example: Example, options: Options) -> Answer:
    result = capture.onnx_model(example, options)
    if isinstance(result, Answer):
        return replace(result, refusals=_with_alternative(result.refusals, example, options))
    if options.opset and result.opset != options.opset:
        return Answer(
            result.opset, result.frozen, unavailable=Doubt("other-opset", f"opset {result.opset}, not {options.opset}")
        )
    return Answer(result.opset, result.frozen)


def _with_alternative(refusals: list[Refusal], example: Example, options: Options) -> list[Refusal]:
    """Mark the ops that the legacy exporter converts."""
    if any(each.kind == "op" for each in refusals):
        # Its failure costs only a hint.
        with suppress(Exception, doubts.Unavailable), doubts.ledger():
            from forewarn_probe.targets import onnx_legacy

            other = onnx_legacy.ask(example, options)
            if not (other.doubt or other.failure) and all(each.stack for each in other.refusals):
                refused = {_line(each) for each in other.refusals}
                return [
                    each if _line(each) in refused else replace(each, details={"legacy": True}) for each in refusals
                ]
    return refusals


def _line(refusal: Refusal) -> object:
    return tuple((frame.span.path, frame.span.line) for frame in refusal.stack[:1])
