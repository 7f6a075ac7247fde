"""Checks a TorchScript archive, named on the command line or loaded by a source file."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from forewarn.archives.container import NoArchive, NoCode, open_archive
from forewarn.archives.judging import Fate, Judgement, judge
from forewarn.archives.loads import loads_in
from forewarn.checker.executor import Executor
from forewarn.diagnostics.merge import merge_diagnostics
from forewarn.diagnostics.outcome import Outcome
from forewarn.diagnostics.registry import ARCHIVE_RULES
from forewarn.project.files import Files
from forewarn.project.settings import Settings
from forewarn.project.source import Source
from forewarn.report import Diagnostic, FileReport, Model, Position, Range, Related
from forewarn.rules import not_checked
from forewarn.rules.common.pages import rules
from forewarn.rules.common.spot import Finding
from forewarn.rules.common.wording import one_line, quote
from forewarn_probe.protocol import Doubt, Operators, Plan

_SUFFIXES = (".pt", ".pth", ".pt2", ".ptl", ".ts", ".jit", ".torchscript", ".ckpt", ".bin", ".zip", ".safetensors")
_START = Range(Position(1, 1), Position(1, 1))
_MOST_PLACES = 20


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES or path.name.endswith(".pth.tar")


def outcome_of(path: Path, files: Files, settings: Settings, executor: Callable[[], Executor]) -> Outcome:
    whole, found = _diagnostics(path, _START, "This file", files, executor)
    models = [Model(path.name, 1, "checked")] if whole else []
    kept = merge_diagnostics((each for each in found if each.code not in settings.ignore), add_up=True)
    return Outcome([FileReport(str(path), models, kept)], {})


def findings_for_loads(
    source: Source, files: Files, settings: Settings, executor: Callable[[], Executor]
) -> list[Finding]:
    return [
        Finding(source.path, found)
        for path, where in loads_in(source, settings.root)
        for found in _diagnostics(path, where, quote(path.name), files, executor)[1]
    ]


def _diagnostics(
    path: Path, where: Range, name: str, files: Files, executor: Callable[[], Executor]
) -> tuple[bool, list[Diagnostic]]:
    """Whether it could be read, and what was found."""

    def ask(ops: list[str]) -> Operators:
        if (answer := executor().final(Plan(str(path), operators=ops)).operators) is None:
            raise NoArchive("this torch does not tell which ops it has")
        return answer

    def unread(what: str, doubt: Doubt) -> Diagnostic:
        return not_checked.check(f"{name} {what}", doubt, path, where, files).diagnostic

    try:
        judgement = judge(open_archive(path), ask)
    except NoCode as error:
        return False, [unread("has no TorchScript to check", Doubt("no-code", str(error)))]
    except NoArchive as error:
        return False, [unread("was not checked", Doubt("archive", str(error)))]
    found = [_worded(fate, judgement, where) for fate in judgement.fates if fate.kind != "foreign"]
    if foreign := [fate.op or "" for fate in judgement.fates if fate.kind == "foreign"]:
        found.append(unread("was not wholly checked", Doubt("foreign-op", ", ".join(foreign))))
    return True, found


def _worded(fate: Fate, judgement: Judgement, where: Range) -> Diagnostic:
    rule = next(rule for code in ARCHIVE_RULES if fate.kind in (rule := rules()[code]).FATES)
    severity, message, hint = rule.check(fate, judgement)
    found = Diagnostic(code=rule.CODE, severity=severity, op=fate.op, message=message, range=where, hint=hint)
    return replace(found, count=max(1, len(fate.origins)), related=list(_recorded(fate))[:_MOST_PLACES])


def _recorded(fate: Fate) -> Iterator[Related]:
    for origin in dict.fromkeys(filter(None, fate.origins)):
        if origin.path.isprintable() and 0 < origin.line < 1 << 31:
            start = Position(origin.line, 1)
            yield Related("source", origin.path, one_line(origin.text) or "traced here", Range(start, start))
