"""Finds the code that builds or calls a file's models."""

import re
from collections.abc import Iterable

from forewarn.examples.outline import Definition, Outline
from forewarn.project.source import Source
from forewarn_probe.protocol import Site

TARGET_CALL = re.compile(
    r"\b(onnx\.export|jit\.(script|trace)|torch\.compile|export\.export|from torch\.(export|jit|onnx) import"
    r"|torch_tensorrt|torch_xla|tvm)\b"
)
_ENTRY_POINTS = ("test", "_test", "main", "demo", "export", "check", "example")


def sites_in(source: Source, outline: Outline, names: Iterable[str], always: bool) -> list[Site]:
    """The script itself, then each function that leads to one of the names, outer ones first."""
    tests = [method for cls in outline.classes for method in cls.methods if method.name.startswith("test")]
    functions = leading_to(names, [*outline.functions, *tests])
    called = {word for function in functions for word in function.words - {function.name}}
    functions.sort(key=lambda function: (function.name in called, function.first_line))
    script = [Site(str(source.path), None, always)] if outline.runs_code else []
    return script + [
        Site(str(source.path), function.range.start.line, always and _is_entry_point(function))
        for function in functions
    ]


def _is_entry_point(function: Definition) -> bool:
    return function.name.startswith(_ENTRY_POINTS) or not function.words.isdisjoint(
        {"onnx", "jit", "export", "compile", "torch_tensorrt", "torch_xla", "xla_device", "from_exported_program"}
    )


def leading_to(names: Iterable[str], functions: list[Definition]) -> list[Definition]:
    leads, found = set(names), list[Definition]()
    while more := [function for function in functions if function not in found and function.words & leads]:
        found += more
        leads |= {function.name for function in more}
    return found
