"""The plans and facts that cross the process boundary, as lines of JSON."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

LARGEST_FILE = 5_000_000
"""Of Python code, for the analyzers and the probe alike."""
STAGES = ("forward", "loss", "backward", "step", "evaluation", "save")

_KINDS: dict[str, type[Message]] = {}


class Message:
    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls


def encode(message: Message) -> bytes:
    return json.dumps(message, default=lambda part: {"$": type(part).__name__, **vars(part)}).encode() + b"\n"


def decode(line: bytes) -> Any:
    return json.loads(line, object_hook=lambda part: _KINDS[part.pop("$")](**part) if "$" in part else part)


# What is asked


@dataclass(frozen=True)
class Comment(Message):
    """An example in a `# forewarn:` comment. The column counts UTF-8 bytes up to the code."""

    line: int
    column: int
    code: str


@dataclass(frozen=True)
class Candidate(Message):
    """A class that may be a model. The line is that of its first decorator, where it has any."""

    name: str
    line: int


@dataclass(frozen=True)
class Site(Message):
    """Code that may build or call a model: a function, or with no line the file as a script."""

    path: str
    line: int | None = None
    always: bool = True
    """Whether to run it even when its models have been checked by another example."""
    config: str | None = None
    """A Hydra config, as a Python literal: the function's first argument, or with no line a `_target_` to build."""


@dataclass(frozen=True)
class Launch(Message):
    """How a script is started."""

    arguments: list[str] | None = None
    """None where nobody has said, so that a required flag is only unknown."""
    folder: str | None = None
    """The working folder, where it is known."""
    as_module: bool = False
    """Whether it is started as by `python -m`, with the working folder on the path."""


@dataclass(frozen=True)
class Plan(Message):
    path: str
    sources: dict[str, str] = field(default_factory=dict)
    """Text that overrides the disk."""
    root: str = ""
    candidates: list[Candidate] = field(default_factory=list)
    """Outer models first, since their run checks the inner ones."""
    comments: list[Comment] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    targets: list[str] | None = None
    """None leaves the choice to what the project does with each model."""
    opset: int | None = None
    provider: str = "cpu"
    skip: dict[str, Doubt] = field(default_factory=dict)
    """Work that stopped an earlier child, by its `Working.on`."""
    real: bool = False
    """Compute every value, to confirm an error that came after a guess."""
    layers: bool = False
    """Record what each layer takes and gives."""
    sights: bool = False
    """Record the shape at each expression of the file."""
    operators: list[str] | None = None
    """Run nothing, and describe these ops of TorchScript's."""
    launches: list[Launch] = field(default_factory=list)
    """The ways in which the file is started. One child runs the first."""
    seconds: float = 30
    """The runner's time limit. A program ends itself just before, so that what it has found is kept."""
    uncut: int = 0
    """How much work is done before any loop is cut, to confirm an error that came after a cut."""


# The life of a probe


@dataclass(frozen=True)
class Working(Message):
    """The child has turned to this model or statement, and the time limit starts again."""

    on: str


@dataclass(frozen=True)
class Stopped(Message):
    """The child did not finish its plan."""

    cause: str  # "timeout", "memory" or "crash"
    detail: str


@dataclass(frozen=True)
class Prepare(Message):
    """What to load before a child is ready. This and the next three never leave the runner."""

    warm: bool = False
    libraries: list[str] = field(default_factory=list)
    memo: str = ""  # Base64.


@dataclass(frozen=True)
class Ready(Message):
    pid: int
    installed: dict[str, int] = field(default_factory=dict)
    """When each folder of packages had last changed, in nanoseconds, before torch was imported."""


@dataclass(frozen=True)
class Finished(Message):
    """The plan is done, and needed these library modules. A `Prepare` with the child's memo may follow."""

    libraries: list[str]


@dataclass(frozen=True)
class Exited(Message):
    status: int  # Negative for a signal.


# What was found


@dataclass(frozen=True)
class Span(Message):
    """Lines start at 1. Columns count UTF-8 bytes from 0, and are None before Python 3.11."""

    path: str
    line: int
    column: int | None = None
    end_line: int | None = None
    end_column: int | None = None


