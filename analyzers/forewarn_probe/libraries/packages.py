"""Replaces functions and whole packages, for the user's code only. Libraries keep the real ones."""

from __future__ import annotations

import builtins
import dis
import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

from forewarn_probe.run import context, patches
from forewarn_probe.run.places import is_user_file

_facades: dict[str, Facade] = {}
inert: dict[str, Any] = {}
"""What takes the place of each package that does nothing, with all that is in it."""

whole: dict[str, Callable[[str, str], Any]] = {}
"""For a package whose functions are never called, what gives each name of each of its modules."""
missing: dict[str, str] = context.own({})
"""The package that could not be imported, by each name that the import was to bind."""


class Facade(ModuleType):
    """A package with some names replaced. The real one is imported only when another name is asked for."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        if stand_in := _whole_of(self.__name__):
            return stand_in(self.__name__, name)
        supply = vars(self).get("__supply__")
        return supply(name) if supply else real(self.__name__, name)


def _whole_of(module: str) -> Callable[[str, str], Any] | None:
    return next((each for package, each in whole.items() if f"{module}.".startswith(f"{package}.")), None)


def real(package: str, name: str) -> Any:
    try:
        module = importlib.import_module(package)
    except ImportError:
        raise
    except Exception as error:
        # This may be in the middle of a model's constructor, which is not to blame for a broken installation.
        raise ImportError(f"`{package}` cannot be imported: {error}") from None
    is_submodule = not hasattr(module, name) and hasattr(module, "__path__")
    if is_submodule and importlib.util.find_spec(f"{package}.{name}"):
        return importlib.import_module(f"{package}.{name}")
    return getattr(module, name)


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


def patch(name: str, stand_in: Callable[..., Any]) -> None:
    """Replace a function of torch's or Python's, for calls that come from the user's files."""
    package, _, attribute = name.rpartition(".")
    module = importlib.import_module(package)
    if (real := getattr(module, attribute, None)) is None:
        return  # A name that this torch lacks is still an error.

    def choose(*args: Any, **kwargs: Any) -> Any:
        if is_user_file(_caller_of(getattr(module, attribute), sys._getframe(1)).f_code.co_filename):
            try:
                return stand_in(*args, **kwargs)
            except TypeError as error:
                if not patches.is_misuse(error, real, args, kwargs):
                    raise
        if name == "torch.jit.script":  # It finds a class's names in its caller's frame.
            kwargs["_frames_up"] = kwargs.get("_frames_up", 0) + 1
        return real(*args, **kwargs)

    vars(choose)["stands_for"] = name
    patches.put(module, **{attribute: choose})


def _caller_of(function: Any, frame: FrameType) -> FrameType:
    """Pass over the wrappers that libraries put around it on import, as Lightning does around `torch.compile`."""
    codes = set()
    while function is not None:
        codes.add(getattr(function, "__code__", None))
        function = getattr(function, "__wrapped__", None)
    while frame.f_back and frame.f_code in codes:
        frame = frame.f_back
    return frame


def is_inert(name: str) -> Any:
    """The stand-in for a module of a package that does nothing, or None."""
    top = name.partition(".")[0]
    found = next((each for package, each in inert.items() if f"{name}.".startswith(f"{package}.")), None)
    return None if found is None or _is_the_users(top) else found


def import_for_user(name: str, variables: Mapping[str, Any] | None, fromlist: Sequence[str], level: int) -> Any:
    if not level and not isinstance(fromlist, list):
        if (stand_in := is_inert(name)) is not None:
            is_inside = not fromlist and name.partition(".")[0] not in inert
            if not is_inside:
                return _starred(name, stand_in) if fromlist == ("*",) else stand_in
            return sys.modules["torch"] if name.startswith("torch.") else SimpleNamespace(display=stand_in)
        if fromlist and (stand_in := is_inert(f"{name}.{fromlist[0]}")) is not None:
            return SimpleNamespace(**{fromlist[0]: stand_in})
    try:
        return _import(name, variables, fromlist, level)
    except ImportError:
        frame = sys._getframe(2)
        later = (each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti)
        bound = [each.argval for each in later if each.opname.startswith("STORE_")][: len(fromlist or ()) or 1]
        missing.update(dict.fromkeys(bound if name else (), name))
        raise


def _starred(name: str, stand_in: Any) -> Facade:
    module = Facade(name)
    vars(module)["__supply__"] = lambda member: stand_in
    return module


def _import(name: str, variables: Mapping[str, Any] | None, fromlist: Sequence[str], level: int) -> ModuleType:
    # A C extension imports through the `__import__` of the frame that called it, and passes a list.
    top = name.partition(".")[0]
    if level or top not in _facades or isinstance(fromlist, list) or _is_the_users(top):
        return builtins.__import__(name, variables, None, fromlist, level)
    if look_up := _whole_of(name):
        look_up(name, "__name__")  # Raises if the installed package lacks the module.
        facade(name)
    if name not in _facades:
        module = importlib.import_module(name)
        return module if fromlist else _facades[top]
    return _facades[name if fromlist else top]


def _is_the_users(name: str) -> bool:
    from forewarn_probe.run.search_path import is_user_module

    return is_user_module(name)
