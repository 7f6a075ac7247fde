"""Decides which statements have to do with a model, and which of their calls are safe to make unasked."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from torch import Tensor, autograd, nn

from forewarn_probe import doubts
from forewarn_probe.loader.configs import INSTANTIATE
from forewarn_probe.loader.effects import Function, dotted, is_aside, last_name, own_nodes, root_of
from forewarn_probe.loader.imports import Import
from forewarn_probe.loader.scope import UNBOUND, Cell, Scope, View
from forewarn_probe.stand_ins import checkpoints
from forewarn_probe.stand_ins.exports import EXAMPLE_CALLS, RUNS_WHOLE
from forewarn_probe.stand_ins.launches import TRAINERS

_FACTORIES = (
    "rand",
    "zeros",
    "ones",
    "empty",
    "full",
    "arange",
    "linspace",
    "eye",
    "tensor",
    "as_tensor",
    "from_numpy",
)
_COMPUTING = ("torch.", "numpy.", "math.", "einops.", "copy.")
_NOT_COMPUTING = (
    *(f"torch.{part}" for part in (
        "save", "optim", "hub", "distributed", "multiprocessing", "utils", "profiler", "autograd.profiler", "fx",
        "nn.utils.clip", "testing", "ao", "quantization", "jit.save", "package", "export.save",
    )),
    "numpy.save",
)  # fmt: skip
# With their stand-ins, these read no data and need no cluster.
_STOOD_IN = (
    "torch.distributed.get_", "torch.distributed.is_", "torch.utils.data.", "torchvision.datasets.",
    "torchvision.transforms.", "torch_xla.device", "torch_xla.core.xla_model.xla_device",
)  # fmt: skip
_PLAIN_BUILTINS = {
    "abs", "dict", "enumerate", "float", "getattr", "int", "isinstance", "iter", "len", "list", "max", "min", "next",
    "range", "reversed", "round", "setattr", "sorted", "sum", "tuple", "zip",
}  # fmt: skip


class Source(NamedTuple):
    node: ast.FunctionDef
    scope: Scope


definitions: dict[tuple[str, int], Source] = {}
"""The user's functions, by the file and first line of their code."""

_leads: dict[int, bool] = {}


def source_of(function: object) -> Source | None:
    """The text of a function of the user's that can be run in slices."""
    code = getattr(inspect.unwrap(function), "__code__", None) if isinstance(function, FunctionType) else None
    if (
        code is None
        or hasattr(function, RUNS_WHOLE)
        or code.co_freevars
        or code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE)
    ):
        return None
    return definitions.get((code.co_filename, code.co_firstlineno))


def library_name(node: ast.AST, view: View) -> str:
    """`torch.nn.Linear` for `nn.Linear`, without importing anything. Nothing for the user's own names."""
    parts = dotted(node)
    cell = view.cell(parts[0]) if parts else None
    if cell and isinstance(step := cell.origin().step, Import):
        return "" if step.is_the_users() else ".".join([step.qualified, *parts[1:]])
    value = defined(ast.Name(parts[0]), view) if parts and cell is None else None
    return ".".join([value.__name__, *parts[1:]]) if isinstance(value, ModuleType) else ""


def defined(node: ast.AST, view: View) -> Any:
    """The function, class or module of the user's that a dotted name refers to. It computes no variable."""
    parts = dotted(node)
    cell = view.cell(parts[0]) if parts else None
    if not parts or (cell and not _defines(cell)):
        return UNBOUND
    try:
        with doubts.ledger():
            value = cell.origin().get() if cell else view.get(parts[0])
            for part in parts[1:]:
                inner = getattr(type(value), "scope_of", lambda _: None)(value)
                held = inner.timeline.now().cell(part) if inner else None
                value = getattr(value, part, UNBOUND) if held is None or _defines(held) else UNBOUND
            return value
    except (doubts.Unavailable, Exception):
        return UNBOUND


def _defines(cell: Cell) -> bool:
    step = cell.origin().step
    if isinstance(step, Import):
        return step.is_the_users()
    return isinstance(step.node, (*Function, ast.ClassDef)) and step.node.name == cell.name


def is_live(name: str, view: View, kind: type | tuple[type, ...] = (nn.Module, Tensor)) -> bool:
    return isinstance(view.peek(name), kind)


def calls_in(node: ast.AST) -> Iterator[ast.Call]:
    return (each for each in own_nodes(node) if isinstance(each, ast.Call))


def concerns_model(node: ast.AST, view: View) -> bool:
    """Whether the code reads a model or a tensor, or makes one."""
    for each in own_nodes(node):
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load) and is_live(each.id, view):
            return True
        if isinstance(each, ast.AugAssign) and is_live(root_of(each.target), view):
            return True
        if isinstance(each, ast.Call) and (_makes_tensor(each, view) or leads_to_model(each.func, view)):
            return True
        if isinstance(each, ast.Call) and (_instantiates_model(each, view) or _calls_loader(each, view)):
            return True
        if isinstance(each, ast.Call) and checkpoints.is_read_back(library_name(each.func, view), each.lineno):
            return True
    return False


def _instantiates_model(call: ast.Call, view: View) -> bool:
    """Hydra builds datasets and loggers by the same call, and those wait until something needs them."""
    key = last_name(call.args[0]).lower() if call.args else ""
    return any(word in key for word in ("model", "net", "arch")) and library_name(call.func, view) in INSTANTIATE


def _makes_tensor(call: ast.Call, view: View) -> bool:
    package, _, name = library_name(call.func, view).rpartition(".")
    return package == "torch" and (name.startswith(_FACTORIES) or name.endswith("Tensor"))


