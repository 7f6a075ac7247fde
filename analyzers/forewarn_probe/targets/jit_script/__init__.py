"""Does `torch.jit.script` compile it, and does the result run the example?

The real compiler answers. It stops at its first error, so that statement is left out and it is asked again.
"""

from __future__ import annotations

import ast
import os
import time
from dataclasses import replace
from typing import Any

from torch import nn

import forewarn_probe
from forewarn_probe.diagnosis import faults
from forewarn_probe.engine import export_requests, layers
from forewarn_probe.engine.calls import Example
from forewarn_probe.programs import materialise
from forewarn_probe.protocol import Doubt, Frame, Refusal, Span
from forewarn_probe.run import channel, doubts, syntax
from forewarn_probe.run.places import is_user_file
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.jit_script import running
from forewarn_probe.targets.jit_script.compiler import Compiler
from forewarn_probe.targets.jit_script.errors import CompilerError, read
from forewarn_probe.targets.jit_script.omissions import Omissions

_OURS = os.path.dirname(forewarn_probe.__file__)
# Each round compiles the whole model. The first gives the verdict, and the others must not cost it by a timeout.
_MOST_ROUNDS, _MOST_SECONDS = 40, 8


def ask(example: Example, options: Options) -> Answer:
    model = example.model
    if span := next(filter(None, map(_partly_scripted, {type(each) for each in model.modules()})), None):
        return Answer(doubt=Doubt("stand-in", "", span))
    search = _Search(example, options)
    try:
        with channel.aloud(), channel.working(f"compiling {example.key}"):
            search.through(model.function if isinstance(model, export_requests.FunctionModule) else model)
    except doubts.Unavailable as error:
        if error.doubt.kind != "crash":
            raise
        search.answer.refusals.append(search.crash(error.doubt.subject))
    return search.answer


def _partly_scripted(cls: type) -> Span | None:
    """A `ScriptModule` is loaded as a plain module. The real one leaves a `forward` with no decorator to Python."""
    path, _, line = layers.user_classes.get(cls, ":0").rpartition(":")
    node = syntax.node_at(Span(path, int(line)))
    if isinstance(node, ast.ClassDef) and "ScriptModule" in map(syntax.last_name, node.bases):
        plain = (each for each in node.body if isinstance(each, ast.FunctionDef) and not each.decorator_list)
        return next((Span(path, each.lineno) for each in plain if each.name == "forward"), None)
    return None


class _Search:
    def __init__(self, example: Example, options: Options) -> None:
        self.example = example
        self.call = options.call
        self.answer = Answer()
        self.omissions = Omissions()
        self.compiler = Compiler(example.model, self.omissions.apply, materialise.as_written())
        self.rounds = _MOST_ROUNDS
        self.deadline = time.monotonic() + _MOST_SECONDS
        self.failed = False

    def through(self, subject: Any) -> None:
        while self.rounds and not (self.failed and time.monotonic() > self.deadline):
            self.rounds -= 1
            try:
                return self.compiler.compile(subject, self._run)
            except Exception as error:
                failure = read(error)
                excuse = faults.excuse(error)
                # No stand-in of ours takes part in compiling, so a failed assertion is the compiler's own.
                self._judge(failure, None if excuse and excuse.kind == "backend" else excuse)
            self.failed = True
            if not (failure.stack and self.omissions.leave_out(failure)):
                break
        # With no statement to leave out, the parts may still have errors of their own.
        parts = {type(part): part for part in subject.modules()} if isinstance(subject, nn.Module) else {}
        for kind, part in parts.items():
            if kind in layers.user_classes and part is not subject and subject is self.example.model:
                self.through(part)
        return None

    def crash(self, how: str) -> Refusal:
        return Refusal(None, self._whole(None), how, kind="script", details={"stage": "crash"})

    def _run(self, scripted: Any) -> None:
        example = self.example
        if self.failed or example.kind == "uncalled":
            return
        try:
            with channel.working(f"running scripted {example.key}"), channel.held():
                error = running.error_of(scripted, example)
        except doubts.Unavailable as stop:
            self.answer.doubt = stop.doubt
            return
        if error:
            failure = running.read(error, example)
            refusal = self._refusal(failure)
            details = {**refusal.details, "stage": "run", "reads_settings": True}
            self.answer.refusals.append(replace(refusal, details=details))

    def _judge(self, failure: CompilerError, excuse: Doubt | None) -> None:
        if doubt := excuse or self._doubt(failure):
            self.answer.doubt = self.answer.doubt or doubt
        elif not (self.failed and self.omissions.may_explain(failure)):
            refusal = self._refusal(failure)
            if not refusal.stack:
                self.answer.doubt = Doubt("backend", failure.message)
            elif all(refusal.stack[0].span != known.stack[0].span for known in self.answer.refusals):
                self.answer.refusals.append(refusal)

    def _doubt(self, failure: CompilerError) -> Doubt | None:
        """The compiler met something that a real run would not have."""
        if "forewarn" in failure.message or any(frame.span.path.startswith(_OURS) for frame in failure.stack):
            return Doubt("stand-in", "", next((f.span for f in failure.stack if is_user_file(f.span.path)), None))
        if failure.stack and not failure.is_syntax:
            node = syntax.node_at(failure.stack[0].span)
            names = syntax.names_in(syntax.header_of(node)) if node else set()
            return next((doubt for name, doubt in self.compiler.missing.items() if name in names), None)
        return None

    def _refusal(self, failure: CompilerError) -> Refusal:
        stack = [frame for frame in failure.stack if is_user_file(frame.span.path)]
        details: dict[str, Any] = {}
        if failure.stack and not is_user_file(failure.stack[0].span.path):
            details["inside"] = failure.stack[0].function
        elif stack and not failure.holds_for_any_types and (node := syntax.node_at(stack[0].span)):
            details["reads_settings"] = _reads_settings(node)
        if stack and (parameter := self.omissions.parameter_blamed(failure)):
            details["parameter"] = parameter
        return Refusal(None, stack or self._whole(failure.module), failure.message, kind="script", details=details)

    def _whole(self, module: nn.Module | None) -> list[Frame]:
        """Where to show an error that lies in no statement of the user's."""
        for each in (module, self.example.model):
            if each is not None and type(each) in layers.user_classes:
                path, _, line = layers.user_classes[type(each)].rpartition(":")
                return [Frame(Span(path, int(line)), "<class>")]
            if each is not None and (built := layers.construction_of(each).frames):
                return [built[0][0].frame()]
        return [self.call] if self.call else []


def _reads_settings(node: ast.AST) -> bool:
    """Whether the code reads an attribute whose type a constructor's argument may have decided."""
    inner = list(ast.walk(syntax.header_of(node)))
    called = [each.func for each in inner if isinstance(each, ast.Call)]
    return any(
        isinstance(each, ast.Attribute) and getattr(each.value, "id", "") == "self" and each not in called
        for each in inner
    )
