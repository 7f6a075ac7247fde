"""One module or package for each backend. `protocol/targets.py` lists them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from forewarn_probe.protocol import Doubt, Fault, Frame, OpShare, Refusal, Verdict
from forewarn_probe.run import context


@dataclass(frozen=True)
class Options:
    opset: int | None = None
    provider: str = "cpu"
    given: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments of the project's own call, such as `dynamic_shapes` or `fullgraph`."""
    call: Frame | None = None
    """Where that call stands."""
    route: str | None = None
    """The target that the call itself is for."""
    asked: bool = True
    """False where nothing has named the target."""


@dataclass
class Answer:
    """See `Verdict`."""

    opset: int | None = None
    refusals: list[Refusal] = field(default_factory=list)
    failure: Fault | None = None
    doubt: Doubt | None = None
    unavailable: Doubt | None = None
    coverage: OpShare | None = None
    table: str | None = None


from_the_run: list[Verdict] = context.own([])
"""What a target has seen of the run itself, outside any question."""
