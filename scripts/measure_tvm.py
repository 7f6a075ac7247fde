"""Measures the table that answers for `tvm` where it is not installed: `python scripts/measure_tvm.py`.

It runs the installed TVM's importer on torch's own samples of each op, and on a few whole models. It needs the `dev`
extra, and about three minutes.
"""

import json
import logging
import random
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
import tvm
from torch import nn
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from forewarn_probe.targets.tvm import graph, importer, table

SAMPLES_AN_OP = 8
# A form that failed less often may have failed for its numbers.
FAILURES_TO_BE_SURE = 3
INDEXING = ("__getitem__", "index_put")

Case = tuple[nn.Module, tuple[Any, ...]]


class Calls(nn.Module):
    """Several samples of an op in one model, since most of an export's time is fixed."""

    def __init__(self, op: Callable[..., Any], samples: list[Any]) -> None:
        super().__init__()
        self.op, self.samples = op, samples

    def forward(self, tensors: list[torch.Tensor]) -> list[Any]:
        given = iter(tensors)
        samples = tree_map_only(torch.Tensor, lambda _: next(given), self.samples)
        return [self.op(*args, **kwargs) for args, kwargs in samples]


def case(op: Callable[..., Any], samples: list[Any]) -> Case:
    tensors = [each.detach().clone() for each in tree_leaves(samples) if isinstance(each, torch.Tensor)]
    return Calls(op, samples), (tensors,)


def op_cases() -> Iterator[Case]:
    names = {key.partition(".")[0].strip("_") for key in importer.converters()} | {"interpolate", "grid_sample"}
    for op in op_db:
        if op.name.rpartition(".")[2].strip("_") not in names or not op.supports_dtype(torch.float32, "cpu"):
            continue
        samples = [((each.input, *each.args), each.kwargs) for each in op.sample_inputs("cpu", torch.float32)]
        samples = [each for each in samples if is_ordinary(each)]
        chosen = random.Random(0).sample(samples, min(len(samples), SAMPLES_AN_OP * (3 if op.name in INDEXING else 1)))
        if chosen:
            yield case(op.op, chosen)


def is_ordinary(sample: Any) -> bool:
    """Models seldom compute on empty tensors, or on single numbers."""
    tensors = [each for each in tree_leaves(sample) if isinstance(each, torch.Tensor)]
    return all(each.numel() for each in tensors) and all(each.dim() for each in tensors[:1])


def common_cases() -> Iterator[Case]:
    """Calls that models often make, and of which torch has few samples."""
    rows = [torch.rand(shape) for shape in [(6,), (3, 5), (2, 3, 4), (1, 2, 6, 6)]]
    yield case(lambda each, mask: each[mask], [((each, each > 0.5), {}) for each in rows])
    picks = torch.tensor([0, 1])
    yield case(lambda each, at: each[:, at], [((each, picks), {}) for each in rows[1:]])
    for options in ({}, {"padding": 1}, {"ceil_mode": True}, {"stride": 2, "dilation": 2}):
        yield case(nn.functional.max_pool2d, [((torch.rand(1, 2, 12, 12), size), options) for size in (2, 3, 4)])
    yield case(nn.functional.group_norm, [((torch.rand(2, 6, 3, 3), groups), {}) for groups in (1, 2, 3)])
    layers = [
        nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.GroupNorm(2, 8),
        nn.Conv2d(8, 8, 3, groups=8, bias=False), nn.MaxPool2d(3, 2, 1), nn.ConvTranspose2d(8, 4, 2, 2), nn.SiLU(),
        nn.AvgPool2d(2), nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(),
        nn.Linear(4, 2), nn.Softmax(1),
    ]  # fmt: skip
    yield nn.Sequential(*layers), (torch.rand(2, 3, 16, 16),)
    yield nn.TransformerEncoderLayer(8, 2, 16), (torch.rand(3, 2, 8),)
    yield nn.LSTM(4, 4), (torch.rand(2, 2, 4),)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "use_cache": False}
    for name in ("bert", "llama"):
        config = transformers.AutoConfig.for_model(name, **sizes)
        yield transformers.AutoModel.from_config(config), (torch.ones(2, 5, dtype=torch.long),)


def measure() -> dict[str, list[str | None]]:
    """For each form of call, None for each time that it converted, and the reason for each time that it failed."""
    seen: dict[str, list[str | None]] = defaultdict(list)
    for model, inputs in (*common_cases(), *op_cases()):
        try:
            program = torch.export.export(model.eval(), inputs).run_decompositions()
        except Exception as error:
            print(f"torch cannot export {getattr(model, 'op', type(model))}: {type(error).__name__}")
            continue
        result = importer.convert(program)
        for node in graph.calls(program.graph_module):
            if node in result.converted or result.refused.get(node):
                seen[table.form(node)].append(result.refused.get(node))
    return seen


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    seen = dict(sorted(measure().items()))
    keys = {form: form.partition("(")[0] for form in seen}
    steady = set(keys.values()) - {keys[form] for form, reasons in seen.items() if any(reasons)}
    measured = {
        "tvm": ".".join(tvm.__version__.split(".")[:3]),
        "torch": torch.__version__.partition("+")[0],
        "converters": importer.converters(),
        "steady": sorted(steady),
        "takes": [form for form, reasons in seen.items() if keys[form] not in steady and not any(reasons)],
        "refuses": {
            form: reasons[0]
            for form, reasons in seen.items()
            if len(reasons) >= FAILURES_TO_BE_SURE and all(reasons) and len(set(reasons)) == 1
        },
    }
    table.PATH.write_text(json.dumps(measured, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
