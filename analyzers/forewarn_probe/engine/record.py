"""Records which op made each tensor, so that a size can be followed back."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from forewarn_probe.engine import edges, observer, stages
from forewarn_probe.engine.hollow.trees import ATOMS, leaves
from forewarn_probe.protocol import Doubt
from forewarn_probe.runtime import context
from forewarn_probe.runtime.doubts import Unavailable
from forewarn_probe.runtime.places import Place, user_frames
from forewarn_probe.torch_compat import graph, internals

_MARK = "_forewarn"
_MOST_OPS = 250_000
_MOST_EDITS = 2000
_LOSSES = ("_loss", "cross_entropy", "_with_logits", "kl_div")
_READS = {Tensor.item, Tensor.__float__, Tensor.tolist, Tensor.numpy}
_SET_ITEM = Tensor.__setitem__
# Their common base, which the stubs leave out, spares `isinstance` a slow metaclass.
LAZY: type = vars(nn.parameter)["UninitializedTensorMixin"]

running: list[nn.Module] = context.own([])
"""The modules whose call is under way, outermost first."""


class Value:
    """What is kept of a tensor: its type and its history, and none of its memory."""

    __slots__ = ("accepted", "dtype", "has_graph", "input", "learned", "op", "shape")

    def __init__(self, tensor: Tensor, op: Op | None = None) -> None:
        self.shape: tuple[int, ...] = () if tensor.is_nested else tuple(tensor.shape)
        self.dtype = tensor.dtype
        self.op = op
        self.has_graph = tensor.requires_grad
        self.input: str | None = None
        """Its name, if it is a guessed input."""
        self.learned = False
        """Whether it is a Parameter."""
        self.accepted: list[Op] = []
        """The layers' ops that have taken it."""

    def __deepcopy__(self, memo: object) -> Value:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Op:
    __slots__ = ("args", "clock", "kwargs", "module", "name", "order", "place")

    def __init__(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.name: str = getattr(func, "__name__", "")
        self.args: list[Any] = [summary(arg) for arg in args]
        self.kwargs: dict[str, Any] = {name: summary(arg) for name, arg in kwargs.items()}
        self.module = running[-1] if running else None
        self.clock: int = graph.clock()
        self.order: int = recorder.ops
        frame = next(user_frames(), None)
        self.place = frame and Place.of(frame)

    def argument(self, position: int, *names: str, default: Any = None) -> Any:
        if position < len(self.args):
            return self.args[position]
        return next((self.kwargs[name] for name in names if name in self.kwargs), default)

    def operands(self) -> list[Value]:
        return leaves([self.args, self.kwargs] if self.kwargs else self.args, Value)


class InPlaceWrite:
    """An op that has written to a tensor."""

    def __init__(self, op: Op, tensor: Tensor) -> None:
        self.op = op
        self.tensor = graph.version_counter(tensor)
        self.version = graph.version_of(tensor)
        self.contained = len(running) > 1 and isinstance(running[-2], nn.Sequential)


def history(values: Iterable[Value], stop: Callable[[Op], bool] = lambda op: False) -> Iterator[Op]:
    """Each op that led to these values, nearest first."""
    pending, seen = deque(values), set()
    while pending:
        if (op := pending.popleft().op) is not None and op not in seen:
            seen.add(op)
            yield op
            pending.extend(() if stop(op) else op.operands())


def ancestors(values: list[Value]) -> set[Value]:
    """These values, and all that they were computed from."""
    seen, pending = set(values), list(values)
    while pending:
        op = pending.pop().op
        sources = set(op.operands()) - seen if op else set()
        seen |= sources
        pending += sources
    return seen


def value_of(tensor: Tensor) -> Value:
    value: Value | None = tensor.__dict__.get(_MARK)
    if value is None or value.dtype != tensor.dtype or (not tensor.is_nested and value.shape != tensor.shape):
        value = tensor.__dict__[_MARK] = Value(tensor)
    return value


def forget_history(tensor: Tensor) -> None:
    tensor.__dict__.pop(_MARK, None)


def summary(argument: Any) -> Any:
    if type(argument) in ATOMS:
        return argument
    if isinstance(argument, Tensor):
        return argument if isinstance(argument, LAZY) else value_of(argument)
    return [summary(item) for item in argument] if isinstance(argument, (list, tuple)) else argument


def failed_call(error: BaseException) -> tuple[Op, tuple[Any, ...], dict[str, Any]] | None:
    """The torch function that raised the error, and its live arguments."""
    return getattr(error, _MARK, None)


def note_failure(error: BaseException, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if failed_call(error) is None:
        setattr(error, _MARK, (Op(func, args, kwargs), args, kwargs))


def pass_on(source: object, tensor: Tensor) -> None:
    """Give a tensor the history of the one that it was made from outside any op, as a Parameter is."""
    if isinstance(source, Tensor) and _MARK in source.__dict__:
        tensor.__dict__[_MARK] = source.__dict__[_MARK]
        tensor.__dict__[_MARK].learned = True


Call = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Recorder(TorchFunctionMode):
    """The one function mode. `call` is replaced while a model is traced, or run again past a fault."""

    def __init__(self) -> None:
        super().__init__()
        self.call: Call = edges.call
        self.ops = 0
        """How many calls have made tensors."""
        self.work = 0
        """The same, with the calls that edit one, and with backward passes and batches at their cost."""
        self.limit: int | None = None
        self.counted_from = 0
        """Where the count towards `_MOST_OPS` began: at the last call of a model."""
        self.edits: deque[InPlaceWrite] = deque(maxlen=_MOST_EDITS)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if internals.tracing_state():
            return self.call(func, args, kwargs)
        try:
            result = self.call(func, args, kwargs)
        except Exception as error:
            note_failure(error, func, args, kwargs)
            raise
        for each in observer.of_calls:
            each.on_call(getattr(func, "__name__", ""), args, kwargs, result)
        if isinstance(result, Tensor):
            self.work += 1
            if not args or result is not args[0]:
                _remember([result], Op(func, args, kwargs))
            elif kwargs.get("inplace") or getattr(func, "__name__", "").endswith("_"):
                _note_edit(func, args, kwargs)
        elif func is _SET_ITEM:
            _note_edit(func, args, kwargs)
        elif isinstance(result, (tuple, list)) and result and isinstance(result[0], Tensor):
            _remember([item for item in result if isinstance(item, Tensor)], Op(func, args, kwargs))
        elif func in _READS:
            for each in observer.attached:
                each.on_read(value_of(args[0]), result)
        return result


class Beside(edges.Unrecorded):
    """The function mode of another thread, whose ops would disturb the record. It only tells which op has failed."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        try:
            return super().__torch_function__(func, types, args, kwargs)
        except Exception as error:
            note_failure(error, func, args, kwargs or {})
            raise


def recorded(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a function that no mode sees."""

    @functools.wraps(make)
    def make_and_record(*args: Any) -> Tensor:
        result = make(*args)
        if not internals.tracing_state():
            _remember([result], Op(make, (), {}))
        return result

    return make_and_record


def _remember(results: list[Tensor], op: Op) -> None:
    recorder.ops += 1
    if recorder.limit is not None and recorder.ops > recorder.limit:
        raise Unavailable(Doubt("loop", op.name))
    if not running:
        recorder.counted_from = recorder.ops
    elif recorder.ops - recorder.counted_from > _MOST_OPS:
        recorder.counted_from = recorder.ops
        raise Unavailable(Doubt("ops", f"{_MOST_OPS:,}"))
    if op.module is not None and op.args and type(op.args[0]) is Value:
        op.args[0].accepted.append(op)
    for result in results:
        if not isinstance(result, LAZY):
            result.__dict__[_MARK] = Value(result, op)
    if op.name.endswith(_LOSSES):
        stages.reach("loss")
    for each in observer.by_op.get(op.name, ()):
        each.on_op(value_of(results[0]), op)


def _note_edit(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    tensor = args[0]
    if (isinstance(tensor, nn.Parameter) and not running) or isinstance(tensor, LAZY) or tensor.is_inference():
        return
    if (running or tensor.requires_grad or torch.is_grad_enabled()) and (op := Op(func, args, kwargs)).place:
        recorder.edits.append(InPlaceWrite(op, tensor))


recorder = context.own(Recorder())
