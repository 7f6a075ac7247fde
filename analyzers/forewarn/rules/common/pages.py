"""Imports the rules, and makes a page of each one's docstring."""

import difflib
import functools
import importlib
import inspect
from types import ModuleType

from forewarn.catalogue import CODES
from forewarn.errors import ForewarnError


@functools.cache
def rules() -> dict[str, ModuleType]:
    return {code: importlib.import_module(f"forewarn.rules.{code.replace('-', '_')}") for code in CODES}


@functools.cache
def fault_rules() -> list[ModuleType]:
    """Those with `check(fault, spot)`. `model-error` takes any fault, so it comes last."""
    found = [rule for rule in rules().values() if list(inspect.signature(rule.check).parameters) == ["fault", "spot"]]
    return sorted(found, key=lambda rule: rule.CODE == "model-error")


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
