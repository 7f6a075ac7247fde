"""An index or a label whose value is known lies past the end.

## Example

```python
positions = nn.Embedding(512, 64)
positions(torch.arange(600))  # has 512 rows but gets index 599
```

On a GPU this is the "device-side assert" that names no line. An index computed from weights is not known, and is never
reported.
"""

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import count, one_line, quote
from forewarn_probe.protocol import Fault, IndexMismatch

CODE = "index-out-of-range"


def check(fault: Fault, spot: Spot) -> Finding | None:
    mismatch = fault.mismatch
    if not isinstance(mismatch, IndexMismatch):
        return None
    index, role = mismatch.index, mismatch.role
    if mismatch.expected is None or index is None:
        message = f"{spot.subject('an index here')} is out of range: {one_line(fault.message)}"
        return spot.finding(CODE, message, op=fault.op, hint="Indices run from 0 to one less than the size.")
    size = mismatch.expected.value
    hint = f"Indices run from 0 to {size - 1}."
    if role == "label":
        message = (
            f"{spot.subject()} gets label {index} but has scores for only {size} {'class' if size == 1 else 'classes'}"
        )
        hint = f"Labels run from 0 to {size - 1}. Give the last layer one output for each class."
        if mismatch.is_alone:
            hint = f"Labels run from 0 to {size - 1}. Turn {index} into its class, or name it as `ignore_index`."
    elif role == "index":
        message = f"{spot.subject()} has {count(size, 'rows')} but gets index {index}"
        if index >= size and mismatch.expected.layer:
            hint = f"Set {quote(mismatch.expected.parameter)} to at least {index + 1}, or use smaller indices."
    else:
        message = (
            f"index {index} is out of range for dimension {mismatch.axis} of {spot.named(mismatch.operands[0], 0)}"
        )
    return spot.finding(CODE, message, op=fault.op, hint=hint)
