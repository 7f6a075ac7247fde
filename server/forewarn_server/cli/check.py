"""`forewarn check`."""

import argparse
import json
import sys
from collections.abc import Iterable
from dataclasses import asdict

from rich.console import Console
from rich.text import Text

from forewarn.api import run
from forewarn.report import Report
from forewarn_server.cli.progress import show_progress
from forewarn_server.cli.text import render


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # rich would exit with 1, which here means that a fault was found.
        raise BrokenPipeError


def check(options: argparse.Namespace) -> int:
    overrides = {
        "targets": options.target,
        "opset": options.opset,
        "provider": options.provider,
        "python": options.python,
    }
    with show_progress(sys.stderr) as progress:
        result = run(options.paths, overrides, options.jobs, progress)
    if options.format == "json":
        print(json.dumps(asdict(result.report), indent=2))
    else:
        show(render(result.report, result.texts))
    return status_of(result.report, options.strict)


def show(lines: Iterable[Text]) -> None:
    _Console(soft_wrap=True).print(Text("\n").join(lines))


def status_of(report: Report, strict: bool) -> int:
    return int(_has_faults(report) or (strict and _has_gaps(report)))


def _has_faults(report: Report) -> bool:
    return any(found.severity != "information" for file in report.files for found in file.diagnostics)


def _has_gaps(report: Report) -> bool:
    return any(
        any(model.status != "checked" for model in file.models)
        or any(found.code == "not-checked" for found in file.diagnostics)
        for file in report.files
    )
