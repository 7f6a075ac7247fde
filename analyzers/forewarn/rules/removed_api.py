"""Your torch no longer has this function, method, argument or module.

## Example

```python
values, vectors = torch.symeig(torch.eye(3), eigenvectors=True)  # removed in torch 2.0
```

It needs no example: names are followed through imports and aliases. Code behind a version check, `hasattr` or
`try`/`except ImportError` is reported only if a run fails on it. So is a method of a value that only a run knows to be
a tensor, a uint8 mask, and `addcdiv` on integers.

A fix keeps the old meaning, such as `symeig`'s upper triangle or the layout of `rfft`. It is safe where the results are
the same for every input.
"""

from forewarn.deprecations.faults import habit_behind, use_behind
from forewarn.deprecations.uses import Use
from forewarn.deprecations.wording import hint_for, subject_of
from forewarn.report import Diagnostic, Related
from forewarn.rules.common.spot import Finding, Spot
from forewarn_probe.protocol import Fault

CODE = "removed-api"


def check(fault: Fault, spot: Spot) -> Finding | None:
    if use := use_behind(fault, spot.source, spot.range):
        return of_use(use)
    if habit := habit_behind(fault, spot.source):
        return spot.finding(CODE, f"{spot.subject('this call')} {habit.what}", op=fault.op, hint=habit.hint)
    return None


def of_use(use: Use) -> Finding:
    assert use.change.removed
    major, minor = use.change.removed
    message = f"{subject_of(use)} was removed in torch {major}.{minor}"
    cause = Related("cause", str(use.source.path), "this was written for an older torch", use.culprit)
    diagnostic = Diagnostic(
        code=CODE, severity="error", message=message, range=use.range, related=[cause], hint=hint_for(use)
    )
    return Finding(use.source.path, diagnostic)
