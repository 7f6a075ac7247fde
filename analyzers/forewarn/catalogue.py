"""The codes and the targets are the names of their modules, so a new file is all that adds one. Nothing is imported."""

import pkgutil
from pathlib import Path

from forewarn_probe import protocol


def _names_in(folder: Path) -> tuple[str, ...]:
    return tuple(each.name.replace("_", "-") for each in pkgutil.iter_modules([str(folder)]) if each.name != "common")


CODES = _names_in(Path(__file__).with_name("rules"))
TARGETS = _names_in(Path(protocol.__file__).with_name("targets"))
