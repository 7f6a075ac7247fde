"""`[B]` meets `[B, 1]` in a loss and becomes `[B, B]`, so training goes on with the wrong number.

## Example

```python
model = nn.Linear(12, 1)
prices = torch.rand(8)
loss = ((model(torch.rand(8, 12)) - prices) ** 2).mean()  # compares each prediction with all 8 prices
```

The same goes for `[B, H, W]` against `[B, 1, H, W]`, and for any other axis of length 1 that shifts the rest.

In torch's own losses, such as `nn.MSELoss`, it is always reported, unless you added the axis and ask for
`reduction="none"`. In your own arithmetic it is reported where the result is summed or averaged to one number, as in a
squared error, a policy gradient or an accuracy. These are left alone there:

- an axis that you added, with `[:, None]`, `unsqueeze`, `keepdim=True` or `view(-1, 1)`
- a result that meets a real matrix, such as a mask or a matrix product
- a count of features that happens to equal the batch size

It needs an example of yours, with a batch of more than 1. Nothing is reported for a guessed input.
"""

import libcst as cst

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import quote
from forewarn_probe.protocol import AllPairs, Fault

CODE = "silent-broadcast"
_METHODS = ("sub", "subtract", "add", "mul", "multiply", "div", "divide", "eq", "ne")


def check(fault: Fault, spot: Spot) -> Finding | None:
    mismatch = fault.mismatch
    if not isinstance(mismatch, AllPairs):
        return None
    names = [spot.short(node) for node in operands_at(spot)] or [None, None]
    left, right = (
        f"{quote(name) if name else 'a tensor'} {operand.shape}"
        for name, operand in zip(names, mismatch.operands, strict=True)
    )
    message = f"{left} and {right} broadcast to {mismatch.result}, which pairs each value with all the others"
    hint = "Give both the same shape. If all pairs are meant, add the axis yourself with `[:, None]`."
    if mismatch.built_in:
        hint = "Give both the same shape."
    return spot.finding(CODE, message, "warning", op=fault.op, hint=hint)


def operands_at(spot: Spot) -> list[cst.BaseExpression]:
    """The two sides, or nothing where the code does not show which is which."""
    node = spot.node
    if isinstance(node, cst.Comparison):
        return [node.left, node.comparisons[0].comparator] if len(node.comparisons) == 1 else []
    if isinstance(node, cst.Call):
        given = [each.value for each in node.args if not each.keyword and not each.star]
        if len(given) == 1 and isinstance(node.func, cst.Attribute) and node.func.attr.value in _METHODS:
            return [node.func.value, *given]
        return given[:2] if len(given) > 1 else []
    return [node.left, node.right] if isinstance(node, cst.BinaryOperation) else []
