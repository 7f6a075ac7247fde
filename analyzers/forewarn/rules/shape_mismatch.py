"""PyTorch would raise here, because a tensor has the wrong shape.

## Example

```python
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(12, 4)

    def forward(self, x):
        return self.fc(x.flatten(1))  # `self.fc` expects 12 features but gets 16 (4 × 2 × 2)


Net()(torch.randn(8, 4, 2, 2))
```

The squiggle is on the call that raises. The line to edit is often another, and is given as its cause.
"""

from typing import assert_never

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import count, either, explained, fixed_factor, left_unused, one_line, quote, times
from forewarn_probe.protocol import (
    BroadcastMismatch,
    DivisionMismatch,
    Fault,
    FeatureMismatch,
    JoinMismatch,
    KernelMismatch,
    LabelMismatch,
    MatmulMismatch,
    OtherShapeMismatch,
    RankMismatch,
    ReshapeMismatch,
    ShapeMismatch,
    StrideMismatch,
    TargetMismatch,
    UnpackMismatch,
)

CODE = "shape-mismatch"
_GENERAL_HINT = "Change the input's shape, or this call's arguments."
Words = tuple[str, str]
"""A message and a hint."""


def check(fault: Fault, spot: Spot) -> Finding | None:
    if not isinstance(fault.mismatch, ShapeMismatch):
        return None
    message, hint = _words(fault, fault.mismatch, spot)
    if fault.short_batch:
        last = f"the last batch has {count(fault.short_batch, 'rows')}"
        if "more than 1 value per channel" in fault.message:
            message, hint = f"{last}, and {spot.subject()} needs more in training", "Give the loader `drop_last=True`."
        else:
            message += f" ({last})"
    if isinstance(mismatch := fault.mismatch, FeatureMismatch) and mismatch.expected and not fault.sizes:
        if mismatch.expected.ran_before:
            shape = mismatch.operands[0].shape
            hint = f"An earlier call got through this layer, so change what makes this input of shape {shape}."
            return spot.finding(CODE, message, op=fault.op, hint=hint, related=[])
        if unused := next((each for each in fault.explanations if each.span), None):
            hint = f"Check that it gets the right tensor: {left_unused(unused)}. If so, {hint[0].lower()}{hint[1:]}"
    return spot.finding(CODE, message, op=fault.op, hint=hint)


def _words(fault: Fault, mismatch: ShapeMismatch, spot: Spot) -> Words:
    match mismatch:
        case FeatureMismatch():
            return _features(mismatch, spot)
        case RankMismatch():
            return _rank(mismatch, spot)
        case UnpackMismatch():
            return _unpack(mismatch, spot)
        case KernelMismatch():
            return _kernel(mismatch, spot)
        case JoinMismatch():
            return _join(mismatch, spot)
        case BroadcastMismatch():
            return _broadcast(mismatch, spot)
        case MatmulMismatch():
            return _matmul(mismatch, spot)
        case LabelMismatch():
            return _label(mismatch, spot)
        case TargetMismatch():
            return _batch(mismatch, spot)
        case ReshapeMismatch():
            return _reshape(mismatch, spot)
        case StrideMismatch():
            return _stride(mismatch, spot)
        case DivisionMismatch():
            return _divide(mismatch, spot)
        case OtherShapeMismatch():
            return _other(fault, mismatch, spot)
    assert_never(mismatch)


def _features(mismatch: FeatureMismatch, spot: Spot) -> Words:
    assert mismatch.expected and mismatch.got
    wanted = count(mismatch.expected.value, mismatch.unit)
    if (factor := fixed_factor(mismatch.got)) > 1 and mismatch.expected.value % factor:
        message = f"{spot.subject()} expects {wanted} but gets a multiple of {factor}, whatever the input's size"
        return message, f"Set it to {factor} times the size of the map that comes before it."
    message = f"{spot.subject()} expects {wanted} but gets {explained(mismatch.got)}"
    setting = quote(mismatch.expected.parameter) if mismatch.expected.layer else "the weight's size"
    return (
        message,
        f"Set {setting} to {mismatch.got.value}, or change what makes its input of shape {mismatch.operands[0].shape}.",
    )


def _rank(mismatch: RankMismatch, spot: Spot) -> Words:
    shape, ranks = mismatch.operands[0].shape, mismatch.ranks
    hint = "Add the missing dimension with `unsqueeze`." if len(shape) < min(ranks) else "Flatten or squeeze the input."
    return f"{spot.subject()} expects {either(ranks)} dimensions but gets {len(shape)}: {shape}", hint


