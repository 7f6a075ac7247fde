"""Errors that come from what a check lacks: a kernel, a package, a checkpoint, a trainer or the other ranks."""

from __future__ import annotations

import dis
import re
import traceback
from types import FrameType

from forewarn_probe.places import is_user_file, last_link
from forewarn_probe.stand_ins import packages
from forewarn_probe.stand_ins.vision.pictures import Picture
from forewarn_probe.stand_ins.weights.unread import UnreadCheckpoint

_KERNELS = {
    "apex", "bitsandbytes", "causal_conv1d", "cupy", "deepspeed", "flash_attn", "liger_kernel", "mamba_ssm",
    "transformer_engine", "triton", "xformers",
}  # fmt: skip


def explain(error: BaseException) -> tuple[str, str] | None:
    """The kind of doubt, and its subject if the error's own words will not do."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    text = str(error)
    if UnreadCheckpoint.__name__ in text:
        return "checkpoint", "a checkpoint"
    if Picture.__name__ in text and isinstance(error, TypeError):
        return "import", "torchvision"
    if "is not attached to a `Trainer`" in text:
        return "training", ""
    if not frames:
        return None
    # A wrapper from one of these packages may have called back into the user's code, which then is to blame.
    last = max((at for at, frame in enumerate(frames) if is_user_file(frame.f_code.co_filename)), default=-1)
    modules = [str(frame.f_globals.get("__name__")) for frame in frames[last + 1 :]]
    if any(module.partition(".")[0] in _KERNELS for module in modules):
        return "kernel", ""
    if modules and modules[0].startswith("torch.distributed."):
        return "hardware", ""
    return None if modules else _explain_own(error, frames[-1])


def _explain_own(error: BaseException, frame: FrameType) -> tuple[str, str] | None:
    code, text = frame.f_code, str(error)
    if isinstance(error, NameError) or "'NoneType' object" in text:
        # What a failed `try: import` leaves behind.
        return next((("import", packages.missing[name]) for name in code.co_names if name in packages.missing), None)
    link = last_link(error)
    if link is None or code.co_code[link.tb_lasti] != dis.opmap["RAISE_VARARGS"]:
        return None
    for package in packages.missing.values():
        if re.search(rf"\b{package.partition('.')[0].replace('_', '.')}\b", text, re.IGNORECASE):
            return "import", package
    # The code objects to something, and it may be the number of ranks.
    counts_ranks = any("world_size" in name.lower() for name in (*code.co_names, *code.co_varnames))
    return ("hardware", "") if counts_ranks else None
