"""What a target said of a model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from forewarn_probe.protocol.doubts import Doubt
from forewarn_probe.protocol.faults import Fault
from forewarn_probe.protocol.messages import Message
from forewarn_probe.protocol.places import Frame, Layer

RefusalKind = Literal["op", "capture", "break", "kernel", "nothing", "recompiles", "script", "frozen", "size"]


@dataclass(frozen=True)
class Refusal(Message):
    """Something at one place that a target cannot take."""

    op: str | None
    stack: list[Frame]
    reason: str | None
    """None where it has no conversion at all."""
    since: int | None = None
    """The first opset that has one."""
    layer: Layer | None = None
    kind: RefusalKind = "op"
    details: dict[str, Any] = field(default_factory=dict)
    falls_back: bool = False
    """Whether the model still runs, with this op left to PyTorch or the CPU."""
    count: int = 1
    """More than 1 where it stands for the same op in repeated blocks."""


@dataclass(frozen=True)
class OpShare(Message):
    """How much of a model a target takes."""

    ops: int
    taken: int
    pieces: int
    """How many runs of ops the graph falls into, those that the target leaves included."""


@dataclass(frozen=True)
class Verdict(Message):
    """What one target said of one example."""

    model: str
    target: str
    asked: bool
    """False where nothing named the target, and it ran by default."""
    opset: int | None = None
    refusals: list[Refusal] = field(default_factory=list)
    failure: Fault | None = None
    """Why the model could not be captured."""
    doubt: Doubt | None = None
    """Why the answer is unknown."""
    unavailable: Doubt | None = None
    """The backend or provider that is missing. `rules/target_unavailable.py` lists the kinds."""
    coverage: OpShare | None = None
    table: str | None = None
    """The package and version whose measured table gave the answer, where the package itself was not asked."""
    guessed: bool = False
    """Whether the example was inferred, so that a refusal which depends on sizes may not hold for the real ones."""
