"""Counts how often each rank comes to a collective, and names the parameters that DDP waits for in vain."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

from torch import nn

from forewarn_probe.diagnosis import faults
from forewarn_probe.engine import stages
from forewarn_probe.engine.lineage import value_of
from forewarn_probe.engine.observer import Observer, RunModule
from forewarn_probe.observers.learning import common
from forewarn_probe.programs import program
from forewarn_probe.programs.loops import Loop
from forewarn_probe.protocol import Doubt, Fault, Rounds, UnusedParameters
from forewarn_probe.run import doubts, places, syntax
from forewarn_probe.torch_compat import distributed

_UNFINISHED = "Expected to have finished reduction"


class Replicas(Observer):
    def __init__(self) -> None:
        self._passes: dict[nn.Module, tuple[int, list[Doubt]]] = {}
        self._lengths: dict[Loop, int | None] = {}
        self._turns: dict[Loop, list[int]] = {}
        """How many collectives there had been at the start of each of a loop's first turns."""

    def before_turn(self, loop: Loop) -> None:
        if loop.turn < 2 and (stages.current.ranks or 1) > 1:
            self._lengths[loop] = loop.length
            self._turns.setdefault(loop, []).append(len(stages.current.collectives))

    def around_skip(self, run: Callable[[], object], loop: Loop, turns: int) -> None:
        """A cut hides how often a collective comes, so a loop that has one in each turn tells its length."""
        own, starts = stages.current, self._turns.pop(loop, [])
        if len(starts) == 2 and starts[0] < starts[1] < len(own.collectives) and not own.may_be_uneven:
            # DDP has further collectives at the start of its first turns.
            first, second = own.collectives[starts[1] - 1], own.collectives[-1]
            node = syntax.statement_at(loop.at)
            may_leave = any(isinstance(each, (ast.Break, ast.Return, ast.Continue)) for each in ast.walk(node))
            if first.span == second.span and first.is_certain and not may_leave and (length := self._lengths.get(loop)):
                own.rounds.append(Rounds(first, length))
        run()

    def around_module(self, run: RunModule, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not isinstance(module, nn.parallel.DistributedDataParallel):
            return run(module, args, kwargs)
        troubles, earlier = self._passes.get(module, (0, []))
        try:
            with doubts.ledger() as found:
                return run(module, args, kwargs)
        except RuntimeError as error:
            if _UNFINISHED in str(error) and not places.raised_in(error):
                left_out = [Doubt("left-out", "")] * (troubles != program.current.troubles)
                _explain(error, module, [*earlier, *left_out])
            raise
        finally:
            # The last forward pass may have gone another way for real.
            self._passes[module] = program.current.troubles, list(found)
            doubts.inherit(found)


def _explain(error: RuntimeError, wrapper: Any, found: list[Doubt]) -> None:
    """DDP numbers the parameters that it still waits for."""
    ignored = getattr(wrapper.module, distributed.IGNORED_BY_DDP, ())
    weights = [pair for pair in wrapper.module.named_parameters() if pair[1].requires_grad and pair[0] not in ignored]
    numbers = re.findall(r"\d+", str(error).rpartition("did not receive grad for rank")[2].partition("\n")[0])[1:]
    unused = dict(weights[int(each)] for each in numbers if int(each) < len(weights))
    if unused and (stack := [places.Place.of(frame).frame() for frame in places.user_frames()]):
        name, weight = next(iter(unused.items()))
        owner, made = wrapper.module.get_submodule(name.rpartition(".")[0]), value_of(weight).op
        built = made.place.span() if made and made.place else common.built_at(owner)
        mismatch = UnusedParameters(names=list(unused), built=built, wrapped=common.built_at(wrapper))
        faults.attach(Fault(None, "RuntimeError", "", stack, mismatch=mismatch, doubts=found), error)
