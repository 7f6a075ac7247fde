"""Each turn of a loop keeps its autograd graph, so memory grows.

## Example

```python
model, losses = nn.Linear(20, 4), []
optimizer = torch.optim.Adam(model.parameters())
x, y = torch.rand(8, 20), torch.randint(4, (8,))
for step in range(100):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    losses.append(loss)  # `loss.item()` would let go of the graph
```

It is reported for a list or a total that grows in a loop of at least 8 turns, unless a backward pass later goes through
it. `backward()` frees a graph's tensors and leaves its nodes. Without one, as in an evaluation that lacks `no_grad`,
each turn keeps all its activations.
"""

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import count, in_bytes, quote
from forewarn_probe.protocol import Fault, RetainedGraph

CODE = "graph-retained"


def check(fault: Fault, spot: Spot) -> Finding | None:
    if not isinstance(found := fault.mismatch, RetainedGraph):
        return None
    kept = f"{count(found.nodes, 'nodes')} and {in_bytes(found.bytes)} of tensors"
    message = f"{quote(found.name)} keeps the autograd graph of each turn: {kept} more each time"
    hint = "Keep `.item()` or `.detach()` of it, and evaluate under `torch.no_grad()`."
    return spot.finding(CODE, message, "warning", hint=hint)
