"""Finds the code that builds or calls a file's models."""

from collections.abc import Iterable

from forewarn.examples.outline import Definition, Outline
from forewarn.project.source import Source
from forewarn_probe.protocol import Site

_ENTRY_POINTS = ("test", "_test", "main", "demo", "export", "check", "example")


def sites_in(source: Source, outline: Outline, names: Iterable[str], always: bool) -> list[Site]:
    """The script itself, then each function that leads to one of the names, outer ones first."""
    tests = [method for cls in outline.classes for method in cls.methods if method.name.startswith("test")]
    functions = leading_to(names, [*outline.functions, *tests])
    called = {word for function in functions for word in function.words - {function.name}}
    functions.sort(key=lambda function: (function.name in called, function.first_line))
    script = [Site(str(source.path), None, always)] if outline.runs_code else []
    return script + [
        Site(str(source.path), function.range.start.line, always and function.name.startswith(_ENTRY_POINTS))
        for function in functions
    ]


def leading_to(names: Iterable[str], functions: list[Definition]) -> list[Definition]:
    leads, found = set(names), list[Definition]()
    while more := [function for function in functions if function not in found and function.words & leads]:
        found += more
        leads |= {function.name for function in more}
    return found
