"""The model runs, but the target cannot capture it as a graph, or the call that exports or converts it raises.

## Example

```python
class Net(nn.Module):
    def forward(self, x):
        return x, "done"  # a trace can return only tensors


torch.jit.trace(Net(), torch.randn(2))
```

For `export` and `onnx`, the usual causes are a branch on a tensor's value, and a line that fixes or limits a dimension
which `dynamic_shapes` declares dynamic. A capture stops at its first branch, so mending one may show the next.

An export or a conversion that raises for any other reason is reported on its call, in the backend's words: an argument
that it does not take, a program that Core ML needs decomposed, a file name with the wrong extension.

It is reported only where the project or a flag names the target. Otherwise the model's hover says so.
"""

from forewarn.project.files import Files
from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import one_line, quote
from forewarn_probe.protocol import Fault, Refusal, Verdict

CODE = "capture-failed"
_CAUSES = {
    "value": (
        "export cannot follow this: it depends on a tensor's value, which is not known until the model runs",
        "Choose with `torch.where` or `torch.cond`, or state what always holds with `torch._check`.",
    ),
    "numpy": ("export cannot follow a tensor out of PyTorch: it has no values to give", "Write this with torch ops."),
    "pinned": (
        "{dimension} is declared dynamic, but this fixes it at {size}",
        "Take the size from the tensor's `shape`, with no `int()` or `len()`, or declare the dimension static.",
    ),
    "limited": (
        "{dimension} is declared dynamic, but this holds only where {condition}",
        "Declare just those sizes, as in `Dim(name, max=...)` or `2 * Dim(name)`, or use `Dim.AUTO`.",
    ),
    "call": ("this call raises {reason}", "Change its arguments, or the model that it is given."),
    "container": ("{reason}", "Use tuples, lists and dicts."),
    "raised": ("export stops here: {reason}", "During export a tensor has no values, and a dynamic size is no `int`."),
}


def check(verdict: Verdict, refusal: Refusal, spot: Spot) -> Finding:
    details = refusal.details
    message, hint = _CAUSES[details.get("cause", "raised")]
    words = {
        "dimension": quote(details["name"]) if details.get("name") else f"dimension {details.get('axis')} of an input",
        "size": details.get("size"),
        "condition": quote(one_line(details.get("condition", ""))),
        "reason": one_line(refusal.reason or ""),
    }
    return spot.finding(CODE, message.format(**words), hint=hint)


def of_trace(verdict: Verdict, failure: Fault, files: Files) -> Finding:
    hint = "A trace takes and returns tensors, and tuples of them. Inside it, a size is a tensor and no `int`."
    return Spot(files, failure.stack).finding(CODE, explain(failure), targets=[verdict.target], hint=hint)


def explain(failure: Fault) -> str:
    return f"TorchScript cannot trace this model: {one_line(failure.message)}"
