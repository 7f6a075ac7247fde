"""Places in the user's code, and the layers and sizes that come from them."""

from __future__ import annotations

from dataclasses import dataclass, field

from forewarn_probe.protocol.messages import Message


@dataclass(frozen=True)
class Span(Message):
    """Lines start at 1. Columns count UTF-8 bytes from 0, and are None before Python 3.11."""

    path: str
    line: int
    column: int | None = None
    end_line: int | None = None
    end_column: int | None = None


@dataclass(frozen=True)
class Frame(Message):
    span: Span
    function: str
    """Its qualified name, as `Net.forward`."""
    numbers: dict[str, int] = field(default_factory=dict)
    """The integers in scope, by the name that the code would use: `width`, `self.width`, `config.width`."""


@dataclass(frozen=True)
class Operand(Message):
    shape: list[int]
    dtype: str
    made: list[Span] = field(default_factory=list)
    """Where the ops that led to it stand, latest first."""
    typed: Span | None = None
    """Where it, or what it came from, got its dtype."""

    def __str__(self) -> str:
        return f"{self.dtype}{self.shape}"


@dataclass(frozen=True)
class Layer(Message):
    kind: str
    name: str
    """Its path from the calling code's `self`, as `self.head[1]`, or else from the called object, as `[1]`."""
    built: list[Frame]
    """The user's frames when it was built, innermost first."""
    signature: list[str]
    settings: dict[str, int]
    direct: bool = True
    """Whether the user's code names this very layer in its call, and not a container of it."""


@dataclass(frozen=True)
class Size(Message):
    """A number in a shape, and where it comes from.

    Sources: `layer` (its `parameter`), `input` (axis `axis` of input `parameter`), `op` (a call named `parameter` at
    `frames`), `product` or `sum` (of `parts`), `scaled` (`parts[0]` after a stride, a crop or a split).
    """

    value: int
    source: str
    parameter: str = ""
    axis: int = 0
    layer: Layer | None = None
    frames: list[Frame] = field(default_factory=list)
    parts: list[Size] = field(default_factory=list)
    witnesses: list[Size] = field(default_factory=list)
    """Layer settings that have already accepted this number."""
    ran_before: bool = field(default=False, compare=False)
    """Whether the layer has run with this setting in an earlier call of its model."""