def _unpack(mismatch: UnpackMismatch, spot: Spot) -> Words:
    shape, [wanted] = mismatch.operands[0].shape, mismatch.ranks
    message = f"{quote(mismatch.name)} {shape} has {count(len(shape), 'dimensions')}, but this unpacks {wanted}"
    return message, f"Give it {count(wanted, 'dimensions')}, or unpack {len(shape)}."


def _kernel(mismatch: KernelMismatch, spot: Spot) -> Words:
    kernel, size = mismatch.kernel, times(mismatch.map)
    message = f"{spot.subject()} has a kernel of {times(kernel)} but its input is only {size}"
    return message, "Use a smaller kernel, add padding, or shrink the input less before this."


def _join(mismatch: JoinMismatch, spot: Spot) -> Words:
    first, other = mismatch.operands
    both = f"{spot.named(first, 0)} and {spot.named(other, mismatch.position)}"
    along = mismatch.along
    hint = "They must have one shape." if along is None else f"They must agree in every dimension but {along}."
    if not (mismatch.expected and mismatch.got):
        return f"{spot.subject()} cannot join {both}: they differ in their number of dimensions", hint
    sizes = f"{mismatch.expected.value} and {mismatch.got.value}"
    return f"{spot.subject()} cannot join {both}: dimension {mismatch.axis} is {sizes}", hint


def _broadcast(mismatch: BroadcastMismatch, spot: Spot) -> Words:
    assert mismatch.expected and mismatch.got
    left, right = (spot.named(operand, at) for at, operand in enumerate(mismatch.operands))
    message = f"{left} and {right} do not broadcast: {explained(mismatch.expected)} meets {explained(mismatch.got)}"
    return message, "Counting from the last dimension, each pair of sizes must be equal, or one of them 1."


def _matmul(mismatch: MatmulMismatch, spot: Spot) -> Words:
    assert mismatch.expected and mismatch.got
    left, right = (spot.named(operand, at) for at, operand in enumerate(mismatch.operands))
    message = (
        f"cannot multiply {left} by {right}: the inner sizes are {mismatch.expected.value} and {mismatch.got.value}"
    )
    return message, "Make the inner sizes equal, or transpose one side."


def _label(mismatch: LabelMismatch, spot: Spot) -> Words:
    assert mismatch.expected and mismatch.got
    first, other = mismatch.operands
    sizes = f"{explained(mismatch.expected)} in {first.shape} and {explained(mismatch.got)} in {other.shape}"
    return f"{spot.subject()} needs one size for {mismatch.label}, but gets {sizes}", "Check the order of their axes."


def _batch(mismatch: TargetMismatch, spot: Spot) -> Words:
    scores, target = mismatch.operands
    message = f"{spot.subject()} expects a target of shape {mismatch.wanted} for {spot.named(scores, 0)}"
    return f"{message} but gets {target.shape}", "Check that no reshape before this has changed the batch size."


def _reshape(mismatch: ReshapeMismatch, spot: Spot) -> Words:
    assert mismatch.got
    tensor = spot.named(mismatch.operands[0], 0)
    message = f"{tensor} has {count(mismatch.got.value, 'elements')}, which do not fit the shape {mismatch.shape}"
    return message, "Take the sizes from the tensor, as `x.size(0)` or `x.flatten(1)` do."


def _stride(mismatch: StrideMismatch, spot: Spot) -> Words:
    message = f"{spot.named(mismatch.operands[0], 0)} is not contiguous in memory, so `view` cannot give it this shape"
    return message, "Use `reshape`, which copies where it must."


def _divide(mismatch: DivisionMismatch, spot: Spot) -> Words:
    assert mismatch.expected and mismatch.got
    unit, parts = ("features", "heads") if "head" in mismatch.expected.parameter else ("channels", "groups")
    message = f"{spot.subject()} cannot divide {mismatch.got.value} {unit} among {mismatch.expected.value} {parts}"
    return message, f"Choose a number of {parts} that divides {mismatch.got.value}, or change the width."


def _other(fault: Fault, mismatch: OtherShapeMismatch, spot: Spot) -> Words:
    reason, shapes = fault.message, [str(operand.shape) for operand in mismatch.operands[:3]]
    if fault.error == "EinopsError":
        reason = reason.strip().rpartition("\n")[2]
    if shapes and spot.layer is None and spot.callee is None:
        return f"{spot.named(mismatch.operands[0], 0)} has the wrong shape for this: {one_line(reason)}", _GENERAL_HINT
    given = f" {', '.join(shapes)}" if shapes else " this shape"
    return (
        f"{spot.subject()} cannot take{given}: {one_line(reason)}",
        _GENERAL_HINT,
    )
