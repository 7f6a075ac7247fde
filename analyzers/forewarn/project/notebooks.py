"""A notebook's code cells as one Python script."""

import ast
import json
import re
import warnings

_MAGIC = re.compile(r"^([ \t]*)(?:[%!?]|[\w, ]+=[ \t]*[%!]|[\w.]+\?+$)(?:.*\\\n)*.*", re.MULTILINE)
# These run their cell as Python. The others hand it to a shell, a file or another language.
_PYTHON_CELLS = ("%%time", "%%capture", "%%prun")


def script_of(notebook: str) -> str:
    """Empty for what is no notebook."""
    try:
        cells = ["".join(cell["source"]) for cell in json.loads(notebook)["cells"] if cell["cell_type"] == "code"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
    return "".join(map(_python_in, cells))


def _python_in(cell: str) -> str:
    if cell.lstrip().startswith("%%") and not cell.lstrip().startswith(_PYTHON_CELLS):
        return ""
    # As it stands first, since a line of Python may also start with `%` or `!=`.
    return next((f"{code}\n" for code in (cell, _MAGIC.sub(r"\1pass", cell)) if parsed(code)), "")


def parsed(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
