"""Which releases of torch can be asked about each target. See docs/set-ups.md."""

from __future__ import annotations

import torch

# Before these, the private APIs that a target hooks into differ too much, and a capture goes through Dynamo, which
# refuses the engine's stand-ins.
_OLDEST = {**dict.fromkeys(["export", "onnx", "onnxruntime", "tensorrt", "tvm"], "2.8"), "compile": "2.13"}
_TORCHSCRIPT = {"jit-script": "script", "jit-trace": "trace"}
_LAST_WITH_TORCHSCRIPT = "2.15"


def unmet(target: str) -> str | None:
    """The torch that the target needs, if this is not one."""
    found = ".".join(torch.__version__.split(".")[:2])
    # Compared without its suffix, or a vendor's `2.8.0a0` would count as older than 2.8.
    if target in _OLDEST and _numbers(found) < _numbers(_OLDEST[target]):
        return f"torch {_OLDEST[target]} or newer, and this is {found}"
    if target in _TORCHSCRIPT and not hasattr(torch.jit, _TORCHSCRIPT[target]):
        return f"torch {_LAST_WITH_TORCHSCRIPT} or older, and this is {found}"
    return None


def _numbers(release: str) -> list[int]:
    return [int(part) for part in release.split(".")]
