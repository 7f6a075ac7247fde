"""What an observer can be told of a run. The engine knows no observer by name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn, optim

from forewarn_probe.run import context

if TYPE_CHECKING:
    from forewarn_probe.engine.hollow.operators import Operator
    from forewarn_probe.engine.lineage import Op, Value

RunModule = Callable[[nn.Module, tuple[Any, ...], dict[str, Any]], Any]


class Observer:
    """A subclass overrides what it needs, and costs nothing elsewhere."""

    ops: Collection[str] = ()
    """The names of the ops that `on_op` is told of."""

    def on_op(self, result: Value, op: Op) -> None:
        """An op has made a tensor."""

    def on_kernel(self, op: Operator, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """The dispatcher has run an op that may allocate. It is told to those in `of_kernels`, outside all modes."""

    def on_call(self, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """A function of torch's has returned. It is told to those in `of_calls`."""

    def on_build(self) -> None:
        """The construction of a module has begun."""

    def around_module(self, run: RunModule, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return run(module, args, kwargs)

    def around_backward(self, run: Callable[[], object], roots: list[Tensor], whole: bool) -> None:
        """`whole` is false where only a part of the graph is asked for."""
        run()

    def on_step(self, optimizer: optim.Optimizer) -> None:
        """An optimiser has taken a step."""

    def on_gradients(self, roots: list[Tensor], weights: list[Tensor]) -> None:
        """A backward pass from `roots` has given these tensors a gradient."""

    def on_zero_grad(self, weights: list[Tensor]) -> None:
        """Their gradients are about to be cleared."""

    def on_optimizer(self, optimizer: optim.Optimizer) -> None:
        """It has been built."""

    def on_resize(self, storage: torch.UntypedStorage) -> None:
        """FSDP has freed a storage in place, or given it its memory back."""

    def gpu_memory(self, reset: bool) -> tuple[int, int] | None:
        """Return the bytes that are in use on the GPU and their peak, where this observer counts them."""
        return None

    def on_mode(self, module: nn.Module, training: bool) -> None:
        """The user's code has called `train` or `eval`."""

    def on_read(self, value: Value, result: object) -> None:
        """A tensor has become a number, a list or an array."""

    def on_batch(self, batch: object, rows: int) -> None:
        """A loader has made a batch."""

    def on_turn(self, loop: Any) -> None:
        """A `programs.loops.Loop` that calls a model has ended a turn, and knows what that changed."""

    def before_turn(self, loop: Any) -> None:
        """A loop that does tensor work starts a turn."""

    def around_skip(self, run: Callable[[], object], loop: Any, turns: int) -> None:
        """`run` moves on what the loop carries, as these many turns would have."""
        run()

    def after_loop(self, loop: Any) -> None:
        """Such a loop has ended."""

    def on_more_calls(self, count: int) -> None:
        """A library's loop would have called its model this many more times."""

    def on_end(self) -> None:
        """The script has ended."""


attached: list[Observer] = context.own([])
of_kernels: list[Observer] = context.own([])
of_calls: list[Observer] = context.own([])
by_op: dict[str, list[Observer]] = context.own({})


def backward(run: Callable[[], object], roots: list[Tensor], whole: bool) -> None:
    """The observer that was attached first is the innermost."""
    for each in attached:
        run = functools.partial(each.around_backward, run, roots, whole)
    run()


def skip(run: Callable[[], object], loop: Any, turns: int) -> None:
    for each in attached:
        run = functools.partial(each.around_skip, run, loop, turns)
    run()
