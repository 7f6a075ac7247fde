"""Carries out a plan, going on past whatever stops a child, and confirming what a guess may have caused."""

import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from forewarn.facts import Facts
from forewarn.runner.pool import Limits, ProbePool
from forewarn_probe.protocol import Doubt, Fault, Plan, ShapesDone, Stopped, Unchecked, Working

_MOST_STOPS = 8


@dataclass(frozen=True)
class Prober:
    pool: ProbePool
    python: str
    limits: Limits
    cancel: threading.Event | None

    def stages(self, plan: Plan) -> Iterator[Facts]:
        """The facts at the first fault, when the shapes are done, and when the targets are."""
        confirm = not plan.sights
        while True:
            facts, work, stop = Facts(skipped=plan.skip), "", None
            with closing(self.pool.run(self.python, plan, self.limits, self.cancel)) as messages:  # type: ignore[type-var]
                for message in messages:
                    facts.add(message)
                    work = message.on if isinstance(message, Working) else work
                    stop = message if isinstance(message, Stopped) else None
                    if isinstance(message, Fault) and facts.certain_faults == [message] and not plan.skip:
                        yield replace(facts, early=True)
                    if isinstance(message, ShapesDone):
                        if confirm and not plan.real and message.affordable and facts.needs_values:
                            break
                        yield facts
                else:
                    if stop is None:
                        yield facts
                        return
            if stop is None or plan.real:
                plan, confirm = replace(plan, real=stop is None), False
                continue
            doubt = self._doubt(stop)
            if not work or work in plan.skip or len(plan.skip) >= _MOST_STOPS:
                facts.add(Unchecked(None, doubt))
                yield facts
                return
            plan = replace(plan, skip={**plan.skip, work: doubt})

    def final(self, plan: Plan) -> Facts:
        return list(self.stages(plan))[-1]

    def _doubt(self, stop: Stopped) -> Doubt:
        if stop.cause == "timeout":
            return Doubt("timeout", f"in {self.limits.seconds:g} s")
        return Doubt("memory-limit" if stop.cause == "memory" else stop.cause, stop.detail)
