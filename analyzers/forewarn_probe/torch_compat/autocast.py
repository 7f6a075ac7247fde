"""Gives the CPU's autocast the casts of CUDA's."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from forewarn_probe.torch_compat import internals

_C: Any = torch._C
_KEY = "AutocastCPU"
# cuDNN's recurrent layers run in reduced precision too.
_LEFT_ALONE = ("aten::mkldnn_rnn_layer", "aten::_native_multi_head_attention")
Cast = Callable[[str, str, Any], Any]
"""Given an op's name, its policy and its arguments, gives the arguments that it gets."""


@functools.cache
def _policies() -> dict[str, str]:
    """The dispatcher knows which ops are cast, and only torch's header says to what."""
    header = Path(torch.__file__).parent / "include" / "ATen" / "autocast_mode.h"
    text = header.read_text(encoding="utf-8").replace("\\\n", "") if header.exists() else ""
    by_name = {
        name: policy
        for policy, entries in re.findall(r"#define AT_FORALL_(\w+)\(_\)(.*)", text)
        for name in re.findall(r"\b_\((?:ADD_NS\()?(\w+)", entries)
    }
    names = _C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA") if by_name else []
    return {name: by_name.get(re.split("::|[.]", name)[1], "") for name in names if name.startswith("aten::")}


def as_on_cuda(cast: Cast) -> Any:
    """The library whose kernels do that until it is given to `undo`. None where torch has no headers."""
    if not _policies():
        return None
    library = torch.library.Library("aten", "IMPL")
    for name in _C._dispatch_get_registrations_for_dispatch_key(_KEY):
        if name.startswith("aten::") and name not in _policies() and name not in _LEFT_ALONE:
            library.impl(name, torch.library.fallthrough_kernel, _KEY)
    for name, policy in _policies().items():
        if name not in _LEFT_ALONE:
            library.impl(name, functools.partial(_kernel, cast, name, policy), _KEY)
    return library


def undo(library: Any) -> None:
    library._destroy()


def _kernel(cast: Cast, name: str, policy: str, /, *args: Any, **kwargs: Any) -> Any:
    family, _, overload = name.removeprefix("aten::").partition(".")
    with _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_C._dispatch_key_parse(_KEY))), internals.no_function_modes():
        args, kwargs = cast(family, policy, (args, kwargs))
        return getattr(getattr(internals.aten, family), overload or "default")(*args, **kwargs)
