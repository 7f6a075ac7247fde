"""What the converters for devices share: each is run for real, on a trace or on an exported program."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import torch
from torch import fx, nn

from forewarn_probe.engine.calls import Example
from forewarn_probe.programs import materialise
from forewarn_probe.protocol import Doubt, Refusal
from forewarn_probe.run.places import frames_of
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import abridging, capture, capture_origins, deferred, failures
from forewarn_probe.targets.common.capture_run import as_deployed
from forewarn_probe.targets.common.exports import EXPORT, TRACE, UNCAPTURED
from forewarn_probe.targets.common.failures import Finished
from forewarn_probe.targets.common.tracing import Bound, LabelledCalls, unanswered

_LONGEST_REASON = 140
# Errors that mean no more than that the converter did not expect this.
_CRASHES = (AttributeError, IndexError, KeyError, TypeError)
CRASH = "its conversion fails on these arguments"


class Origin(NamedTuple):
    """Where a node of a trace comes from."""

    kind: str
    call: int | None


@dataclass
class Captured:
    example: Example
    model: Any
    """An `ExportedProgram` or a `ScriptModule`, or the module itself if the project passes that."""
    inputs: tuple[Any, ...] = ()
    calls: LabelledCalls = field(default_factory=LabelledCalls)
    dropped: Counter[str] = field(default_factory=Counter)
    """How many batch norms were left out after each call."""
    is_as_written: bool = True
    """False where the model is inside a wrapper, which changes its names and the order of its inputs."""

    @property
    def is_trace(self) -> bool:
        return isinstance(self.model, torch.jit.ScriptModule)

    def origin(self, node: Any) -> fx.Node | Origin:
        return node if isinstance(node, fx.Node) else Origin(node.kind(), self.calls.index_of(node))

    def refusals(self, refused: Iterable[tuple[fx.Node | Origin, str | None]]) -> list[Refusal]:
        """One for each call of the user's, however many of its parts are refused."""
        found: dict[object, Refusal] = {}
        for origin, reason in refused:
            if isinstance(origin, fx.Node):
                call = call_of(origin)
                found.setdefault(call, capture.refusal(origin, self.example, reason))
            else:
                calls, at = self.calls, origin.call
                called = "" if at is None else calls.origins[at].op
                op = origin.kind if not called or called.startswith("_") else f"aten::{called}"
                stack = calls.stack(at, self.example.model)
                found.setdefault(at, Refusal(op, stack, reason, layer=calls.layer(at), count=calls.times(at) or 1))
        return list(found.values())


class Converter(Protocol):
    """A backend's module. Neither function writes a file."""

    def convert(self, captured: Captured, options: Options) -> Answer:
        """List the ops that the backend refuses. Raise any exception that no op is to blame for."""

    def replay(self, captured: Captured, options: Options) -> None:
        """Make the project's own calls, and pass over nothing."""


def by_route(example: Example, options: Options, route: str, converter: Converter) -> Answer:
    """Also says of each refused op whether it converts by the other route."""
    taken = options.given.get("route", route)
    answer = converted(example, options, taken, converter)
    if any(each.kind == "op" for each in answer.refusals):
        route = TRACE if taken == EXPORT else EXPORT
        other = converted(example, replace(options, given={}), route, converter)
        if not other.doubt and not other.failure and all(each.kind == "op" for each in other.refusals):
            left = {each.stack[0].span for each in other.refusals if each.stack}
            answer.refusals = [
                replace(each, details={"route": route}) if each.stack and each.stack[0].span not in left else each
                for each in answer.refusals
            ]
    return answer


def converted(example: Example, options: Options, route: str, converter: Converter) -> Answer:
    if unfollowed := options.given.get("unfollowed"):
        return Answer(doubt=Doubt("unfollowed", unfollowed))
    with as_deployed(example.model, options):
        captured = abridging.attempt(example, lambda: _capture(example, options, route))
    if isinstance(captured, Answer):
        return captured
    try:
        with capture.outside_engine():
            return converter.convert(_decomposed(captured, options), options)
    except Exception as error:
        return _confirmed(example, options, route, converter) or failures.unanswered(error)


