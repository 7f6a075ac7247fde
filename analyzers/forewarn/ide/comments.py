"""Edits that write `# forewarn:` comments."""

import re
from pathlib import Path

from forewarn.project.margins import margins
from forewarn.project.source import split_lines
from forewarn.report import Diagnostic, Edit, Position, Range

_DIRECTIVE = re.compile(r"#\s*forewarn:\s*(?P<list>ignore\[(?P<codes>[^\]]*?)[\s,]*\])?")


def ignoring(path: Path, text: str, found: Diagnostic) -> Edit | None:
    """Extends the finding's `ignore[...]`, or adds one. None where an example or a shebang takes the only room."""
    lines, new = split_lines(text), None
    for number, comment in margins(text, found.range).items():
        line = lines[number - 1].rstrip("\r\n")
        directive = _DIRECTIVE.search(comment)
        if directive and directive["list"]:
            column = len(line) - len(comment) + directive.end("codes") + 1
            return _insert(path, Position(number, column), ", " * bool(directive["codes"]) + found.code)
        if not (new or directive or line.startswith("#!")):
            where = Range(Position(number, len(line.rstrip()) + 1), Position(number, len(line) + 1))
            new = Edit(str(path), "  " * bool(line.strip()) + f"# forewarn: ignore[{found.code}]", where)
    return new


def exemplifying(path: Path, text: str, number: int, code: str) -> Edit:
    """Puts a comment with the code above a line."""
    line = split_lines(text)[number - 1]
    indent = line[: len(line) - len(line.lstrip(" \t"))]
    newline = found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"
    return _insert(path, Position(number, 1), f"{indent}# forewarn: {code}{newline}")


def _insert(path: Path, at: Position, text: str) -> Edit:
    return Edit(str(path), text, Range(at, at))
