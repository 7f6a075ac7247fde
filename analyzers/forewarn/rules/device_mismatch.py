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
allows, such as a 0-dimensional CPU tensor in arithmetic, CPU indices into a GPU tensor, `copy_`, and a causal mask
that attention drops. It also covers a generator, a gradient or an optimiser's state on the wrong device, a CPU tensor
in an NCCL collective, and a GPU tensor that a loader would pin or take from a worker.

**No GPU has confirmed these verdicts.** They follow PyTorch's source.

It says nothing of:

- a tensor that was given a device by a variable, was loaded from a file, or was made inside a library;
- a tensor that some line moves, where the check did not run that line or could not decide a branch;
- a tensor whose device a library has asked for, since that library may move it;
- inputs and layers in a run with DeepSpeed, offloading, a `device_map` or a device mesh.

Two tensors on different GPUs are a mismatch too, where the code names both, or leaves one on the current device.
"""

import libcst as cst
import libcst.matchers as m

from forewarn.rules.common.spot import Finding, Spot
from forewarn.rules.common.wording import quote
from forewarn_probe.protocol import DeviceMismatch, DeviceProblem, Fault, Span, WrongDevice

CODE = "device-mismatch"
MISPLACED, ON_GPU = range(2)
_PROBLEMS: dict[DeviceProblem, tuple[str, str]] = {
    "cpu-generator": (
        "The generator is on the CPU, but the numbers are drawn on the GPU",
        'Use `torch.Generator("cuda")`.',
    ),
    "gpu-generator": (
        "The generator is on the GPU, but the numbers are drawn on the CPU",
        "Pass `device=` too, or use a generator on the CPU.",
    ),
    "gradient": (
        "The gradient is on the CPU, but the output is on the GPU",
        "Make it with `torch.ones_like`, or move it.",
    ),
    "nccl": ("NCCL takes only tensors on the GPU, and this one is on the CPU", "Move it with `.to(device)` first."),
    "optimizer": (
        "The optimiser's state is on the CPU, but its weights are on the GPU",
        "Move the model before you build the optimiser or load its state.",
    ),
    "pinned": (
        "Only tensors on the CPU can be pinned, and these are on the GPU",
        "Leave the data on the CPU, or turn `pin_memory` off.",
    ),
    "worker": (
        "A forked worker cannot use tensors on the GPU",
        "Leave the data on the CPU and move each batch, or start the workers with `spawn`.",
    ),
}


def check(fault: Fault, spot: Spot) -> Finding | None:
    mismatch = fault.mismatch
    if isinstance(mismatch, WrongDevice):
        message, hint = _PROBLEMS[mismatch.problem]
        return spot.finding(CODE, message, op=fault.op, hint=hint, related=[])
    if not isinstance(mismatch, DeviceMismatch):
        return None
    message, hint = _words(mismatch, spot)
    if mismatch.source not in (None, "layer") and (node := operand(mismatch, spot)):
        spot.range = spot.source.ranges[node]
    return spot.finding(CODE, message, op=fault.op, hint=hint, related=[])


def operand(mismatch: DeviceMismatch, spot: Spot, which: int = MISPLACED) -> cst.BaseExpression | None:
    """The expression of one of the mismatch's two operands, where the code shows it."""
    nodes, at = spot.operands(), mismatch.positions[which]
    name = mismatch.names[which]
    if name and spot.node and (named := m.findall(spot.node, m.Name(name))):
        return cst.ensure_type(named[-1], cst.Name)
    if spot.layer is not None:
        return nodes[0] if nodes and at == 0 and spot.layer.direct else None
    if isinstance(spot.node, cst.Subscript) and len(spot.node.slice) == 1:
        index = spot.node.slice[0].slice
        nodes = [*nodes, index.value] if isinstance(index, cst.Index) else nodes
    nodes = [each for each in nodes if not isinstance(each, cst.BaseNumber | cst.SimpleString)]
    return nodes[at] if at < len(nodes) and len(nodes) >= mismatch.tensors else None


def _words(mismatch: DeviceMismatch, spot: Spot) -> tuple[str, str]:
    odd, other = (spot.short(operand(mismatch, spot, which)) for which in (MISPLACED, ON_GPU))
    name = quote(odd) if odd else f"a tensor {mismatch.operands[0].shape}"
    hint = _hint(mismatch, spot)
    match mismatch.problem:
        case "numpy":
            return f"{name} is on the GPU, where NumPy cannot read it", "Call `.cpu()` first."
        case "lengths":
            return "The lengths of a packed sequence must be on the CPU, but are on the GPU", "Pass `lengths.cpu()`."
        case "gpus":
            first, second = (f"`cuda:{index}`" for index in mismatch.gpus)
            message = f"{name} is on {first}, but {quote(other) if other else 'the other operand'} is on {second}"
            if spot.layer is not None:
                message = f"{spot.subject()} has its weights on {second}, but its input is on {first}"
            return (
                message,
                "Move one to the other's GPU. `.cuda()` uses the one that `torch.cuda.set_device` has chosen.",
            )
        case "index":
            return f"{name} is on the CPU, but its index is on the GPU", hint
    if mismatch.source == "layer":
        return f"{spot.subject('this layer')} has its weights on the CPU, but its input is on the GPU", hint
    if spot.layer is not None:
        return f"{spot.subject()} runs on the GPU, but gets {name} on the CPU", hint
    return f"{name} is on the CPU, but {quote(other) if other else 'the other operand'} is on the GPU", hint


def function_at(span: Span | None, spot: Spot) -> str | None:
    source = spot.files[span.path] if span else None
    function = source.enclosing(source.range_of(span), cst.FunctionDef) if source and span else None
    return function.name.value if function else None


def _hint(mismatch: DeviceMismatch, spot: Spot) -> str:
    match mismatch.source, function_at(mismatch.origin, spot):
        case "layer", "__init__":
            return "A model moves the layers in an `nn.ModuleList`, but not those in a plain list or dict."
        case "layer", "forward":
            return "Build it in `__init__`. A layer that `forward` builds is neither moved nor trained."
        case "layer", _:
            return "Move it too, with `.to(device)`. A move reaches only what the model holds at that time."
        case "fetched", _:
            return "Leave it on the GPU, or bring the other one to the CPU too."
        case "made", "__init__" if mismatch.is_parameter:
            return "Keep it in an `nn.ParameterList`. In a plain list or dict it is neither moved nor trained."
        case "made", "__init__":
            return "Register it as a buffer, so that it moves with the model."
        case "made", _ if mismatch.in_model:
            return "Make it with `device=`, or move it with `.to(device)`."
    return "Move it with `.to(device)`, and use the result."
