"""Why ONNX Runtime cannot use CUDA here. Libraries are loaded, and no GPU is ever opened."""

from __future__ import annotations

import ctypes
import struct
import sys
from contextlib import suppress
from pathlib import Path

import onnxruntime  # type: ignore[import-untyped]

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_PROVIDER = "libonnxruntime_providers_cuda.so"
_DYNAMIC_SECTION, _NEEDED = 6, 1


def obstacle() -> str | None:
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        return "this build has no CUDA provider (`onnxruntime-gpu` has one)"
    if cause := _cannot_load(_DRIVER):
        return f"there is no NVIDIA driver ({cause})"
    if sys.platform != "linux":
        return None
    provider = Path(onnxruntime.__file__).parent / "capi" / _PROVIDER
    if not provider.exists():
        return f"{_PROVIDER} was not found"
    # The provider's own start-up code needs a session around it, so only what it links to is loaded.
    needed = [name for name in needed_by(provider) if not name.startswith("libonnxruntime")]
    return next(filter(None, (_cannot_load(name, provider.parent) for name in needed)), None)


def _cannot_load(name: str, beside: Path | None = None) -> str | None:
    for bundled in beside.parent.parent.glob(f"onnxruntime*.libs/{name}") if beside else ():
        with suppress(OSError):
            ctypes.CDLL(str(bundled))
    try:
        ctypes.CDLL(name)
    except OSError as error:
        missing, found, _ = str(error).partition(": cannot open shared object file")
        return f"{missing} was not found" if found else str(error)
    return None


def needed_by(library: Path) -> list[str]:
    """The libraries that a 64-bit ELF file links to."""
    with library.open("rb") as file:

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        table, entry, count = struct.unpack("<Q10xHH", read(40, 22))
        sections = [struct.unpack("<4xI16xQQI", read(table + at * entry, 44)) for at in range(count)]
        return [
            read(sections[strings][1] + value, 256).partition(b"\0")[0].decode()
            for kind, offset, size, strings in sections
            if kind == _DYNAMIC_SECTION
            for tag, value in struct.iter_unpack("<qQ", read(offset, size))
            if tag == _NEEDED
        ]
