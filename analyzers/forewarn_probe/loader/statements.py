"""The steps for simple statements and definitions."""

from __future__ import annotations
import __future__

import ast
import copy
import inspect
import itertools
import sys
from collections.abc import Set
from dataclasses import is_dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

from torch import nn

from forewarn_probe import doubts
from forewarn_probe.engine import calls, faults
from forewarn_probe.loader import memories, programs, relevance, training
from forewarn_probe.loader.effects import dotted, first_line, is_aside, last_name, root_of, sure_calls
from forewarn_probe.loader.scope import View
from forewarn_probe.loader.step import Step, route_forward_calls
from forewarn_probe.loader.texts import changes_argument, changes_receiver
from forewarn_probe.protocol import Doubt, Frame
from forewarn_probe.stand_ins import exports, launches
from forewarn_probe.stand_ins.exports import EXAMPLE_CALLS, NEEDLESS

if TYPE_CHECKING:
    from forewarn_probe.loader.functions import SlicedCall

# Settings of the process, which no name leads to.
_DEFAULTS = ("torch.set_default_", "torch.set_grad_enabled", "torch.autograd.set_grad_enabled")
_AMBIENT = (
    *_DEFAULTS, "sys.path.", "site.addsitedir", "os.environ.", "os.chdir", "sys.setrecursionlimit", "torch.manual_seed",
    "torch.onnx.register_custom_op_symbolic", "torch.library.", "torch.distributed.init_process_group",
)  # fmt: skip
_DEEPEST_CALL = 12


def is_ambient(node: ast.stmt, view: View) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return relevance.library_name(node.value.func, view).startswith(_AMBIENT)
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AugAssign) else []
    patched = [
        target.value if isinstance(target, ast.Subscript) else target
        for target in targets
        if not isinstance(target, ast.Name)
    ]
    names = [relevance.library_name(target, view) for target in patched]
    return any(name.startswith(("sys.path", "os.environ", "torch.")) and ".backends." not in name for name in names)


def run_ambient(step: Step) -> None:
    if any(
        relevance.library_name(call.func, step.view).startswith(_DEFAULTS) for call in relevance.calls_in(step.node)
    ):
        programs.set_default(step)
    else:
        step.try_to_run()


class Definition(Step):
    node: ast.FunctionDef | ast.ClassDef

    def is_cheap(self) -> bool:
        return True

    def load(self) -> None:
        # A decorator of the project's own may enter the definition in a registry.
        for decorator in self.node.decorator_list:
            name = root_of(decorator)
            scripted = relevance.library_name(decorator, self.view) == "torch.jit.script"
            if scripted or (self.view.cell(name) and not relevance.library_name(ast.Name(name), self.view)):
                self.try_to_run()

    def execute(self) -> None:
        if isinstance(self.node, ast.FunctionDef):
            relevance.definitions[self.scope.path, first_line(self.node)] = relevance.Source(self.node, self.scope)
        # An annotation is not worth an import, and may name a package that is missing.
        has_fields = isinstance(self.node, ast.ClassDef) and any(
            isinstance(each, ast.AnnAssign) for each in self.node.body
        )
        if has_fields and sys.version_info >= (3, 14) and not self.scope.flags & __future__.annotations.compiler_flag:
            _quote_signatures(self.node)
        self.run_code(self.node, 0 if has_fields else __future__.annotations.compiler_flag)


def _quote_signatures(definition: ast.AST) -> None:
    """Since Python 3.14 they may name what does not exist, and `inspect.signature` would evaluate them."""
    for node in ast.walk(definition):
        field = "annotation" if isinstance(node, ast.arg) else "returns"
        if (annotation := getattr(node, field, None)) and not isinstance(annotation, ast.Constant):
            setattr(node, field, ast.copy_location(ast.Constant(ast.unparse(annotation)), annotation))


