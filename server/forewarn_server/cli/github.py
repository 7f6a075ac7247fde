"""The report as GitHub Actions workflow commands, which become annotations."""

import os
from collections.abc import Iterator
from pathlib import Path

from forewarn.printable import printable
from forewarn.project.cells import Cells
from forewarn.report import Diagnostic, Report
from forewarn_server.cli.text import location

_COMMANDS = {"error": "error", "warning": "warning", "information": "notice"}


def annotations(report: Report, cells: Cells) -> Iterator[str]:
    for file in report.files:
        for found in file.diagnostics:
            properties = _properties(file.path, found, cells)
            spelled = ",".join(f"{key}={_property(str(value))}" for key, value in properties.items())
            message = "\n".join(map(printable, _lines(file.path, found, cells)))
            yield f"::{_COMMANDS[found.severity]} {spelled}::{_data(message)}"


def _properties(path: str, found: Diagnostic, cells: Cells) -> dict[str, object]:
    where = cells.in_file(path, found.range)
    start, end = where.start, where.end
    # GitHub takes columns only within one line.
    columns = {"col": start.column, "endColumn": end.column} if start.line == end.line else {}
    return {
        "title": f"Forewarn ({found.code})",
        "file": _in_repository(path),
        "line": start.line,
        "endLine": end.line,
        **columns,
    }


def _lines(path: str, found: Diagnostic, cells: Cells) -> Iterator[str]:
    # The job's log shows the message alone, so it repeats the place.
    yield f"{location(path, found.range, cells)}: {cells.message(path, found)}"
    yield from (f"{each.role}: {location(each.path, each.range, cells)}: {each.message}" for each in found.related)
    if found.hint:
        yield f"hint: {found.hint}"
    yield from (f"{'safe fix' if fix.safe else 'fix'}: {fix.title}" for fix in found.fixes)


def _in_repository(path: str) -> str:
    """A step may run in a folder below the checkout's top, from which GitHub counts."""
    file, top = Path(path).absolute(), os.environ.get("GITHUB_WORKSPACE")
    return file.relative_to(top).as_posix() if top and file.is_relative_to(top) else path


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return printable(_data(text)).replace(":", "%3A").replace(",", "%2C")
