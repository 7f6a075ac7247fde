"""Traces a model with TorchScript, and marks each node with the user's frames that made it."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from forewarn_probe.diagnosis import faults
from forewarn_probe.engine import layers
from forewarn_probe.engine.calls import Example
from forewarn_probe.engine.lineage import running
from forewarn_probe.engine.record import recorder
from forewarn_probe.protocol import Fault, Frame, Layer, Span
from forewarn_probe.run import doubts, patches
from forewarn_probe.run.places import Place, raised_in, receiver, user_frames
from forewarn_probe.targets import Answer
from forewarn_probe.targets.common import abridging, failures

_LABEL = "forewarn"
_TAG = re.compile(rf"{_LABEL}(\d+)")
_ORDERINGS = ("aten::lt", "aten::le", "aten::gt", "aten::ge")
_RANDOM = ("aten::rand", "aten::bernoulli", "aten::uniform", "aten::normal")


class TracedCall(NamedTuple):
    op: str
    places: list[Place]
    module: nn.Module | None
    owner: object
    within: int | None
    """The origin of the custom Function that it is a part of."""
    series: tuple[abridging.Series, ...]


class TracedCalls:
    """A node's own source range has no columns, so each op is traced inside a scope that names its origin."""

    def __init__(self) -> None:
        self.origins: list[TracedCall] = []
        self._open: int | None = None

    @contextmanager
    def marking(self) -> Iterator[None]:
        call, apply = recorder.call, vars(torch.autograd.Function)["apply"]

        def scoped_call(func: Any, args: Any, kwargs: Any) -> Any:
            return self._scoped(func, lambda: call(func, args, kwargs))

        def scoped_apply(cls: type, *args: Any, **kwargs: Any) -> Any:
            """A custom Function is one node, made outside any op."""
            return self._scoped(cls, lambda: apply.__func__(cls, *args, **kwargs))

        with patches.swapped(
            [(recorder, "call", scoped_call), (torch.autograd.Function, "apply", classmethod(scoped_apply))]
        ):
            yield

    def _scoped(self, func: object, action: Callable[[], Any]) -> Any:
        tracer = torch._C._get_tracing_state()
        if not tracer:
            return action()
        frames = list(user_frames())
        places, owner = [Place.of(frame) for frame in frames], receiver(frames[0]) if frames else None
        module = running[-1] if running else None
        name = getattr(func, "__name__", "")
        self.origins.append(TracedCall(name, places, module, owner, self._open, abridging.current()))
        if self._open is not None:
            # The tracer loses a Function's results if there are scopes inside it.
            return action()
        self._open = len(self.origins) - 1
        try:
            with self._marked(tracer, self._open):
                return action()
        finally:
            self._open = None

    @contextmanager
    def _marked(self, tracer: Any, index: int) -> Iterator[None]:
        tracer.push_scope(f"{_LABEL}{index}")
        try:
            yield
        finally:
            tracer.pop_scope()

    def _marks_of(self, node: torch.Node) -> list[int]:
        return list(map(int, _TAG.findall(node.scopeName())))

    def index_of(self, node: torch.Node) -> int | None:
        """A node that a later pass made has no scope, and takes that of a neighbour."""
        users = [use.user for output in node.outputs() for use in output.uses()]
        for each in (node, *(value.node() for value in node.inputs()), *users):
            if marks := self._marks_of(each):
                index = marks[-1]
                inner = itertools.takewhile(
                    lambda at: self.origins[at].within is not None, range(index + 1, len(self.origins))
                )
                return next((at for at in inner if node.kind() == f"aten::{self.origins[at].op}"), index)
        return None

    def stack(self, index: int | None, model: nn.Module) -> list[Frame]:
        """The user's frames below the model's entry, innermost first."""
        places = self.origins[index].places if index is not None else []
        module = self.origins[index].module if index is not None else None
        return [
            place.frame()
            for place in places or [place for place, _ in layers.construction_of(module or model).frames[:1]]
        ]

    def times(self, index: int | None) -> int:
        return 1 if index is None else abridging.times(self.origins[index].series)

    def layer(self, index: int | None) -> Layer | None:
        origin = self.origins[index] if index is not None else None
        if origin is None or origin.module is None or type(origin.module) in layers.user_classes:
            return None
        path = layers.path_to(origin.module, origin.owner)
        return layers.describe(origin.module, f"self{path}" if path else "")


