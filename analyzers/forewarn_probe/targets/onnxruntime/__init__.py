"""Does the provider have a kernel for every exported node, and can it load here?"""

from __future__ import annotations

import os
from dataclasses import replace

from forewarn_probe.engine.calls import Example
from forewarn_probe.protocol import Doubt, Refusal
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import capture


def ask(example: Example, options: Options) -> Answer:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        with capture.outside_engine():
            from forewarn_probe.targets.onnxruntime import cuda
    except ModuleNotFoundError as error:
        return Answer(unavailable=Doubt("backend-missing", (error.name or "onnxruntime").partition(".")[0]))
    cause = cuda.obstacle() if options.provider == "cuda" else None
    # CUDA has kernels that the CPU lacks, so where it would be used the CPU's answer says nothing.
    answer = _ask_kernels(example, options, on_cpu=options.provider != "cuda" or cause is not None)
    return replace(answer, unavailable=answer.unavailable or Doubt("provider", cause)) if cause else answer


def _ask_kernels(example: Example, options: Options, on_cpu: bool) -> Answer:
    if options.given.get("dynamo") is False:
        return Answer(doubt=Doubt("legacy-graph", ""))
    exported = capture.onnx_model(example, options)
    if isinstance(exported, Answer):
        return exported
    if not on_cpu:
        return Answer(exported.opset, doubt=Doubt("gpu-kernels", "the CUDA provider's kernels"))
    with capture.outside_engine():
        from forewarn_probe.targets.onnxruntime import kernels

        gaps, trouble = kernels.missing(exported.model, options.given.get("optimize", True))
    refusals: dict[object, Refusal] = {}
    for gap in gaps:
        source = exported.source_of(gap.node) if gap.node is not None else None
        found = capture.refusal(source, example, None) if source else None
        if found and found.stack:
            details = {"node": gap.op, "dtypes": gap.dtypes}
            # One call may become many nodes.
            refusals.setdefault(
                (found.op, *(each.span for each in found.stack)),
                replace(found, kind="kernel", details=details, count=1),
            )
        else:
            trouble = trouble or f"no kernel for a `{gap.op}` that has no place in the source"
    return Answer(exported.opset, list(refusals.values()), doubt=Doubt("backend", trouble) if trouble else None)
