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

from collections.abc import Callable

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import count, either, explained, fixed_factor, one_line, quote, times
from forewarn_probe.protocol import Clash, Fault

CODE = "shape-mismatch"
_GENERAL_HINT = "Change the input's shape, or this call's arguments."
Words = tuple[str, str]
"""A message and a hint."""


def check(fault: Fault, spot: Spot) -> Finding | None:
    if fault.clash is None or fault.clash.kind not in _WORDINGS:
        return None
    message, hint = _WORDINGS[fault.clash.kind](fault, fault.clash, spot)
    if fault.short_batch:
        last = f"the last batch has {count(fault.short_batch, 'rows')}"
        if "more than 1 value per channel" in fault.message:
            message, hint = f"{last}, and {spot.subject()} needs more in training", "Give the loader `drop_last=True`."
        else:
            message += f" ({last})"
    return spot.finding(CODE, message, op=fault.op, hint=hint)


def _features(fault: Fault, clash: Clash, spot: Spot) -> Words:
    assert clash.expected and clash.got
    if (factor := fixed_factor(clash.got)) > 1 and clash.expected.value % factor:
        wanted = count(clash.expected.value, clash.details["unit"])
        message = f"{spot.subject()} expects {wanted} but gets a multiple of {factor}, whatever the input's size"
        return message, f"Set it to {factor} times the size of the map that comes before it."
    message = (
        f"{spot.subject()} expects {count(clash.expected.value, clash.details['unit'])} but gets {explained(clash.got)}"
    )
    setting = quote(clash.expected.parameter) if clash.expected.layer else "the weight's size"
    return (
        message,
        f"Set {setting} to {clash.got.value}, or change what makes its input of shape {clash.operands[0].shape}.",
    )


def _rank(fault: Fault, clash: Clash, spot: Spot) -> Words:
    shape, ranks = clash.operands[0].shape, clash.details["ranks"]
    hint = "Add the missing dimension with `unsqueeze`." if len(shape) < min(ranks) else "Flatten or squeeze the input."
    return f"{spot.subject()} expects {either(ranks)} dimensions but gets {len(shape)}: {shape}", hint


def _unpack(fault: Fault, clash: Clash, spot: Spot) -> Words:
    shape, [wanted] = clash.operands[0].shape, clash.details["ranks"]
    message = f"{quote(clash.details['name'])} {shape} has {count(len(shape), 'dimensions')}, but this unpacks {wanted}"
    return message, f"Give it {count(wanted, 'dimensions')}, or unpack {len(shape)}."


def _kernel(fault: Fault, clash: Clash, spot: Spot) -> Words:
    kernel, size = clash.details["kernel"], times(clash.details["map"])
    message = f"{spot.subject()} has a kernel of {times(kernel)} but its input is only {size}"
    return message, "Use a smaller kernel, add padding, or shrink the input less before this."


def _join(fault: Fault, clash: Clash, spot: Spot) -> Words:
    first, other = clash.operands
    both = f"{spot.named(first, 0)} and {spot.named(other, clash.details.get('position', 1))}"
    along = clash.details["along"]
    hint = "They must have one shape." if along is None else f"They must agree in every dimension but {along}."
    if not (clash.expected and clash.got):
        return f"{spot.subject()} cannot join {both}: they differ in their number of dimensions", hint
    return (
        f"{spot.subject()} cannot join {both}: dimension {clash.axis} is {clash.expected.value} and {clash.got.value}",
        hint,
    )


def _broadcast(fault: Fault, clash: Clash, spot: Spot) -> Words:
    assert clash.expected and clash.got
    left, right = (spot.named(operand, at) for at, operand in enumerate(clash.operands))
    message = f"{left} and {right} do not broadcast: {explained(clash.expected)} meets {explained(clash.got)}"
    return message, "Counting from the last dimension, each pair of sizes must be equal, or one of them 1."


def _matmul(fault: Fault, clash: Clash, spot: Spot) -> Words:
    assert clash.expected and clash.got
    left, right = (spot.named(operand, at) for at, operand in enumerate(clash.operands))
    message = f"cannot multiply {left} by {right}: the inner sizes are {clash.expected.value} and {clash.got.value}"
    return message, "Make the inner sizes equal, or transpose one side."


def _batch(fault: Fault, clash: Clash, spot: Spot) -> Words:
    scores, target = clash.operands
    message = f"{spot.subject()} expects a target of shape {clash.details['wanted']} for {spot.named(scores, 0)}"
    return f"{message} but gets {target.shape}", "Check that no reshape before this has changed the batch size."


def _reshape(fault: Fault, clash: Clash, spot: Spot) -> Words:
    assert clash.got
    tensor = spot.named(clash.operands[0], 0)
    message = f"{tensor} has {count(clash.got.value, 'elements')}, which do not fit the shape {clash.details['shape']}"
    return message, "Take the sizes from the tensor, as `x.size(0)` or `x.flatten(1)` do."


def _stride(fault: Fault, clash: Clash, spot: Spot) -> Words:
    message = f"{spot.named(clash.operands[0], 0)} is not contiguous in memory, so `view` cannot give it this shape"
    return message, "Use `reshape`, which copies where it must."


def _divide(fault: Fault, clash: Clash, spot: Spot) -> Words:
    assert clash.expected and clash.got
    unit, parts = ("features", "heads") if "head" in clash.expected.parameter else ("channels", "groups")
    message = f"{spot.subject()} cannot divide {clash.got.value} {unit} among {clash.expected.value} {parts}"
    return message, f"Choose a number of {parts} that divides {clash.got.value}, or change the width."


def _other(fault: Fault, clash: Clash, spot: Spot) -> Words:
    reason, shapes = fault.message, [str(operand.shape) for operand in clash.operands[:3]]
    if fault.error == "EinopsError":
        reason = reason.strip().rpartition("\n")[2]
    if shapes and spot.layer is None and spot.callee is None:
        return f"{spot.named(clash.operands[0], 0)} has the wrong shape for this: {one_line(reason)}", _GENERAL_HINT
    given = f" {', '.join(shapes)}" if shapes else " this shape"
    return (
        f"{spot.subject()} cannot take{given}: {one_line(reason)}",
        _GENERAL_HINT,
    )


_WORDINGS: dict[str, Callable[[Fault, Clash, Spot], Words]] = {
    "features": _features,
    "rank": _rank,
    "unpack": _unpack,
    "kernel": _kernel,
    "join": _join,
    "broadcast": _broadcast,
    "matmul": _matmul,
    "batch": _batch,
    "reshape": _reshape,
    "stride": _stride,
    "divide": _divide,
    "shape": _other,
}
