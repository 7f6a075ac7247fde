"""Goes around a statement that has raised: it is a fault, or else a gap in the run. What it was to set is missing."""

from __future__ import annotations

import ast
import builtins
import inspect
import itertools
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass, replace
from types import FrameType, ModuleType, TracebackType
from typing import Any

from torch import Tensor, nn

from forewarn_probe.diagnosis import faults, recovery
from forewarn_probe.diagnosis.faults import FAULT
from forewarn_probe.engine import calls, export_requests, layers
from forewarn_probe.engine.missing import Missing, in_a_model
from forewarn_probe.engine.record import recorder
from forewarn_probe.flow.index import ATTRIBUTE, index_of, variable
from forewarn_probe.flow.trace import ABOUT_VALUES
from forewarn_probe.programs import handlers, program
from forewarn_probe.protocol import Doubt, Fault, Gap, Span, Unchecked
from forewarn_probe.run import channel, doubts, places, syntax
from forewarn_probe.run.doubts import Unavailable
from forewarn_probe.run.places import Place
from forewarn_probe.run.syntax import At

# Work that takes a few seconds.
_MOST_TO_CONFIRM = 60_000


def settle(frame: FrameType) -> Doubt | None:
    """The doubt that stands for the result, or None if the error that is being handled has to go on up."""
    error = sys.exc_info()[1]
    # A model that exits has not ended the script as the script meant to.
    ends = not isinstance(error, (Exception, Unavailable)) and not (
        isinstance(error, SystemExit) and calls.trail(error)
    )
    if error is None or ends or isinstance(error, doubts.TimeUp) or program.current.mode == "comment":
        return None
    if (isinstance(error, RecursionError) and frame.f_code.co_name != "<module>") or in_a_model():
        return None
    if isinstance(error, Exception) and handlers.may_catch(error, frame, program.current.managers):
        return None
    # As it would be, had it gone all the way up.
    outer = error.__traceback__.tb_frame if error.__traceback__ else frame
    while outer.f_back:
        outer = outer.f_back
        error.__traceback__ = TracebackType(error.__traceback__, outer, outer.f_lasti, outer.f_lineno)
    return judge(error)


def judge(error: BaseException) -> Doubt:
    """Say what an error means that nothing catches."""
    run, stack = program.current, [place for _, place in places.raised_in(error)]
    run.troubles += 1
    faults.forget_half_built(error)
    model = faults.model_behind(error)
    # A loop meets the same error in each turn, and a misspelt name may stand in many places.
    identity = type(error), () if isinstance(error, NameError) else tuple(stack), id(model), str(error)
    if identity not in run.settled:
        doubt = run.settled[identity] = _judge(error, model, stack)
        run.trace.skipped += [doubt] if doubt not in run.trace.skipped else []
    run.faults += run.settled[identity] == FAULT
    return run.settled[identity]


def _judge(error: BaseException, model: nn.Module | None, stack: list[Place]) -> Doubt:
    run = program.current
    if os.environ.get("FOREWARN_DEBUG"):
        traceback.print_exception(type(error), error, error.__traceback__, file=sys.__stderr__)
    doubt = faults.excuse(error)
    anywhere = run.mode == "script" and run.path == run.plan.path
    if doubt is None and (fault := faults.describe(error, anywhere)):
        if FAULT in fault.doubts:
            return FAULT
        faults.report(fault, error)
        recovery.go_past(fault, error, faults.examine)
        if not fault.doubts:
            return FAULT
        # A gap for which a batch was guessed is not reported, so it cannot stand for this error.
        told = run.gaps.keys() - run.made_up_for
        if known := next((each for each in fault.doubts if _bare(each) in told), None):
            return known
        hard = [each for each in fault.doubts if each.kind not in ABOUT_VALUES]
        doubt, raised = (hard or fault.doubts)[-1], faults.summary(error)
        # As a doubt of its own, so that what fails for want of this result is known by it.
        note_gap(doubt, stack, raised)
        return Doubt("failed", raised, faults.place_of(error))
    doubt = doubt or Doubt("failed", faults.summary(error), faults.place_of(error))
    if doubt != FAULT and model is not None and (key := layers.model_key(model)):
        channel.emit(Unchecked(key, doubt, started=bool(calls.trail(error))))
    note_gap(doubt, stack)
    return doubt


def note_doubt(doubt: Doubt) -> None:
    """One that arises outside any trial belongs to the running statement."""
    if program.current and (frame := next(places.user_frames(), None)):
        program.current.trace.note(doubt, Place.of(frame))


