"""Guesses a batch where the data is somewhere else: inputs that suit the model, and targets that suit its output."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from forewarn_probe.engine import calls, layers, missing
from forewarn_probe.engine.hollow import marks
from forewarn_probe.engine.hollow.trees import call_with, leaves
from forewarn_probe.engine.lineage import running
from forewarn_probe.engine.missing import Missing
from forewarn_probe.inputs.inputs import GuessedInput
from forewarn_probe.inputs.search import search
from forewarn_probe.inputs.trials import Guess, Subject
from forewarn_probe.libraries import vision
from forewarn_probe.programs import batches, program
from forewarn_probe.protocol import Doubt, GuessedBatch, Ran
from forewarn_probe.run import channel, doubts, places, syntax
from forewarn_probe.run.places import Place
from forewarn_probe.torch_compat import internals

_NO_DATA = ("file", "absent", "empty")
# The data may be named by a flag, or downloaded.
_PERHAPS_NO_DATA = (*_NO_DATA, "data", "default", "flag", "refused")
_OF_CLASSES = re.compile(r"(?<!binary_)cross_?entropy|^nll_?loss", re.IGNORECASE)
_MOVES = ("to", "cuda", "float", "long", "contiguous")


class _Call(Subject):
    """Only the arguments that are missing are guessed."""

    def __init__(self, model: nn.Module, bound: inspect.BoundArguments) -> None:
        super().__init__(type(model), model, {}, lambda name: None)
        self.bound = bound
        self.side = vision.sizes_seen[-1] if vision.sizes_seen else None

    def first_inputs(self, model: nn.Module) -> tuple[GuessedInput, ...]:
        wanted = [each for each in super().first_inputs(model) if leaves(self.bound.arguments.get(each.name), Missing)]
        return tuple(replace(each, form="tensor") if each.form == "omitted" else each for each in wanted)

    def call(self, model: nn.Module, given: list[tuple[GuessedInput, Any]]) -> Any:
        bound = self.bound.signature.bind(*self.bound.args, **self.bound.kwargs)
        for each, value in given:
            is_starred = bound.signature.parameters[each.name].kind is inspect.Parameter.VAR_POSITIONAL
            bound.arguments[each.name] = (value,) if is_starred else value
        return model(*bound.args, **bound.kwargs)


class Batches(missing.Supplier):
    def __init__(self) -> None:
        self._guesses: dict[tuple[nn.Module, tuple[str, ...]], Guess | None] = {}
        self._parts: dict[tuple[ast.For, str, Any], str] = {}
        """The code for a loop's variable, or for one of its keys."""

    def call_module(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], lack: Doubt) -> Any:
        if next(module.parameters(), None) is None:
            return self.call_op(module, type(module).__name__, args, kwargs, lack)
        model = module if type(module) in layers.user_classes else internals.children_of(module).get("module", module)
        try:
            subject = _Call(model, inspect.signature(model.forward).bind(*args, **kwargs))
        except TypeError:
            return NotImplemented
        if not _may_guess(lack) or (guess := self._guess_for(subject, model)) is None:
            return NotImplemented
        given = [(each, each.make()) for each in guess.inputs or () if each.form != "omitted"]
        names = list(subject.bound.signature.parameters)
        for each, value in given:
            self._note(lack, names.index(each.name), each.name, each.source(), value)
        with channel.held() as messages, calls.examples_from("inferred"):
            result = subject.call(module, given)
        whole = len(given) == len(subject.bound.arguments) and type(model) in layers.user_classes
        for message in messages:
            is_own = whole and isinstance(message, Ran) and message.model == layers.model_key(model)
            channel.emit(replace(message, code=subject.code(guess)) if is_own else message)  # type: ignore[type-var]
        return result

    def call_op(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], lack: Doubt) -> Any:
        """A target is taken to be like what it is compared with."""
        outputs = leaves([args, kwargs], Tensor)
        if not (outputs and program.current.batches and _may_guess(lack)):
            return NotImplemented
        target = torch.zeros_like(outputs[0].detach())
        if _OF_CLASSES.search(name) and target.dim() > 1:
            target = target.select(1, 0).long()
        marks.add(target, marks.TAINTED)
        for at, each in enumerate(args) if re.search("loss|entropy", name, re.IGNORECASE) else ():
            if isinstance(each, Missing):
                dtype = "int64" if target.dtype == torch.int64 else "float32"
                self._note(lack, at, "target", GuessedInput("", tuple(target.shape), dtype).source(), target)
        doubts.note(lack)
        return call_with(func, args, kwargs, lambda value: target if isinstance(value, Missing) else value)

    def _guess_for(self, subject: _Call, model: nn.Module) -> Guess | None:
        if (key := (model, tuple(subject.bound.arguments))) not in self._guesses:
            modes = [(each, each.training) for each in model.modules()]
            best = search(subject)
            self._guesses[key] = best.guess if best.error is None else None
            for each, training in modes:
                each.training = training
        return self._guesses[key]

    def _note(self, lack: Doubt, position: int, keyword: str, code: str, value: Any) -> None:
        doubts.note(lack)
        run, bare = program.current, replace(lack, span=None)
        if bare not in run.gaps:
            return
        if lack.kind in _NO_DATA:
            run.made_up_for.add(bare)
        batch = run.batches.get(bare) or GuessedBatch(lack, run.gaps[bare].span, [])
        loop = next(_loops_around(), None)
        if loop and batch.loop in (None, span := places.span_of(run.path, loop.iter)):
            self._parts.update({(loop, *part): code for part in _variable_at(position, keyword)})
            target = (
                loop.target.elts[-1]
                if batches.is_enumerated(loop) and isinstance(loop.target, ast.Tuple)
                else loop.target
            )
            batch = replace(batch, loop=span, code=self._code_for(loop, target))
        run.batches[bare] = replace(batch, tensors=list(dict.fromkeys([*batch.tensors, *calls.types_of(value)])))

    def _code_for(self, loop: ast.For, target: ast.expr) -> str | None:
        if isinstance(target, (ast.Tuple, ast.List)):
            parts = [self._code_for(loop, each) for each in target.elts]
            return None if None in parts else f"({', '.join(map(str, parts))}{',' * (len(parts) == 1)})"
        name = getattr(target, "id", "")
        keyed = {key: code for (owner, variable, key), code in self._parts.items() if (owner, variable) == (loop, name)}
        if None in keyed or not keyed:
            return keyed.get(None, "None" if name == "_" else None)
        return "{" + ", ".join(f"{key!r}: {code}" for key, code in keyed.items()) + "}"


def _may_guess(lack: Doubt) -> bool:
    is_a_script = program.current.mode == "script" and calls.state.kind == "call-site"
    return is_a_script and not running and lack.kind in _PERHAPS_NO_DATA


def _loops_around() -> Iterator[ast.For]:
    for frame in places.user_frames():
        if (path := frame.f_code.co_filename) == program.current.path:
            yield from (each for each in reversed(syntax.around(path, frame.f_lineno)) if isinstance(each, ast.For))


def _variable_at(position: int, keyword: str) -> Iterator[tuple[str, Any]]:
    """The variable, and the key in it, that the running call is passed."""
    call = syntax.node_at(Place.of(next(places.user_frames())).span())
    if isinstance(call, ast.Call):
        node = next(iter([*(k.value for k in call.keywords if k.arg == keyword), *call.args[position:]]), None)
        while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MOVES:
            node = node.func.value
        if isinstance(node, ast.Name):
            yield node.id, None
        elif (
            isinstance(node, ast.Subscript)
            and isinstance(node.value, ast.Name)
            and isinstance(node.slice, ast.Constant)
        ):
            yield node.value.id, node.slice.value
