"""`DistributedDataParallel` waits for a gradient that never comes, and raises in the next step.

## Example

```python
model = nn.Linear(20, 4)
model.scale = nn.Parameter(torch.ones(4))  # `forward` does not use it
torch.distributed.init_process_group("gloo")
replica = nn.parallel.DistributedDataParallel(model)
for step in range(100):
    replica(torch.rand(8, 20)).sum().backward()
```

DDP expects a gradient for each parameter that required one when the model was wrapped. Remove the layer, or freeze it
before that. `find_unused_parameters=True` also works, and costs a walk over the graph in each step.
"""

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import quote
from forewarn_probe.protocol import Fault, UnusedParameters

CODE = "unused-parameter"
_MOST_NAMES = 3


def check(fault: Fault, spot: Spot) -> Finding | None:
    if not isinstance(found := fault.mismatch, UnusedParameters):
        return None
    names = ", ".join(map(quote, found.names[:_MOST_NAMES]))
    if (more := len(found.names) - _MOST_NAMES) > 0:
        names += f" and {more} more"
    message = f"DDP raises here in the next step, since it still waits for the gradient of {names}"
    return spot.finding(CODE, message, hint="Remove or freeze what the loss does not use, or let DDP look for it.")
