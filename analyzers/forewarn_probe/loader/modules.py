"""Loads the user's files as modules whose names are computed on demand, and hooks that into `import`."""

from __future__ import annotations
import __future__

import ast
import builtins
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
import tokenize
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch

from forewarn_probe import channel, places, search_path
from forewarn_probe.doubts import Unavailable
from forewarn_probe.engine import calls, layers
from forewarn_probe.loader import configs, notebooks, programs
from forewarn_probe.loader.blocks import Block
from forewarn_probe.loader.effects import bound_by
from forewarn_probe.loader.imports import Import
from forewarn_probe.loader.scope import UNBOUND, Scope, overridden_builtins
from forewarn_probe.loader.step import FORWARD, Context, forward_of
from forewarn_probe.protocol import LARGEST_FILE, Doubt, Read
from forewarn_probe.stand_ins import packages

_variables = vars(ModuleType)["__dict__"].__get__
scripts: set[str] = set()
_loaded: dict[str, SlicedModule] = {}
_blocks: dict[int, Block] = {}


class SlicedModule(ModuleType):
    def scope_of(self) -> Scope | None:
        return block.scope if (block := _blocks.get(id(self))) else None

    def __getattr__(self, name: str) -> Any:
        scope = self.scope_of()
        value = scope.look_up(name) if scope and (name[:2] != "__" or name in scope.bindings) else UNBOUND
        if value is UNBOUND and scope and name[:2] != "__" and "__getattr__" in scope.bindings:
            return scope.look_up("__getattr__")(name)
        if value is UNBOUND:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        # After `from .resnet import resnet`, the package's `resnet` is the function and not the submodule.
        scope = self.scope_of()
        cell = scope.timeline.now().cell(name) if scope and isinstance(value, ModuleType) else None
        step = cell.origin().step if cell else None
        if cell and value is self:
            return
        if not isinstance(step, Import) or not step.source.endswith(f".{name}"):
            super().__setattr__(name, value)

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """`models.__dict__[name]` is a common way to choose a model."""
        scope = self.scope_of()
        if scope and places.is_user_file(sys._getframe(1).f_code.co_filename):
            return {**_starred(scope), **scope.visible(), **_variables(self)}
        variables: dict[str, Any] = _variables(self)
        return variables


def _starred(scope: Scope) -> dict[str, Any]:
    found: dict[str, Any] = {}
    star = scope.timeline.now().cell("*")
    while star:
        if isinstance(star.step, Import) and star.step.is_the_users():
            star.step.try_to_run()
            inner = getattr(getattr(star.step, "module", None), "scope_of", lambda: None)()
            found = {**(inner.visible() if inner else {}), **found}
        star = star.earlier
    return found


def install() -> None:
    overridden_builtins.update(
        {"__build_class__": _build_class, "__import__": packages.import_for_user, FORWARD: forward_of}
    )
    for name in configs.INSTANTIATE:
        packages.replace(name, configs.instantiate)
    sys.meta_path.insert(0, _Finder())


def open_file(path: str) -> Block:
    """The file's top level, loaded under the name by which its project would import it."""
    if path not in _loaded:
        tree = parse(path)
        climbs = max((node.level for node in tree.body if isinstance(node, ast.ImportFrom)), default=0)
        # Nothing can import a notebook, and `model.ipynb` may well import `model.py`.
        name = (
            f"notebook_{len(_loaded)}" if notebooks.is_notebook(path) else search_path.module_name(Path(path), climbs)
        )
        _import_package_first(name, tree)
        if path in _loaded:
            return _blocks[id(_loaded[path])]
        folder = [os.path.dirname(path)] if Path(path).stem == "__init__" else None
        spec = importlib.util.spec_from_file_location(
            name, path, loader=_Loader(tree), submodule_search_locations=folder
        )
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        # A file may share its name with a library, which keeps its place.
        if name in sys.modules or name in getattr(sys, "stdlib_module_names", ()):
            module.__name__ = name = f"{name}_"
        sys.modules[name] = module
        spec.loader.exec_module(module)
    return _blocks[id(_loaded[path])]


