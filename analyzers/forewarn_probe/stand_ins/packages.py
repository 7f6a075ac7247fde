"""Replaces functions and whole packages, for the user's code only. Libraries keep the real ones."""

from __future__ import annotations

import builtins
import dis
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from forewarn_probe.places import is_user_file

_facades: dict[str, Facade] = {}
missing: dict[str, str] = {}
"""The package that could not be imported, by each name that the import was to bind."""


class Facade(ModuleType):
    """A package with some names replaced. The real one is imported only when another name is asked for."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        supply = vars(self).get("__supply__")
        return supply(name) if supply else real(self.__name__, name)


def real(package: str, name: str) -> Any:
    try:
        module = importlib.import_module(package)
    except ImportError:
        raise
    except Exception as error:
        # This may be in the middle of a model's constructor, which is not to blame for a broken installation.
        raise ImportError(f"`{package}` cannot be imported: {error}") from None
    return getattr(module, name) if hasattr(module, name) else importlib.import_module(f"{package}.{name}")


def replace(name: str, value: Any) -> None:
    """Give the user's code `value` for a dotted name in a package that may not be installed."""
    package, _, attribute = name.rpartition(".")
    setattr(facade(package), attribute, value)


def facade(name: str) -> Facade:
    if name not in _facades:
        _facades[name] = Facade(name)
        if "." in name:
            replace(name, _facades[name])
    return _facades[name]


def replaced(package: str) -> Mapping[str, Any]:
    """The names in a package that have stand-ins."""
    return vars(_facades[package]) if package in _facades and not _is_the_users(package.partition(".")[0]) else {}


def patch(name: str, stand_in: Callable[..., Any]) -> None:
    """Replace a function of torch's, for calls that come from the user's files."""
    package, _, attribute = name.rpartition(".")
    module = importlib.import_module(package)
    if (real := getattr(module, attribute, None)) is None:
        return  # A name that this torch lacks is still an error.

    def choose(*args: Any, **kwargs: Any) -> Any:
        return (stand_in if is_user_file(sys._getframe(1).f_code.co_filename) else real)(*args, **kwargs)

    setattr(module, attribute, choose)


def import_for_user(
    name: str, variables: Mapping[str, Any] | None = None, _: Any = None, fromlist: Sequence[str] = (), level: int = 0
) -> ModuleType:
    try:
        return _import(name, variables, fromlist, level)
    except ImportError:
        frame = sys._getframe(1)
        later = (each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti)
        bound = [each.argval for each in later if each.opname.startswith("STORE_")][: len(fromlist or ()) or 1]
        missing.update(dict.fromkeys(bound if name else (), name))
        raise


def _import(name: str, variables: Mapping[str, Any] | None, fromlist: Sequence[str], level: int) -> ModuleType:
    # A C extension imports through the `__import__` of the frame that called it, and passes a list.
    top = name.partition(".")[0]
    if level or top not in _facades or isinstance(fromlist, list) or _is_the_users(top):
        return builtins.__import__(name, variables, None, fromlist, level)
    if name not in _facades:
        module = importlib.import_module(name)
        return module if fromlist else _facades[top]
    return _facades[name if fromlist else top]


def _is_the_users(name: str) -> bool:
    from forewarn_probe.search_path import is_user_module

    return is_user_module(name)
