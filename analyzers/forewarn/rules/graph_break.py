"""`torch.compile` cannot trace this, so it ends the graph, runs this in Python, and starts another graph.

## Example

```python
class Gate(nn.Module):
    def forward(self, x):
        if x.sum() > 0:  # `torch.compile` breaks the graph here: the branch depends on a tensor's value
            return x.relu()
        return x


torch.compile(Gate())(torch.randn(2, 4))
```

A break costs speed and changes no result, so it is information. With `fullgraph=True` the call raises, and it is an
error. That option also keeps `item()` and sizes that depend on values in the graph, so it has fewer breaks.

Only the path that the example takes is traced.
"""

import re

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import one_line, quote
from forewarn_probe.protocol import Refusal, Verdict

CODE = "graph-break"
_MOVE = "Move it out of the compiled code."
# By Dynamo's category and context.
_REASONS = (
    (
        r"Data-dependent branching|Data-dependent jump",
        "the branch depends on a tensor's value",
        "Use `torch.where` or `torch.cond`.",
    ),
    (r"Data-dependent assertion", "the assertion depends on a tensor's value", "Use `torch._check`, or remove it."),
    (
        r"Tensor\.item|Tensor\.tolist|Data dependent operator",
        "{subject} reads a tensor's value into Python",
        "Keep the value in a tensor.",
    ),
    (
        r"Dynamic shape operator",
        "the size of the result depends on a tensor's values",
        "Keep the size fixed, as with `torch.where`.",
    ),
    (
        r"Could not (guard on|extract specialized integer from) data-dependent",
        "it needs a number that depends on a tensor's values",
        "Keep the value in a tensor, or state what holds with `torch._check`.",
    ),
    (r"Failed to trace builtin operator.*\bprint\b", "`print` is a side effect", _MOVE),
    (r"RNN, GRU, or LSTM", "it does not trace RNN, GRU and LSTM layers", "Compile the layers around it."),
    (r"marked as skipped", "it does not trace {subject}", _MOVE),
    (r"Call to `torch._dynamo.graph_break|torch.compiler.disable", "the code asks for it", None),
)


def check(verdict: Verdict, refusal: Refusal, spot: Spot) -> Finding:
    details = refusal.details
    text = f"{details['category']} {details['context']}"
    subject = "the code there" if details["within"] else spot.subject()
    reason, hint = next(
        ((words.format(subject=subject), hint) for pattern, words, hint in _REASONS if re.search(pattern, text)),
        (one_line((refusal.reason or "").partition(". ")[0]), "Write it with tensor ops, or move it out."),
    )
    where = f"inside {quote(spot.callee or details['within'])}" if details["within"] else "here"
    if details["fullgraph"]:
        return spot.finding(CODE, f"`torch.compile(fullgraph=True)` fails {where}: {reason}", hint=hint)
    return spot.finding(CODE, f"`torch.compile` breaks the graph {where}: {reason}", "information", hint=hint)
