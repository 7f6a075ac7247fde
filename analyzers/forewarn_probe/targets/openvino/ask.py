"""Which ops does `ov.convert_model` refuse?"""

from __future__ import annotations

from forewarn_probe.engine.calls import Example
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import converters, loading
from forewarn_probe.targets.common.exports import TRACE


def ask(example: Example, options: Options) -> Answer:
    conversion = loading.backend("openvino.conversion", "openvino")
    if isinstance(conversion, Answer):
        return conversion
    with conversion.FunctionsPatcher():
        return converters.by_route(example, conversion.for_export(example, options), TRACE, conversion)
