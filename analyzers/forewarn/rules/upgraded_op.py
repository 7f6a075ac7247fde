"""An op in an old TorchScript archive has changed since, and torch rewrites it on load to keep its old meaning.

## Example

```
$ forewarn check model.pt
model.pt:1:1: information[upgraded-op] `div` is rewritten on load, from version 1, by `div_Scalar_0_3`: before
    version 4 it truncated when it divided integers
  source: net.py:12:1: return torch.div(x, 2)
```

The archive gives the results that it always gave. But the same source, run or scripted under this torch, may not. The
versions and upgraders are those of your own torch. See [Old code](../old-code.md#archives).
"""

from forewarn.archives.judging import Fate, Judgement
from forewarn.report import Severity
from forewarn.rules.common.wording import quote

CODE = "upgraded-op"
FATES = ("upgraded", "left-alone")
_STEPS = ("it made 100 steps where none were given", "Where you port its source, pass `steps`.")
_OLD_MEANINGS = {
    "div": ("it truncated when it divided integers", 'Where you port its source, pass `rounding_mode="trunc"`.'),
    "full": ("it gave floats for an integer fill value", "Where you port its source, pass `dtype`."),
    "linspace": _STEPS,
    "logspace": _STEPS,
    "gelu": ("it had no `approximate` argument", "Its results are the same."),
}  # fmt: skip


def check(fate: Fate, judgement: Judgement) -> tuple[Severity, str, str]:
    op, old, hint = history_of(fate)
    names = " and ".join(quote(each.name) for each in fate.upgraders)
    if fate.kind == "left-alone":
        hint = "Torch applies no upgrader in a plain function. This call gives the same results without one."
        return "information", f"{op} is from version {judgement.version}, and its upgrader is {names}: {old}", hint
    return "information", f"{op} is rewritten on load, from version {judgement.version}, by {names}: {old}", hint


def history_of(fate: Fate) -> tuple[str, str, str]:
    """The op, what it did, and a hint."""
    op = (fate.op or "").removeprefix("aten::")
    old, hint = _OLD_MEANINGS.get(op.rstrip("_"), ("it had another meaning", "See torch's release notes."))
    return quote(op), f"before version {fate.upgraders[0].version} {old}", hint
