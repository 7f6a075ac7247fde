"""Where a line has room for a comment."""

import tokenize
from collections.abc import Iterator
from contextlib import suppress

from forewarn.project.source import split_lines
from forewarn.report import Range


def margins(text: str, where: Range) -> dict[int, str]:
    """Each line on which a comment speaks of the range, with the comment that it has already.

    A line that ends in a backslash or inside a string has no room, so the next one that does stands in for it.
    """
    found = {}
    for line, comment in _open_lines(text):
        if line >= where.start.line:
            found[line] = comment
        if line >= where.end.line:
            break
    return found


def _open_lines(text: str) -> Iterator[tuple[int, str]]:
    # Not libcst: an editor asks this at each move of the cursor, and of text that may not parse.
    lines = (line.rstrip("\r\n") + "\n" for line in split_lines(text))
    comment, depth = "", 0
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(lambda: next(lines, "")):
            name = tokenize.tok_name[token.type]
            depth += name.endswith("STRING_START") - name.endswith("STRING_END")
            if token.type == tokenize.COMMENT:
                comment = token.string
            elif token.type in (tokenize.NL, tokenize.NEWLINE):
                if not depth:
                    yield token.start[0], comment
                comment = ""
