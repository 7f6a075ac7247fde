"""Runs each snippet on real torch-xla, and records what fell back, whether it synced, and how often it compiled."""

import json
import warnings
from pathlib import Path
from typing import Any

import device
import torch

from targets import xla_snippets

ANSWERS = Path(xla_snippets.__file__).with_name("xla_answers.json")
INPUTS = 4


def observe(snippet: str) -> dict[str, Any]:
    names = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
    exec(xla_snippets.program([snippet]), names)
    model = names["Net0"]().to(device.DEVICE)
    fallen: set[str] = set()
    compiles, copies = [], 0
    for _ in range(INPUTS):
        x = torch.rand(2, 8, 8, 8).to(device.DEVICE)
        device.sync()
        device.forget()
        result = model(x)
        fallen |= device.fallbacks()
        copies += device.count("TransferFromDeviceTime")
        # Something has to use the result, or a new size would cost nothing.
        result = result.clone() != 0
        device.sync(wait=True)
        compiles.append(device.count("CompileTime"))
    return {"fallbacks": sorted(fallen - {device.READ}), "waits": copies > 0, "recompiles": sum(compiles[2:]) > 0}


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    lines = [f"{json.dumps(each)}: {json.dumps(observe(each))}" for each in xla_snippets.SNIPPETS]
    ANSWERS.write_text(f'{{"version": "{device.VERSION}", "snippets": {{\n' + ",\n".join(lines) + "\n}}\n")


if __name__ == "__main__":
    main()