def note_fault(fault: Fault) -> None:
    run = program.current
    if not fault.doubts and fault.error and run.mode == "script" and run.failed_at is None:
        run.failed_at = next((frame.span for frame in fault.stack if frame.span.path == run.path), Span(run.path, 1))
    # An error that only cuts and guessed values stand against can be confirmed by a run without them.
    if fault.doubts and all(each.kind in ABOUT_VALUES for each in fault.doubts) and run.progress.skipped_work:
        run.doubted_after_cut = True
        if (work := recorder.work + run.progress.skipped_work) <= _MOST_TO_CONFIRM:
            run.uncut = work + work // 2


def note_gap(doubt: Doubt, stack: list[Place], error: str | None = None) -> None:
    run = program.current
    span = next((place.span() for place in stack if place.code.co_filename == run.path), Span(run.path, 1))
    # What only follows from an earlier gap is no news, and neither is each further file that one line lacks.
    follows = doubt.kind == "left-out" and (run.gaps or run.failed_at)
    repeats = any((gap.span, gap.doubt.kind) == (span, doubt.kind) for gap in run.gaps.values())
    if doubt != FAULT and run.mode == "script" and not follows and not (repeats and doubt.kind == "file"):
        run.gaps.setdefault(Doubt("failed", error) if error else _bare(doubt), Gap(span, doubt, error))


def _bare(doubt: Doubt) -> Doubt:
    return replace(doubt, span=None)


def on_use(doubt: Doubt, frame: FrameType, is_called: bool) -> bool:
    """The user's code has used a missing value."""
    run = program.current
    if run.mode not in ("script", "function"):
        return False
    run.troubles += 1
    run.lacking[Place.of(frame)] = doubt
    run.trace.skipped += [doubt] if doubt not in run.trace.skipped else []
    note_gap(doubt, [Place.of(each) for each in places.user_frames()])
    if is_called and isinstance(call := syntax.node_at(span := Place.of(frame).span()), ast.Call):
        _doubt_handed([call], doubt, frame, span)
    return True


def note_caught(at: At) -> None:
    """What a handler does in place of something that this machine lacks is a guess."""
    error, run = sys.exc_info()[1], program.current
    if error is not None and (span := next((place.span() for _, place in places.raised_in(error)[-1:]), None)):
        excuse = faults.excuse(error)
        if not isinstance(error, (ImportError, StopIteration, KeyboardInterrupt)):
            run.caught[at] = span, faults.summary(error), len(places.raised_in(error)) > 1
        if excuse and excuse.kind in ("file", "refused") and (statement := syntax.statement_at(at)):
            run.trace.doubt_statement(
                excuse if excuse.kind == "refused" else replace(excuse, kind="absent"), at[0], statement
            )


def leave_out(at: At, doubt: Doubt, frame: FrameType, imported: str | None = None) -> None:
    run = program.current
    run.left_out[at] = doubt
    if imported is not None:
        return _lose_import(imported, doubt, frame)
    statement = syntax.statement_at(at)
    if statement is None:
        return None
    run.trace.doubt_statement(doubt, at[0], statement)
    made = [node for node in syntax.own_nodes(statement) if isinstance(node, ast.Call)]
    if doubt != FAULT:
        with doubts.ledger():
            for call in made:
                _keep_what_is_known(call, frame, doubt)
        _doubt_handed(made, doubt, frame, places.span_of(at[0], statement))
    elif isinstance(statement, (ast.Raise, ast.Assert)):
        # What the code has objected to is likely to fail again further on.
        test = getattr(statement, "test", None) or getattr(syntax.parent_of(statement), "test", statement)
        run.trace.doubt_keys(doubt, [variable(n.id, n) for n in ast.walk(test) if isinstance(n, ast.Name)])
    _poison(statement, doubt, frame)
    if isinstance(statement, ast.Raise) and isinstance(handler := syntax.parent_of(statement), ast.ExceptHandler):
        _poison(syntax.parent_of(handler), doubt, frame)
    return None


def lose_item(at: At, doubt: Doubt, frame: FrameType) -> None:
    doubt_loop(at, doubt)
    for name in syntax.names_bound(syntax.statement_at(at).target):
        places.assign(frame, name, Missing(doubt))


def doubt_loop(at: At, doubt: Doubt) -> None:
    """The loop has no items."""
    program.current.trace.doubt_keys(doubt, [key for key, _ in index_of(at[0]).set_by(syntax.statement_at(at))])
    doubt_piles(at, doubt)