class Statement(Step):
    sliced: SlicedCall | None = None
    handed: Set[str] = frozenset()
    """The variables that it could change only through a function that it hands them to."""

    @property
    def call(self) -> ast.Call | None:
        """The call that the statement consists of, or assigns."""
        value = getattr(self.node, "value", None) if not isinstance(self.node, ast.AugAssign) else None
        return value if isinstance(value, ast.Call) else None

    def is_cheap(self) -> bool:
        return isinstance(self.node, (ast.Assign, ast.AnnAssign)) and not any(relevance.calls_in(self.node))

    def load(self) -> None:
        for call in list(relevance.calls_in(self.node)):
            if last_name(call.func) in ("spawn", "Trainer"):
                launches.simplify(call, relevance.library_name(call.func, self.view))
        if self.call and relevance.library_name(self.call.func, self.view) in EXAMPLE_CALLS:
            self._excuse_arguments(self.call)
        if is_ambient(self.node, self.view):
            run_ambient(self)

    def slice_call(self, even_if_plain: bool = False) -> SlicedCall | None:
        """The call of a function of the user's, as steps, unless it is better run whole."""
        from forewarn_probe.loader.functions import SlicedCall

        if self.sliced is None and self.call and self.context.depth < _DEEPEST_CALL and not self.context.whole:
            source = relevance.source_of(relevance.defined(self.call.func, self.view))
            if source and (even_if_plain or not relevance.is_plain(source.node) or isinstance(self.node, ast.Expr)):
                self.sliced = SlicedCall(source, self, self.call)
        return self.sliced

    def execute(self) -> None:
        if self.slice_call() is None:
            try:
                return self._run_whole()
            except BaseException as error:
                # What stopped the whole function, such as a download, may lie outside its slice.
                if faults.model_behind(error) is not None or not self.slice_call(even_if_plain=True):
                    raise
        assert self.sliced
        if isinstance(self.node, ast.Expr):
            return self.sliced.explore()
        self.namespace["<result>"] = self.sliced.result()
        result = ast.copy_location(ast.Name("<result>", ast.Load()), self.node)
        assignment = copy.copy(self.node)
        assignment.value = result  # type: ignore[attr-defined]
        return self.run_code(assignment)

    def _run_whole(self) -> None:
        route_forward_calls(self.node)
        try:
            self.run_code(self.node)
        finally:
            # Only now are the objects known.
            doubts.inherit(memories.doubts_about(self.node, self.scope.path, self.view))

    def _excuse_arguments(self, call: ast.Call) -> None:
        """An export needs its model and inputs. Its file name, say, may come from a required flag."""
        for holder in [keyword for keyword in call.keywords if keyword.arg in NEEDLESS]:
            holder.value = ast.copy_location(ast.Constant(None), holder.value)
        if (
            last_name(call.func) == "export"
            and len(call.args) > 2
            and "onnx" in relevance.library_name(call.func, self.view)
        ):
            call.args[2] = ast.copy_location(ast.Constant(None), call.args[2])

    def give(self, name: str) -> Any:
        if isinstance(self.node, ast.Expr) and (sliced := self.slice_call()):
            return sliced.final(name)
        return super().give(name)

    def variables_handed_over(self) -> list[str]:
        """To the user's own functions, as arguments or as the object whose method is called."""
        own = [] if isinstance(self.node, ast.Expr) else [*relevance.calls_in(self.node)]
        own = [call for call in own if not relevance.library_name(call.func, self.view)]
        given = [each for call in own for each in (*_arguments(call), getattr(call.func, "value", None))]
        return [each.id for each in given if isinstance(each, ast.Name) and not relevance.library_name(each, self.view)]

    def _changes_handed(self, name: str, value: Any) -> bool:
        if isinstance(value, (int, float, str, tuple, type, ModuleType)):
            return False
        for call in relevance.calls_in(self.node):
            if isinstance(call.func, ast.Attribute) and dotted(call.func.value) == [name]:
                # A model's methods are explored, and may train.
                if not isinstance(value, nn.Module) and changes_receiver(getattr(type(value), call.func.attr, None)):
                    return True
            elif changes_argument(relevance.defined(call.func, self.view), call, name):
                return True
        return False

    def alter(self, name: str, value: Any) -> Any:
        if name in self.handed:
            if not self._changes_handed(name, value):
                return value
            if sliced := self.slice_call():
                sliced.apply_to(name)
                return value
        call = self.call if isinstance(self.node, ast.Expr) else None
        if call and (sliced := self.slice_call()):
            sliced.apply_to(name)
            return value
        on_variable = call and isinstance(call.func, ast.Attribute) and not relevance.library_name(call.func, self.view)
        passed = call and any(isinstance(each, ast.Name) and each.id == name for each in _arguments(call))
        if call and (passed or not on_variable) and not self._may_change_argument(call, value):
            return value
        return value if call and isinstance(value, ModuleType) else super().alter(name, value)

    def _may_change_argument(self, call: ast.Call, value: Any) -> bool:
        library = relevance.library_name(call.func, self.view)
        if last_name(call.func) == "setattr" or library.startswith("torch.nn."):
            return True
        if isinstance(value, nn.Module) and not relevance.is_safe(call, self.view):
            doubts.note(Doubt("left-out", "", self.span))
        return False

    def explore(self) -> Step | None:
        if self.call and training.runs_backward(self.call, self.view):
            self._explore_backward(self.call)
        elif not relevance.concerns_model(self.node, self.view) or isinstance(self.node, (ast.Raise, ast.Delete)):
            return None
        elif self.call and self._enters_function(self.call) and (sliced := self.slice_call()):
            sliced.explore()
            if not isinstance(self.node, ast.Expr) and sliced.returns_model():
                self.try_to_run()
        elif self._is_safe(self.node) and not isinstance(self.node, ast.Assert):
            self.try_to_run()
            if self.failure and self.failure != faults.FAULT:
                self._keep_arguments()
                self._keep_wish()
                self._explore_parts(self.call or self.node)
        else:
            self._keep_arguments()
            self._keep_wish()
            self._explore_parts(self.node)
        return None

    def _explore_backward(self, call: ast.Call) -> None:
        trainer = training.trainer_of(call, self.view)
        handled = not self.context.caught.isdisjoint(("RuntimeError", "Exception", "BaseException"))
        if not handled and trainer not in training.started:
            if trainer:
                training.started.add(trainer)
                if not training.is_untouched(trainer, self.view):
                    # It may hold fewer samples than in a real run, so what it raises is no evidence.
                    self.context = replace(self.context, caught=self.context.caught | {"Exception"})
            self.try_to_run()
        if self.doubts is None or (self.failure and self.failure.kind not in ("fault", "training")):
            self._explore_parts(self.node)

    def _keep_wish(self) -> None:
        """An export whose inputs cannot be had still names its target and options."""
        name = relevance.library_name(self.call.func, self.view) if self.call else ""
        if self.call and self.call.args and name in EXAMPLE_CALLS:
            parts = {
                each.arg: self.part(each.value)
                for each in self.call.keywords
                if each.arg not in (None, "args", "kwargs")
            }
            model = self.part(self.call.args[0])
            for part in (model, *parts.values()):
                part.try_to_run()
            if not model.failure:
                options = {str(key): part.value for key, part in parts.items() if not part.failure}
                exports.wish_only(name, model.value, options, Frame(self.span, "<module>"))

    def _keep_arguments(self) -> None:
        """Of `Net(len(corpus), args.width)`, the width is known even where the corpus is not."""
        cls = relevance.defined(self.call.func, self.view) if self.call else None
        if not (self.call and isinstance(cls, type) and issubclass(cls, nn.Module)) or cls in calls.state.arguments:
            return
        positional = itertools.takewhile(lambda each: not isinstance(each, ast.Starred), self.call.args)
        given = dict(zip(list(inspect.signature(cls.__init__).parameters)[1:], positional))
        known = calls.state.arguments[cls] = {}
        for name, node in (given | {each.arg: each.value for each in self.call.keywords if each.arg}).items():
            part = self.part(node)
            part.try_to_run()
            if (
                not part.failure
                and not part.doubts
                and not is_dataclass(part.value)
                and (text := calls.as_source(part.value)) not in (None, "None", "-1")
            ):
                known[name] = str(text)

    def _enters_function(self, call: ast.Call) -> bool:
        given = any(relevance.concerns_model(argument, self.view) for argument in _arguments(call))
        return relevance.leads_to_model(call.func, self.view) or (given and not is_aside(call))

    def _is_safe(self, node: ast.AST) -> bool:
        if self.call and any(
            test(self.call, self.view) for test in (relevance.starts_trainer, relevance.moves_weights)
        ):
            return True
        return all(relevance.is_safe(call, self.view) for call in relevance.calls_in(node))

    def _explore_parts(self, node: ast.AST) -> None:
        """Take from `losses.append(criterion(model(x), y))` the calls that can be made."""
        for call in sure_calls(node):
            if call is self.call and isinstance(self.node, ast.Expr):
                self._explore_parts(call)
            else:
                Statement(ast.copy_location(ast.Expr(call), call), self.scope, self.view, self.context).explore()


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


class Jump(Step):
    """`return`, `break` or `continue`."""

    def __init__(self, node: ast.stmt, *rest: Any) -> None:
        super().__init__(node, *rest)
        value = getattr(node, "value", None) or ast.copy_location(ast.Constant(None), node)
        target = ast.copy_location(ast.Name("<return>", ast.Store()), node)
        self.assignment = Statement(ast.copy_location(ast.Assign([target], value), node), *rest)

    def explore(self) -> Step | None:
        self.assignment.explore()
        return self
