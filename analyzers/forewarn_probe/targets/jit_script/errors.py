"""Reads an error of TorchScript's compiler, which has its places only as text."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from forewarn_probe.protocol import Frame, Span
from forewarn_probe.run import syntax
from forewarn_probe.run.places import frames_of, span_of

_PLACE = re.compile(r'^ *File "(.+)", line (\d+)(?:, in \S+)?\n((?:(?! *File ").*\n)*?.*<--- HERE)?', re.MULTILINE)
_UNDERLINE = re.compile(r"^([ \t]*)(~*)( <--- HERE)?$")
_ANY_TYPES = re.compile(
    r"Python builtin|builtin cannot be used as a value|Unknown builtin op|cannot be used as a value"
    r"|Unknown type name|Expected a default value|object has no attribute or method 'numpy'"
)


@dataclass(frozen=True)
class CompilerError:
    message: str
    stack: list[Frame]
    """Innermost first, with the frames of libraries."""
    is_syntax: bool
    module: nn.Module | None
    """The one that was being compiled."""

    @property
    def holds_for_any_types(self) -> bool:
        return self.is_syntax or bool(_ANY_TYPES.search(self.message))


def read(error: Exception) -> CompilerError:
    text = str(error)
    is_syntax = isinstance(error, torch.jit.frontend.FrontendError)
    message = re.split(r"""^ *File "|^'\S+' is being compiled since""", text, maxsplit=1, flags=re.MULTILINE)[0]
    message = message.replace("The original call is:", "").strip().rstrip(":").strip()
    stack = [_frame(match[1], int(match[2]), match[3] or "") for match in _PLACE.finditer(text)]
    if (parameter := re.search(r'default value of type .* on parameter "(\w+)"', message)) and stack:
        stack[0] = at_parameter(stack[0], parameter[1])
    holders = [frame.f_locals.get("nn_module") for frame in frames_of(error)]
    module = next((each for each in reversed(holders) if isinstance(each, nn.Module)), None)
    return CompilerError(message[:4000] or type(error).__name__, stack, is_syntax, module)


def _frame(path: str, line: int, excerpt: str) -> Frame:
    marks = [mark for mark in map(_UNDERLINE.match, excerpt.split("\n")) if mark and (mark[2] or mark[3])]
    if not marks:  # An empty range is not underlined.
        return Frame(Span(path, line), "<unknown>")
    first, last = marks[0], marks[-1]
    start = len(first[1])
    # The compiler's ends are rough: they may stop within the node, or run on past it.
    ends = [(line + len(marks) - 1, len(last[1]) + len(last[2])), (line, start + 1)]
    nodes = [syntax.node_at(Span(path, line, start, *end)) for end in ends]
    node = nodes[0] if isinstance(nodes[0], ast.expr) else nodes[1]
    if node is None:
        return Frame(Span(path, line), "<unknown>")
    around = syntax.outwards(node)
    if isinstance(node, ast.FunctionDef):
        # The star of `*args` belongs to no node.
        starred = (each for each in (node.args.vararg, node.args.kwarg) if each and each.lineno == line)
        node = next((each for each in starred if 0 < each.col_offset - start <= 2), node)
    for outer in around[1:]:
        continues = isinstance(outer, ast.Attribute) and isinstance(node, ast.Attribute) and _is_callee(outer)
        if not ((isinstance(outer, ast.Call) and outer.func is node) or (continues and not _is_own(node))):
            break
        node = outer
        if isinstance(node, ast.Call):
            break
    function = next((each.name for each in around if isinstance(each, ast.FunctionDef)), "<module>")
    return Frame(_shown(path, node), function)


def _is_callee(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) and each.func is node for each in syntax.outwards(node))


def _is_own(node: ast.AST) -> bool:
    return "self" in syntax.names_in(node)


def _shown(path: str, node: Any) -> Span:
    """Of a compound statement, only the keyword."""
    span = span_of(path, node)
    if isinstance(node, ast.stmt) and hasattr(node, "body"):
        keyword = type(node).__name__.replace("FunctionDef", "def").replace("ClassDef", "class")
        return Span(path, node.lineno, node.col_offset, node.lineno, node.col_offset + len(keyword))
    return span


def at_parameter(frame: Frame, name: str) -> Frame:
    around = syntax.outwards(syntax.node_at(frame.span))
    functions = (each for each in around if isinstance(each, ast.FunctionDef))
    named = (each for function in functions for each in function.args.args if each.arg == name)
    return next((Frame(span_of(frame.span.path, each), frame.function) for each in named), frame)
