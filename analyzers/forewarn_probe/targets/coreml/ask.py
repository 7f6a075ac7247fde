"""Which ops does `ct.convert` refuse?"""

from __future__ import annotations

from forewarn_probe.engine.calls import Example
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import converters, loading
from forewarn_probe.targets.common.exports import EXPORT, TRACE


def ask(example: Example, options: Options) -> Answer:
    conversion = loading.backend("coreml.conversion", "coremltools")
    if isinstance(conversion, Answer):
        return conversion
    route = TRACE if options.route == TRACE else EXPORT
    return converters.by_route(example, options, route, conversion)
