"""`forewarn shapes`."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from forewarn.shapes import LayerRow, ModelShapes, Span, shapes
from forewarn_server.cli.check import show, status_of
from forewarn_server.cli.terminal import printable
from forewarn_server.cli.text import render

_HEADINGS = ("line", "layer", "kind", "in", "out", "parameters")


def show_shapes(options: argparse.Namespace) -> int:
    models, run = shapes(options.file, options.python)
    path = Path(os.path.abspath(options.file))
    show([*(line for each in models for line in _model(each, path)), *render(run.report, run.texts)])
    return status_of(run.report, options.strict)


def _model(shown: ModelShapes, path: Path) -> Iterator[Text]:
    model, table = shown.model, shown.table
    yield Text.assemble((printable(model.name), "bold"), f" (line {model.line}): {printable(_origin(shown, path))}")
    if table and model.example:
        rows = [_HEADINGS, *(_cells(row, model.line, path) for row in table.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            left = [set_cell_size(cell, width) for cell, width in zip(row[:-1], widths, strict=False)]
            yield Text("  ".join(["", *left, row[-1].rjust(widths[-1])]), "dim" if row is _HEADINGS else "")
    yield Text()


def _origin(shown: ModelShapes, path: Path) -> str:
    model, site = shown.model, shown.table.site if shown.table else None
    if model.example is None:
        return f"not checked: {model.reason}"
    if model.example == "inferred":
        return "the example is inferred, so its sizes are a guess" + (f": {shown.guess}" if shown.guess else "")
    kind = "a comment" if model.example == "comment" else "a call"
    if site is None:
        return f"example from {kind}"
    return f"example from {kind} {'on line' if Path(site.path) == path else 'in'} {_line(site, path)}"


def _cells(row: LayerRow, own_line: int, path: Path) -> tuple[str, ...]:
    line = str(own_line) if not row.depth else _line(row.built, path) if row.built else ""
    name = "  " * (row.depth - 1) + row.name if row.depth else "(model)"
    outputs = "(stopped)" if row.outputs is None else _shapes(row.outputs)
    return tuple(map(printable, (line, name, row.kind, _shapes(row.inputs), outputs, f"{row.parameters:,}")))


def _shapes(types: list[str]) -> str:
    return ", ".join(each.removeprefix("float32") for each in types)


def _line(span: Span, path: Path) -> str:
    if Path(span.path) == path:
        return str(span.line)
    return os.path.relpath(span.path) + ("" if span.path.endswith(".ipynb") else f":{span.line}")
