"""One call at other sizes, which leaves no trace in the model or in the report."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from torch import nn

from forewarn_probe import observers
from forewarn_probe.diagnosis import faults, recovery
from forewarn_probe.engine import axes, calls, lineage
from forewarn_probe.engine.axes import Axis
from forewarn_probe.engine.calls import Example
from forewarn_probe.engine.lineage import Op, Value
from forewarn_probe.engine.observer import Observer
from forewarn_probe.engine.record import recorder
from forewarn_probe.protocol import Doubt, Fault, OtherSizes, Span
from forewarn_probe.run import channel, doubts, patches

_MOST_OPS = 30_000
SHAPING = frozenset(
    {"view", "reshape", "expand", "repeat", "zeros", "ones", "empty", "full", "rand", "randn"}
    | {"new_zeros", "new_ones", "new_empty", "new_full"}
)
"""The ops that are given a whole shape."""


@dataclass
class Trial(Observer):
    """It has passed, or met a fault, or neither: then it needed what this run lacks."""

    passed: bool = False
    fault: Fault | None = None
    error: BaseException | None = None
    doubt: Doubt | None = None
    cost: int = 0
    """In ops."""
    seen: list[Op] = field(default_factory=list)
    """Those that may write a size in, or drop an axis."""

    def __post_init__(self) -> None:
        self.ops = SHAPING | {"squeeze"}

    def on_op(self, result: Value, op: Op) -> None:
        self.seen.append(op)

    @property
    def place(self) -> Span | None:
        return self.fault.stack[0].span if self.fault else None

    @property
    def lacks_rows(self) -> bool:
        """Whether it is a norm's need for more than one value, which is no fault of the code."""
        return "Expected more than 1 " in str(self.error)

    def reported(self, sizes: OtherSizes) -> Fault:
        assert self.fault
        return replace(self.fault, sizes=sizes, short_batch=None)


def attempt(
    call: Callable[[], object], model: object, kind: str, inherited: Iterable[Doubt] = (), most_ops: int = _MOST_OPS
) -> Trial:
    trial, start = Trial(), lineage.made
    kept = recovery.state_kept(model) if isinstance(model, nn.Module) else nullcontext()
    apart = patches.swapped([(recorder, "limit", start + most_ops), (calls.state, "examples", [])])
    with channel.held(), doubts.ledger(), calls.examples_from(kind), observers.only(trial), kept:
        doubts.inherit(inherited)
        try:
            with apart:
                call()
            trial.passed = True
        except BaseException as error:
            trial.error, fault = error, faults.examine(error)
            trial.doubt = faults.excuse(error) or next(iter(fault.doubts if fault else ()), None)
            if fault and not fault.doubts and (stack := fault.stack or (fault.layer.built[:1] if fault.layer else [])):
                trial.fault = replace(fault, stack=stack)
    trial.cost = lineage.made - start
    return trial


class Variations:
    """An example's call with some axes changed. Each is made once."""

    def __init__(self, example: Example) -> None:
        self.example = example
        self.tensors = axes.tensors_in(example.args, example.kwargs)
        self.cost = 0
        self._trials: dict[frozenset[tuple[object, int]], Trial] = {}
        self._most_ops = _MOST_OPS

    def at(self, sizes: Mapping[Axis, int]) -> Trial:
        key = frozenset((axis.members, size) for axis, size in sizes.items() if size != axis.size)
        if key not in self._trials:
            example, call = self.example, functools.partial(self._call, sizes)
            trial = self._trials[key] = attempt(call, example.model, example.kind, example.doubts, self._most_ops)
            self.cost += trial.cost
            if trial.passed:  # A Python loop over a long axis is given up early.
                self._most_ops = min(self._most_ops, 16 * trial.cost + 1000)
        return self._trials[key]

    @property
    def repeats(self) -> bool:
        """Whether the example itself runs again. One that needs `autocast` around it, or a state, may not."""
        return any(each.passed for each in self._trials.values()) or self.at({}).passed

    def free(self, choices: Iterable[Axis]) -> Axis | None:
        """The first of these ways to tie dimensions that runs at some other size."""
        return next((axis for axis in choices if any(self.at({axis: each}).passed for each in near(axis.size))), None)

    def _call(self, sizes: Mapping[Axis, int]) -> None:
        calls.state.started = recorder.counted_from = lineage.made
        calls.run_module(self.example.model, *axes.resized((self.example.args, self.example.kwargs), sizes))


def near(size: int) -> list[int]:
    """Where a model runs at any other size, it nearly always runs at one of these."""
    return [each for each in dict.fromkeys([size + 1, 2 * size, size - 1, size // 2, 2 * size - 1]) if 0 < each != size]


def edge(inside: int, outside: int, step: int, holds: Callable[[int], bool]) -> int:
    """The size nearest to `outside`, in steps from `inside`, for which something still holds. It bisects."""
    while abs(outside - inside) > step:
        middle = inside + (outside - inside) // step // 2 * step
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside
