"""The model exports, but ONNX Runtime cannot run this op at this dtype, so it refuses to create a session.

## Example

```python
class Smooth(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 6, 5)

    def forward(self, x):
        return self.conv(x)  # ONNX Runtime has no CPU kernel for `Conv` on float64, which `self.conv` needs


Smooth().double()(torch.randn(2, 3, 24, dtype=torch.float64))
```

```toml
targets = ["onnxruntime"]
```

A real session names only its first such node. A check lists them all, and reads no weights.
"""

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import quote
from forewarn_probe.protocol import Refusal, Verdict

CODE = "missing-kernel"


def check(verdict: Verdict, refusal: Refusal, spot: Spot) -> Finding:
    node, dtypes = refusal.details["node"], refusal.details["dtypes"]
    guess = " with the inferred input" if verdict.guessed else ""
    message = (
        f"ONNX Runtime has no CPU kernel for {quote(node)} on {' and '.join(dtypes)}, "
        f"which {spot.subject()} needs{guess}"
    )
    hint = "Write it with other ops." if "float32" in dtypes else "Cast to float32 for this op, or export in float32."
    return spot.finding(CODE, message, hint=hint)
