"""A file is loaded once, but the defaults that it sets hold in each program that imports it, and in no other."""

from __future__ import annotations

from collections import defaultdict

from forewarn_probe import doubts
from forewarn_probe.engine import defaults
from forewarn_probe.loader.step import Step

# For each file: the steps that set a default, and the files that it has imported.
_history: defaultdict[str, list[Step | str]] = defaultdict(list)
_reached: set[tuple[str, str]] = set()


def enter(path: str) -> None:
    defaults.switch_to(path)
    reach(path)


def reach(path: str) -> None:
    """Do again for this program what loading the file did for an earlier one."""
    if (defaults.program, path) not in _reached:
        _reached.add((defaults.program, path))
        for each in list(_history[path]):
            if isinstance(each, str):
                reach(each)
            else:
                _apply(each)


def note_import(importer: str, path: str) -> None:
    if path not in _history[importer]:
        _history[importer].append(path)
    reach(path)


def set_default(step: Step) -> None:
    if step.scope is step.scope.module:
        _history[step.scope.path].append(step)
    _apply(step)


def _apply(step: Step) -> None:
    if step.scope.path != defaults.program and step.context.in_main_block and step.scope is step.scope.module:
        return
    if step.doubts is None:
        step.try_to_run()
    else:
        with doubts.ledger():
            step.attempt(step.execute)
