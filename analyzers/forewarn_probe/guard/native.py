"""Native code writes without Python's knowledge. Where the system does not stop that, only known packages may load."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, PathFinder
from pathlib import Path
from typing import Any

# Their native code writes no file, or only in the functions that `calls.py` wraps.
_KNOWN = """
    PIL _cffi_backend _yaml aiohttp charset_normalizer contourpy cv2 frozenlist google h5py kiwisolver lmdb markupsafe
    matplotlib ml_dtypes multidict numpy onnx pandas propcache psutil pyarrow pydantic_core regex rpds safetensors scipy
    sklearn tiktoken tokenizers torch torchvision xxhash yaml yarl
""".split()  # noqa: SIM905
# pandas and `datasets` call only its wrapped writers. It has others, which the user's code might call.
_ONLY_FOR_LIBRARIES = ("pyarrow",)
_is_unguarded = False


class Unguarded(ModuleNotFoundError):
    """The package counts as absent."""

    def __init__(self, module: str) -> None:
        super().__init__(f"No module named {module!r}", name=module.partition(".")[0])


def has_barrier() -> bool:
    """Try a write that the system must refuse, and that does no harm if it goes through. Call it before any hook."""
    try:
        os.close(os.open("/dev/zero", os.O_WRONLY))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def keep_out_the_unknown() -> None:
    global _is_unguarded
    _is_unguarded = True
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())


def check_users_import(module: str) -> None:
    if _is_unguarded and module.partition(".")[0] in _ONLY_FOR_LIBRARIES:
        raise Unguarded(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> None:
        spec = None if name.partition(".")[0] in _KNOWN else PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, ExtensionFileLoader) and not _is_pythons_own(spec.origin or ""):
            raise Unguarded(name)


def _is_pythons_own(path: str) -> bool:
    return "-packages" not in path and Path(sys.base_prefix).resolve() in Path(path).resolve().parents
