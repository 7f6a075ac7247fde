"""The model runs, but the target cannot capture it as a graph.

## Example

```python
class Net(nn.Module):
    def forward(self, x):
        return x, "done"  # a trace can return only tensors


torch.jit.trace(Net(), torch.randn(2))
```

It is reported only where the project or a flag names the target. Otherwise the model's hover says so.
"""

from forewarn.project.files import Files
from forewarn.rules.spot import Finding, Spot
from forewarn.rules.wording import one_line
from forewarn_probe.protocol import Fault, Refusal, Verdict

CODE = "capture-failed"
KIND = "capture"


def check(verdict: Verdict, refusal: Refusal, spot: Spot) -> Finding:
    return spot.finding(CODE, one_line(refusal.reason or "this cannot be captured"))


def of_trace(verdict: Verdict, failure: Fault, files: Files) -> Finding:
    hint = "A trace takes and returns tensors, and tuples of them. Inside it, a size is a tensor and no `int`."
    return Spot(files, failure.stack).finding(CODE, explain(failure), targets=[verdict.target], hint=hint)


def explain(failure: Fault) -> str:
    return f"TorchScript cannot trace this model: {one_line(failure.message)}"
