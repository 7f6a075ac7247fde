"""Torch-TensorRT's entry points. They name the target and its options, and build no engine."""

from __future__ import annotations

import inspect
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._pytree import tree_map

from forewarn_probe.engine import export_requests
from forewarn_probe.libraries import packages
from forewarn_probe.protocol import Doubt
from forewarn_probe.run.doubts import Unavailable
from forewarn_probe.run.patches import nothing
from forewarn_probe.targets.common import exports

_DTYPES = {
    torch.float16: "f16 fp16 float16 half",
    torch.bfloat16: "bf16 bfloat16",
    torch.float32: "f32 fp32 float32 float unknown",
    torch.float64: "f64 fp64 float64 double",
    torch.float8_e4m3fn: "f8 fp8 float8",
    torch.uint8: "u8 uint8",
    torch.int8: "i8 int8",
    torch.int32: "i32 int32 int",
    torch.int64: "i64 int64 long",
    torch.bool: "b bool",
}
_LOG_LEVELS = ("internal_errors", "errors", "warnings", "info", "debug", "graphs")


class Input:
    def __init__(self, shape: Any = None, *, dtype: Any = None, name: str = "", **more: Any) -> None:
        if shape is None and "opt_shape" not in more:
            raise ValueError("`Input` needs `shape`, or `min_shape`, `opt_shape` and `max_shape`")
        ranges = [more.get(f"{end}_shape", shape) for end in ("min", "opt", "max")]
        self.shape = shape
        self.name = name
        self.dtype = dtype if isinstance(dtype, torch.dtype) else torch.float32
        self._ranges = list(zip(*ranges))
        self._shared = more.get("shared_dims") or {}

    @classmethod
    def from_tensor(cls, tensor: torch.Tensor, *_: Any, **__: Any) -> Input:
        return cls(tensor.shape, dtype=tensor.dtype)

    def example_tensor(self, *_: Any, **__: Any) -> torch.Tensor:
        # Export takes a size of 1 for a constant.
        shape = [min(max(usual, 2), most) for _, usual, most in self._ranges]
        return torch.rand(shape).to(self.dtype)

    def _dims(self, known: dict[tuple[str, int, int], Any]) -> dict[int, Any]:
        """As in Torch-TensorRT, inputs without names share the size of each dynamic axis."""
        dims = {}
        for axis, (least, _, most) in enumerate(self._ranges):
            if least != most:
                name = self._shared.get(axis, f"{self.name if self.name.isidentifier() else 'dim'}_{axis}")
                if (name, least, most) not in known:
                    unique = name + "_" * sum(other[0] == name for other in known)
                    known[name, least, most] = torch.export.Dim(unique, min=least, max=most)
                dims[axis] = known[name, least, most]
        return dims


def _compile(module: Any, ir: str = "default", inputs: Any = None, **options: Any) -> Any:
    earlier = module.request if isinstance(module, exports.Exported) else None
    scripted = any(request.subject is module and request.target == "jit-script" for request in export_requests.made)
    if ir == "default" and (scripted or (earlier and earlier.target == "jit-trace")):
        ir = "ts"
    options["ir"] = ir
    if ir == "torch_compile":
        export_requests.note(module, "tensorrt", {"backend": "tensorrt", "options": options})
        return module
    if earlier:
        # The export has settled the inputs, and which of their sizes are dynamic.
        request = export_requests.note(earlier.subject, "tensorrt", {**earlier.options, **options})
        request.example, request.state = earlier.example, earlier.state
        return module
    return _call(module, inputs, "tensorrt", options)


def _compile_program(exported_program: Any, inputs: Any = None, **options: Any) -> Any:
    return _compile(exported_program, "dynamo", inputs, **options)


def _compile_script(module: Any, inputs: Any = None, **options: Any) -> Any:
    return _compile(module, "ts", inputs, **options)


def _trace(mod: Any, inputs: Any = None, **options: Any) -> exports.Exported:
    return _call(mod, inputs, "export", options)


def _call(model: Any, inputs: Any, target: str, options: export_requests.Options) -> exports.Exported:
    inputs = options.get("arg_inputs") if inputs is None else inputs
    args = tuple(inputs) if isinstance(inputs, (list, tuple)) else () if inputs is None else (inputs,)
    given = args, options.get("kwarg_inputs") or {}
    known: dict[tuple[str, int, int], Any] = {}
    dims = tree_map(lambda each: each._dims(known) if isinstance(each, Input) else None, given)
    if known:
        options["dynamic_shapes"] = dict(inspect.signature(model.forward).bind(*dims[0], **dims[1]).arguments)
    args, kwargs = tree_map(lambda each: each.example_tensor() if isinstance(each, Input) else each, given)
    return exports.call(model, args, kwargs, target, options)


def _needs_engine(name: str) -> Any:
    raise Unavailable(Doubt("export", name))


def install() -> None:
    exports.EXAMPLE_CALLS.update({
        "torch_tensorrt.compile": _compile,
        "torch_tensorrt.dynamo.compile": _compile_program,
        "torch_tensorrt.dynamo.trace": _trace,
        "torch_tensorrt.ts.compile": _compile_script,
        # A statement is run only if each call in it is known to be harmless.
        "torch_tensorrt.Input": Input,
        "torch_tensorrt.Device": nothing,
    })  # fmt: skip
    members = {
        "save": nothing,
        "dtype": SimpleNamespace(**{name: dtype for dtype, names in _DTYPES.items() for name in names.split()}),
        **{f"logging.{level}": nullcontext for level in _LOG_LEVELS},
        # The real package would load TensorRT and take a GPU.
        **{f"{part}__supply__": _needs_engine for part in ("", "dynamo.", "logging.", "ts.")},
    }
    for name, member in members.items():
        packages.replace(f"torch_tensorrt.{name}", member)
