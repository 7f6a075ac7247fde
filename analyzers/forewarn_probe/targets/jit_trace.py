"""Does `torch.jit.trace` work?"""

from __future__ import annotations

import torch

from forewarn_probe.engine.calls import Example
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.tracing import Bound, unanswered


def ask(example: Example, options: Options) -> Answer:
    bound = Bound(example)
    try:
        # The check would compare values, which are stand-ins.
        torch.jit.trace(bound, bound.inputs(), check_trace=False, strict=False)
    except BaseException as error:
        return unanswered(error, example)
    return Answer()
