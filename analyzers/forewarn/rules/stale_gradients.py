"""A step uses gradients that an earlier step has used, since nothing has cleared them.

## Example

```python
model = nn.Linear(20, 4)
optimizer = torch.optim.Adam(model.parameters())
x, y = torch.rand(8, 20), torch.randint(4, (8,))
for step in range(100):
    F.cross_entropy(model(x), y).backward()
    optimizer.step()  # each step takes the sum of all gradients so far
```

Several backward passes for one step are fine, and so are several optimisers on one gradient. Nothing is said of a
script that edits `.grad` itself.
"""

from forewarn.rules.common.spot import Finding, Spot
from forewarn_probe.protocol import Fault, StaleGradients

CODE = "stale-gradients"


def check(fault: Fault, spot: Spot) -> Finding | None:
    if not isinstance(fault.mismatch, StaleGradients):
        return None
    message = "this step uses gradients that an earlier step has used: nothing clears them in between"
    hint = "Call `zero_grad()` after each step, or before the first `backward()` of the next."
    return spot.finding(CODE, message, "warning", hint=hint)