class LabelledCalls(TracedCalls):
    """For `torch.jit.trace`, which takes every scope for a submodule. Each node gets an attribute instead."""

    @contextmanager
    def _marked(self, tracer: Any, index: int) -> Iterator[None]:
        end = tracer.graph().insertPoint()
        last = end.prev()
        yield
        node = end.prev()
        while node is not last and node is not end:
            if node.kind() != "prim::Constant":
                node.i_(_LABEL, index)
            node = node.prev()

    def _marks_of(self, node: torch.Node) -> list[int]:
        return [node.i(_LABEL)] if node.hasAttribute(_LABEL) else []


class NodeSource(NamedTuple):
    """What a tensor in a trace is computed from, besides weights and constants."""

    values: bool
    """The values of an input, or random ones."""
    sizes: list[object]
    is_ordering: bool
    """Whether it is the result of `<` or the like."""


def is_tracing() -> bool:
    return bool(torch._C._get_tracing_state())


def source_of(tensors: list[Tensor]) -> NodeSource:
    pending = []
    for tensor in tensors:
        # A weight that the trace has not met is refused.
        with suppress(RuntimeError):
            pending.append(torch._C._get_value_trace(tensor))  # type: ignore[attr-defined]
    is_ordering = any(value.node().kind() in _ORDERINGS for value in pending)
    sizes: list[object] = []
    seen = set()
    while pending:
        if (value := pending.pop()).unique() in seen:
            continue
        seen.add(value.unique())
        kind, inputs = value.node().kind(), list(value.node().inputs())
        if kind == "prim::Param" or kind.startswith(_RANDOM):
            return NodeSource(True, [], False)
        if kind == "aten::size":
            sizes.append(inputs[0].type().sizes()[inputs[1].toIValue()])
        elif kind == "aten::numel" or kind.endswith("_like"):
            sizes.append(inputs[0].type().sizes())
        else:
            pending += inputs[1:] if kind.startswith("aten::new_") else inputs[:1] if kind.endswith("_as") else inputs
    return NodeSource(False, sizes, is_ordering)


class Bound(nn.Module):
    """The model with its other arguments filled in, since a trace takes only tensors, and by position."""

    def __init__(self, example: Example, every: bool = False) -> None:
        """With `every`, nothing is filled in, and the tracer may refuse an argument."""
        super().__init__()
        self.model = example.model
        self.arguments = [*example.args, *example.kwargs.values()]
        self.names = list(example.kwargs)
        self.free = [at for at, argument in enumerate(self.arguments) if every or _only_tensors(argument)]

    def inputs(self) -> tuple[Any, ...]:
        return tuple(self.arguments[at] for at in self.free)

    def in_own_order(self) -> tuple[Any, ...] | None:
        """Return the inputs as the model itself takes them by position, or None if it needs this wrapper."""
        if len(self.free) < len(self.arguments):
            return None
        split = len(self.arguments) - len(self.names)
        try:
            bound = inspect.signature(self.model.forward).bind(
                *self.arguments[:split], **dict(zip(self.names, self.arguments[split:]))
            )
        except (TypeError, ValueError):
            return None
        return None if bound.kwargs else bound.args

    def forward(self, *inputs: Any) -> Any:
        arguments = list(self.arguments)
        for at, value in zip(self.free, inputs):
            arguments[at] = value
        split = len(arguments) - len(self.names)
        return self.model(*arguments[:split], **dict(zip(self.names, arguments[split:])))


def _only_tensors(argument: object) -> bool:
    if type(argument) is dict and all(isinstance(key, str) for key in argument):
        return bool(argument) and all(isinstance(item, Tensor) for item in argument.values())
    if isinstance(argument, (list, tuple)):
        return bool(argument) and all(map(_only_tensors, argument))
    return isinstance(argument, Tensor)


def unanswered(error: BaseException, example: Example) -> Answer:
    """A capture that raised: the model's fault, or no verdict."""
    if doubt := faults.excuse(error):
        return Answer(doubt=doubt)
    if guessed := doubts.current():
        return Answer(doubt=guessed[0])
    if failures.is_ours(error):
        return failures.unanswered(error)
    stack = [place.frame() for _, place in raised_in(error)] or entry_of(example.model)
    return Answer(failure=Fault(example.key, type(error).__name__, failures.message(error), stack))


def entry_of(model: nn.Module) -> list[Frame]:
    code = getattr(type(model).forward, "__code__", None)
    if code and type(model) in layers.user_classes:
        return [Frame(Span(code.co_filename, code.co_firstlineno), "forward")]
    return [place.frame() for place, _ in layers.construction_of(model).frames[:1]]
