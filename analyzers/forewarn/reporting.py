"""Turns the facts about one file into its outcome."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from forewarn.examples import comments
from forewarn.facts import Facts
from forewarn.merge import merge_diagnostics
from forewarn.outcome import Note, Outcome
from forewarn.project.files import Files, Unreadable
from forewarn.project.settings import Settings
from forewarn.project.source import Source
from forewarn.report import FileReport, Position, Range
from forewarn.roster import Roster
from forewarn.rules import (
    capture_failed,
    dtype_mismatch,
    index_out_of_range,
    model_error,
    not_checked,
    shape_mismatch,
    unsupported_op,
)
from forewarn.rules.spot import Finding, Spot
from forewarn.rules.wording import quote
from forewarn_probe.protocol import BUILT_TARGETS, Doubt, Fault


def outcome_of(source: Source, facts: Facts, files: Files, settings: Settings) -> Outcome:
    roster = Roster(source, facts, files)
    findings = [
        *(finding_for(fault, files) for fault in facts.certain_faults),
        *unsupported_op.check(facts.verdicts, files),
        *roster.findings(),
        *_unanswered(facts, roster, settings),
    ]
    by_file = {source.path: list[Finding]()}
    for finding in findings:
        if not _is_ignored(finding, files, settings):
            by_file.setdefault(finding.path, []).append(finding)
    reports = [
        FileReport(
            str(path),
            roster.models if path == source.path else [],
            merge_diagnostics((finding.diagnostic for finding in found), add_up=True),
        )
        for path, found in by_file.items()
    ]
    return Outcome(reports, _texts(facts, files), list(_notes(facts, roster)))


def refusal_of(path: Path, doubt: Doubt, files: Files) -> Outcome:
    """The outcome for a file that could not be read or parsed."""
    where = files[path].range_of(doubt.span) if doubt.span else Range(Position(1, 1), Position(1, 1))
    finding = not_checked.check("This file was not checked", doubt, path, where, files)
    return Outcome([FileReport(str(path), [], [finding.diagnostic])], _texts(Facts(), files))


def finding_for(fault: Fault, files: Files) -> Finding:
    spot = Spot(files, fault.stack, fault.layer)
    rules = (shape_mismatch, dtype_mismatch, index_out_of_range, model_error)
    finding: Finding = next(filter(None, (rule.check(fault, spot) for rule in rules)))
    return finding


def _unanswered(facts: Facts, roster: Roster, settings: Settings) -> Iterator[Finding]:
    """Targets that were asked for, and gave no verdict on the ops."""
    source, files = roster.source, roster.files
    for verdict in facts.verdicts:
        if verdict.asked and verdict.failure and verdict.failure.stack:
            yield capture_failed.check(verdict, verdict.failure, files)
        elif verdict.asked and verdict.doubt:
            name, where = roster.name_of(verdict.model)
            what = f"{quote(name)} was not checked for {quote(verdict.target)}"
            yield not_checked.check(what, verdict.doubt, source.path, where, files, targets=(verdict.target,))
    for target in settings.targets or ():
        if target not in BUILT_TARGETS and roster.entries:
            what, where = f"{quote(target)} was not checked", roster.entries[0].range
            yield not_checked.check(what, Doubt("target", target), source.path, where, files, targets=(target,))


def _notes(facts: Facts, roster: Roster) -> Iterator[Note]:
    for verdict in facts.verdicts:
        if not verdict.asked and (verdict.failure or verdict.doubt):
            why = capture_failed.explain(verdict.failure) if verdict.failure else None
            why = (
                why
                or f"{quote(verdict.target)} gave no answer: {not_checked.reason(verdict.doubt or Doubt('target', ''))}"
            )
            yield Note(roster.name_of(verdict.model)[1], why)


def _is_ignored(finding: Finding, files: Files, settings: Settings) -> bool:
    code, where = finding.diagnostic.code, finding.diagnostic.range
    return code in settings.ignore or comments.is_ignored(
        files[finding.path], code, range(where.start.line, where.end.line + 1)
    )


def _texts(facts: Facts, files: Files) -> dict[Path, str]:
    for path in facts.read:
        with suppress(Unreadable):
            files[path]
    return {path: source.text for path, source in files.read.items()}
