"""A script, or building or calling a model, raises an exception that no other rule covers.

## Example

```python
class Net(nn.Module):
    def forward(self, x):
        return self.head(x)  # AttributeError: 'Net' object has no attribute 'head'


Net()(torch.randn(2, 4))
```

So does a syntax error, an import of a name that is gone or of your own misspelt module, and a command line that the
script's parser rejects.

An exception inside a library lands on the nearest line of your own. One that comes from this machine and not from the
code, such as a missing file or package, is `not-checked` instead.
"""

from forewarn.report import Diagnostic, Range
from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import one_line
from forewarn_probe.protocol import Fault

CODE = "model-error"
_SYNTAX = "Python cannot compile this file, so nothing in it was checked."


def check(fault: Fault, spot: Spot) -> Finding:
    reason = one_line(fault.message)
    raised = f"{fault.error}: {reason}" if reason else fault.error
    message = f"{spot.subject()} raises {raised}" if spot.layer else raised
    return spot.finding(
        CODE, message, op=fault.op, hint=f"Running the {'model' if fault.model else 'script'} raises this too."
    )


def of_syntax(complaint: str, where: Range) -> Diagnostic:
    return Diagnostic(code=CODE, severity="error", message=f"SyntaxError: {complaint}", range=where, hint=_SYNTAX)


def is_about_syntax(found: Diagnostic) -> bool:
    return found.hint == _SYNTAX
