"""A TorchScript archive has an op or a version that this torch cannot load or run.

## Example

```
$ forewarn check model.pt
model.pt:1:1: error[missing-upgrader] Torch 2.13.0 cannot load `symeig` from an archive of version 3: it has no such
    op, and no upgrader
  source: net.py:12:1: return torch.symeig(x)[0]
```

`torch.jit.load` names only the first such op, and this lists them all. An op from another package, such as
`torchvision::nms`, is `not-checked`: it loads once that package has been imported.
"""

from forewarn.archives.judging import Fate, Judgement
from forewarn.report import Severity
from forewarn.rules.common.wording import quote

CODE = "missing-upgrader"
FATES = ("version", "unknown", "arguments", "raises")
_SAVE_AGAIN = "Mend the source and save it again, or load it with the torch that wrote it."
_CAUSES = {
    "unknown": ("load", "it has no such op, and no upgrader"),
    "arguments": ("load", "its arguments have changed, and it has no upgrader"),
    "raises": ("run", "a real input now needs `return_complex`, and it has no upgrader"),
}


def check(fate: Fate, judgement: Judgement) -> tuple[Severity, str, str]:
    torch, version = f"Torch {judgement.torch.release}", f"an archive of version {judgement.version}"
    if fate.op is None:
        newest = judgement.torch.newest_version
        hint = "Upgrade torch." if judgement.version > newest else _SAVE_AGAIN
        return "error", f"{torch} cannot load {version}: it reads versions 1 to {newest}", hint
    verb, cause = _CAUSES[fate.kind]
    return (
        "error",
        f"{torch} cannot {verb} {quote(fate.op.removeprefix('aten::'))} from {version}: {cause}",
        _SAVE_AGAIN,
    )
