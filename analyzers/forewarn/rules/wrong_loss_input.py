"""A loss wants logits and gets probabilities, or the reverse, so the model learns slowly or not at all.

## Example

```python
model = nn.Sequential(nn.Linear(20, 4), nn.Softmax(dim=1))  # cross entropy applies another
optimizer = torch.optim.Adam(model.parameters())
x, y = torch.rand(8, 20), torch.randint(4, (8,))
for step in range(100):
    optimizer.zero_grad()
    F.cross_entropy(model(x), y).backward()
    optimizer.step()
```

| Loss | Wants | Reported for |
|---|---|---|
| Cross entropy | logits | softmax |
| `BCEWithLogitsLoss` | logits | sigmoid, softmax |
| `NLLLoss`, `KLDivLoss` | log-probabilities | softmax; a linear layer or a convolution |
| `BCELoss` | probabilities | a linear layer or a convolution |

The input is followed through modules, reshapes and indexing, and through no arithmetic. The loss must be trained on.
"""

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import quote
from forewarn_probe.protocol import Fault, WrongLossInput

CODE = "wrong-loss-input"
_LOGITS = "logits", "Pass what comes before the activation. The loss applies it itself."
_WANTS = {
    "cross_entropy": _LOGITS,
    "binary_cross_entropy_with_logits": _LOGITS,
    "nll_loss": ("log-probabilities", "End in `log_softmax`, or pass raw scores to cross entropy."),
    "kl_div": ("log-probabilities", "Pass the result of `log_softmax`."),
    "binary_cross_entropy": ("probabilities", "Use the loss with logits, which applies the sigmoid itself."),
}


def check(fault: Fault, spot: Spot) -> Finding | None:
    if not isinstance(found := fault.mismatch, WrongLossInput):
        return None
    is_raw = found.made_by not in ("softmax", "sigmoid")
    wanted, hint = _WANTS[found.loss]
    given = "raw scores" if is_raw else f"probabilities from {quote(found.made_by)}"
    message = f"{spot.subject('this loss')} wants {wanted} but gets {given}"
    return spot.finding(CODE, message, "warning", hint=hint)
