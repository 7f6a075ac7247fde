"""PyTorch would raise here, because a tensor has the wrong dtype.

## Example

```python
table = torch.from_numpy(np.ones((8, 4)))
nn.Linear(4, 2)(table)  # expects float32 but gets float64
```

NumPy makes float64 unless told otherwise, and layers hold float32. Indices and class labels must be integers.
"""

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import one_line
from forewarn_probe.protocol import DtypeMismatch, Fault

CODE = "dtype-mismatch"
_CASTS = {
    "float32": "float",
    "float64": "double",
    "float16": "half",
    "bfloat16": "bfloat16",
    "int64": "long",
    "bool": "bool",
}
_ROLES = {"target": " targets", "index": " indices", "mask": " for its mask", "condition": " for its condition"}


def check(fault: Fault, spot: Spot) -> Finding | None:
    mismatch = fault.mismatch
    if not isinstance(mismatch, DtypeMismatch):
        return None
    if wanted := mismatch.wanted:
        role = _ROLES.get(mismatch.role, "")
        message = f"{spot.subject()} expects {wanted}{role} but gets {mismatch.operands[0].dtype}"
        return spot.finding(CODE, message, op=fault.op, hint=f"Convert it with `.{cast_to(wanted)}`.")
    dtypes = " and ".join(dict.fromkeys(operand.dtype for operand in mismatch.operands)) or "this dtype"
    message = f"{spot.subject()} cannot take {dtypes}: {one_line(fault.message)}"
    return spot.finding(CODE, message, op=fault.op, hint="Convert the tensor with `.to(dtype)`.")


def cast_to(dtype: str) -> str:
    return f"{_CASTS[dtype]}()" if dtype in _CASTS else f"to(torch.{dtype})"
