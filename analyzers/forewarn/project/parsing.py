"""Python's own parser, also for code that is written for a newer Python than ours."""

import ast
import gc
import itertools
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress

import libcst as cst

from forewarn.project import bulk
from forewarn.project.positions import Concrete, split_lines
from forewarn_probe.protocol import LARGEST_FILE

_Text = cst.FormattedString | cst.TemplatedString | cst.ConcatenatedString
_Field = cst.FormattedStringExpression | cst.TemplatedStringExpression
_MAY_BE_NEWER = re.compile(r"""\b(?:def|class|type|except)\b|\br?[ft]r?["']|f-string""", re.IGNORECASE)
_parsing = threading.Lock()


def as_is(code: str) -> ast.Module:
    """`ast.parse`, without its warnings, and safe in threads.

    A collection in the middle of it may let another thread parse, which raises SystemError (CPython issue 106905).
    """
    with _parsing, warnings.catch_warnings(action="ignore"):
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return ast.parse(code)
        finally:
            if was_collecting:
                gc.enable()


def parsed(code: str) -> ast.Module | None:
    try:
        return parse(code) if len(code) <= LARGEST_FILE else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def is_no_newer(edited: str, original: str) -> bool:
    """Whether an edit leaves code that parses, and needs no newer Python than before."""
    return parsed(edited) is not None and (_is_ours(edited) or not _is_ours(original))


def _is_ours(code: str) -> bool:
    with suppress(SyntaxError):
        return bool(as_is(code))
    return False


def parse(code: str) -> ast.Module:
    try:
        return as_is(code)
    except SyntaxError as error:
        # Nesting that is too deep for Python would crash libcst.
        if "too many" in error.msg or not _MAY_BE_NEWER.search(f"{error.msg} {error.text}"):
            raise
        if bulk.measure(code)[1] > bulk.MOST_FOR_LIBCST:
            raise
        try:
            return as_is(_in_older_syntax(code))
        except (SyntaxError, cst.ParserSyntaxError, cst.CSTValidationError):
            raise error from None


def _in_older_syntax(text: str) -> str:
    """The code with the same names and calls, each at its line and byte. It is for reading, not for running."""
    letters, tree = list(text), Concrete(text)
    starts = list(itertools.accumulate(map(len, split_lines(text)), initial=0))

    def bounds(node: cst.CSTNode) -> tuple[int, int]:
        start, end = tree.positions[node].start, tree.positions[node].end
        return starts[start.line - 1] + start.column, starts[min(end.line, len(starts)) - 1] + end.column

    def blank(start: int, end: int) -> None:
        for index, letter in enumerate(text[start:end], start):
            if letter not in "\r\n":
                letters[index] = " " * len(letter.encode())
            elif text[index - 1 : index + 1] != "\r\n":
                letters[index] = f"\\{letter}"

    # Outer nodes first, since an expression within a string may hold another string.
    parts = {part for node in tree.of_kind(cst.ConcatenatedString) for part in (node.left, node.right)}
    for node in sorted(tree.positions, key=lambda node: bounds(node)[0]):
        if isinstance(node, cst.TypeParameters):
            blank(bounds(node.lbracket)[0], bounds(node.rbracket)[1])
        elif isinstance(node, cst.TypeAlias):
            start, end = bounds(node)[0], bounds(node.name)[1]
            blank(start, end)
            letters[start : start + len(node.name.value)] = node.name.value
        elif isinstance(node, cst.ExceptHandler | cst.ExceptStarHandler) and isinstance(node.type, cst.Tuple):
            for element in node.type.elements[:-1] if not node.type.lpar else ():
                letters[text.index(",", bounds(element.value)[1])] = "|"
        elif isinstance(node, _Text) and node not in parts and not _is_plain(node):
            # `f"{a} and {b}"` becomes `[0,a      ,b ]`.
            start, end = bounds(node)
            blank(start, end)
            letters[start], letters[start + 1], letters[end - 1] = "[", "0" + letters[start + 1][1:], "]"
            for field in _fields_in(node):
                first, last = bounds(field.expression)
                letters[text.rindex("{", start, first)] = ","
                letters[first:last] = text[first:last]
    return "".join(letters)


def _fields_in(node: cst.CSTNode) -> Iterator[_Field]:
    """Those of one string, and not of the strings in its expressions."""
    if isinstance(node, _Field):
        yield node
    for child in (node.format_spec or ()) if isinstance(node, _Field) else node.children:
        yield from _fields_in(child)


def _is_plain(node: cst.CSTNode) -> bool:
    if isinstance(node, cst.ConcatenatedString):
        return _is_plain(node.left) and _is_plain(node.right)
    return isinstance(node, cst.SimpleString)
