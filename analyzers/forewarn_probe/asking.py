"""Chooses which target to ask about which example, and asks."""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from torch import nn

from forewarn_probe import channel, doubts
from forewarn_probe.engine import calls, faults, layers, wishes
from forewarn_probe.engine.calls import Example
from forewarn_probe.engine.wishes import Wish
from forewarn_probe.protocol import Doubt, Plan, Verdict
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import versions

_MOST_EXAMPLES_A_MODEL = 3
# A target that the flags name takes its options from the project's call for the same job.
_KIN = {
    "onnx": ("onnx-legacy",),
    "onnx-legacy": ("onnx",),
    "onnxruntime": ("onnx", "onnx-legacy"),
    "tensorrt": ("export",),
    "tvm": ("export",),
}


class Question(NamedTuple):
    example: Example
    target: str
    wish: Wish | None
    asked: bool = True


def ask_all(plan: Plan) -> None:
    seen: list[object] = []
    counts: Counter[tuple[str, str]] = Counter()
    for question in _questions(plan):
        example, target, wish = question.example, question.target, question.wish
        built = [place for place, _ in layers.birth_of(example.model).frames]
        if (identity := (example.key, built, target, wish and wish.call)) not in seen:
            seen.append(identity)
            counts[example.key, target] += 1
            if counts[example.key, target] <= _MOST_EXAMPLES_A_MODEL:
                _ask(question, plan)
            elif counts[example.key, target] == _MOST_EXAMPLES_A_MODEL + 1 and question.asked:
                doubt = Doubt("cap", f"only {_MOST_EXAMPLES_A_MODEL} of the ways in which it is built were asked about")
                channel.emit(Verdict(example.key, target, True, doubt=doubt))


def _questions(plan: Plan) -> Iterator[Question]:
    def is_ours(example: Example) -> bool:
        return any(key.rpartition(":")[0] == plan.path for key in example.reached)

    wished = [(wish, example) for wish in wishes.made if (example := _example_for(wish))]
    wished = [
        (wish, example)
        for wish, example in wished
        if is_ours(example) or (wish.call and wish.call.span.path == plan.path)
    ]
    if plan.targets is None:
        yield from (Question(example, wish.target, wish) for wish, example in wished)
    # Where the project exports a model, that call's inputs are the ones that count.
    exported = {example.key for _, example in wished}
    others = [example for example in calls.state.examples if is_ours(example) and example.key not in exported]
    for target in plan.targets or ():
        for key in dict.fromkeys(example.key for _, example in wished):
            own = [(wish, example) for wish, example in wished if example.key == key]
            alike = [pair for pair in own if pair[0].target == target]
            alike = alike or [pair for pair in own if pair[0].target in _KIN.get(target, ())]
            yield from (Question(example, target, wish) for wish, example in alike)
            if not alike and own[0][1].kind != "uncalled":
                yield Question(own[0][1], target, None)
        yield from (Question(example, target, None) for example in others)
    if plan.targets is None:
        yield from (Question(example, "onnx-legacy", None, asked=False) for example in others)


def _example_for(wish: Wish) -> Example | None:
    """The wish's own call, or another of the same model. Scripting needs none."""
    if isinstance(wish.example, Example):
        return wish.example
    subject, examples = wish.subject, calls.state.examples
    same = [each for each in examples if each.model is subject or type(each.model).forward is subject]
    alike = [each for each in examples if type(each.model) is type(subject) and type(subject) in layers.user_classes]
    if wish.target != "jit-script" or same:
        return next(iter(same + alike), None)
    key = wishes.key_of(subject)
    model = subject if isinstance(subject, nn.Module) else wishes.Function(subject)
    reached = {key or "", *(layers.model_key(each) or "" for each in model.modules())}
    return Example(key, model, (), {}, "uncalled", reached, []) if key else None


def _ask(question: Question, plan: Plan) -> None:
    example, target, wish, asked = question
    example.program.enter()
    given = wish.options if wish else {}
    options = Options(plan.opset or given.get("opset_version"), plan.provider, given, wish.call if wish else None)
    try:
        if needed := versions.unmet(target):
            raise doubts.Unavailable(Doubt("torch-version", needed))
        with doubts.ledger(), channel.working(f"{target} {example.key}"), channel.held():
            answer = importlib.import_module(f"{__package__}.targets.{target.replace('-', '_')}").ask(example, options)
    except doubts.Unavailable as error:
        # A target that only the project's code implies is not worth a warning.
        named = error.doubt.kind == "torch-version" and plan.targets is not None
        answer = Answer(unavailable=error.doubt) if named else Answer(doubt=error.doubt)
    except Exception as error:
        answer = Answer(doubt=Doubt("backend", faults.summary(error)))
    channel.emit(Verdict(example.key, target, asked, **vars(answer), guessed=example.kind == "inferred"))
