"""Where does `torch.compile` break the graph? Dynamo itself runs the example, with the eager backend."""

from __future__ import annotations

import ast
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from traceback import FrameSummary

import forewarn_probe
from forewarn_probe.diagnosis import faults
from forewarn_probe.engine import calls, export_requests, layers
from forewarn_probe.programs import materialise
from forewarn_probe.protocol import Doubt, Frame, Refusal, Span
from forewarn_probe.run import places, syntax
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import failures
from forewarn_probe.targets.compile import dynamo
from forewarn_probe.targets.compile.dynamo import Break

_PROBE = os.path.dirname(forewarn_probe.__file__) + os.sep
_RESUMED = re.compile(r"torch_dynamo_resume_in_(\w+)_at_\d+")
_NO_GPU = re.compile(r"not compiled with CUDA|not linked with|No CUDA GPUs|NVIDIA driver|dummy base class")


def ask(example: calls.Example, options: Options) -> Answer:
    materialise.as_written()
    subject = example.model.function if isinstance(example.model, export_requests.FunctionModule) else example.model
    whole = bool(options.given.get("fullgraph"))
    breaks: list[Break] = []

    def run(fullgraph: bool) -> Doubt | None:
        settings = {"fullgraph": fullgraph, "dynamic": options.given.get("dynamic")}
        try:
            dynamo.run(subject, calls.copied(example.args), calls.copied(example.kwargs), settings, whole, breaks)
        except BaseException as error:
            return faults.excuse(error) or failures.doubt_about(error)
        return None

    doubt = run(whole)
    if whole and breaks:
        # `fullgraph` stops at the first. What comes of looking for the others cannot undo that verdict.
        run(False)
    refusals: dict[Span, Refusal] = {}
    for each in breaks:
        if _NO_GPU.search(each.message) or any(frame.filename.startswith(_PROBE) for frame in each.traced[:1]):
            doubt = doubt or Doubt("backend", f"a stand-in that it cannot trace: {each.message}")
        elif any(map(_asks_for_gpu, _stack(each)[:1])):
            doubt = Doubt("hardware", "the code asks whether a tensor is on a GPU", _stack(each)[0].span)
        elif not refusals or any(places.is_user_file(frame.filename) for frame in each.traced):
            # A break with no frame of the user's is met again, inside the library whose call broke before.
            stack = _stack(each) or entry_of(example)
            if stack:
                refusals.setdefault(stack[0].span, _refusal(each, stack, whole))
            else:
                doubt = doubt or Doubt("backend", each.message)
    return Answer(refusals=list(refusals.values()), doubt=doubt)


def _asks_for_gpu(frame: Frame) -> bool:
    """Dynamo sees the tensors on the CPU, so what happens at such a test is not what would happen on a GPU."""
    line = places.sources[frame.span.path].split("\n")[frame.span.line - 1]
    return re.search(r"\.is_cuda\b|\.device\.type\b", line) is not None


def _refusal(found: Break, stack: list[Frame], whole: bool) -> Refusal:
    # What follows the stars is Dynamo's trouble in resuming, and not the cause.
    message = found.message.partition("*** While handling")[0]
    explanation = re.search(r"Explanation: (.*)", message)
    context = re.search(r"debug context: (.*)", message)
    category = message.strip().partition("\n")[0]
    inner = found.traced[0] if found.traced else None
    details = {
        "category": category,
        "context": context[1] if context else "",
        "fullgraph": whole,
        "within": inner.name if inner and not places.is_user_file(inner.filename) else None,
    }
    return Refusal(None, stack, explanation[1] if explanation else category, kind="break", details=details)


def entry_of(example: calls.Example) -> list[Frame]:
    return [place.frame() for place, _ in layers.construction_of(example.model).frames[:1]]


def _stack(found: Break) -> list[Frame]:
    frames = [*(_frame(each) for each in found.traced if places.is_user_file(each.filename)), *found.callers]
    # After a break, a function goes on in a copy that it calls itself.
    named = [replace(each, function=_RESUMED.sub(r"\1", each.function.rpartition(".")[2])) for each in frames]
    return [next(copies) for _, copies in itertools.groupby(named, lambda each: (each.span.path, each.function))]


def _frame(summary: FrameSummary) -> Frame:
    """Dynamo keeps no end line, and its lines drift after a break. Its columns are right."""
    path, line = summary.filename, summary.lineno or 1
    start, end = getattr(summary, "colno", None), getattr(summary, "end_colno", None)
    found = [
        (abs(first - line), node)
        for node in ast.walk(syntax.tree_of(path))
        if isinstance(node, (ast.expr, ast.stmt)) and node.end_col_offset == end
        for first, column in _starts(node)
        if column == start
    ]
    if not found:
        return Frame(Span(path, line), summary.name)
    node = min(found, key=lambda pair: pair[0])[1]
    # A jump has the range of its whole statement.
    return Frame(places.span_of(path, getattr(node, "test", None) or getattr(node, "iter", node)), summary.name)


def _starts(node: ast.expr | ast.stmt) -> Iterator[tuple[int, int]]:
    """Python starts a method call over several lines at the method's name."""
    yield node.lineno, node.col_offset
    named = node.func if isinstance(node, ast.Call) else node
    if isinstance(named, ast.Attribute) and named.end_lineno != named.lineno:
        yield named.end_lineno or 0, (named.end_col_offset or 0) - len(named.attr)
