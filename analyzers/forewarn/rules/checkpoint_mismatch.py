"""These weights do not fit this model, so `load_state_dict` would raise.

## Example

```python
class Net(nn.Module):
    def __init__(self, classes=10):
        super().__init__()
        self.fc = nn.Linear(8, classes)

    def forward(self, x):
        return self.fc(x)


weights = Net(classes=3).state_dict()
net = Net()
net.load_state_dict(weights)  # `fc.weight` is [3, 8] in the weights but [10, 8] in `net`
```

The weights may come from another model, from a `torch.save` earlier in the script, or from a file on disk. Of a file,
only names, shapes, dtypes and plain values are read, and no code in it is run. A file that is absent is no fault. One
that is there and cannot be read so gives `not-checked`.

It finds missing and unexpected keys, shapes that differ, a prefix such as `module.` or `_orig_mod.` on one side, a
checkpoint that is passed whole where one entry holds the weights, and an entry that a checkpoint lacks. With
`strict=False` only shapes are compared, as in PyTorch.

The fixes set the size that the weights want, rename the keys, or pick the entry. A size is never a safe fix, since it
may be the file that is wrong. `strict=False` is never offered: it leaves the layers that do not match untrained.
"""

import libcst as cst

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import count, quote
from forewarn_probe.protocol import AbsentEntry, CheckpointMismatch, Fault, NotWeights, UnsafeGlobal, WrongFormat

CODE = "checkpoint-mismatch"
_WRAPPERS = {"module.": "`DataParallel` or DDP", "_orig_mod.": "`torch.compile`"}
_NAMED_KEYS = 4


def check(fault: Fault, spot: Spot) -> Finding | None:
    if not isinstance(fault.mismatch, CheckpointMismatch):
        return None
    message, hint = _words(fault.mismatch, _model(spot))
    if not fault.error:
        return spot.finding(CODE, f"`strict=False` loads nothing: {message}", "warning", hint=hint)
    return spot.finding(CODE, message, hint=hint)


def _model(spot: Spot) -> str:
    function = spot.node.func if isinstance(spot.node, cst.Call) else None
    is_method = isinstance(function, cst.Attribute) and function.attr.value == "load_state_dict"
    name = spot.short(function.value) if is_method and isinstance(function, cst.Attribute) else None
    return quote(name) if name and name not in ("super()", "self") else "the model"


def _words(mismatch: CheckpointMismatch, model: str) -> tuple[str, str]:
    if isinstance(mismatch, AbsentEntry):
        message = f"the checkpoint has no {quote(mismatch.key)}: it holds {_some(mismatch.held, _NAMED_KEYS)}"
        return message, "Use the key that it was saved with, or the checkpoint itself if it holds only weights."
    if isinstance(mismatch, NotWeights):
        message = f"{model} needs a dictionary of weights but gets a {quote(mismatch.given)}"
        return message, "Pass a model's `state_dict()`, or what `torch.load` gives."
    if isinstance(mismatch, UnsafeGlobal):
        message = f"the checkpoint needs {quote(mismatch.name)}, which `torch.load` refuses with `weights_only=True`"
        return message, "That is the default since torch 2.6. Save plain values, or if you trust the file turn it off."
    if isinstance(mismatch, WrongFormat):
        if mismatch.is_safetensors:
            return "`torch.load` cannot read this file, which is in safetensors' format", "Read it with `load_file`."
        return "safetensors cannot read this file, which `torch.save` has written", "Read it with `torch.load`."
    if inside := mismatch.inside:
        message = f"{model} gets a whole checkpoint, whose weights are under {quote(inside[0])}"
        return message, "Pass that entry alone."
    if renamed := mismatch.renamed:
        return _renamed(renamed[0], renamed[1], model)
    if mismatch.foreign:
        message = f"no key of the weights fits {model}: it wants {_some(mismatch.missing)}"
        return (
            f"{message}, but gets {_some(mismatch.unexpected)}",
            "Check the file, and any code that renames its keys.",
        )
    parts = []
    if shapes := mismatch.shapes:
        key, saved, own = shapes[0]
        more = f" ({len(shapes)} shapes differ)" if len(shapes) > 1 else ""
        parts.append(f"{quote(key)} is {saved} in the weights but {own} in {model}{more}")
    if missing := mismatch.missing:
        parts.append(f"the weights lack {_some(missing)} of {model}")
    if unexpected := mismatch.unexpected:
        parts.append(f"{model} has no place for {_some(unexpected)}")
    partly = "leave out the keys that differ and pass `strict=False`" if shapes else "pass `strict=False`"
    return "; ".join(parts), f"Build the model as it was when the weights were saved. To load only a part, {partly}."


def _renamed(old: str, new: str, model: str) -> tuple[str, str]:
    if old and new:
        return f"the weights have {quote(old)} where {model} has {quote(new)}", "Rename the keys, or the layer."
    wrapper = _WRAPPERS.get(old or new, "a module that holds the model")
    if old:
        message = f"the keys of the weights start with {quote(old)}, and those of {model} do not"
        return message, f"They were saved from {wrapper}. Strip the prefix."
    message = f"the keys of {model} start with {quote(new)}, and those of the weights do not"
    return message, f"The prefix comes from {wrapper}. Add it, or load the weights before the model is wrapped."


def _some(keys: list[str], most: int = 2) -> str:
    named = [quote(key) for key in keys[: most if len(keys) <= most else most - 1]]
    *first, last = named + [count(len(keys) - len(named), "more keys")] * (len(keys) > most) or ["nothing"]
    return f"{', '.join(first)} and {last}" if first else last