def leads_to_model(node: ast.AST, view: View) -> bool:
    """Whether calling this expression builds a model, or runs a function that builds or calls one."""
    if name := library_name(node, view):
        return name in EXAMPLE_CALLS or (name.startswith("torch.nn.") and name.rpartition(".")[2][:1].isupper())
    value = defined(node, view)
    if isinstance(value, type):
        return issubclass(value, nn.Module) or checkpoints.loads_in(value, "__init__")
    if source := source_of(getattr(value, "__func__", value)):
        return _mentions_model(source.node, source.scope.visible().view)
    # A table of classes, as in `MODELS[name]()`.
    cell = view.cell(root_of(node)) if isinstance(node, (ast.Subscript, ast.Name)) else None
    step = cell.origin().step if cell else None
    if step and isinstance(step.node, ast.Assign) and not isinstance(step.node.value, ast.Call):
        return _mentions_model(step.node.value, step.view)
    return False


def _mentions_model(node: ast.AST, view: View) -> bool:
    if _leads.get(id(node)) is None:
        _leads[id(node)] = False
        names = [each for each in ast.walk(node) if isinstance(each, (ast.Name, ast.Attribute))]
        _leads[id(node)] = any(leads_to_model(name, view) for name in names)
    return _leads[id(node)] or any(
        is_live(root_of(each.func), view, nn.Module) for each in ast.walk(node) if isinstance(each, ast.Call)
    )


def is_safe(call: ast.Call, view: View) -> bool:
    """Whether the call itself, apart from its arguments, only computes."""
    if moves_weights(call, view) or _instantiates_model(call, view):
        return True
    if name := library_name(call.func, view):
        computes = name.startswith(_COMPUTING) and not name.startswith(_NOT_COMPUTING)
        return computes or name in EXAMPLE_CALLS or name.startswith(_STOOD_IN)
    parts = dotted(call.func)
    if not parts or last_name(call.func) in ("log", "log_", "log_softmax"):
        return not is_aside(call) or last_name(call.func).startswith("log")
    if view.cell(parts[0]) is None and parts[0] in vars(builtins):
        return parts[0] in _PLAIN_BUILTINS
    value = defined(call.func, view)
    if value is UNBOUND:
        return len(parts) == 1 or (is_live(parts[0], view) and not is_aside(call))
    if (isinstance(value, FunctionType) and hasattr(value, RUNS_WHOLE)) or _applies_function(value):
        return True
    source = source_of(getattr(value, "__func__", value))
    return (
        is_plain(source.node) and not is_aside(call) if source else leads_to_model(call.func, view) or _is_record(value)
    )


def moves_weights(call: ast.Call, view: View) -> bool:
    """Such a call is made whatever its arguments take: a path can be worked out in any way."""
    name = library_name(call.func, view)
    return checkpoints.moves_weights(name, last_name(call.func), call.lineno) or _calls_loader(call, view)


def _calls_loader(call: ast.Call, view: View) -> bool:
    """As `Net.from_file(path)` does, or `agent.load(path)` after `agent = Agent()`."""
    owner: ast.AST | None = call.func.value if isinstance(call.func, ast.Attribute) else None
    if not checkpoints.LOADER.search(last_name(call.func)) or not isinstance(owner, ast.Name):
        return False
    cell = view.cell(owner.id)
    if cell and isinstance(made := getattr(cell.origin().step.node, "value", None), ast.Call):
        owner, view = made.func, cell.origin().step.view
    cls = defined(owner, view)
    return isinstance(cls, type) and checkpoints.loads_in(cls, last_name(call.func))


def starts_trainer(call: ast.Call, view: View) -> bool:
    """Whether this is the `fit` of a Lightning trainer, which runs one step."""
    owner: ast.AST | None = (
        call.func.value if isinstance(call.func, ast.Attribute) and call.func.attr == "fit" else None
    )
    if isinstance(owner, ast.Name) and (cell := view.cell(owner.id)):
        owner, view = getattr(cell.origin().step.node, "value", None), cell.origin().step.view
    return isinstance(owner, ast.Call) and library_name(owner.func, view) in TRAINERS


def _applies_function(value: object) -> bool:
    owner = getattr(value, "__self__", None)
    return isinstance(owner, type) and issubclass(owner, autograd.Function)


def _is_record(value: object) -> bool:
    return hasattr(value, "__dataclass_fields__") or hasattr(value, "_fields")


def is_plain(function: ast.FunctionDef) -> bool:
    """Whether a function just works out its result, and so may run whole."""
    local = {argument.arg for argument in function.args.args}
    local |= {node.id for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for node in ast.walk(function):
        if isinstance(node, (ast.While, ast.Global)):
            return False
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            on_local = root_of(call.func) in local and not is_aside(call)
            if not on_local and root_of(call.func) not in ("print", "nn", "init"):
                return False
    return any(isinstance(node, ast.Return) and node.value for node in ast.walk(function))


def drives_model(loop: ast.For | ast.While, view: View) -> bool:
    """Whether a loop trains or evaluates, as against one that builds or sets up."""
    inside = {node.id for node in own_nodes(loop) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for call in calls_in(loop):
        parts, name = dotted(call.func), last_name(call.func)
        if name in ("backward", "step") or (len(parts) == 1 and name in inside) or isinstance(call.func, ast.Call):
            return True
        model = view.peek(parts[0]) if parts else None
        if isinstance(model, nn.Module) and (len(parts) == 1 or not hasattr(nn.Module, name)):
            return True
        source = source_of(defined(call.func, view))
        given = any(isinstance(each, ast.Name) and is_live(each.id, view, nn.Module) for each in call.args)
        if source and (given or (not is_plain(source.node) and leads_to_model(call.func, view))):
            return True
    return isinstance(loop, ast.While) and concerns_model(loop, view)
