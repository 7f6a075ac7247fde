"""Leaves repeated blocks and batch norms out of a capture, for a target that judges each op by its arguments alone.

A call is left out where the same line has just called an equal block, that block's result is this one's input, and
the result had the type of its own input. It would make the same ops again, so a copy of its input stands for it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from forewarn_probe.engine import calls
from forewarn_probe.engine.calls import Example
from forewarn_probe.engine.record import recorder
from forewarn_probe.run import context, doubts
from forewarn_probe.run.places import Place, user_frames
from forewarn_probe.targets import Answer
from forewarn_probe.targets.common import equal_blocks, plain_norms
from forewarn_probe.torch_compat.internals import unobserved

_T = TypeVar("_T")
_FEW_WEIGHTS = 20
_HOLDERS = ("_parameters", "_buffers", "_modules")

Twins = dict[int, tuple[nn.Module, nn.Module]]
"""Each block that is left out, by its id, with the one that stands for it."""


@dataclass(eq=False)
class Series:
    """Calls of equal blocks, each on the result of the one before. Only the first is captured."""

    block: nn.Module | None
    call: object
    last: Any = None
    ops: Sequence[str] = ()
    length: int = 1


_open: list[Series] = context.own([])
_rehearsed: dict[tuple[int, ...], tuple[Example, Twins]] = context.own({})
"""By an example's id and its modules' modes. The example is kept, so that its id stays its own."""


def current() -> tuple[Series, ...]:
    """Those that an op made now stands for. Their lengths are known once the capture ends."""
    return tuple(_open)


def times(series: tuple[Series, ...]) -> int:
    return math.prod(each.length for each in series)


def unfolded(items: Sequence[tuple[tuple[Series, ...], _T]]) -> list[_T]:
    """What goes with each op of a capture, as it would come in the whole model."""
    whole: list[_T] = []
    for outer, group in itertools.groupby(items, lambda item: item[0][:1]):
        inner = [(series[1:], value) for series, value in group]
        whole += unfolded(inner) * outer[0].length if outer else [value for _, value in inner]
    return whole


def attempt(example: Example, capture: Callable[[], _T]) -> _T:
    """The model must be in the mode that is captured. A capture that fails when abridged is made again whole."""
    model = example.model
    if sum(1 for _ in model.parameters()) <= _FEW_WEIGHTS:
        return capture()
    if (key := (id(example), *(each.training for each in model.modules()))) not in _rehearsed:
        _rehearsed[key] = example, _rehearse(example)
    twins, norms = _rehearsed[key][1], list(filter(plain_norms.is_plain, model.modules()))
    if not twins and not norms:
        return capture()
    blocks, unused = _blocks(model) if twins else [], [*(block for block, _ in twins.values()), *norms]
    with _forwarded(blocks, _Abridger(twins).call), _forwarded(norms, _SKIP_NORM), _emptied(unused):
        result = capture()
    return capture() if isinstance(result, Answer) else result


def is_a_copy(series: tuple[Series, ...]) -> bool:
    """Whether an op made under these only stands for something that was left out."""
    return bool(series) and series[-1].block is None


def _standing_in(ops: int, copy: Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> Tensor:
    _open.append(Series(None, None, length=ops))
    try:
        return copy(*args, **kwargs)
    finally:
        _open.pop()


_SKIP_NORM = functools.partial(_standing_in, 1, plain_norms.skip)


def _rehearse(example: Example) -> Twins:
    """The blocks that are never entered, if a weightless run makes the same ops without them as with them."""
    abridger, whole = _Abridger({}), list[str]()
    with suppress(Exception, doubts.Unavailable), doubts.ledger():
        with _forwarded(_blocks(example.model), abridger.call):
            _run(example, abridger.ops)
        if twins := {key: pair for key, pair in abridger.left_out.items() if key not in abridger.entered}:
            _run(example, whole)
            return twins if whole == abridger.ops else {}
    return {}


def _run(example: Example, ops: list[str]) -> None:
    def note(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        ops.append(getattr(func, "__name__", ""))
        return call(func, args, kwargs)

    call, recorder.call = recorder.call, note
    try:
        calls.run_module(example.model, calls.copied(example.args), calls.copied(example.kwargs))
    finally:
        recorder.call = call


@contextmanager
def _forwarded(modules: list[nn.Module], call: Callable[..., Any]) -> Iterator[None]:
    """`call` gets the module and its own `forward`, and then the arguments."""
    for module in modules:
        wrapper = equal_blocks.OwnForward(call, module, module.forward)
        vars(module)["forward"] = functools.update_wrapper(wrapper, module.forward, updated=())
    try:
        yield
    finally:
        for module in modules:
            vars(module).pop("forward", None)


@contextmanager
def _emptied(modules: Iterable[nn.Module]) -> Iterator[None]:
    """`torch.export` spends most of its time on each weight, used or not."""
    held = [(vars(module), name, vars(module)[name]) for module in modules for name in _HOLDERS]
    for attributes, name, _ in held:
        attributes[name] = {}
    try:
        yield
    finally:
        for attributes, name, value in held:
            attributes[name] = value


class _Abridger:
    def __init__(self, hidden: Twins) -> None:
        self.ops: list[str] = []
        """In a rehearsal, those of the calls that were left out too."""
        self.left_out: Twins = {}
        self.entered: set[int] = set()
        self._hidden = hidden
        self._latest: dict[type, Series] = {}

    def call(self, block: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        _, like = self._hidden.get(id(block), (block, block))
        call, series = _describe(like, args, kwargs), self._latest.get(type(block))
        start = len(self.ops)
        if series and args and series.last is args[0] and series.call == call:
            self.left_out[id(block)] = block, series.block or block
            series.length += 1
            series.last = _standing_in(0, Tensor.clone, args[0])
            self.ops[start:] = series.ops
            return series.last
        if like is not block:
            raise RuntimeError("a block without its weights is needed after all")
        self.entered.add(id(block))
        _open.append(series := Series(block, call))
        try:
            result = forward(*args, **kwargs)
        finally:
            _open.pop()
        # A block that keeps something, in itself or in an argument, must be called each time.
        if call and _describe(block, (result, *args[1:]), kwargs) == call:
            series.last, series.ops, self._latest[type(block)] = result, self.ops[start:], series
        return result


def _blocks(model: nn.Module) -> list[nn.Module]:
    return [each for each in model.modules() if each is not model and _is_block(each)]


def _is_block(module: nn.Module) -> bool:
    plain = not any(isinstance(each, torch.jit.ScriptModule) for each in module.modules())
    return plain and bool(module._modules) and "forward" not in vars(module)


def _describe(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    if not args or not isinstance(args[0], Tensor):
        return None
    with unobserved():
        places = [Place.of(frame) for frame in user_frames()]
        return (
            places,
            tuple(_open),
            equal_blocks.of_tensor(args[0]),
            equal_blocks.of_block(block),
            equal_blocks.of_value([args[1:], kwargs]),
        )
