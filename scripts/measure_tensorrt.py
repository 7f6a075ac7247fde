"""Write the table for users without Torch-TensorRT, from the one in `.venv`, whose Python must run this."""

import json
import re

import torch
from torch._decomp import decomposition_table

from forewarn_probe.targets.tensorrt import placeholder, table

# No exported graph holds these.
_NEVER_EXPORTED = re.compile(r"backward|_foreach|_fused_|sparse|nested|mkldnn|miopen|cudnn|mps|_test|[^_]_\.")
# The passes after decomposition remove or replace these.
_LOWERED = ("aten.detach.default", "aten._fused_rms_norm.default")


def measure():
    package = placeholder.load()
    decompositions = package.dynamo.lowering.get_decompositions()
    [converters] = package.dynamo.conversion.DYNAMO_CONVERTERS.registries
    ops = list(_functional_ops())
    rewritten = {
        op for op, each in decompositions.items() if getattr(each, "__module__", "").startswith("torch_tensorrt")
    }
    composite = {op for op in ops if table.is_composite(op)}
    refused = {op for op in ops if op not in converters and op not in decompositions and op not in composite}
    lists = {
        "converted": converters,
        "conditional": [op for op, each in converters.items() if all(map(_has_validator, each))],
        "static": [op for op, each in converters.items() if not any(one.supports_dynamic_shapes for one in each)],
        "decomposed": [op for op, each in decompositions.items() if decomposition_table.get(op) is each],
        "kept": [op for op in composite if op not in decompositions or op in rewritten],
        "rewritten": rewritten,
        "refused": [op for op in map(str, refused) if op not in _LOWERED and not _NEVER_EXPORTED.search(op)] + ["cond"],
    }
    return {
        "measured": f"Torch-TensorRT {package.__version__}",
        **{key: sorted(map(str, each)) for key, each in lists.items()},
    }


def _functional_ops():
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = qualified.partition("::")
        name, _, overload = rest.partition(".")
        if namespace in ("aten", "prims"):
            op = getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
            if not op._schema.is_mutable:
                yield op


def _has_validator(converter):
    return converter.capability_validator is not type(converter).capability_validator


if __name__ == "__main__":
    rows = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in measure().items()]
    table.PATH.write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")
