"""Imports Torch-TensorRT without TensorRT, its own C++ library or a GPU. Only building an engine needs those."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest import mock

import torch


class _Anything(type):
    """A class, since TensorRT's names appear in annotations, as base classes and as keys."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(cls, name, _Anything(name, (), {}))
        return getattr(cls, name)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls


class _Bindings(ModuleType):
    def __init__(self) -> None:
        super().__init__("tensorrt")
        self.__spec__ = ModuleSpec("tensorrt", None, is_package=True)
        self.__path__ = []
        self.__file__ = __file__
        self.tensorrt = self.tensorrt_rtx = self
        self._names = _Anything("tensorrt", (), {})

    def __getattr__(self, name: str) -> Any:
        if name == "__version__":
            return sys.modules["torch_tensorrt._version"].__tensorrt_version__
        return getattr(self._names, name)


@contextmanager
def gpu() -> Iterator[None]:
    """Torch-TensorRT asks which GPU it has whenever it makes its settings."""
    with mock.patch.multiple(torch.cuda, current_device=lambda: 0, get_device_capability=lambda *_: (8, 0)):
        yield


@functools.cache
def load() -> ModuleType:
    bindings = _Bindings()
    for name in ("tensorrt", "tensorrt_rtx"):
        sys.modules.setdefault(name, bindings)
    vars(torch._C).setdefault("_CudaDeviceProperties", object)
    is_file = os.path.isfile

    def is_other_file(path: Any) -> bool:
        return not os.path.basename(str(path)).startswith(("libtorchtrt", "torchtrt")) and is_file(path)

    # With the variable set, the import downloads TensorRT-LLM's plugins.
    with gpu(), mock.patch("os.path.isfile", is_other_file), mock.patch.dict(os.environ, USE_TRTLLM_PLUGINS="0"):
        return importlib.import_module("torch_tensorrt")
