"""What became of each model."""

from __future__ import annotations

from dataclasses import dataclass, field

from forewarn_probe.protocol.doubts import Doubt
from forewarn_probe.protocol.messages import Message
from forewarn_probe.protocol.places import Span


@dataclass(frozen=True)
class Ran(Message):
    """A model ran to its end or to a fault. Models go by `path:line` of their class, or of the call that built them."""

    model: str
    example: str
    inputs: list[str]
    outputs: list[str] = field(default_factory=list)
    code: str | None = None
    """The call that was inferred, ready for a comment."""
    call: str | None = None
    """The call that the project made, likewise. It has `...` for what is no plain value."""
    kind: str | None = None
    """The class, for a model that a script puts together from torch's own."""
    values: list[float] = field(default_factory=list)
    """A sample of its result, in a run with real values."""


@dataclass(frozen=True)
class LayerRow(Message):
    """One call of a module. The name is its path from the model, and the depth counts the calls around it."""

    name: str
    kind: str
    depth: int
    built: Span | None
    inputs: list[str]
    outputs: list[str] | None
    """None where the call did not return."""
    parameters: int
    parameter_bytes: int = 0
    output_bytes: int = 0


@dataclass(frozen=True)
class LayerTable(Message):
    """One call of a model: its own row, then its layers in the order that they were called."""

    model: str
    rows: list[LayerRow]
    site: Span | None


@dataclass(frozen=True)
class Shape(Message):
    sizes: list[int]
    names: list[str]
    """Each size as a number, or in terms of the input's axes where it was seen to follow them: `B*T`."""
    dtype: str
    bytes: int


@dataclass(frozen=True)
class SeenValue(Message):
    """One value of an expression, or one call of a layer. None stands for an item that is no tensor."""

    outputs: list[Shape | None]
    """Empty where the layer failed."""
    inputs: list[Shape | None]


@dataclass(frozen=True)
class ShapeHint(Message):
    """What one place in the code held. Its span has columns in any Python."""

    span: Span
    seen: list[SeenValue]
    variants: int
    """How many there were, before the list was cut short."""
    guessed: bool
    statement: bool
    inlay: bool
    """Whether it is an assignment, a `return` or a layer of a Sequential."""
    kinds: list[str]
    """The classes of the layers here."""
    parameters: list[int]
    """Their distinct counts of parameters, in rising order."""


@dataclass(frozen=True)
class ShapeHints(Message):
    shape_hints: list[ShapeHint]


@dataclass(frozen=True)
class Unchecked(Message):
    """An example did not get through. With no model, it is the comment at `span`, or else the whole file."""

    model: str | None
    doubt: Doubt
    started: bool = False
    code: str | None = None
    span: Span | None = None


@dataclass(frozen=True)
class NotAModel(Message):
    model: str


@dataclass(frozen=True)
class Read(Message):
    """The check depends on this file."""

    path: str


@dataclass(frozen=True)
class ShapesDone(Message):
    affordable: bool
    """Whether a run with real values would fit in memory."""
    uncut: int = 0
    """The work of a run with no loop cut, up to the last error that such a run could confirm in good time."""
    cut: bool = False
    """Whether some such error came after a cut."""
    enough: float | None = None
    """Where something ran out of time, the seconds in which a later run gets as far."""
