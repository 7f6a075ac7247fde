"""Watches a trace for the user's code turning tensors into Python values, which the graph then holds as constants."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from torch import Tensor, nn

from forewarn_probe.engine import axes, export_requests
from forewarn_probe.engine.record import recorder
from forewarn_probe.protocol import Frame, Refusal, Span
from forewarn_probe.run import doubts, syntax
from forewarn_probe.run.places import Place, is_user_file, receiver, span_of, user_frames
from forewarn_probe.targets.common import tracing

_READS = {
    **dict.fromkeys(["__bool__", "is_nonzero", "__contains__", "equal", "allclose"], "branch"),
    **dict.fromkeys(["item", "__int__", "__float__", "__complex__", "__index__"], "number"),
    **dict.fromkeys(["tolist", "numpy", "__array__"], "array"),
    **dict.fromkeys(["unbind", "split"], "loop"),
    "__len__": "length",
}
# Frames that only pass a read on. One made by any other library's code is that library's business.
_GO_BETWEENS = re.compile(r"[/\\](forewarn_probe[/\\]|numpy[/\\]|torch[/\\](_tensor|overrides)\.py)")
_INDEXING = ("__getitem__", "_get_abs_string_index")
_TELLING = {"print", "warn", "warning", "info", "debug", "error", "log", "add_scalar"}
_SCRIPTING = {"script", "script_method"}


@dataclass
class ValueRead:
    """All the reads at one place."""

    what: str
    stack: list[Frame]
    sizes: list[object] = field(default_factory=list)
    """What was read, turn by turn, where it comes from sizes alone."""

    def differs(self, other: ValueRead | None) -> bool:
        return other is not None and any(ours != theirs for ours, theirs in zip(self.sizes, other.sizes))

    def refusal(self, axis: str | None = None) -> Refusal:
        return Refusal(
            None, self.stack, None, kind="frozen", details={"what": self.what, "size": bool(self.sizes), "axis": axis}
        )


class Reads:
    def __init__(self) -> None:
        self.sites: dict[Span, ValueRead] = {}

    @classmethod
    def at_another_size(cls, choices: list[axes.Axis], trace: Callable[[Any], object], inputs: Any) -> Reads | None:
        """Those of the first trace that gets through with one of these axes changed."""
        tries = [(each, size) for each in choices for size in (each.size + 1, 2 * each.size, each.size - 1) if size]
        for axis, size in tries:
            reads = cls()
            with suppress(Exception, doubts.Unavailable), doubts.ledger():
                resized = axes.resized(inputs, {axis: size})
                with reads.watching():
                    trace(resized)
                return reads
        return None

    @contextmanager
    def watching(self) -> Iterator[None]:
        call = recorder.call

        def call_and_note(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            result = call(func, args, kwargs)
            if (name := getattr(func, "__name__", "")) in _READS and args and tracing.is_tracing():
                self._note(name, args, result)
            return result

        recorder.call = call_and_note
        try:
            yield
        finally:
            recorder.call = call

    def _note(self, name: str, args: tuple[Any, ...], result: Any) -> None:
        between, caller = _caller()
        if caller is None:
            return
        span = Place.of(caller).span()
        around = syntax.outwards(syntax.node_at(span))
        what = _kind(name, around, "__iter__" in between) if around else None
        frames = list(user_frames())
        if what is None or is_scripted(frames) or any(map(_only_checks, frames)):
            return
        counted = name in ("__len__", "unbind", "split")
        source = tracing.source_of([each for each in args if isinstance(each, Tensor)])
        if not source.values and not source.sizes:
            return
        stack = [Place.of(frame).frame() for frame in frames]
        stack[0] = Frame(_narrowed(span, around[0], what), stack[0].function)
        read = self.sites.setdefault(stack[0].span, ValueRead(what, stack))
        if counted:
            read.sizes.append(result if name == "__len__" else len(result))
        elif not source.values:
            # Two sizes that are equal may well be so for any input. Of a threshold, some input lies on the other side.
            read.sizes.append(source.sizes if source.is_ordering else repr(result))


def _caller() -> tuple[list[str], FrameType | None]:
    """The user's frame that makes the read, if any does, and the functions that passed it on."""
    between = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        picks_layer = frame.f_code.co_name in _INDEXING and isinstance(receiver(frame), (nn.ModuleList, nn.Sequential))
        if not picks_layer and not _GO_BETWEENS.search(frame.f_code.co_filename):
            return [], None
        between.append(frame.f_code.co_name)
        frame = frame.f_back
    return between, frame


def _kind(name: str, around: list[ast.AST], iterated: bool) -> str | None:
    node = around[0]
    # Before Python 3.11 only the statement is known.
    near = list(ast.walk(syntax.header_of(node))) if isinstance(node, ast.stmt) else [node]
    callees = {syntax.last_name(each.func) for each in near if isinstance(each, ast.Call)}
    if name == "__index__" and callees:
        # Torch's argument parser tries this on a size, and then traces the size all the same.
        return "loop" if "range" in callees else None
    if name == "__len__" and "len" not in callees:
        return None
    if name in ("unbind", "split"):
        is_iterable = any(isinstance(each, (ast.For, ast.comprehension)) and each.iter is node for each in around)
        return "loop" if iterated or is_iterable else None
    return _READS[name]


def _narrowed(span: Span, node: ast.AST, what: str) -> Span:
    """Python places the test of a branch, and the start of a loop, on the whole statement."""
    if isinstance(node, (ast.If, ast.While, ast.IfExp)) and what == "branch":
        return span_of(span.path, node.test)
    return span_of(span.path, node.iter) if isinstance(node, ast.For) else span


def _only_checks(frame: FrameType) -> bool:
    """Whether the frame stands in an assertion, a guard or a message, none of which bears on the result."""
    span = Place.of(frame).span()
    around = syntax.outwards(syntax.node_at(span))
    statement = next((each for each in around if isinstance(each, ast.stmt)), None)
    return statement is not None and _is_inert(statement)


def _is_inert(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        blocks = (statement.body, statement.orelse)
        raises = any(block and isinstance(block[-1], ast.Raise) for block in blocks)
        return raises or all(_is_inert(each) for block in blocks for each in block)
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return syntax.last_name(statement.value.func) in _TELLING
    return isinstance(statement, (ast.Assert, ast.Raise, ast.Pass))


def is_scripted(frames: list[FrameType]) -> bool:
    """Whether the project scripts any of this code. Here it runs as Python, but a real trace keeps its branches."""
    subjects = [request.subject for request in export_requests.made if request.target == "jit-script"]
    codes = {getattr(subject, "__code__", None) for subject in subjects}
    modules = {id(part) for subject in subjects if isinstance(subject, nn.Module) for part in subject.modules()}
    for frame in frames:
        path = frame.f_code.co_filename
        around = syntax.outwards(syntax.node_at(Span(path, frame.f_lineno)))
        marks = {syntax.last_name(mark) for each in around for mark in getattr(each, "decorator_list", ())}
        if marks & _SCRIPTING or frame.f_code in codes or id(receiver(frame)) in modules:
            return True
    return False
