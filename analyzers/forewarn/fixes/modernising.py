"""Tries the rewrites of old APIs. They are tried together, so that fifty cost one check."""

from pathlib import Path

from forewarn.deprecations.classes import is_tested_for
from forewarn.deprecations.edits import Rewriting, rewriting
from forewarn.deprecations.faults import use_behind
from forewarn.deprecations.uses import Use, uses_in
from forewarn.diagnostics.facts import Facts
from forewarn.fixes import editing
from forewarn.fixes.review import Review
from forewarn.fixes.verify import Recheck, edited, moved_line, place_of
from forewarn.project.parsing import is_no_newer
from forewarn.project.source import Source
from forewarn.report import Fix
from forewarn_probe.protocol import Fault, Span

_MOST_CHECKS = 8
_Batch = dict[Use, Rewriting]


def try_rewrites(uses: list[Use], review: Review, before: Facts, recheck: Recheck | None) -> None:
    """Gives the review each fix that passes. There is no `recheck` for a file with nothing to run."""
    texts = [each.text for each in review.files.read.values() if each.path.suffix in (".py", ".ipynb")]
    tested = {each for each in {use.change for use in uses} if any(is_tested_for(each, text) for text in texts)}
    proposed = {use: new for use in uses if (new := rewriting(use, use.change in tested))}
    waiting = [proposed] if proposed else []
    for _ in range(_MOST_CHECKS):
        if not waiting:
            return
        batch, nested = _apart(waiting.pop(0))
        waiting += [nested] if nested else []
        clean = _judge(batch, review, before, recheck)
        if clean or (clean is not None and len(batch) == 1):
            review.fixes |= {use: Fix(new.title, True, clean and new.exact, new.edits) for use, new in batch.items()}
            continue
        if clean is not None:
            review.fixes |= {use: Fix(new.title, True, False, new.edits) for use, new in batch.items()}
        if len(pairs := list(batch.items())) > 1:
            waiting += [dict(pairs[: len(pairs) // 2]), dict(pairs[len(pairs) // 2 :])]


def _apart(batch: _Batch) -> tuple[_Batch, _Batch]:
    """Those that go together, and the others."""
    fixes = {use: Fix(new.title, False, False, new.edits) for use, new in batch.items()}
    taken = set(map(id, editing.compatible(fixes.values())))
    together = {use: new for use, new in batch.items() if id(fixes[use]) in taken}
    return together, {use: new for use, new in batch.items() if use not in together}


def _judge(batch: _Batch, review: Review, before: Facts, recheck: Recheck | None) -> bool | None:
    """None if the edits fail. False if they pass, and bring a later fault to light."""
    edits = list(dict.fromkeys(edit for new in batch.values() for edit in new.edits))
    texts = edited(edits, review.files)
    if not all(_are_gone(batch, review.files[path], text) for path, text in texts.items()):
        return None
    if recheck is None:
        return True
    after = recheck(texts)
    if after is None or after.shapes is None or len(before.ran) > len(after.ran):
        return None
    mended = [each for each in before.certain_faults if review.behind(each) in batch]
    known = {place_of(each, edits) for each in before.faults if each not in mended}
    # The next removed call, which the run could not reach before, says nothing against these edits.
    new = [each for each in after.certain_faults if place_of(each) not in known and not _is_old(each, texts, review)]
    stopped = bool(mended) or any(use.change.removed for use in batch)
    reached = max((each.progress for each in mended), default=-1)
    rewritten = {(edit.path, moved_line(Span(edit.path, edit.range.start.line), edits)) for edit in edits}
    if (new and not stopped) or (not stopped and len(after.unchecked) > len(before.unchecked)):
        return None
    for fault in new:
        if fault.progress < reached or any((f.span.path, f.span.line) in rewritten for f in fault.stack[:1]):
            return None
    return not new


def _is_old(fault: Fault, texts: dict[Path, str], review: Review) -> bool:
    if not fault.stack:
        return False
    span = fault.stack[0].span
    path = Path(span.path)
    source = Source(path, texts.get(path) or review.files.text(path))
    return use_behind(fault, source, source.range_of(span)) is not None


def _are_gone(batch: _Batch, source: Source, text: str) -> bool:
    own = sum(use.source.path == source.path for use in batch)
    return is_no_newer(text, source.text) and len(uses_in(Source(source.path, text))) <= len(uses_in(source)) - own
