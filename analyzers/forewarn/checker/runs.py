"""A script's runs: how each ended, what it reached, and a note wherever it could not go on."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from forewarn.diagnostics.facts import Facts
from forewarn.project.files import Files
from forewarn.project.notebooks import is_notebook
from forewarn.project.source import Source
from forewarn.report import Edit, Fix, Position, Range, Run, Stage, StopKind, Unreached
from forewarn.rules import not_checked
from forewarn.rules.common import costs
from forewarn.rules.common.spot import Finding
from forewarn.rules.common.wording import count, each_of, one_line, quote
from forewarn_probe.protocol import Cost, Doubt, DoubtKind, Gap, GuessedBatch, NotRun, ScriptEnded, Span, masked

_MOST_NOTES = 5
_STAGES = {
    "forward": "the forward pass",
    "loss": "the loss",
    "backward": "backward",
    "step": "the optimiser's step",
    "evaluation": "evaluation",
    "save": "saving",
}
# Any other doubt is a limit of what a check does.
_STOPS: dict[StopKind, tuple[DoubtKind, ...]] = {
    "data": (
        "absent", "argument", "arguments", "caught", "checkpoint", "data", "default", "empty", "example", "exit",
        "failed", "file", "flag", "unset", "untrained",
    ),
    "package": ("backend-missing", "import", "kernel", "library", "removed", "torch-version", "transform", "unguarded"),
    "network": ("dataset", "hub", "pretrained"),
    "internal": ("backend", "crash", "internal", "member", "stand-in"),
}  # fmt: skip
_CAUSES = {
    "false": "{code} is false",
    "true": "{code} is true",
    "uncalled": "{code} is never called",
    "no-turn": "the loop takes no turn",
    "no-error": "nothing raises this",
    "other-way": "the code goes another way",
    "left-out": "the statement around it cannot run here",
    "no-data": "it needs the data",
    "left": "the statement before it ends the block",
}


def runs_of(source: Source, facts: Facts) -> list[Run]:
    return [_run(source, ended) for ended in facts.runs]


def _run(source: Source, ended: ScriptEnded) -> Run:
    reached = cast(list[Stage], list(ended.reached))
    guesses = [*ended.guesses, *(f"{_name(each, source)}, since {_lack(each)}" for each in ended.batches)]
    arguments = list(map(masked, ended.arguments))
    run = Run(arguments=arguments, ranks=ended.ranks, status="finished", reached=reached, guesses=guesses)
    if ended.cost:
        run = replace(run, memory=costs.memory_of(ended.cost, source.path), flops=ended.cost.flops)
    if ended.failed_at:
        return replace(run, status="failed", line=ended.failed_at.line)
    if ended.gaps:
        gap = ended.gaps[0]
        return replace(run, status="stopped", line=gap.span.line, reason=_reason(gap), stopped_by=_kind_of(gap.doubt))
    return run


def _kind_of(doubt: Doubt) -> StopKind:
    if doubt.kind == "refused" and "network" in doubt.subject:
        return "network"
    is_weights = doubt.kind.startswith("weights-")
    return next((kind for kind, own in _STOPS.items() if doubt.kind in own), "data" if is_weights else "limit")


def costs_of(source: Source, facts: Facts) -> Iterator[tuple[Range, Cost]]:
    """That of the run which needs most, on the header of its loop, or else where it first calls a model."""
    for ended in sorted(facts.runs, key=lambda each: each.cost.peak if each.cost else 0)[-1:]:
        spans = (ended.cost and ended.cost.loop, *ended.reached.values(), Span(str(source.path), 1))
        span = next(each for each in spans if each and Path(each.path) == source.path)
        if ended.cost:
            yield source.range_of(Span(span.path, span.line)), ended.cost


def unreached_in(source: Source, facts: Facts) -> list[Unreached]:
    """What none of the runs has come to."""
    found = [
        [Unreached(source.range_of(each.span), _why(each)) for each in ended.not_run]
        for ended in (*facts.runs, *facts.other_ranks)
    ]
    common = found[0] if found else []
    for others in found[1:]:
        common = [
            replace(each, range=Range(start, end))
            for each in common
            for other in others
            if (start := max(each.range.start, other.range.start)) < (end := min(each.range.end, other.range.end))
        ]
    return common


def _why(each: NotRun) -> str:
    return _CAUSES[each.cause].format(code=quote(each.subject))


def findings(source: Source, facts: Facts, files: Files) -> Iterator[Finding]:
    for ended in facts.runs:
        yield from (_of_batch(each, source, files) for each in ended.batches)
        for number, gap in enumerate(ended.gaps[:_MOST_NOTES], 1):
            where = _first_line(gap.span, source)
            here = "here" if is_notebook(source.path) else f"at line {gap.span.line}"
            message = f"{'Stopped' if number == 1 else 'Stopped also'} {here}: {_reason(gap)}."
            if number == 1 and ended.missed and not ended.failed_at:
                message += f" {_listed([_STAGES[stage] for stage in ended.missed])} not checked."
            elif number == 1:
                message += " What depends on that was not checked."
            if number == _MOST_NOTES < len(ended.gaps):
                message += f" So it did in {count(len(ended.gaps) - number, 'other places')}."
            yield not_checked.of_run(message, gap.doubt, Path(gap.span.path), where, files)


def _first_line(span: Span, source: Source) -> Range:
    where = source.range_of(span)
    return where if where.end.line == where.start.line else Range(where.start, _end_of(where.start.line, source))


def _end_of(line: int, source: Source) -> Position:
    return Position(line, len(source.line(line).rstrip()) + 1)


def _name(batch: GuessedBatch, source: Source) -> str:
    where = _first_line(batch.loop, source) if batch.loop else None
    code = source.line(where.start.line)[where.start.column - 1 : where.end.column - 1] if where else ""
    return f"the batch of {quote(code)}" if code else "a batch"


def _lack(batch: GuessedBatch) -> str:
    return not_checked.reason_to_stop(batch.doubt)


def _of_batch(batch: GuessedBatch, source: Source, files: Files) -> Finding:
    name = _name(batch, source)
    message = f"{name[0].upper()}{name[1:]} was guessed, since {_lack(batch)}: {', '.join(batch.tensors)}."
    where = source.range_of(batch.loop) if batch.loop else _first_line(batch.span, source)
    found = not_checked.of_run(message, batch.doubt, source.path, _first_line(batch.span, source), files)
    hint, fixes = "No error comes of a guess. Give its loop the real sizes: `# forewarn: batch (x, y)`.", []
    line = source.line(where.end.line)
    if batch.code and line.partition("#")[0].rstrip().endswith(":"):
        end = _end_of(where.end.line, source)
        edit = Edit(str(source.path), f"  # forewarn: batch {batch.code}", Range(end, end))
        fixes = [Fix("Pin this batch in a comment, where its sizes can be edited", False, False, [edit])]
    return replace(found, diagnostic=replace(found.diagnostic, hint=hint, fixes=fixes))


def _reason(gap: Gap) -> str:
    reason = not_checked.reason_to_stop(gap.doubt)
    return f"it raises {one_line(gap.error)}, but {reason}" if gap.error else reason


def _listed(names: list[str]) -> str:
    text = f"{each_of(names)} {'were' if len(names) > 1 else 'was'}"
    return text[0].upper() + text[1:]
