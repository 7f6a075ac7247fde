"""No op of the model would run on TensorRT. Compiling it succeeds, builds no engine, and makes nothing faster.

## Example

```python
import torch_tensorrt


class Net(nn.Module):
    def forward(self, x):
        return x.relu() + 1


# Nothing would run on TensorRT: the longest run of ops that it takes has 2, and `min_block_size` is 5
torch_tensorrt.compile(Net(), inputs=[torch.randn(2, 4)])
```

Torch-TensorRT builds an engine for each run of ops that it can convert, and leaves a run that is shorter than
`min_block_size` to PyTorch. Ops are counted after its lowering. What depends on the weights alone is computed
beforehand, and does not count.
"""

from forewarn.rules.common.spot import Finding, Spot
from forewarn_probe.protocol import Refusal, Verdict

CODE = "nothing-to-convert"


def check(verdict: Verdict, refusal: Refusal, spot: Spot) -> Finding:
    longest, least = refusal.details["longest"], refusal.details["min_block_size"]
    if longest:
        cause = f"the longest run of ops that it takes has {longest}, and `min_block_size` is {least}"
        step = f"Pass `min_block_size={longest}`, or compile a larger part of the model."
    elif refusal.details["ops"]:
        cause, step = "every op of the model is left to PyTorch", "Write it with ops that TensorRT takes."
    else:
        cause, step = "the model computes nothing from its inputs", "Compile the part that does the work."
    hint = f"No engine is built, and the model runs in PyTorch as before. {step}"
    return spot.finding(CODE, f"nothing would run on TensorRT: {cause}", "warning", hint=hint)
