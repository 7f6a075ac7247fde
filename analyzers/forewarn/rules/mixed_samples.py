"""Inside the model, one sample's result depends on the other samples of its batch.

## Example

```python
class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.reader, self.head = nn.GRU(5, 16), nn.Linear(16, 4)  # no `batch_first=True`

    def forward(self, x):
        return self.head(self.reader(x)[0][:, -1])


model = Tagger()
optimizer = torch.optim.Adam(model.parameters())
x, y = torch.rand(8, 20, 5), torch.randint(4, (8,))
for step in range(100):
    optimizer.zero_grad()
    F.cross_entropy(model(x), y).backward()
    optimizer.step()
```

The batch axis is that of a loader's batch, or else that of an input with one target for each row. It is followed to the
loss, and reported where a recurrent or attention layer takes it for time, where a reshape puts it in another place, and
where a softmax runs along it. Batch statistics, contrastive losses and groups of samples are left alone. Nothing is
said where another axis has the batch's size and the two cannot be told apart.
"""

from typing import assert_never

from forewarn.rules.common.spot import Finding, Spot
from forewarn_probe.protocol import Fault, MixedSamples

CODE = "mixed-samples"


def check(fault: Fault, spot: Spot) -> Finding | None:
    if not isinstance(found := fault.mismatch, MixedSamples):
        return None
    before, after = (each.shape for each in found.operands)
    batch = f"the batch of {found.rows}"
    match found.why:
        case "sequence":
            message = f"{spot.subject()} takes {batch} for the sequence, so each sample sees the others"
            hint = "Give it `[time, batch, features]`, or build it with `batch_first=True` and give it the batch first."
        case "reshape":
            message = f"{spot.subject()} from {before} to {after} deals {batch} out among other samples"
            hint = "A reshape keeps the order in memory. Move axes with `transpose` or `permute`."
        case "softmax":
            message = f"{spot.subject()} runs along {batch} in {before}, so each sample depends on the others"
            hint = "Give it the axis of the classes, or of the positions."
        case _:
            assert_never(found.why)
    return spot.finding(CODE, message, "warning", hint=hint)