@dataclass(frozen=True)
class Doubt(Message):
    """Something that the run lacked or guessed. `rules/not_checked.py` lists the kinds."""

    kind: str
    subject: str
    span: Span | None = None


@dataclass(frozen=True)
class Frame(Message):
    span: Span
    function: str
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


@dataclass(frozen=True)
class Clash(Message):
    """What disagreed. `engine/clashes.py` lists the kinds."""

    kind: str
    operands: list[Operand] = field(default_factory=list)
    expected: Size | None = None
    got: Size | None = None
    axis: int | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Fault(Message):
    """An exception that the user's code let escape."""

    model: str | None
    error: str
    message: str
    stack: list[Frame]
    """The user's frames, innermost first."""
    op: str | None = None
    layer: Layer | None = None
    clash: Clash | None = None
    doubts: list[Doubt] = field(default_factory=list)
    example: str = "call-site"
    progress: int = 0
    """How many ops of the model's call had run."""
    short_batch: int | None = None
    """The rows of a loader's short last batch, if the fault came with it."""


@dataclass(frozen=True)
class Hazard(Message):
    """A fault that does not stop the forward pass: an unmeant broadcast, or what `backward()` would raise."""

    fault: Fault


@dataclass(frozen=True)
class Differentiated(Message):
    """A backward pass ran to its end."""


@dataclass(frozen=True)
class Ran(Message):
    """A model ran to its end or to a fault. Models go by `path:line` of their class, or of the call that built them."""

    model: str
    example: str
    inputs: list[str]
    outputs: list[str] = field(default_factory=list)
    code: str | None = None
    """The call that was inferred, ready for a comment."""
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
class Seen(Message):
    """One value of an expression, or one call of a layer. None stands for an item that is no tensor."""

    outputs: list[Shape | None]
    """Empty where the layer failed."""
    inputs: list[Shape | None]


@dataclass(frozen=True)
class Sight(Message):
    """What one place in the code held. Its span has columns in any Python."""

    span: Span
    seen: list[Seen]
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
class Sights(Message):
    sights: list[Sight]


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


@dataclass(frozen=True)
class Reached(Message):
    """The script has come to one of `STAGES`."""

    stage: str


@dataclass(frozen=True)
class Gap(Message):
    """A statement of a script that could not run here."""

    span: Span
    """In the script's own file."""
    doubt: Doubt
    error: str | None = None
    """What it raised, where the doubt is all that keeps that from being a fault."""


@dataclass(frozen=True)
class NotRun(Message):
    """Statements that a run did not come to. `forewarn/runs.py` words the causes."""

    span: Span
    cause: str
    subject: str = ""


@dataclass(frozen=True)
class ScriptEnded(Message):
    arguments: list[str]
    failed_at: Span | None
    gaps: list[Gap]
    reached: dict[str, Span | None]
    """Each stage, and where the user's code first came to it."""
    missed: list[str]
    """The stages that its text has, and that it did not reach."""
    guesses: list[str]
    not_run: list[NotRun]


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
    kind: str = "op"
    """The `KIND` of the rule that words it."""
    details: dict[str, Any] = field(default_factory=dict)
    falls_back: bool = False
    """Whether the model still runs, with this op left to PyTorch or the CPU."""
    count: int = 1
    """More than 1 where it stands for the same op in repeated blocks."""


@dataclass(frozen=True)
class Coverage(Message):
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
    coverage: Coverage | None = None
    table: str | None = None
    """The package and version whose measured table gave the answer, where the package itself was not asked."""
    guessed: bool = False
    """Whether the example was inferred, so that a refusal which depends on sizes may not hold for the real ones."""


@dataclass(frozen=True)
class Overload(Message):
    name: str
    names: list[str]
    required: list[str]
    types: list[str]
    """Of the arguments that may be given by position."""
    result: str | None
    variadic: bool


@dataclass(frozen=True)
class Upgrader(Message):
    name: str
    version: int
    """The first archive version that does without it."""


@dataclass(frozen=True)
class Operators(Message):
    """What the user's torch knows of the ops in an archive."""

    release: str
    newest_version: int
    overloads: dict[str, list[Overload]]
    upgraders: dict[str, list[Upgrader]]
    """By overload."""
