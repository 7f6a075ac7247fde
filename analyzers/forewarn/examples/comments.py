"""`# forewarn:` comments: examples, and findings to ignore."""

import re
from collections.abc import Iterator

import libcst as cst

from forewarn.project.source import Source
from forewarn_probe.protocol import Comment

_DIRECTIVE = re.compile(r"#\s*forewarn:\s*(.*\S)")
_IGNORE = re.compile(r"ignore(?:\[([^\]]*)\]|\s|$)")


def examples_in(source: Source) -> list[Comment]:
    return sorted((each for each in _directives(source) if not _IGNORE.match(each.code)), key=lambda each: each.line)


def is_ignored(source: Source, code: str, lines: range) -> bool:
    """Whether a comment on one of the lines names the code, or names none."""
    found = filter(None, (_IGNORE.match(each.code) for each in _directives(source) if each.line in lines))
    return any(each[1] is None or code in map(str.strip, each[1].split(",")) for each in found)


def _directives(source: Source) -> Iterator[Comment]:
    for node in source.nodes(cst.Comment) if "forewarn:" in source.text else ():
        # A notebook's script keeps a cell that it leaves out as such comments.
        if not node.value.startswith("#|") and (found := _DIRECTIVE.search(node.value)):
            start = source.ranges[node].start
            before = source.line(start.line)[: start.column - 1 + found.start(1)]
            yield Comment(start.line, len(before.encode()), found[1])
