"""The editor's settings, in the shapes that editors send them."""

from pathlib import Path

from forewarn.project.settings import locate_python

# About the editor, not about a check.
_CLIENT_ONLY = {"serverPath", "briefHover"}


def read_overrides(options: object, workspace: Path) -> dict[str, object]:
    """From `{"forewarn": {...}}` or the bare table. A check validates them, so a mistake is reported like any other."""
    table = options.get("forewarn", options) if isinstance(options, dict) else None
    if not isinstance(table, dict):
        return {}
    overrides = {name: value for name, value in table.items() if name not in _CLIENT_ONLY and value not in (None, "")}
    if isinstance(python := overrides.get("python"), str):
        overrides["python"] = locate_python(python.replace("${workspaceFolder}", str(workspace)), workspace)
    return overrides


def wants_brief_hover(options: object) -> bool:
    return isinstance(options, dict) and options.get("briefHover") is True


def concerns_us(settings: object) -> bool:
    """Editors also send an empty table, or one that holds only other servers' sections."""
    return isinstance(settings, dict) and (
        "forewarn" in settings or any(not isinstance(value, dict) for value in settings.values())
    )
