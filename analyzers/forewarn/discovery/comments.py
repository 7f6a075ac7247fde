"""`# forewarn:` comments: examples, runs, batches, and findings to ignore."""

import re
import shlex
from collections.abc import Iterator

import libcst as cst

from forewarn.project.source import Source
from forewarn_probe.protocol import Comment, Launch

_DIRECTIVE = re.compile(r"#\s*forewarn:\s*(.*\S)")
_RUN = re.compile(r"run(\s+-|\s*$)")
_IGNORE = re.compile(r"ignore(?:\[([^\]]*)\]|\s|$)")


def examples_in(source: Source) -> list[Comment]:
    return [
        each
        for each in _directives(source)
        if not (_IGNORE.match(each.code) or _RUN.match(each.code) or _is_a_batch(each, source))
    ]


def _is_a_batch(comment: Comment, source: Source) -> bool:
    """The probe reads it. Anywhere but on a loop's header, it is a call of the user's own `batch`."""
    code = source.line(comment.line).partition("#")[0]
    return bool(re.match(r"batch\s", comment.code) and code.rstrip().endswith(":"))


def runs_in(source: Source) -> list[tuple[Comment, Launch | str]]:
    """Each `run` comment, with what it asks for or else what is wrong with it."""
    return [(each, _launch(each.code)) for each in _directives(source) if _RUN.match(each.code)]


def _launch(code: str) -> Launch | str:
    try:
        words = shlex.split(code, comments=True)[1:]
    except ValueError as error:
        return str(error).lower()
    ranks = None
    if words and words[0].partition("=")[0] == "--ranks":
        _, count, *words = [*words[0].split("=", 1), *words[1:], *[""] * (words == ["--ranks"])]
        if not count.isdecimal() or (ranks := int(count)) < 1:
            return "`--ranks` needs a number of at least 1"
    if words[:1] not in ([], ["--"]):
        return f"`{words[0]}` is no option of `run`"
    return Launch(words[1:], ranks=ranks)


def is_ignored(source: Source, code: str, lines: range) -> bool:
    """Whether a comment on one of the lines names the code, or names none."""
    found = filter(None, (_IGNORE.match(each.code) for each in _directives(source) if each.line in lines))
    return any(each[1] is None or code in map(str.strip, each[1].split(",")) for each in found)


def _directives(source: Source) -> Iterator[Comment]:
    for node in sorted(source.nodes(cst.Comment), key=source.ranges.__getitem__) if "forewarn:" in source.text else ():
        # A notebook's script keeps a cell that it leaves out as such comments.
        if not node.value.startswith("#|") and (found := _DIRECTIVE.search(node.value)):
            start = source.ranges[node].start
            before = source.line(start.line)[: start.column - 1 + found.start(1)]
            yield Comment(start.line, len(before.encode()), found[1])
