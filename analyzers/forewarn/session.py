"""A check from start to end, with cancellation: shapes, an editor's view of them, targets, then fixes."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from forewarn import archive_check
from forewarn.errors import ForewarnError
from forewarn.examples.outline import outline_of
from forewarn.examples.planning import Planner
from forewarn.facts import Facts
from forewarn.fixes.advising import Adviser
from forewarn.fixes.modernising import try_rewrites
from forewarn.ide.viewing import Viewer
from forewarn.outcome import Outcome
from forewarn.probing import Prober
from forewarn.project.digest import digest_of
from forewarn.project.files import Files, TooLarge, Unreadable
from forewarn.project.settings import Settings
from forewarn.project.syntax import syntax_error_in
from forewarn.report import FileReport
from forewarn.reporting import is_ignored, outcome_of, refusal_of
from forewarn.review import Review
from forewarn.rules import not_checked
from forewarn.runner.interpreter import find_interpreter
from forewarn.runner.pool import Limits, ProbePool
from forewarn_probe.protocol import Doubt, Launch, Plan


class Session:
    """Owns the warm probes, and starts none until a file needs one. Thread-safe."""

    def __init__(self, jobs: int = 1, pool: ProbePool | None = None) -> None:
        self._pool = pool or ProbePool(jobs)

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
        self,
        path: Path,
        settings: Settings,
        buffers: Mapping[Path, str] = {},
        cancel: threading.Event | None = None,
        sights: bool = False,
    ) -> Iterator[Outcome]:
        """Yield a fuller outcome after each stage. `sights` adds its `view`. Raises `ForewarnError` or `Cancelled`."""
        last = None
        for outcome, _ in self.stages(path, settings, buffers, cancel, sights=sights):
            if outcome != last:
                yield (last := outcome)

    def stages(
        self,
        path: Path,
        settings: Settings,
        buffers: Mapping[Path, str] = {},
        cancel: threading.Event | None = None,
        layers: bool = False,
        sights: bool = False,
        launch: Launch | None = None,
        on_stage: Callable[[str], None] = lambda stage: None,
    ) -> Iterator[tuple[Outcome, Facts]]:
        """Each stage's outcome, with the facts behind it. `launch` runs the file as a script, in that way alone."""
        files = Files(buffers)

        def prober() -> Prober:
            limits = Limits(settings.timeout, settings.memory)
            return Prober(self._pool, find_interpreter(settings.python), limits, cancel, on_stage)

        if archive_check.is_archive(path):
            yield archive_check.outcome_of(path, files, settings, prober), Facts()
            return
        try:
            source = files[path]
        except TooLarge as error:
            refusal = refusal_of(path, Doubt("limit", str(error)), files)
            yield refusal if error.may_hold_models else Outcome([FileReport(str(path), [], [])], {}), Facts()
            return
        except Unreadable as error:
            yield refusal_of(path, Doubt("unreadable", str(error)), files), Facts()
            return
        planner = Planner(source, files, settings, launch)
        if planner.may_have_work and (doubt := syntax_error_in(source)):
            yield refusal_of(path, doubt, files), Facts()
            return
        plan = planner.plan() if planner.may_have_work else None
        on_sight = archive_check.findings_for_loads(source, files, settings, prober)
        on_sight += not_checked.cells_left_out(source, files) if planner.may_have_work else []
        on_sight += not_checked.bad_runs(source, files) if plan and not launch else []
        adviser, review, facts = Adviser(files), Review(source, files, settings.python), Facts()
        if plan is None and not on_sight and not review.found(facts):
            yield Outcome([FileReport(str(path), [], [])], {path: source.text}), facts
            return

        viewer = Viewer(source, files)

        def outcome() -> Outcome:
            return replace(
                outcome_of(source, facts, files, settings, adviser, review, on_sight, planner.cap), view=viewer.view
            )

        probed = prober().stages(replace(plan, layers=layers)) if plan else iter([Facts()])
        for stage in viewer.beside(probed, plan, prober()) if plan and sights else probed:
            facts = _pruned(stage, plan) if plan else stage
            yield outcome(), facts
        if layers:
            return
        # In a broken model the fix is the more urgent.
        if not facts.certain_faults and viewer.wait():
            yield outcome(), facts
        recheck = partial(_recheck, path, settings, launch, files, prober()) if plan else None
        shown = [use for use, finding in review.found(facts).items() if not is_ignored(finding, files, settings)]
        if recheck and adviser.try_fixes(facts, recheck):
            yield outcome(), facts
        try_rewrites(shown, review, facts, recheck)
        if viewer.wait() or review.fixes:
            yield outcome(), facts


def read_ahead(path: Path, text: str) -> None:
    """Fill the caches that a check of this text will use."""
    source = Files({path: text})[path]
    if not syntax_error_in(source):
        outline_of(source)
        digest_of(path, source.text)


def _recheck(
    path: Path,
    settings: Settings,
    launch: Launch | None,
    files: Files,
    prober: Prober,
    edited: Mapping[Path, str],
    targets: Sequence[str] = (),
    real: bool = False,
    has_failed: Callable[[Facts], bool] = lambda facts: False,
) -> Facts | None:
    copy = Files({**files.buffers, **{each: source.text for each, source in files.read.items()}, **edited})
    plan = None if syntax_error_in(copy[path]) else Planner(copy[path], copy, settings, launch).plan()
    if plan is None:
        return None
    for facts in prober.stages(replace(plan, targets=list(targets), real=real)):
        # A wrong fix can break every block of a model, and going on past each of those takes seconds.
        if has_failed(_pruned(facts, plan)):
            return None
    return facts


def _pruned(facts: Facts, plan: Plan) -> Facts:
    facts.forget_guesses_in({site.path for site in plan.sites} - {plan.path}, plan.path)
    return facts
