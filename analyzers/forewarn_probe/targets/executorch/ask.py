"""Which ops keep a model from being lowered to ExecuTorch and loaded, and how much of it does XNNPACK take?"""

from __future__ import annotations

from forewarn_probe.engine.calls import Example
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import converters, loading
from forewarn_probe.targets.common.exports import EXPORT


def ask(example: Example, options: Options) -> Answer:
    lowering = loading.backend("executorch.lowering", "executorch")
    if isinstance(lowering, Answer):
        return lowering
    return converters.converted(example, options, options.given.get("route", EXPORT), lowering)