def doubt_piles(at: At, doubt: Doubt) -> None:
    """The loop does not take the turns that it would, so what it piles up is short."""
    loop, index = syntax.statement_at(at), index_of(at[0])
    nodes = (node for statement in getattr(loop, "body", ()) for node in syntax.own_nodes(statement))
    piling = [node for node in nodes if isinstance(node, (ast.AugAssign, ast.Expr))]
    program.current.trace.doubt_keys(doubt, [key for node in piling for key, _ in index.set_by(node)])


def _poison(statement: Any, doubt: Doubt, frame: FrameType) -> None:
    if isinstance(statement, ast.AugAssign):
        return
    for name in syntax.names_bound(statement):
        if not isinstance(statement, (ast.With, ast.Try)) or name not in frame.f_locals:
            places.assign(frame, name, Missing(doubt))
    for node in syntax.own_nodes(statement):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and syntax.dotted(node):
            with suppress(Exception, Unavailable), doubts.ledger():
                owner = places.evaluate(node.value, frame)
                if not hasattr(owner, node.attr):
                    vars(owner)[node.attr] = Missing(doubt)


def _lose_import(imported: str, doubt: Doubt, frame: FrameType) -> None:
    name, *inner = imported.split(".")
    if name == "*":
        frame.f_builtins.stars.append(Missing(doubt))  # type: ignore[attr-defined]
    elif inner and (package := frame.f_locals.get(name, sys.modules.get(name))):
        # `import a.b` and `import a.c` both bind `a`, which is there even if one of them is not.
        places.assign(frame, name, package)
        program.current.trace.doubt_keys(doubt, [(ATTRIBUTE, part) for part in inner])
    else:
        places.assign(frame, name, Missing(doubt))
        node = syntax.around(frame.f_code.co_filename, frame.f_lineno)[-1]
        program.current.trace.doubt_keys(doubt, [variable(name, node)])


def _doubt_handed(made: list[ast.Call], doubt: Doubt, frame: FrameType, span: Span) -> None:
    """A call that was not made may have been meant to change the objects that it was given."""
    changed = Doubt("left-out", "", span)
    for call in made if doubt != FAULT else ():
        name = getattr(call.func, "id", "")
        if name == "setattr" or not hasattr(builtins, name) or name in frame.f_globals:
            for node, value in _values(frame, [*syntax.arguments_of(call), getattr(call.func, "value", None)]):
                plain = isinstance(value, (Tensor, type, ModuleType, Missing)) or inspect.isroutine(value)
                if not plain and (isinstance(value, (list, dict, set)) or hasattr(value, "__dict__")):
                    key = variable(node.id, node) if isinstance(node, ast.Name) else (ATTRIBUTE, node.attr)
                    program.current.trace.doubt_keys(changed, [key] if key[1] != "self" else [])


def _values(frame: FrameType, nodes: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Those that are plain names, with their values."""
    for node in nodes:
        if node is not None and syntax.dotted(node):
            with suppress(Exception, Unavailable), doubts.ledger():
                value = places.evaluate(node, frame)
                yield node, value


def _keep_what_is_known(call: ast.Call, frame: FrameType, doubt: Doubt) -> None:
    """Of `Net(len(corpus), args.width)` the width is known, and an export without inputs still names its target."""
    for _, callee in list(_values(frame, [call.func])):
        where = replace(Place.of(frame).frame(), span=places.span_of(frame.f_code.co_filename, call))
        if doubt.kind == "export":
            export_requests.note_left_out(callee, where)
        is_model = isinstance(callee, type) and issubclass(callee, nn.Module) and callee in layers.user_classes
        if not is_model and not export_requests.names_a_target(callee):
            return
        names = list(inspect.signature(callee.__init__).parameters)[1:] if is_model else ["model"]
        positional = itertools.takewhile(lambda each: not isinstance(each, ast.Starred), call.args)
        known = {}
        for name, node in {**dict(zip(names, positional)), **{k.arg: k.value for k in call.keywords if k.arg}}.items():
            with suppress(Exception, Unavailable):
                if (syntax.is_pure(node) or (name == "model" and not is_model)) and not isinstance(
                    value := places.evaluate(node, frame), Missing
                ):
                    known[name] = value
        if is_model:
            texts = {name: calls.as_source(value) for name, value in known.items() if not is_dataclass(value)}
            usable = {name: text for name, text in texts.items() if text and text not in ("None", "-1")}
            calls.state.arguments.setdefault(layers.user_classes[callee], usable)
        elif "model" in known:
            export_requests.request_only(callee, known.pop("model"), known, where)
