"""Where in the source each instruction comes from, and what its function is called.

Python keeps both since 3.11. For older ones, the tree is compiled a second time with a line of its own for each node.
An instruction's line in that twin then tells its node.
"""

from __future__ import annotations

import ast
import bisect
import difflib
import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, Optional

from forewarn_probe.run import context

Position = tuple[Optional[int], ...]
"""As in `co_positions`: line, end line, column, end column."""

_UNKNOWN = (None, None, None, None)
_PADDING = ("NOP", "EXTENDED_ARG")
_line_starts: dict[int, tuple[CodeType, list[tuple[int, int]]]] = context.own({})


def compile_tree(tree: ast.Module | ast.Expression, path: str, flags: int) -> CodeType:
    code = _compile(tree, path, flags)
    if not hasattr(code, "co_positions"):
        unit = _Unit(tree, code, flags)
        _units.update((id(each), unit) for each in _codes_in(code))
    return code


def position_of(code: CodeType, instruction: int) -> Position:
    positions = _positions(code, id(code))
    return positions[instruction // 2] if positions else _UNKNOWN


def line_of(code: CodeType, instruction: int) -> int:
    """A frame's own `f_lineno` reads its function's table from the start each time, which a long function feels."""
    if id(code) not in _line_starts:
        _line_starts[id(code)] = code, [(start, line) for start, line in dis.findlinestarts(code) if line]
    starts = _line_starts[id(code)][1]
    after = bisect.bisect_left(starts, (instruction + 1,))
    return starts[after - 1][1] if after else code.co_firstlineno


def qualified_name(code: CodeType) -> str:
    if unit := _units.get(id(code)):
        return unit.names.get(id(code), code.co_name)
    return getattr(code, "co_qualname", code.co_name)


@functools.lru_cache(maxsize=1024)
def _positions(code: CodeType, identity: int) -> list[Position]:
    # Code objects from two places can compare equal, so the identity is part of the key.
    if sys.version_info >= (3, 11):
        return list(code.co_positions())
    return _units[identity].positions(code) if identity in _units else []


class _Unit:
    """One tree, and all the code that was compiled from it."""

    def __init__(self, tree: ast.Module | ast.Expression, code: CodeType, flags: int) -> None:
        self._tree = tree
        self._code = code
        self._flags = flags

    @functools.cached_property
    def names(self) -> dict[int, str]:
        """To make a function, its code is loaded and then its qualified name."""
        found = {}
        for code in _codes_in(self._code):
            loaded = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_CONST"]
            found.update({id(inner): name for inner, name in zip(loaded, loaded[1:]) if isinstance(inner, CodeType)})
        return found

    def positions(self, code: CodeType) -> list[Position]:
        found: list[Position] = [_UNKNOWN] * (len(code.co_code) // 2)
        if (twin := self._twins.get(id(code))) is None:
            return found
        ours, theirs = _instructions(code), _instructions(twin)
        for index, twin_index in _alike([_gist(each) for each, _ in ours], [_gist(each) for each, _ in theirs]):
            (instruction, line), node = ours[index], self._nodes.get(theirs[twin_index][1])
            # These two share a line: the call's in Python 3.9, and the method's in 3.10.
            if instruction.opname == "LOAD_METHOD" and isinstance(node, ast.Call):
                node = node.func
            elif instruction.opname == "CALL_METHOD" and isinstance(node, ast.Attribute):
                node = self._calls.get(node)
            if node and node.lineno <= line <= (node.end_lineno or 0):
                found[instruction.offset // 2] = _position(node)
        # A frame may stand at the prefix of an instruction with a large argument.
        for index in reversed(range(len(found) - 1)):
            if code.co_code[2 * index] == dis.EXTENDED_ARG:
                found[index] = found[index + 1]
        return found

    @functools.cached_property
    def _nodes(self) -> dict[int, Any]:
        """By their lines in the twin. These are even, since a step back by one turns off 3.9's optimiser."""
        placed = dict.fromkeys(node for node in ast.walk(self._tree) if hasattr(node, "lineno"))
        return {2 * number: node for number, node in enumerate(placed, 1)}

    @functools.cached_property
    def _calls(self) -> dict[ast.AST, ast.Call]:
        return {node.func: node for node in self._nodes.values() if isinstance(node, ast.Call)}

    @functools.cached_property
    def _twins(self) -> dict[int, CodeType]:
        lines = [(node, node.lineno, node.end_lineno) for node in self._nodes.values()]
        try:
            for line, node in self._nodes.items():
                node.lineno = node.end_lineno = line
            twin = _compile(self._tree, self._code.co_filename, self._flags)
        finally:
            for node, line, end_line in lines:
                node.lineno, node.end_lineno = line, end_line
        return dict(_paired(self._code, twin))


_units: dict[int, _Unit] = context.own({})
"""By the identity of each code object, which its unit keeps alive."""


def _compile(tree: ast.Module | ast.Expression, path: str, flags: int) -> CodeType:
    code: CodeType = compile(tree, path, "exec" if isinstance(tree, ast.Module) else "eval", flags, dont_inherit=True)
    return code


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes_in(inner)


def _paired(code: CodeType, twin: CodeType) -> Iterator[tuple[int, CodeType]]:
    yield id(code), twin
    # Not by the constants: two equal lambdas on one line share one, and their twins do not.
    ours, theirs = (
        [each.argval for each in dis.get_instructions(outer) if isinstance(each.argval, CodeType)]
        for outer in (code, twin)
    )
    for index, twin_index in _alike([each.co_name for each in ours], [each.co_name for each in theirs]):
        yield from _paired(ours[index], theirs[twin_index])


def _instructions(code: CodeType) -> list[tuple[dis.Instruction, int]]:
    """Each with its line."""
    found, line = [], code.co_firstlineno
    for each in dis.get_instructions(code):
        line = each.starts_line or line
        if each.opname not in _PADDING:
            found.append((each, line))
    return found


def _gist(instruction: dis.Instruction) -> str:
    return f"{instruction.opname} {instruction.argval}" if isinstance(instruction.argval, str) else instruction.opname


def _alike(ours: list[str], theirs: list[str]) -> list[tuple[int, int]]:
    """The indices of those that correspond. Lines steer the optimiser, so a few may not."""
    if ours == theirs:
        return [(index, index) for index in range(len(ours))]
    blocks = difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
    return [(start + step, twin_start + step) for start, twin_start, size in blocks for step in range(size)]


def _position(node: Any) -> Position:
    """As in Python 3.11, a link of a chain that is broken over lines starts at its own name."""
    link = node.func if isinstance(node, ast.Call) else node
    if isinstance(link, ast.Attribute) and link.end_lineno != node.lineno and link.end_col_offset:
        return link.end_lineno, node.end_lineno, link.end_col_offset - len(link.attr), node.end_col_offset
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
