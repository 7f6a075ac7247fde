"""Runs one capture with the engine out of its way, and says why it failed."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode, _pop_mode_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from forewarn_probe.diagnosis import faults
from forewarn_probe.engine import calls, export_requests
from forewarn_probe.engine.calls import Example
from forewarn_probe.machine.gpu.placement import wants_gpu
from forewarn_probe.programs import materialise
from forewarn_probe.protocol import Refusal
from forewarn_probe.run import doubts, patches
from forewarn_probe.run.places import raised_in
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import capture_origins, capture_sizes, failures
from forewarn_probe.targets.common.tracing import entry_of
from forewarn_probe.torch_compat import originals

Export = Callable[[tuple[Any, ...], dict[str, Any]], ExportedProgram]

_ON_VALUES = re.compile(r"data-dependent|DataDependent|Data-dependent")
_OUTSIDE_TORCH = re.compile(r"\.numpy\(\) is not supported|Cannot access data pointer")

frozen_in: WeakKeyDictionary[ExportedProgram, list[Refusal]] = WeakKeyDictionary()
"""The lines that have fixed a dimension which was declared dynamic."""


@contextmanager
def outside_engine() -> Iterator[None]:
    """Plain torch, as the user's own export would find it."""
    # `torch.cond` needs the real `torch.compile`. The user's code is still told of a GPU.
    plain = [member for member in originals.replaced() if member[0] in (torch, nn.Module, nn.Parameter)]
    functions = _pop_mode_temporarily() if torch._C._len_torch_function_stack() else nullcontext()
    with functions, _disable_current_modes(), patches.swapped(plain):
        yield


class OnTheCpu(TorchFunctionMode):
    """Keeps tensors off the GPU, as the engine does, and notes which function the user called."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (Tensor.cuda, Tensor.xpu, Tensor.pin_memory):
            return args[0]
        if func is Tensor.to and len(args) > 1 and wants_gpu(args[1]):
            args = (args[0], "cpu", *args[2:])
        if func is Tensor.type and len(args) > 1 and getattr(args[1], "__module__", "") == "torch.cuda":
            args = (args[0], f"torch.{args[1].__name__}", *args[2:])
        if "device" in kwargs and wants_gpu(kwargs["device"]):
            kwargs = {**kwargs, "device": "cpu"}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        capture_origins.calling.append(getattr(func, "__name__", ""))
        try:
            return func(*args, **kwargs)
        finally:
            capture_origins.calling.pop()


def attempt(example: Example, options: Options, export: Export, strict: bool = False) -> ExportedProgram | Answer:
    # A global that was first read during the capture would be made of fake tensors.
    missing = materialise.as_written()
    args, kwargs = calls.copied(example.args), calls.copied(example.kwargs)
    sizes = capture_sizes.SizeWatch()
    mode = nullcontext() if strict else OnTheCpu()
    try:
        with outside_engine(), as_deployed(example.model, options), capture_origins.marking(), sizes.watching(), mode:
            program = export(args, kwargs)
    except BaseException as error:
        lacking = list(missing.values()) if strict else []
        if doubt := next(filter(None, [faults.excuse(error), *doubts.current(), *lacking]), None):
            return Answer(doubt=doubt)
        return _explain(error, sizes, example, options) or _confirmed(error, example, options, export)
    frozen_in[program] = sizes.frozen([options.call] if options.call else [])
    return program


@contextmanager
def as_deployed(model: nn.Module, options: Options) -> Iterator[None]:
    """In eval mode, unless the project's own call has left the mode as it is."""
    modes = [(module, module.training) for module in model.modules()]
    if options.call is None or options.given.get("dynamo") is False:
        model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def _explain(error: BaseException, sizes: capture_sizes.SizeWatch, example: Example, options: Options) -> Answer | None:
    """Return None for an error that has passed through no line of the user's."""
    entry = [options.call] if options.call else entry_of(example.model)
    text = f"{type(error).__name__}: {error}"
    stack = [place.frame() for _, place in raised_in(error)]
    if not stack and (pinned := sizes.refusals(text, entry)):
        return Answer(refusals=pinned)
    if not (stack := stack or capture_origins.frames_in(text.partition("from user code:")[2])):
        return None
    cause = "value" if _ON_VALUES.search(text) else "numpy" if _OUTSIDE_TORCH.search(text) else "raised"
    if cause == "raised" and failures.is_ours(error):
        return failures.unanswered(error)
    reason = failures.message(error) or type(error).__name__
    return Answer(refusals=[Refusal(None, stack, reason, kind="capture", details={"cause": cause})])


def _confirmed(error: BaseException, example: Example, options: Options, export: Export) -> Answer:
    """Blame the project's own call if it fails in the same way without our marks and watches."""
    if site := export_requests.site_of(example, options.call):
        try:
            with outside_engine(), as_deployed(example.model, options):
                export(calls.copied(example.args), calls.copied(example.kwargs))
        except Exception as again:
            if type(again) is type(error):
                return failures.of_call(again, site)
    return failures.unanswered(error)
