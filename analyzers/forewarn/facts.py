"""What a probe has said of one plan, sorted by kind."""

from dataclasses import dataclass, field

from forewarn_probe.protocol import (
    Differentiated,
    Doubt,
    Fault,
    Hazard,
    LayerTable,
    Message,
    NotAModel,
    Operators,
    Ran,
    Read,
    ShapesDone,
    Sight,
    Sights,
    Span,
    Unchecked,
    Verdict,
)


@dataclass
class Facts:
    ran: dict[str, Ran] = field(default_factory=dict)
    """The first run of each model."""
    faults: list[Fault] = field(default_factory=list)
    hazards: list[Fault] = field(default_factory=list)
    """The faults that do not stop a forward pass."""
    backward_passes: int = 0
    """How many ran to their end."""
    unchecked: list[Unchecked] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    not_models: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    layers: dict[str, LayerTable] = field(default_factory=dict)
    """Those of each model's first run, where the plan asks for them."""
    sights: list[Sight] = field(default_factory=list)
    skipped: dict[str, Doubt] = field(default_factory=dict)
    """The work that stopped earlier children."""
    shapes: ShapesDone | None = None
    operators: Operators | None = None
    early: bool = False
    """Whether the run is still under way, so that a model which has not run may yet do so."""

    def add(self, message: Message) -> None:
        match message:
            case Ran():
                self.ran.setdefault(message.model, message)
            case Fault():
                self.faults.append(message)
            case Hazard():
                self.hazards.append(message.fault)
            case Differentiated():
                self.backward_passes += 1
            case Unchecked():
                self.unchecked.append(message)
            case Verdict():
                self.verdicts.append(message)
            case NotAModel():
                self.not_models.add(message.model)
            case Read():
                self.read.add(message.path)
            case LayerTable() if message.model not in self.ran:
                self.layers[message.model] = message
            case Sights():
                self.sights = message.sights
            case ShapesDone():
                self.shapes = message
            case Operators():
                self.operators = message

    def forget_guesses_in(self, elsewhere: set[str], path: str) -> None:
        """Other files' call sites run other models too, and a doubt about those is none about this file."""
        self.faults = [
            fault
            for fault in self.faults
            if not (fault.doubts and fault.stack and fault.stack[-1].span.path in elsewhere)
            or any(frame.span.path == path for frame in fault.stack)
        ]

    @property
    def certain_faults(self) -> list[Fault]:
        certain: list[Fault] = []
        for fault in self.faults:
            # A block that its model's run did not reach gets a guess of its own, and may meet the same layer's fault.
            again = fault.example == "inferred" and any(
                each.model != fault.model and _layers(each) & _layers(fault) for each in certain
            )
            if not fault.doubts and (fault.stack or (fault.layer and fault.layer.built)) and not again:
                certain.append(fault)
        return certain

    @property
    def certain_hazards(self) -> list[Fault]:
        """The first at each place."""
        return list({each.stack[0].span: each for each in reversed(self.hazards) if not each.doubts}.values())[::-1]

    @property
    def doubted_hazards(self) -> list[Fault]:
        certain = {each.stack[0].span for each in self.certain_hazards}
        return [each for each in self.hazards if each.stack[0].span not in certain]

    @property
    def needs_values(self) -> bool:
        """Whether a run with real values could confirm anything."""
        return any({doubt.kind for doubt in each.doubts} == {"values"} for each in (*self.faults, *self.hazards))

    @property
    def unconfirmed_faults(self) -> list[Fault]:
        """Those that only real values could confirm."""
        return [fault for fault in self.faults if {doubt.kind for doubt in fault.doubts} == {"values"}]


def _layers(fault: Fault) -> set[Span]:
    """Where the layers that disagree were built."""
    sizes = (fault.clash.expected, fault.clash.got) if fault.clash else ()
    return {size.layer.built[0].span for size in sizes if size and size.layer and size.layer.built}
