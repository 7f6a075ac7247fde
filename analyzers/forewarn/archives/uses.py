"""Every op that an archive's code calls, in any method or block, with the overload that its arguments choose."""

import ast
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from forewarn.archives.container import Code, NoArchive
from forewarn.project import parsing
from forewarn_probe.protocol import Overload

_NUMBERS = ("int", "float", "bool", "number")
_DEFAULT = re.compile(r"^( *(?:def \w+\()?\w+: [^=\n]*)(=.*?)(?=,$|\) -> )", re.MULTILINE)
_STFT = "torch.functional.stft"
SIZE = "size"
"""A tensor that a trace made of a size, and that cannot be negative."""
_KEEP_THE_SIGN = ("aten::add", "aten::mul", "aten::floor_divide", "aten::div", "aten::detach", "aten::to")


@dataclass(frozen=True)
class OpUse:
    op: str
    call: ast.Call
    offset: int
    types: list[str | None]
    """Of its positional arguments. None where the code does not show one."""
    overloads: list[Overload]
    """Those that take this many arguments, with these names. The likeliest comes first."""


def parse(code: Code) -> ast.Module:
    """TorchScript is saved in Python's syntax, but for a default that may come before a parameter with none."""
    text = _DEFAULT.sub(lambda found: found[1] + " " * len(found[2]), code.text.decode("latin-1"))
    try:
        return parsing.as_is(text)
    except (RecursionError, MemoryError, IndentationError):
        raise NoArchive("its code is nested too deeply") from None
    except (SyntaxError, ValueError) as error:
        raise NoArchive(
            "its code is nested too deeply" if "too many" in str(error) else "its code is damaged"
        ) from None


def op_of(node: ast.AST) -> str | None:
    match node:
        # `torch.device(...)` is how a constant is written.
        case ast.Call(func=ast.Attribute(value=ast.Name(id="torch"), attr=name)) if name != "device":
            return f"aten::{name}"
        case ast.Call(func=ast.Attribute(value=ast.Attribute(value=ast.Name(id="ops"), attr=space), attr=name)):
            return f"{space}::{name}"
    return None


class Reader:
    def __init__(self, code: Code, overloads: Mapping[str, list[Overload]]) -> None:
        self._overloads = overloads
        self._starts = list(itertools.accumulate((len(line) + 1 for line in code.text.split(b"\n")), initial=0))
        self._types: dict[str, str | None] = {}
        self._results: dict[ast.AST, str | None] = {}

    def uses(self, tree: ast.Module) -> Iterator[OpUse]:
        for node in _inner_first(tree):
            match node:
                case ast.AnnAssign(target=ast.Name(id=name)):
                    self._types[f"self.{name}"] = self._types[name] = _annotated(node.annotation)
                case ast.arg(arg=name, annotation=ast.expr() as annotation):
                    self._types[name] = _annotated(annotation)
                case ast.For(target=ast.Name(id=name)):
                    self._types[name] = "int"
                case ast.Assign(targets=[target], value=value):
                    self._assign(target, value)
                case ast.Call() if op := op_of(node):
                    yield self._use(op, node)
                # Its caller, not this wrapper of torch's, holds the argument that matters.
                case ast.Call(func=function) if self._type(function) == _STFT:
                    yield OpUse("aten::stft", node, self._offset(node), [], [])

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self._types[target.id] = self._type(value)
        for at, part in enumerate(target.elts if isinstance(target, ast.Tuple) else ()):
            alike = isinstance(value, ast.Tuple) and at < len(value.elts)
            if isinstance(part, ast.Name):
                self._types[part.id] = self._type(value.elts[at]) if alike else _item_of(self._type(value))  # type: ignore[attr-defined]

    def _use(self, op: str, call: ast.Call) -> OpUse:
        types = [self._type(each) for each in call.args]
        fitting = [each for each in self._overloads.get(op, ()) if _takes(each, call)]
        fitting.sort(key=lambda each: sum(map(_mismatches, types, each.types)))
        self._results[call] = fitting[0].result if fitting and None not in types[:1] else None
        made_of_sizes = op in _KEEP_THE_SIGN and types[:1] == [SIZE] and "Tensor" not in types
        if made_of_sizes or (op == "prim::NumToTensor" and types == ["int"]):
            self._results[call] = SIZE
        return OpUse(op, call, self._offset(call), types, fitting)

    def _offset(self, call: ast.Call) -> int:
        return self._starts[min(call.lineno, len(self._starts)) - 1] + call.col_offset

    def _type(self, node: ast.expr) -> str | None:
        match node:
            case ast.Constant(value=value) | ast.UnaryOp(operand=ast.Constant(value=value)):
                return type(value).__name__ if type(value).__name__ in _NUMBERS else None
            case ast.Name(id=name):
                return self._types.get(name)
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                return self._types.get(f"self.{name}")
            case ast.Attribute(value=ast.Attribute(attr="functional"), attr="stft"):
                return _STFT
            case ast.Call(func=ast.Name(id=name)) if name in _NUMBERS:
                return name
            case ast.Call(func=ast.Name(id="annotate" | "unchecked_cast"), args=[annotation, _]):
                return _annotated(annotation)
            case ast.Subscript(value=ast.Name() | ast.Call() | ast.Attribute() as whole):
                return _item_of(self._type(whole))
        return self._results.get(node)


def _inner_first(tree: ast.AST) -> Iterator[ast.AST]:
    """In the order of the text, an expression after its parts. It needs no recursion, so no depth can overflow it."""
    pending = [(tree, False)]
    while pending:
        node, entered = pending.pop()
        if entered or isinstance(node, ast.For):
            yield node
        if not entered:
            pending += [] if isinstance(node, ast.For) else [(node, True)]
            pending += [(each, False) for each in reversed(list(ast.iter_child_nodes(node)))]


def _annotated(annotation: ast.expr) -> str | None:
    match annotation:
        case ast.Name(id=name) | ast.Subscript(value=ast.Name(id="Final"), slice=ast.Name(id=name)):
            return name
        case ast.Subscript(value=ast.Name(id="List"), slice=ast.Name(id=name)):
            return f"List[{name}]"
    return None


def _item_of(kind: str | None) -> str | None:
    return kind[5:-1] if kind and kind.startswith("List[") else None


def _takes(overload: Overload, call: ast.Call) -> bool:
    named = {each.arg for each in call.keywords}
    given = {*overload.names[: len(call.args)], *named}
    fits = len(call.args) <= len(overload.types) and named <= set(overload.names)
    return overload.variadic or (fits and given >= set(overload.required))


def _mismatches(given: str | None, wanted: str) -> int:
    """How badly an argument suits a parameter. What is unknown is most often a tensor."""
    given = "Tensor" if given in (None, SIZE) else given
    if given in _NUMBERS and wanted in _NUMBERS:
        return int(wanted not in (given, "number"))
    return 2 * (wanted not in (given, f"Optional[{given}]"))
