"""An op in an old TorchScript archive now gives other results, and nothing upgrades it.

## Example

```
$ forewarn check model.pt
model.pt:1:1: warning[changed-op] `floor_divide` rounded toward zero when this archive was written, and now rounds
    down: −7 // 2 gave −3 and gives −4
  source: net.py:12:1: return torch.floor_divide(x, 2)
```

Torch 1.13 made that change. An archive does not name the torch that wrote it, so its layout has to tell. One from torch
2.1 or later has no finding, and one that may be from 1.12 to 2.0 gets information. A division of sizes is left alone.

Torch upgrades the ops in a module's methods, and not those in a plain function that they call. There, an old `div` of
integers now gives fractions, and an old `full` integers. An archive does not show a tensor's dtype, so a `div` is
reported unless it has a float among its arguments.
"""

from forewarn.archives.judging import Fate, Judgement
from forewarn.report import Severity
from forewarn.rules.upgraded_op import history_of

CODE = "changed-op"
FATES = ("changed", "may-have-changed", "left-changed")
_HINT = 'Only negative quotients differ. Save it again with `torch.div(a, b, rounding_mode="trunc")`.'


def check(fate: Fate, judgement: Judgement) -> tuple[Severity, str, str]:
    if fate.kind == "left-changed":
        op, old, hint = history_of(fate)
        return "warning", f"{op} is in a plain function, which torch does not upgrade: {old}", hint
    certain = fate.kind == "changed"
    when = "when this archive was written" if certain else "before torch 1.13, which this archive may predate"
    message = f"`floor_divide` rounded toward zero {when}, and now rounds down: −7 // 2 gave −3 and gives −4"
    return "warning" if certain else "information", message, _HINT
