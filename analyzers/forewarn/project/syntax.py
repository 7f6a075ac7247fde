"""Why a file cannot be parsed."""

from forewarn.project import parsing
from forewarn.project.source import Source
from forewarn_probe.protocol import Doubt, Span

_TOO_DEEP = Doubt("limit", "its code is nested more deeply than Python can parse")


def syntax_error_in(source: Source) -> Doubt | None:
    if source.excess:
        return Doubt("limit", source.excess)
    return None if source.parts[-1].part.tree else _pythons_complaint(source)


def _pythons_complaint(source: Source) -> Doubt | None:
    try:
        parsing.as_is(source.text)
    except SyntaxError as error:
        return Doubt("syntax", error.msg, Span(str(source.path), error.lineno or 1))
    except (RecursionError, MemoryError):
        return _TOO_DEEP
    except ValueError as error:
        return Doubt("unreadable", str(error))
    return None
