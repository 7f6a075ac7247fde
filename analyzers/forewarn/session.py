"""A check from start to end, with cancellation: shapes, then targets, then fixes."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from forewarn.errors import ForewarnError
from forewarn.examples.notebooks import without_notebooks
from forewarn.examples.planning import Planner
from forewarn.facts import Facts
from forewarn.fixes.advising import Adviser
from forewarn.outcome import Outcome
from forewarn.probing import Prober
from forewarn.project.files import Files, Unreadable
from forewarn.project.settings import Settings
from forewarn.project.syntax import syntax_error_in
from forewarn.report import FileReport
from forewarn.reporting import outcome_of, refusal_of
from forewarn.runner.interpreter import find_interpreter
from forewarn.runner.pool import Limits, ProbePool
from forewarn_probe.protocol import Doubt, Plan


class Session:
    """Owns the warm probes, and starts none until a file needs one. Thread-safe."""

    def __init__(self, jobs: int = 1) -> None:
        self._pool = ProbePool(jobs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def warm(self, settings: Settings) -> None:
        with suppress(ForewarnError):
            self._pool.warm(find_interpreter(settings.python))

    def check(
        self, path: Path, settings: Settings, buffers: Mapping[Path, str] = {}, cancel: threading.Event | None = None
    ) -> Iterator[Outcome]:
        """Yield a fuller outcome after each stage. Raises `ForewarnError` or `Cancelled`."""
        last = None
        for outcome, _ in self.stages(path, settings, buffers, cancel):
            if outcome != last:
                yield (last := outcome)

    def stages(
        self,
        path: Path,
        settings: Settings,
        buffers: Mapping[Path, str] = {},
        cancel: threading.Event | None = None,
        layers: bool = False,
    ) -> Iterator[tuple[Outcome, Facts]]:
        """Each stage's outcome, with the facts behind it."""
        files = Files(buffers)
        if path.suffix in (".ipynb", ".pt", ".pth", ".pt2"):
            yield refusal_of(path, Doubt("format", path.suffix), files), Facts()
            return
        try:
            source = files[path]
        except Unreadable as error:
            yield refusal_of(path, Doubt("unreadable", str(error)), files), Facts()
            return
        planner = Planner(source, files, settings)
        if planner.may_have_work and (doubt := syntax_error_in(source)):
            yield refusal_of(path, doubt, files), Facts()
            return
        plan = planner.plan() if planner.may_have_work else None
        if plan is None:
            yield Outcome([FileReport(str(path), [], [])], {path: source.text}), Facts()
            return
        prober = Prober(
            self._pool, find_interpreter(settings.python), Limits(settings.timeout, settings.memory), cancel
        )
        adviser, facts = Adviser(files), Facts()
        for facts in prober.stages(replace(plan, layers=layers)):
            yield without_notebooks(outcome_of(source, _pruned(facts, plan), files, settings, adviser)), facts
        if not layers and adviser.try_fixes(facts, partial(_recheck, path, settings, files, prober)):
            yield without_notebooks(outcome_of(source, facts, files, settings, adviser)), facts


def _recheck(
    path: Path,
    settings: Settings,
    files: Files,
    prober: Prober,
    edited: Mapping[Path, str],
    targets: Sequence[str] = (),
    real: bool = False,
) -> Facts | None:
    copy = Files({**files.buffers, **{each: source.text for each, source in files.read.items()}, **edited})
    plan = None if syntax_error_in(copy[path]) else Planner(copy[path], copy, settings).plan()
    return _pruned(prober.final(replace(plan, targets=list(targets), real=real)), plan) if plan else None


def _pruned(facts: Facts, plan: Plan) -> Facts:
    facts.forget_guesses_in({site.path for site in plan.sites} - {plan.path}, plan.path)
    return facts
