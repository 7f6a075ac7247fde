"""Whether the user's code may have changed the process in a way that no reset undoes."""

from __future__ import annotations

import re
import sys
import threading

import torch

from forewarn_probe.run import places

# A second registration under one name is an error.
_REGISTERS = re.compile(
    r"torch\.library|\bLibrary\(|init_process_group|init_device_mesh|set_start_method|cpp_extension"
    r"|\bregister(?!_(?:buffer|parameter|module|\w*hook)\b)\w*\(|register_module_\w+hook"
)


def any_there() -> bool:
    if threading.active_count() > 1 or any(_REGISTERS.search(places.sources[path]) for path in places.user_files):
        return True
    return (
        any(_patches_a_library(places.sources[path]) for path in places.user_files)
        or torch.is_inference_mode_enabled()
        or "accelerate.state" in sys.modules  # It keeps its first settings.
        or (torch.distributed.is_available() and torch.distributed.is_initialized())
    )


def _patches_a_library(text: str) -> bool:
    """As in `F.gelu = fast_gelu`, or `setattr(nn.Module, ...)`."""
    imported = set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^\s*(?:from \S+ )?import\b(?:\s*\([^)]*|.*)", text))))
    changed = re.findall(r"(?m)^\s*(?:del )?(\w+)(?:\.\w+)+\s*[-+]?=[^=]|\bsetattr\(\s*(\w+)", text)
    settings = len(re.findall(r"(?m)^\s*torch\.backends\.(?:cudnn|cuda)\.[\w.]+\s*=[^=]", text))
    return sum((first or second) in imported for first, second in changed) > settings
