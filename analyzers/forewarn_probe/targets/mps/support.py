"""What Apple's GPU lacks, read from the files that come with the user's torch."""

from __future__ import annotations

import ast
import functools
import re
from importlib.util import find_spec
from pathlib import Path

import torch

from forewarn_probe.protocol import Doubt
from forewarn_probe.run.doubts import Unavailable

# Torch picks these by the device, so a run on the CPU has them where one on a Mac would not.
_NEVER_REACHED = re.compile(
    r"_?slow_conv|_nested_|_fused_sdp_choice|_native_multi_head|_transformer_encoder|_masked_softmax|_addmm_activation"
)
_HALVES = {torch.float16, torch.bfloat16}
FALL_BACK = ("_linalg_svd", "embedding_renorm_")
"""Torch itself sends these to the CPU, with a warning."""


@functools.cache
def missing_kernels() -> frozenset[str]:
    """The overloads that the CPU and CUDA have, and MPS has not. One that only the CPU has is its own internal."""
    spec = find_spec("torchgen")
    path = Path(spec.origin if spec and spec.origin else "").parent / "packaged/ATen/native/native_functions.yaml"
    if not path.exists():
        raise Unavailable(Doubt("torch-version", "a torch that comes with `native_functions.yaml`"))
    # Torch does not depend on a YAML library.
    text = re.sub(r"#.*", "", path.read_text(encoding="utf-8"))
    entries = {entry.partition("(")[0]: entry for entry in text.split("\n- func: ")[1:]}

    def backends(name: str) -> set[str]:
        keys = re.findall(r"^ {4,}([A-Z][\w, ]*):", entries[name], re.MULTILINE)
        delegate = re.search(r"structured_delegate: (\S+)", entries[name])
        return {*re.findall(r"\w+", " ".join(keys)), *(backends(delegate[1]) if delegate else ())}

    return frozenset(
        name
        for name in entries
        if (found := backends(name)) >= {"CPU", "CUDA"}
        and not any(each == "MPS" or each.startswith("Composite") for each in found)
        and not _NEVER_REACHED.match(name)
    )


@functools.cache
def refused_dtypes() -> dict[str, set[torch.dtype]]:
    """By a function of `nn.functional`. Torch's tests define the list only on a Mac, so it is parsed.

    An entry means that some sample fails. For float32, or outside `nn.functional`, that is often one odd argument.
    A kernel that lacks half precision lacks both kinds, so an entry with only one is about accuracy.
    """
    path = Path(torch.__file__).with_name("testing") / "_internal/common_mps.py"
    found: dict[str, set[torch.dtype]] = {}
    for node in ast.walk(ast.parse(path.read_bytes() if path.exists() else "")):
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        if getattr(target, "id", "") == "UNIMPLEMENTED_XFAILLIST" and isinstance(
            table := getattr(node, "value", None), ast.Dict
        ):
            for key, value in zip(table.keys, table.values):
                package, _, name = str(getattr(key, "value", "")).rpartition(".")
                if package == "nn.functional" and isinstance(value, ast.List):
                    dtypes = {getattr(torch, each.attr) for each in value.elts if isinstance(each, ast.Attribute)}
                    found[name] = dtypes - {torch.float32, *(() if dtypes >= _HALVES else _HALVES)}
    return found
