"""One module a backend. Each has `ask(example, opset) -> Answer`, and is imported only when its target runs."""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field

from forewarn_probe.protocol import Doubt, Fault, Refusal


@dataclass
class Answer:
    opset: int | None = None
    refusals: list[Refusal] = field(default_factory=list)
    failure: Fault | None = None
    doubt: Doubt | None = None


def backend(target: str) -> object:
    return importlib.import_module(f"{__name__}.{target.replace('-', '_')}")
