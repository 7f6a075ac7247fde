"""Imports the rules, and makes a page of each one's docstring."""

import difflib
import functools
import importlib
import inspect
from types import ModuleType

from forewarn.diagnostics.registry import CODES
from forewarn.errors import ForewarnError


@functools.cache
def rules() -> dict[str, ModuleType]:
    return {code: importlib.import_module(f"forewarn.rules.{code.replace('-', '_')}") for code in CODES}


def page(code: str) -> str:
    """Markdown. Raises ForewarnError for a code that does not exist."""
    if code in rules():
        return f"# {code}\n\n{inspect.getdoc(rules()[code])}\n"
    [nearest] = difflib.get_close_matches(code.lower(), CODES, n=1, cutoff=0)
    raise ForewarnError(f"unknown code `{code}`; the nearest valid one is `{nearest}`")


def manual() -> dict[str, str]:
    """The files of `docs/rules/`, by name."""
    index = ["# Rules", "", "`forewarn explain CODE` prints the same pages.", "", "| Code | Meaning |", "|---|---|"]
    for code, rule in sorted(rules().items()):
        summary = (inspect.getdoc(rule) or "").partition("\n\n")[0]
        index.append(f"| [`{code}`]({code}.md) | {' '.join(summary.split())} |")
    pages = {"README.md": "\n".join(index) + "\n"} | {f"{code}.md": page(code) for code in rules()}
    notice = "<!-- `python scripts/rule_pages.py` makes this from the docstrings in analyzers/forewarn/rules/. -->\n"
    return {name: notice + text for name, text in pages.items()}