def _import_package_first(name: str, tree: ast.Module) -> None:
    """As Python does. Left until one of the file's imports needs it, the package would find the file half made."""
    package, top = name.rpartition(".")[0], name.partition(".")[0]
    sources = [f"{top}." if node.level else node.module or "" for node in tree.body if isinstance(node, ast.ImportFrom)]
    sources += [alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names]
    if package and any(source.partition(".")[0] == top for source in sources):
        with suppress(Exception, Unavailable):
            importlib.import_module(package)


def parse(path: str) -> ast.Module:
    channel.emit(Read(path))
    if path not in places.sources:
        if os.path.getsize(path) > LARGEST_FILE:
            name = os.path.basename(path)
            raise Unavailable(Doubt("limit", f"it needs `{name}`, which is larger than {LARGEST_FILE // 1_000_000} MB"))
        with tokenize.open(path) as file:
            places.sources[path] = file.read()
    return ast.parse(places.sources[path], path)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        package = sys.modules.get(name.partition(".")[0])
        if getattr(package, "__file__", None) and not isinstance(package, SlicedModule):
            return None  # A library stays one, even where its checkout lies inside the project.
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if (
            spec
            and spec.origin
            and spec.origin.endswith(".py")
            and search_path.is_user_path(os.path.abspath(spec.origin))
        ):
            spec.origin = os.path.abspath(spec.origin)
            spec.loader = _Loader()
        return spec


class _Loader(importlib.abc.Loader):
    def __init__(self, tree: ast.Module | None = None) -> None:
        self.tree = tree

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        # One file is one module, under however many names, so that its classes are the same classes.
        return _loaded.get(spec.origin or "") or SlicedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        assert isinstance(module, SlicedModule) and module.__file__
        search_path.loaded_names.add(getattr(module.__spec__, "name", module.__name__).partition(".")[0])
        path = module.__file__
        if path in _loaded:
            return
        tree = self.tree or parse(path)
        _loaded[path] = module
        places.user_files.add(path)
        programs.reach(path)
        folder = os.path.dirname(path)
        if module.__name__ == os.path.basename(folder) and not hasattr(module, "__path__"):
            # With no `__init__.py`, `model/model.py` is `model` from inside its folder and `model.model` from above.
            module.__path__ = [folder]
        scope = Scope(path, _variables(module))
        scope.is_script = path in scripts
        if notebooks.is_notebook(path):
            notebooks.adapt(tree, places.sources[path], scope)
        if "global " in places.sources[path]:
            scope.set_elsewhere = {
                name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names
            }
        futures = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
        for alias in (alias for node in futures for alias in node.names):
            scope.flags |= getattr(__future__, alias.name).compiler_flag
        block = _blocks[id(module)] = Block(
            [node for node in tree.body if node not in futures], scope, scope.timeline, Context()
        )
        for step in block.steps:
            step.load()
            if isinstance(step, Import):
                _import_now_if_due(step, places.sources[path])


def _import_now_if_due(step: Import, text: str) -> None:
    name = bound_by(step.alias)
    if step.source in sys.modules and not step.is_the_users():
        # It costs nothing, and dataclasses look for `ClassVar` among a module's globals.
        if step.source.partition(".")[0] in ("typing", "dataclasses") and (
            cell := step.scope.timeline.now().cell(name)
        ):
            with suppress(Unavailable):
                cell.get()
    elif step.is_the_users() and (step.scope.path.endswith("__init__.py") or text.count(name) <= 2):
        # Imported for its effect, which may be to fill a registry.
        step.try_to_run()


def _build_class(body: FunctionType, name: str, *bases: Any, **keywords: Any) -> type:
    # A ScriptModule compiles itself when it is built. Run as Python, its faults have a place.
    bases = tuple(torch.nn.Module if base is torch.jit.ScriptModule else base for base in bases)
    cls: type = builtins.__build_class__(body, name, *bases, **keywords)
    if isinstance(cls, type):
        if issubclass(cls, torch.nn.Module) and "__call__" in vars(cls) and calls.is_abstract(cls):
            # Some write `__call__` for `forward`. Only a call that goes through torch's is seen.
            cls.forward = vars(cls)["__call__"]
            del cls.__call__
        layers.user_classes[cls] = f"{body.__code__.co_filename}:{body.__code__.co_firstlineno}"
    return cls
