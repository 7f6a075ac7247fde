"""One module a backend. Each has `ask(example, options) -> Answer`, and is imported only when its target runs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from forewarn_probe.protocol import Coverage, Doubt, Fault, Frame, Refusal


@dataclass(frozen=True)
class Options:
    opset: int | None = None
    provider: str = "cpu"
    given: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments of the project's own call, such as `dynamic_shapes` or `fullgraph`."""
    call: Frame | None = None
    """Where that call stands."""


@dataclass
class Answer:
    """See `Verdict`."""

    opset: int | None = None
    refusals: list[Refusal] = field(default_factory=list)
    failure: Fault | None = None
    doubt: Doubt | None = None
    unavailable: Doubt | None = None
    coverage: Coverage | None = None
    table: str | None = None
