"""This still works in your torch, which has deprecated it and names a successor.

## Example

```python
q, r = torch.qr(torch.eye(3))  # deprecated: use `torch.linalg.qr`
```

It is information, and fails no build. A fix keeps the old meaning, and is safe where the results are the same for every
input. To keep the old spelling, add `deprecated-api` to the `ignore` setting.
"""

from forewarn.deprecations.uses import Use
from forewarn.deprecations.wording import hint_for, subject_of
from forewarn.report import Diagnostic
from forewarn.rules.common.spot import Finding

CODE = "deprecated-api"


def check(use: Use) -> Finding:
    # Not the whole call, since its arguments may have findings that matter more.
    diagnostic = Diagnostic(
        code=CODE,
        severity="information",
        message=f"{subject_of(use)} is deprecated",
        range=use.culprit,
        hint=hint_for(use),
    )
    return Finding(use.source.path, diagnostic)
