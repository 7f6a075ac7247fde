"""What a statement does to names, as far as its text tells."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

Function = (ast.FunctionDef, ast.AsyncFunctionDef)
_OWN_SCOPE = (*Function, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CHANGE_AND_RETURN = {
    "pop",
    "popitem",
    "setdefault",
    "add_argument_group",
    "add_mutually_exclusive_group",
    "add_subparsers",
}
# Calls that train, report or store. They change nothing that an example could need.
_ASIDE = (
    "backward", "step", "zero_grad", "fit", "print", "pprint", "save", "dump", "write", "log_", "show", "plot", "close",
    "info", "debug", "warn", "watch", "summary", "exit", "makedirs", "mkdir", "spawn", "add_scalar", "add_graph",
)  # fmt: skip


@dataclass
class Effects:
    binds: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)
    """Names whose object it may alter."""
    shared: set[str] = field(default_factory=set)
    """Names that it declares global."""
    called: set[str] = field(default_factory=set)
    """Functions that it calls for their effect."""


def effects_of(*statements: ast.stmt) -> Effects:
    effects = Effects()
    for node in (node for statement in statements for node in own_nodes(statement)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            effects.binds.add(node.id)
        elif isinstance(node, (*Function, ast.ClassDef)):
            effects.binds.add(node.name)
        elif isinstance(node, ast.alias) and node.name != "*":
            effects.binds.add(bound_by(node))
        elif isinstance(node, ast.Global):
            effects.shared.update(node.names)
        elif (isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load)) or (
            isinstance(node, ast.Attribute) and node.attr in _CHANGE_AND_RETURN
        ):
            effects.changes.add(root_of(node))
        elif isinstance(node, ast.For) and isinstance(node.iter, (ast.Call, ast.Name)):
            # `for layer in model.children(): layer.half()` changes `model`.
            if effects_of(*node.body).changes & {
                each.id for each in ast.walk(node.target) if isinstance(each, ast.Name)
            }:
                effects.changes.add(root_of(node.iter))
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call) and not is_aside(call):
            (effects.called if isinstance(call.func, ast.Name) else effects.changes).add(holder_of(call.func))
            passed = [*call.args, *(keyword.value for keyword in call.keywords)]
            effects.changes.update(argument.id for argument in passed if isinstance(argument, ast.Name))
    effects.changes -= {"", *effects.binds}
    return effects


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The node and all that runs with it: not the bodies of definitions, nor the variables of comprehensions."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, _OWN_SCOPE):
            pending += reversed(list(ast.iter_child_nodes(node)))


def sure_calls(node: ast.AST) -> Iterator[ast.Call]:
    """The outermost calls below the node that run whenever it does."""
    children = [node.values[0]] if isinstance(node, ast.BoolOp) else ast.iter_child_nodes(node)
    for child in [node.test] if isinstance(node, (ast.IfExp, ast.Assert)) else children:
        if isinstance(child, ast.Call):
            yield child
        elif not isinstance(child, (*_OWN_SCOPE, *_COMPREHENSIONS)):
            yield from sure_calls(child)


def ends_program(statement: ast.stmt) -> bool:
    """A plain `sys.exit()` or `raise`. `sys.exit(main())` has work to do first."""
    call = statement.value if isinstance(statement, ast.Expr) else getattr(statement, "exc", None)
    exits = isinstance(statement, ast.Raise) or (
        isinstance(call, ast.Call) and dotted(call.func) in (["exit"], ["quit"], ["sys", "exit"])
    )
    return exits and not any(isinstance(each, ast.Call) for each in getattr(call, "args", ()))


def is_aside(call: ast.Call) -> bool:
    name = last_name(call.func)
    return name == "log" or name.startswith(_ASIDE)


def first_line(definition: ast.FunctionDef) -> int:
    """As its code object counts: from the first decorator."""
    return min([definition.lineno, *(each.lineno for each in definition.decorator_list)])


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def root_of(node: ast.AST) -> str:
    """The name that `a.b[0].c()` starts from, or nothing."""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def holder_of(node: ast.AST) -> str:
    """The variable that an object is, or is a part of: `a` for `a.b[0]` and `a.b().c`, nothing for `a()`."""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        if isinstance(node, ast.Call) and not isinstance(node.func, ast.Attribute):
            return ""
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def alias_of(statement: ast.stmt) -> str:
    """The variable whose object an assignment gives a second name to, or a name to a part of."""
    value = statement.value if isinstance(statement, ast.Assign) else None
    if isinstance(value, ast.Call) and not last_name(value.func).startswith(("add_", "setdefault", "to", "cuda")):
        return ""
    return holder_of(value) if value else ""


def dotted(node: ast.AST) -> list[str]:
    """The parts of `a.b.c`, or nothing for any other expression."""
    if isinstance(node, ast.Attribute):
        return [*head, node.attr] if (head := dotted(node.value)) else []
    return [node.id] if isinstance(node, ast.Name) else []


def last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
