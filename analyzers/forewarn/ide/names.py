"""Where a model's name stands in its file."""

import re

from forewarn.report import Model, Position, Range


def name_range(model: Model, lines: list[str]) -> Range:
    """The name on the model's line, else the whole line, as for a model that only a comment builds."""
    line = lines[model.line - 1].rstrip() if model.line <= len(lines) else ""
    match = re.search(rf"(?<!\w){re.escape(model.name.rpartition('.')[2])}(?!\w)", line)
    start, end = match.span() if match else (len(line) - len(line.lstrip()), len(line))
    return Range(Position(model.line, start + 1), Position(model.line, end + 1))
