"""Carries out a plan, going on past whatever stops a child, and confirming what a guess may have caused."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

from forewarn.checker import ranks
from forewarn.diagnostics.facts import Facts
from forewarn.runner.lease import Lease
from forewarn.runner.pool import Limits, ProbePool
from forewarn_probe.protocol import (
    Doubt,
    Fault,
    Gap,
    Launch,
    Plan,
    Reached,
    ScriptEnded,
    ShapesDone,
    Span,
    Stopped,
    Unchecked,
    Working,
)

_MOST_STOPS, _MOST_TIMEOUTS = 8, 3
_SECONDS_TO_CONFIRM = 10


@dataclass
class Patience:
    """What one check has learned of time. Once a run has not ended, no later one waits as long for it again."""

    seconds: float = math.inf

    def lower_to(self, seconds: float | None) -> None:
        self.seconds = min(self.seconds, seconds or math.inf)


@dataclass(frozen=True)
class Executor:
    pool: ProbePool
    python: str
    limits: Limits
    cancel: threading.Event | None
    on_stage: Callable[[str], None] = lambda stage: None
    turn: Callable[[], bool] = lambda: True
    """Waits until this check may start a run, and says whether it is the most urgent one."""
    lease: Lease | None = None
    patience: Patience = field(default_factory=Patience)
    is_fresh: bool = True
    """Whether each run needs a child of its own. Findings come only from those that do."""

    def stages(self, plan: Plan) -> Iterator[Facts]:
        """The facts at the first fault, when the shapes are done, when the targets are, and after each further run."""
        plan = replace(plan, seconds=self.limits.seconds)
        for facts in self._on_all_ranks(plan):
            yield facts
        for launch in plan.launches[1:]:
            *_, more = self._on_all_ranks(_alone(plan, launch))
            facts = facts.joined_with(more)
            yield facts

    def _on_all_ranks(self, plan: Plan) -> Iterator[Facts]:
        for facts in self._stages(plan):
            if not (is_unsure := plan.launches and ranks.may_be_for_want_of_ranks(facts)):
                yield facts
        if is_unsure:
            facts = ranks.confirmed_by(facts, self._last(plan, replace(plan.launches[0], ranks=2)))
            yield facts
        for rank in facts.runs[0].other_ranks if plan.launches and facts.runs else ():
            if not facts.runs[0].failed_at:
                facts = ranks.joined(facts, self._last(plan, replace(plan.launches[0], rank=rank)), rank)
                yield facts

    def _last(self, plan: Plan, launch: Launch) -> Facts:
        return list(self._stages(_alone(plan, launch)))[-1]

    def _stages(self, plan: Plan) -> Iterator[Facts]:
        first, may_confirm = plan, not plan.shape_hints
        while True:
            facts, work, stop, following = Facts(skipped=plan.skip), "", None, None
            is_confirming = plan.real != first.real or plan.uncut != first.uncut
            plan = replace(plan, seconds=min(plan.seconds, self.patience.seconds))
            limits = replace(self.limits, seconds=self._longest_silence(plan), is_urgent=self.turn())
            started = spoke = time.monotonic()
            with closing(self.pool.run(self.python, plan, limits, self.cancel, self.lease, self.is_fresh)) as messages:  # type: ignore[type-var]
                for message in messages:
                    facts.add(message)
                    work = message.on if isinstance(message, Working) else work
                    stop = message if isinstance(message, Stopped) else None
                    spoke = spoke if stop else time.monotonic()
                    if isinstance(message, Reached):
                        self.on_stage(message.stage)
                    if (
                        isinstance(message, Fault)
                        and facts.certain_faults == [message]
                        and not (plan.skip or message.after_a_guess or facts.shapes)
                    ):
                        yield replace(facts, early=True)
                    if isinstance(message, ShapesDone):
                        self.patience.lower_to(None if is_confirming else message.enough)
                        following = _confirming(plan, facts) if may_confirm else None
                        if following or (is_confirming and facts.ran_out_of_time):
                            break
                        yield facts
                else:
                    if stop is None:
                        yield facts
                        return
            if stop is None or is_confirming:
                # A fuller run that does not get through is forgotten.
                plan, may_confirm = following or replace(first, skip=plan.skip), False
                continue
            doubt = self._doubt(stop)
            timeouts = [each for each in (*plan.skip.values(), doubt) if each.kind == "timeout"]
            if doubt.kind == "timeout":
                self.patience.lower_to(max(3 * (spoke - started), self.limits.seconds / 4))
            if not work or work in plan.skip or len(plan.skip) >= _MOST_STOPS or len(timeouts) >= _MOST_TIMEOUTS:
                facts.add(Unchecked(None, doubt))
                if plan.launches and not facts.runs:
                    gap = Gap(Span(plan.path, 1), doubt)
                    facts.add(ScriptEnded(plan.launches[0].arguments or [], None, [gap], {}, [], [], []))
                yield facts
                return
            plan = replace(plan, skip={**plan.skip, work: doubt})

    def final(self, plan: Plan) -> Facts:
        return list(self.stages(plan))[-1]

    def _longest_silence(self, plan: Plan) -> float:
        """This catches only what the probe cannot interrupt. A target always gets the whole limit."""
        is_only_a_run = plan.targets == [] or any(each.kind == "timeout" for each in plan.skip.values())
        hurried = max(self.patience.seconds, self.limits.seconds / 4)
        return min(self.limits.seconds, hurried if is_only_a_run and not plan.targets else math.inf)

    def _doubt(self, stop: Stopped) -> Doubt:
        if stop.cause == "timeout":
            return Doubt("timeout", f"in {self.limits.seconds:g} s")
        return Doubt("memory-limit" if stop.cause == "memory" else stop.cause, stop.detail)


def _alone(plan: Plan, launch: Launch) -> Plan:
    return replace(plan, launches=[launch], candidates=[], comments=[], sites=[], targets=[])


def _confirming(plan: Plan, facts: Facts) -> Plan | None:
    """A run with real values or with no loop cut, if one can settle a doubted error in good time."""
    kinds, shapes = facts.liftable_doubts, facts.shapes
    if not kinds or shapes is None or (shapes.cut and not shapes.uncut):
        return None
    real = plan.real or (shapes.affordable and ("values" in kinds or shapes.cut))
    if real == plan.real and not (shapes.uncut and "cut" in kinds):
        return None
    return replace(plan, real=real, uncut=shapes.uncut, seconds=min(plan.seconds, _SECONDS_TO_CONFIRM))
