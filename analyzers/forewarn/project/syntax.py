"""Why a file cannot be parsed."""

import ast
import warnings

import libcst as cst

from forewarn.project.source import Source
from forewarn_probe.protocol import Doubt, Span

_TOO_DEEP = Doubt("limit", "its code is nested more deeply than Python can parse")


def syntax_error_in(source: Source) -> Doubt | None:
    if source.excess:
        return Doubt("limit", source.excess)
    # Python's parser goes first: it points at the true line, and refuses nesting on which libcst's is slow.
    own = _pythons_complaint(source)
    if own and (own == _TOO_DEEP or "too many" in own.subject):
        return own
    try:
        _ = source.ranges
    except cst.ParserSyntaxError as error:
        return own or Doubt("syntax", error.message, Span(str(source.path), error.raw_line))
    except cst.CSTValidationError as error:
        return own or Doubt("unreadable", f"it cannot be parsed ({error})")
    except RecursionError:
        return _TOO_DEEP
    # The user's Python may be newer than ours, so where libcst is content, the probe decides.
    return None


def _pythons_complaint(source: Source) -> Doubt | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source.text)
    except SyntaxError as error:
        return Doubt("syntax", error.msg, Span(str(source.path), error.lineno or 1))
    except (RecursionError, MemoryError):
        return _TOO_DEEP
    except ValueError as error:
        return Doubt("unreadable", str(error))
    return None
