"""Does `torch.export.export` capture it?"""

from __future__ import annotations

from forewarn_probe.engine.calls import Example
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import capture


def ask(example: Example, options: Options) -> Answer:
    program = capture.program(example, options)
    return program if isinstance(program, Answer) else Answer()