def _confirmed(example: Example, options: Options, route: str, converter: Converter) -> Answer | None:
    """Return what the project's own calls raise for the whole model, so that no shortcut of ours can be the cause."""
    if "calls" not in options.given:
        return None
    with as_deployed(example.model, options):
        captured = _capture(example, options, route)
    if isinstance(captured, Answer) or not captured.is_as_written:
        return None
    try:
        with capture.outside_engine(), suppress(Finished):
            converter.replay(_decomposed(captured, options), options)
    except Exception as error:
        return failures.of_call(error)
    return None


def _decomposed(captured: Captured, options: Options) -> Captured:
    for table in options.given.get("decompositions", ()):
        captured.model = captured.model.run_decompositions(deferred.resolve(table))
    return captured


def _capture(example: Example, options: Options, route: str) -> Captured | Answer:
    if route == UNCAPTURED:
        return Captured(example, example.model)
    if route == EXPORT:
        program = capture.fresh_program(example, options)
        return program if isinstance(program, Answer) else Captured(example, program, dropped=_drop_copies(program))
    materialise.as_written()
    bound, calls = Bound(example), LabelledCalls()
    # TorchScript simplifies the graph of a submodule and not that of the model, so a wrapper would hide refusals.
    own = bound.in_own_order()
    model, inputs = (bound, bound.inputs()) if own is None else (example.model, own)
    try:
        with calls.marking():
            traced = torch.jit.trace(model, inputs, check_trace=False, strict=False)
    except BaseException as error:
        return unanswered(error, example)
    return Captured(example, traced, inputs, calls, is_as_written=own is not None)


def call_of(node: fx.Node) -> str:
    """The same for all that is made of one node of the capture."""
    return repr(node.meta.get("custom") or node.name)


def _drop_copies(program: Any) -> Counter[str]:
    """Those that stand for what is left out are a third of a ResNet's graph, which each pass traces again."""
    dropped = Counter[str]()
    for node in list(program.graph.nodes):
        series = capture_origins.series_of(node)
        if abridging.is_a_copy(series) and node.op == "call_function":
            source = node.args[0]
            is_inner = source.op == "call_function" and all(each.op != "output" for each in node.users)
            if is_inner and len(source.users) == 1 and not getattr(source.target, "is_view", True):
                dropped[call_of(source)] += series[-1].length
                node.replace_all_uses_with(source)
                program.graph.erase_node(node)
    program.graph_module.recompile()
    return dropped


def warm_up_with(convert: Callable[[Captured, Options], Answer]) -> None:
    """The caches that a first conversion fills take longer than a small model does."""
    with torch.random.fork_rng(devices=[]):
        model, inputs = nn.Sequential(nn.Conv2d(1, 2, 1), nn.ReLU(), nn.Linear(4, 2)).eval(), (torch.ones(1, 1, 4, 4),)
    example = Example("", model, inputs, {}, "comment", set(), [])
    convert(Captured(example, torch.export.export(model, inputs)), Options())


def at_hand(error: BaseException) -> Iterator[Any]:
    """The variables of the frames that an error came through, innermost first. One is the node that was worked on."""
    for frame in reversed(frames_of(error)):
        yield from frame.f_locals.values()
    if cause := error.__cause__ or error.__context__:
        yield from at_hand(cause)


def reason(error: BaseException) -> str:
    """The converter's own words, where they make sense without its graph."""
    text = re.split(r"(?<=[a-z\d)\]])\. [A-Z]", failures.message(error))[0].rstrip(". ")
    is_plain = 0 < len(text) <= _LONGEST_REASON and not re.search(r"[{}<>%]|0x", text.replace("<=", ""))
    return text if is_plain and not isinstance(error, _CRASHES) else CRASH
