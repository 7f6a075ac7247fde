"""A backend or a provider is missing, so a target could not be asked, or not as it was named.

## Example

```python
class Net(nn.Module):
    def forward(self, x):
        return x.relu()


Net()(torch.randn(2, 4))
```

```toml
targets = ["onnxruntime"]
provider = "cuda"
```

On a machine without CUDA, this gives one line with the cause. The other checks go on. Backends are looked for in the
interpreter that has your torch.
"""

from pathlib import Path

from forewarn.report import Diagnostic, Range
from forewarn.rules.common.spot import Finding
from forewarn.rules.common.wording import one_line, quote
from forewarn_probe.protocol import Doubt, DoubtKind

CODE = "target-unavailable"
_KINDS: dict[DoubtKind, tuple[str, str]] = {
    "backend-missing": ("{target} needs {code}, which is not installed", "Run `pip install {text}`."),
    "backend-version": ("{target} cannot ask this version of {code}", "Run `pip install --upgrade {text}`."),
    "torch-version": (
        "A check for {target} needs {text}",
        "Choose an interpreter that has such a torch with `--python`.",
    ),
    "other-opset": (
        "The ONNX exporter would give {text}: it cannot convert this model to that opset",
        "Ask for the opset that it gives, or try the legacy exporter with `dynamo=False`.",
    ),
    "provider": ("ONNX Runtime cannot use CUDA: {text}. It would run on the CPU.", "Its CPU kernels were checked."),
}


def check(target: str, cause: Doubt, path: Path, where: Range) -> Finding:
    words = {"target": quote(target), "code": quote(cause.subject), "text": one_line(cause.subject)}
    message, hint = (text.format(**words) for text in _KINDS[cause.kind])
    diagnostic = Diagnostic(code=CODE, severity="warning", targets=[target], message=message, range=where, hint=hint)
    return Finding(path, diagnostic)
