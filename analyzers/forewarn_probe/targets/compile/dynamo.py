"""Runs Dynamo over the engine, and keeps each break. All use of its private API is in this module.

Dynamo traces torch as it was before the probe patched it, with no mode in sight. The graphs, and the code between
them, run under the engine.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from traceback import FrameSummary
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils._pytree import tree_map

import forewarn_probe
from forewarn_probe.engine.hollow import Hollow
from forewarn_probe.engine.record import Recorder
from forewarn_probe.machine.gpu.placement import wants_gpu
from forewarn_probe.programs.namespaces import UserModule
from forewarn_probe.protocol import Frame
from forewarn_probe.run import places
from forewarn_probe.run.patches import Member, swapped
from forewarn_probe.torch_compat import originals

_PROBE = os.path.dirname(forewarn_probe.__file__) + os.sep
_C: Any = torch._C


class Break(NamedTuple):
    message: str
    traced: list[FrameSummary]
    """The frames that Dynamo was in, innermost first."""
    callers: list[Frame]
    """The user's frames that were running around those."""


def run(
    subject: Any, args: Any, kwargs: dict[str, Any], settings: dict[str, Any], scalars: bool, breaks: list[Break]
) -> None:
    """Add to `breaks`. `scalars` keeps `item()` and sizes that depend on values in the graph, as `fullgraph` does."""
    pristine = originals.replaced()
    with _unpatched(pristine):
        # Its tables hold torch's functions by identity.
        dynamo: Any = importlib.import_module("torch._dynamo")
        dynamo.trace_rules.get_torch_obj_rule_map.cache_clear()
        dynamo.trace_rules.get_torch_obj_rule_map()
        dynamo.reset()
        compiled = torch.compile(subject, backend="eager", **settings)
    outer = len(list(places.user_frames()))

    def note(error: Any) -> None:
        callers = [places.Place.of(frame).frame() for frame in places.user_frames()]
        traced = list(getattr(error, "real_stack", None) or torch._guards.TracingContext.extract_stack())
        breaks.append(Break(str(getattr(error, "msg", error)), traced[::-1], callers[: len(callers) - outer]))

    hooks = [
        *(member for member in pristine if member[0] in (nn.Module, nn.Parameter) or member[1] == "from_numpy"),
        *_hiding_the_engine(dynamo, pristine),
        *_listening(dynamo, note),
        *_without_a_gpu(dynamo),
    ]
    config = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True} if scalars else {}
    frames = dynamo.utils.counters["frames"]
    before = frames["total"]
    with swapped(hooks), _imported_names(), dynamo.config.patch(config):
        try:
            compiled(*args, **kwargs)
        except (dynamo.exc.Unsupported, dynamo.exc.UserError) as error:
            note(error)
    # With `fullgraph`, Dynamo says so itself.
    if not settings["fullgraph"] and frames["total"] == before:
        raise RuntimeError("Dynamo traced nothing")


@contextmanager
def _unpatched(members: list[Member]) -> Iterator[None]:
    modes = [_C._pop_torch_function_stack() for _ in range(_C._len_torch_function_stack())]
    try:
        with swapped(members):
            yield
    finally:
        for mode in reversed(modes):
            _C._push_on_torch_function_stack(mode)


@contextmanager
def _imported_names() -> Iterator[None]:
    """`from torch import from_numpy` has bound the wrapper."""
    modules = [each for each in list(sys.modules.values()) if type(each) is UserModule]
    with swapped(
        (module, name, torch.from_numpy)
        for module in modules
        for name, value in list(vars(module).items())
        if type(value) is type(run) and getattr(value, "__wrapped__", None) is torch.from_numpy
    ):
        yield


def _has_gpu() -> bool:
    """True in the code that Dynamo traces, and False for Dynamo itself."""
    return torch.compiler.is_dynamo_compiling()


def _hiding_the_engine(dynamo: Any, pristine: list[Member]) -> list[Member]:
    wrapper = dynamo.convert_frame.CatchErrorsWrapper
    convert = wrapper.__call__
    members = [*pristine, (torch.cuda, "is_available", _has_gpu)]
    # Where it was imported after the patches, it has kept them as the originals.
    first = {f"unpatched_nn_module_{name.strip('_')}": value for owner, name, value in pristine if owner is nn.Module}
    parts = [module for name, module in list(sys.modules.items()) if name.startswith("torch._dynamo.")]
    members += [(part, name, value) for part in parts for name, value in first.items() if name in vars(part)]

    def convert_unpatched(self: Any, frame: Any, *rest: Any) -> Any:
        if frame.f_code.co_filename.startswith(_PROBE):
            return dynamo.types.ConvertFrameReturn()
        with _unpatched(members):
            return convert(self, frame, *rest)

    return [
        (wrapper, "__call__", convert_unpatched),
        # Dynamo skips every frame under a dispatch mode, which would be a silent pass.
        (dynamo.convert_frame, "any_torch_dispatch_mode_on_stack", lambda: False),
        (dynamo.convert_frame, "is_in_any_mode_without_ignore_compile_internals", lambda: False),
        # It would fail at each call, until the limit on recompiles left the frame untraced.
        (_C._dynamo.guards.RootGuardManager, "add_torch_function_mode_stack_guard", lambda *_: None),
        (Hollow, "__torch_dispatch__", dynamo.disable(Hollow.__torch_dispatch__)),
        (Recorder, "__torch_function__", dynamo.disable(Recorder.__torch_function__)),
    ]


def _listening(dynamo: Any, note: Callable[[Any], None]) -> list[Member]:
    translator = dynamo.symbolic_convert.InstructionTranslatorBase
    log = translator.log_graph_break

    def log_and_note(self: Any, code_options: Any, reason: str, exc: Any) -> None:
        note(exc)
        log(self, code_options, reason, exc)

    return [(translator, "log_graph_break", log_and_note)]


def _without_a_gpu(dynamo: Any) -> list[Member]:
    """The model's own tensors are on the CPU, so those that it sends to a GPU must stay there too."""
    run_node = dynamo.utils.run_node

    def on_cpu(value: Any) -> Any:
        return torch.device("cpu") if isinstance(value, (str, torch.device)) and wants_gpu(value) else value

    def run_on_cpu(tracer: Any, node: Any, args: Any, kwargs: Any, module: Any) -> Any:
        if node.op == "call_method" and node.target == "cuda":
            return args[0].to("cpu")
        return run_node(tracer, node, *tree_map(on_cpu, (args, kwargs)), module)

    return [(dynamo.utils, "run_node", run_on_cpu)]
