"""Takes IPython's own syntax out of a cell, and leaves each line and column of its Python in place."""

import re

# A name that nothing binds, so that what a magic would have returned is unknown, and no older value is taken for it.
_RESULT = "_output_of_a_magic"
_REST = r"(?:\\(?:\r\n|\r|\n)|[^\r\n])*"
_TARGET = r"[\w.,()\[\] ]+=[ \t]*"
# Without their `%`, these work too.
_COMMANDS = "pip|conda|cd|ls|cat|cp|mv|rm|mkdir|run|env|load_ext|autoreload|matplotlib"
_TIMED = re.compile(rf"([ \t]*)({_TARGET})?(%time[ \t]+)(?=[\w(\[])")
_COMMAND = rf"(?:{_COMMANDS})[ \t]+(?!if\b|i[ns]\b|[-/]=)[\w./~-]"
_HELP = r"[\w.*]+\?+[ \t]*(?![^\r\n])"
_MAGIC = re.compile(rf"([ \t]*)(?:({_TARGET})[%!]|[%!?]|{_HELP}|{_COMMAND}){_REST}")
_STRING = r"""('{3}|"{3})(?:\\.|[^\\])*?\1|(['"])(?:\\\r\n|\\.|[^\\\r\n])*?\2"""
_TOKEN = re.compile(rf"#[^\r\n]*|{_STRING}|\\?(?:\r\n|\r|\n)|[][(){{}}]", re.DOTALL)
# These may bind any name. The probe's loader reads the mark that they leave.
_BINDS = re.compile(r"\s*%*(?:run|load|store|pylab|aimport|sql|R|capture[ \t]+\w+)\b")
_LINE_END = re.compile(r"\r\n|\r|\n")


def without_magics(cell: str) -> str:
    parts, start = [], 0
    while start < len(cell):
        code = ""
        if timed := _TIMED.match(cell, start):
            # What it times is plain Python, and later cells use the names that it binds.
            indent, target, word = timed.groups("")
            code, start = indent + target + ("" if target else "pass;").ljust(len(word)), timed.end()
        elif magic := _MAGIC.match(cell, start):
            indent, target = magic.groups("")
            code = indent + (target + _RESULT if target else "pass") + " #|binds|" * bool(_BINDS.match(magic[0]))
            code += "".join(_LINE_END.findall(magic[0]))
            start = magic.end()
        end = _end_of_statement(cell, start)
        parts.append(code + cell[start:end])
        start = end
    return "".join(parts)


def _end_of_statement(cell: str, start: int) -> int:
    """Inside brackets or a string, a line of Python may also start with `%` or `!`."""
    depth = 0
    for token in _TOKEN.finditer(cell, start):
        first = token[0][0]
        depth += (first in "([{") - (first in ")]}")
        if first in "\r\n" and depth <= 0:
            return token.end()
    return len(cell)
