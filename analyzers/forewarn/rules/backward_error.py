"""`backward()` would raise, most often because an in-place edit has changed a tensor that a gradient needs.

## Example

```python
model = nn.Linear(4, 4)
gate = torch.sigmoid(model(torch.randn(2, 4)))
gate += 1  # `sigmoid` needs its own result
gate.sum().backward()
```

PyTorch raises at `backward()`. Forewarn marks the edit, and names the op that needed the old value. Write
`gate = gate + 1`, set `inplace=False`, or edit a `.clone()`.

These are marked at the call:

- a loss of more than one number
- a loss that `detach`, `argmax` or a comparison has cut off from the model
- a second pass through a graph that the first has freed
- an `autograd.Function` of yours that returns the wrong gradients

The pass runs, without weights, only where your project calls `backward()` or Lightning's `Trainer.fit`. No optimiser
takes a step and a training loop takes one turn, so a fault that needs a step or a second turn is not found.
"""

import libcst as cst

from forewarn.rules.spot import Finding, Spot
from forewarn.rules.wording import one_line, quote
from forewarn_probe.protocol import Fault

CODE = "backward-error"


def check(fault: Fault, spot: Spot) -> Finding | None:
    clash = fault.clash
    if clash is None or not clash.kind.startswith("backward-"):
        return None
    match clash.kind:
        case "backward-edit":
            node = edit_at(spot)
            if node and not isinstance(node, cst.Call):
                spot.range = spot.source.ranges[node]
            name, by = spot.short(node), clash.details["by"]
            needer = f"the gradient of {quote(by)}" if by else "a gradient"
            message = f"{quote(name) if name else 'this'} overwrites a tensor that `backward()` needs for {needer}"
            hint = "Make a new tensor, or edit a `.clone()`."
        case "backward-scalar":
            message = f"`backward()` needs a loss of one number but gets {clash.operands[0].shape}"
            hint = "Reduce it with `.mean()` or `.sum()`."
        case "backward-cut":
            message = f"the loss has no gradient: {quote(clash.details['by'])} cuts it off from the model"
            hint = "Compute the loss from the model's own output."
        case "backward-twice":
            message = "`backward()` goes through a graph that an earlier `backward()` has freed"
            hint = "Add the losses and call it once, `detach()` what they share, or pass `retain_graph=True` first."
        case _:
            message = f"`backward()` raises: {one_line(fault.message)}"
            hint = "Return one gradient for each argument of `forward`, in that argument's shape."
    return spot.finding(CODE, message, op=fault.op, hint=hint)


def edit_at(spot: Spot) -> cst.CSTNode | None:
    """The call that edits, or else the whole assignment."""
    if isinstance(spot.node, cst.Call):
        return spot.node
    return spot.source.enclosing(spot.range, cst.AugAssign) or spot.source.enclosing(spot.range, cst.Assign)
