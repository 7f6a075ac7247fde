"""On a machine with a GPU, PyTorch would raise here, because a tensor is on the wrong device.

## Example

```python
model = nn.Linear(4, 2).cuda()
model(torch.rand(8, 4))  # the weights are on the GPU, and the input is on the CPU
```

`model.to(device)` moves parameters, buffers and registered layers. It does not move a plain tensor attribute, or the
layers in a plain list or dict. A tensor that `forward` makes starts on the CPU, unless it is given a `device=`. And
`x.to(device)` returns the moved tensor: `x` stays where it was.

## What is checked

The rule needs no GPU, and applies only where the project itself moves the model to one. It covers arithmetic, joins,
indexing, torch's common layers and losses, `.numpy()`, and the `lengths` of a packed sequence. It allows what torch
allows, such as a 0-dimensional CPU tensor in arithmetic, CPU indices into a GPU tensor, and `copy_`.

**No GPU has confirmed these verdicts.** They follow PyTorch's source.

It says nothing of:

- a tensor that was given a device by a variable, was loaded from a file, or was made inside a library;
- a tensor that some line moves, where the check did not run that line or could not decide a branch;
- inputs and layers in a project that uses Lightning, Accelerate, FSDP or the like, which move them;
- two different GPUs, and the backward pass.
"""

import libcst as cst

from forewarn.rules.spot import Finding, Spot
from forewarn.rules.wording import quote
from forewarn_probe.protocol import Clash, Fault

CODE = "device-mismatch"


def check(fault: Fault, spot: Spot) -> Finding | None:
    clash = fault.clash
    if clash is None or clash.kind != "device":
        return None
    message, hint = _words(clash, spot)
    return spot.finding(CODE, message, op=fault.op, hint=hint, related=[])


def operand(clash: Clash, spot: Spot, which: str = "position") -> cst.BaseExpression | None:
    """The expression of the misplaced tensor, or with `other` of one on the GPU, where the code shows it."""
    nodes, at = spot.operands(), clash.details[which]
    if spot.layer is not None:
        return nodes[0] if nodes and at == 0 and spot.layer.direct else None
    if isinstance(spot.node, cst.Subscript) and len(spot.node.slice) == 1:
        index = spot.node.slice[0].slice
        nodes = [*nodes, index.value] if isinstance(index, cst.Index) else nodes
    nodes = [each for each in nodes if not isinstance(each, cst.BaseNumber | cst.SimpleString)]
    return nodes[at] if at < len(nodes) and len(nodes) >= clash.details["tensors"] else None


def _words(clash: Clash, spot: Spot) -> tuple[str, str]:
    odd, other = (spot.short(operand(clash, spot, which)) for which in ("position", "other"))
    name = quote(odd) if odd else f"a tensor {clash.operands[0].shape}"
    hint = "Make it with `device=`, move it with `.to(device)`, or register it as a buffer."
    match clash.details["problem"]:
        case "numpy":
            return f"{name} is on the GPU, where NumPy cannot read it", "Call `.cpu()` first."
        case "lengths":
            return "The lengths of a packed sequence must be on the CPU, but are on the GPU", "Pass `lengths.cpu()`."
        case "index":
            return f"{name} is on the CPU, but its index is on the GPU", hint
    if clash.details["source"] == "layer":
        hint = "Move the layer too. A model moves those in an `nn.ModuleList`, but not those in a plain list or dict."
        return f"{spot.subject('this layer')} has its weights on the CPU, but its input is on the GPU", hint
    if spot.layer is not None:
        return f"{spot.subject()} runs on the GPU, but gets {name} on the CPU", hint
    return f"{name} is on the CPU, but {quote(other) if other else 'the other operand'} is on the GPU", hint
