"""TVM cannot compute a dynamic size from the inputs of the function that needs it.

## Example

```python
from tvm.relax.frontend.torch import from_exported_program


class Net(nn.Module):
    def forward(self, x):
        return x.relu()


n = torch.export.Dim("n")
# TVM cannot compute the size `2 * n` in `Net.forward`: no input has `n` itself as a dimension
program = torch.export.export(Net(), (torch.randn(8, 4),), dynamic_shapes={"x": {0: 2 * n}})
from_exported_program(program)
```

TVM learns a size only from a dimension that is that size and nothing more. It does not solve `2 * n = 8` for `n`, so
its build stops with "PrimExpr ... is not computed". Give the dimension a `Dim` of its own, or add an input that has a
plain `n`.

Each branch of a `torch.cond` becomes a function of its own, so the same holds for its operands.

This check needs `apache-tvm` in the interpreter that has your torch.
"""

import libcst as cst
import libcst.matchers as m

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import one_line, quote
from forewarn_probe.protocol import Refusal, Verdict

CODE = "unresolved-size"
_CAUSES = {
    "input": (
        "no input has {roots} itself as a dimension",
        "Give this dimension a `Dim` of its own, or add an input with a dimension that is plain {roots}.",
    ),
    "branch": (
        "a branch of `torch.cond` is given a tensor of that size, and TVM does not pass {roots} with it",
        "Pass the branch tensors with plain sizes and make this one inside it, or choose with `torch.where`.",
    ),
    "within": (
        "it does not follow from the sizes of the inputs",
        "Take the size from an input's `shape`, or pass in a tensor that has it as a dimension.",
    ),
}


def check(verdict: Verdict, refusal: Refusal, spot: Spot) -> Finding:
    details = refusal.details
    roots = " or ".join(quote(one_line(each)) for each in details["roots"])
    why, hint = (text.format(roots=roots) for text in _CAUSES[details["cause"]])
    size = _as_written(spot) if details["cause"] == "input" else None
    function = "a `lambda`" if details["function"] == "<lambda>" else quote(details["function"])
    message = f"TVM cannot compute the size {quote(size or one_line(details['size']))} in {function}: {why}"
    return spot.finding(CODE, message, hint=hint)


def _as_written(spot: Spot) -> str | None:
    """Torch reorders `n * 2`. With a call in it, as in `2 * Dim("n")`, torch's spelling is the clearer."""
    node = spot.node
    return spot.short(node) if isinstance(node, cst.BinaryOperation) and not m.findall(node, m.Call()) else None
