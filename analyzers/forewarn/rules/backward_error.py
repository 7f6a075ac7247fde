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
- a loss that no weight with a gradient has gone into
- a pass through weights that an optimiser has changed since the forward pass
- an `autograd.Function` of yours that returns the wrong gradients

The pass runs, without weights, wherever your project calls `backward()` or Lightning's `Trainer.fit`. One that raises
for another reason is `not-checked`.
"""

import re
from typing import assert_never

import libcst as cst

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import one_line, quote
from forewarn_probe.protocol import (
    BackwardError,
    BadGradient,
    DetachedLoss,
    Fault,
    FreedGraph,
    FrozenLoss,
    NonScalarLoss,
    OverwrittenTensor,
    RecurrentInEval,
    StaleWeights,
)

CODE = "backward-error"


def check(fault: Fault, spot: Spot) -> Finding | None:
    mismatch = fault.mismatch
    if not isinstance(mismatch, BackwardError):
        return None
    match mismatch:
        case OverwrittenTensor():
            node = edit_at(spot)
            if node and not isinstance(node, cst.Call):
                spot.range = spot.source.ranges[node]
            name, by = spot.short(node), mismatch.by
            needer = f"the gradient of {quote(by)}" if by else "a gradient"
            message = f"{quote(name) if name else 'this edit'} overwrites a tensor that `backward()` needs for {needer}"
            hint = "Make a new tensor, or edit a `.clone()`."
        case NonScalarLoss():
            message = f"`backward()` needs a loss of one number but gets {mismatch.operands[0].shape}"
            hint = "Reduce it with `.mean()` or `.sum()`."
        case DetachedLoss():
            by = "torch.tensor" if mismatch.by == "tensor" else mismatch.by
            message = f"the loss has no gradient: {quote(by)} cuts it off from the model"
            hint = "Compute the loss from the model's own output."
            if by == "torch.tensor":
                hint = "Use the tensor as it is, or join several with `torch.stack`."
        case FrozenLoss():
            message = "the loss has no gradient: nothing that it comes from requires one"
            hint = "Look for frozen weights, for `no_grad`, and for a value that has passed through `item()` or NumPy."
        case StaleWeights():
            message = "`backward()` needs weights that have been changed in place since the forward pass"
            hint = (
                "Take the optimiser's step after the last `backward()` through those weights, or run the model again."
            )
        case FreedGraph():
            message = "`backward()` goes through a graph that an earlier `backward()` has freed"
            hint = "`detach()` what the two passes share, such as a state or a generated batch, or add the losses."
        case RecurrentInEval():
            message = "`backward()` goes through a recurrent layer in evaluation mode, which cuDNN refuses"
            hint = "Call `.train()` on that layer, or run it under `torch.backends.cudnn.flags(enabled=False)`."
        case BadGradient():
            message = re.sub(r"[Ff]unction (\w+)Backward", r"`\1.backward`", one_line(fault.message))
            hint = "Return one gradient for each argument of `forward`, in that argument's shape."
        case _:
            assert_never(mismatch)
    return spot.finding(CODE, message, op=fault.op, hint=hint)


def edit_at(spot: Spot) -> cst.CSTNode | None:
    """The call that edits, or else the whole assignment."""
    if isinstance(spot.node, cst.Call):
        return spot.node
    return spot.source.enclosing(spot.range, cst.AugAssign) or spot.source.enclosing(spot.range, cst.Assign)
