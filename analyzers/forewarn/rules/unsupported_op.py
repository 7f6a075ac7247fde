"""The target has no conversion for this op, or none for these arguments.

## Example

```python
class Decoder(nn.Module):
    def forward(self, x, where):
        # The legacy ONNX exporter cannot convert `max_unpool2d` at opset 20
        return F.max_unpool2d(x, where, 2, output_size=(4, 4))


Decoder()(torch.randn(1, 1, 2, 2), torch.zeros(1, 1, 2, 2, dtype=torch.long))
```

Every such op is listed in one check, once for each place in the source. It is an error where the project or a flag
names the target, and information where the target ran by default. `targets = []` turns the default off.
"""

from collections import Counter
from collections.abc import Iterator

from forewarn.project.files import Files
from forewarn.rules.spot import Finding, Spot
from forewarn.rules.wording import one_line, quote
from forewarn_probe.protocol import Refusal, Verdict

CODE = "unsupported-op"
_BACKENDS = {"onnx-legacy": "the legacy ONNX exporter"}


def check(verdicts: list[Verdict], files: Files) -> Iterator[Finding]:
    refusals = [(verdict, refusal) for verdict in verdicts for refusal in verdict.refusals if refusal.stack]
    counts = Counter(_site(verdict, refusal) for verdict, refusal in refusals)
    for verdict, refusal in refusals:
        if total := counts.pop(_site(verdict, refusal), 0):
            spot = Spot(files, refusal.stack, refusal.layer)
            yield spot.finding(
                CODE,
                _message(verdict, refusal, spot),
                "error" if verdict.asked and not _may_be_the_guess(verdict, refusal) else "information",
                targets=[verdict.target],
                op=refusal.op,
                count=total,
                hint=_hint(refusal),
            )


def _may_be_the_guess(verdict: Verdict, refusal: Refusal) -> bool:
    return verdict.guessed and refusal.reason is not None and refusal.since is None


def _site(verdict: Verdict, refusal: Refusal) -> object:
    return verdict.target, verdict.asked, verdict.opset, refusal.op, refusal.stack[0].span


def _message(verdict: Verdict, refusal: Refusal, spot: Spot) -> str:
    op = quote(refusal.op.removeprefix("aten::"))
    within = f" in {spot.subject()}" if spot.layer else ""
    opset = f" at opset {verdict.opset}" if verdict.opset else ""
    reason = f": {one_line(refusal.reason)}" if refusal.reason else ""
    guess = " with the inferred input" if _may_be_the_guess(verdict, refusal) else ""
    return f"{_BACKENDS[verdict.target]} cannot convert {op}{within}{opset}{guess}{reason}"


def _hint(refusal: Refusal) -> str:
    if refusal.since:
        return f"Export with opset {refusal.since} or later."
    return "Change the op's arguments, or write it with other ops." if refusal.reason else "Write it with other ops."
