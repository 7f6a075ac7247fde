"""One plan, from start to end: comments, then call sites, then the targets."""

from __future__ import annotations

import functools
import gc
import os
import random
import sys
import warnings
from collections.abc import Callable

import torch
from torch import nn

from forewarn_probe import asking, channel, comments, doubts, operators, originals, search_path, shapes, stand_ins
from forewarn_probe.doubts import Unavailable
from forewarn_probe.engine import calls, cuda, faults, hollow, layers, other_mode
from forewarn_probe.engine.cuda import mismatches
from forewarn_probe.engine.hollow import Hollow
from forewarn_probe.engine.record import recorder
from forewarn_probe.infer import declared
from forewarn_probe.infer import models as inference
from forewarn_probe.loader import modules, programs, sites
from forewarn_probe.loader.blocks import Block
from forewarn_probe.places import is_user_file, sources
from forewarn_probe.protocol import (
    Candidate,
    Doubt,
    Fault,
    Message,
    NotAModel,
    Plan,
    Ran,
    ShapesDone,
    Unchecked,
)
from forewarn_probe.sights import summary
from forewarn_probe.sights.watching import Run, Watcher
from forewarn_probe.stand_ins import checkpoints

# A run with real values is tried only where all the tensors together stay below this.
_AFFORDABLE_BYTES = 1 << 30


def run(plan: Plan, emit: Callable[[Message], None]) -> None:
    if plan.operators is not None:
        emit(operators.describe(plan.operators))
        return
    check = Check(plan, emit)
    engine = Hollow(None) if plan.real else Hollow()
    with recorder, engine:
        with mismatches.watched():
            check.shapes()
        if check.watcher:
            emit(summary.of(list(check.runs), check.watcher.sites))
        emit(ShapesDone(engine.skipped_bytes < _AFFORDABLE_BYTES))
        asking.ask_all(plan)


class Check:
    def __init__(self, plan: Plan, emit: Callable[[Message], None]) -> None:
        self.plan = plan
        self.settled: set[str | None] = set()
        """The models that need no further example."""
        self.runs: list[Run] = []

        def listen(message: Message) -> None:
            if isinstance(message, Run):
                self.runs.append(message)
                return
            if mismatches.is_repeat(message):
                return
            if isinstance(message, Ran) or (
                isinstance(message, Fault) and all(d.kind == "values" for d in message.doubts)
            ):
                self.settled.add(message.model)
            emit(message)

        channel.connect(listen, plan.skip)
        _prepare_process(plan)
        self.watcher = Watcher(plan.path) if plan.sights else None
        if self.watcher:
            self.watcher.install()

    def key(self, candidate: Candidate) -> str:
        return f"{self.plan.path}:{candidate.line}"

    def shapes(self) -> None:
        programs.enter(self.plan.path)
        try:
            block = modules.open_file(self.plan.path)
        except BaseException as error:
            doubt = faults.excuse(error) or Doubt("failed", faults.summary(error))
            return channel.emit(Unchecked(None, doubt))
        with calls.examples_from("comment"):
            for comment in self.plan.comments:
                comments.run(comment, block)
        for site in self.plan.sites:
            if site.always or any(self.key(candidate) not in self.settled for candidate in self.plan.candidates):
                checkpoints.enter(self.plan, site)
                sites.run(site, self.plan.root)
        programs.enter(self.plan.path)
        checkpoints.enter(self.plan)
        for candidate in self.plan.candidates:
            if self.key(candidate) not in self.settled:
                self.run_candidate(block, candidate)
        inference.check_containers(self.plan.path, self.settled)
        for example in {example.key: example for example in reversed(calls.state.examples)}.values():
            other_mode.check(example)
        return None

    def run_candidate(self, block: Block, candidate: Candidate) -> None:
        key = self.key(candidate)
        try:
            with doubts.ledger(), channel.working(key):
                cls = _class_of(block, candidate, key)
                if cls is None:
                    return channel.emit(Unchecked(key, Doubt("no-example", "")))
                if not issubclass(cls, nn.Module):
                    return channel.emit(NotAModel(key))
                names = [each.name for each in self.plan.candidates]
                declared.run(cls, block.scope, is_main=candidate.name == ("Model" if "Model" in names else names[0]))
                if key not in self.settled:
                    inference.check(cls, key, block.scope)
        except Unavailable as error:
            channel.emit(Unchecked(key, error.doubt))
        if key not in self.settled and key in calls.state.by_method:
            calls.report_ran(calls.state.by_method[key], [], [])
        return None


def _class_of(block: Block, candidate: Candidate, key: str) -> type | None:
    view = block.timeline.now()
    cell = view.cell(candidate.name)
    # A later class of the same name hides it, and an import or an assignment may too.
    while cell and key not in layers.user_classes.values():
        if cell.step.node.lineno <= candidate.line + len(getattr(cell.step.node, "decorator_list", ())) + 8:
            cell.get()
        cell = cell.earlier
    return next((cls for cls, known in layers.user_classes.items() if known == key), None)


@functools.cache
def get_ready() -> None:
    """All that does not depend on the plan, so that an idle child can do it before the save."""
    warnings.simplefilter("ignore")
    sys.setrecursionlimit(3000)
    # A model's tensors and records all stay alive, so frequent collections would find nothing.
    gc.set_threshold(20_000)
    search_path.note_libraries()
    modules.install()
    originals.remember()
    cuda.install(is_user_file)
    calls.install()
    stand_ins.install()


def limber_up() -> None:
    hollow.warm_up()
    get_ready()


def _prepare_process(plan: Plan) -> None:
    get_ready()
    sys.argv = [plan.path]
    os.chdir(os.path.dirname(plan.path) if os.path.isdir(os.path.dirname(plan.path)) else plan.root or ".")
    random.seed(0)
    torch.default_generator.manual_seed(0)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)
    search_path.enter(plan.path, plan.root)
    sources.update(plan.sources)
    modules.scripts.update(site.path for site in plan.sites if site.line is None)
    calls.state.real = plan.real
    if plan.layers:
        shapes.install()
    checkpoints.enter(plan)
