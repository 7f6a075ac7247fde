"""A size that depends on values, or a read of values into Python, makes PyTorch/XLA wait and compile again.

## Example

```python
class Positives(nn.Module):
    def forward(self, x):
        return x[x > 0].mean()  # XLA compiles again for each new count of values that this mask selects


Positives().to("xla")(torch.randn(2, 4, device="xla"))
```

XLA records ops, and compiles one program for each graph and set of sizes. When the host needs a tensor's values, as for
`item()`, `tolist()`, `cpu()` or an `if`, the graph ends there and the host waits for the device. If those values then
decide a size or a path, each new one costs another compilation.

Keep sizes fixed and values on the device: `torch.where(x > 0, x, 0).sum() / (x > 0).sum()` compiles once. Sizes, and
tensors that stay on the CPU, are free to read.
"""

from forewarn.rules.common.spot import Finding, Spot
from forewarn_probe.protocol import Refusal, Verdict

CODE = "recompiles"
_WAITS = "XLA ends its graph and waits for the device"
_FIXED = "Keep the size fixed: mask with `torch.where`, or pad to a known size."
_OF_A_LIBRARY = "The library's own code does this. Look for a setting that avoids it, such as `validate_args=False`."
_CAUSES = {
    "mask": ("XLA compiles again for each new count of values that {mask} selects", _FIXED),
    "size": (
        "XLA compiles again for each new size: the size that {subject} gives depends on a tensor's values",
        _FIXED,
    ),
    "bound": (
        f"{_WAITS} to read this index from a tensor, and may compile again for each new value",
        "Mask with `torch.arange(size, device=x.device) < bound`, or pick with `index_select`.",
    ),
    "branch": (
        f"{_WAITS} to test a tensor's value{{within}}, and compiles again for each new path",
        "Compute both sides and choose with `torch.where`, or test it outside the step.",
    ),
    "number": (
        f"{_WAITS} to read a number{{within}}, and compiles again for each new size or path that it leads to",
        "Keep the value in a tensor. In place of a slice, mask with `torch.where`.",
    ),
    "copy": (f"{_WAITS} to copy a tensor to the CPU{{within}}", "Keep it on the device until the step is over."),
    "text": (f"{_WAITS} to show a tensor's values{{within}}", "Print it after the step, with `xm.add_step_closure`."),
    "inside": (
        f"{_WAITS}, since {{subject}} reads a tensor's values",
        "Give sizes and settings as Python numbers, or write it with other ops.",
    ),
}


def check(verdict: Verdict, refusal: Refusal, spot: Spot) -> Finding:
    words, hint = _CAUSES[refusal.details["cause"]]
    within = ""
    if refusal.details["library"] and (spot.layer or spot.callee):
        within = f" in {spot.subject()}"
        hint = _OF_A_LIBRARY if refusal.details["cause"] in ("branch", "number") else hint
    mask = f"a mask in {spot.subject()}" if spot.layer or spot.callee else "this mask"
    message = words.format(subject=spot.subject("this op"), within=within, mask=mask)
    return spot.finding(CODE, message, "warning", hint=hint)
