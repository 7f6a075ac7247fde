"""The memory that a check adds for a checkpoint of 1 GB, over the same check without the file."""

import subprocess
import sys
import tempfile
from pathlib import Path

import processes

MOST_MEGABYTES = 50
LAYERS, WIDTH = 16, 4096
FORMATS = {
    "torch.save": ("torch.save", "torch.load"),
    "safetensors": ("safetensors.torch.save_file", "safetensors.torch.load_file"),
}
_MODEL = f"""\
import safetensors.torch
import torch

model = torch.nn.Sequential(*[torch.nn.Linear({WIDTH}, {WIDTH}) for _ in range({LAYERS})])
"""


def added_megabytes(save: str, load: str, folder: Path) -> float:
    """The file has one layer more than the model, so a finding shows that it was read."""
    script, weights = folder / "model.py", folder / "weights"
    (folder / "pyproject.toml").write_text("[tool.forewarn]\ntargets = []\n")
    script.write_text(f"{_MODEL}model.load_state_dict({load}('weights'))\nmodel(torch.rand(2, {WIDTH}))\n")
    command = (*processes.FOREWARN, "check", script, "--jobs", "1")
    without = processes.cost(*command, says="1 model checked", pause=0.005)
    writer = f"{_MODEL}model.append(torch.nn.Linear(1, 1))\n{save}(model.state_dict(), 'weights')"
    subprocess.run([sys.executable, "-c", writer], cwd=folder, check=True)
    assert weights.stat().st_size > 2**30
    return processes.cost(*command, says="checkpoint-mismatch", pause=0.005).megabytes - without.megabytes


def main() -> int:
    added = {}
    for name, calls in FORMATS.items():
        with tempfile.TemporaryDirectory() as folder:
            added[name] = added_megabytes(*calls, Path(folder))
        print(f"{name}: {added[name]:+.0f} MB (the limit is {MOST_MEGABYTES})")
    return int(max(added.values()) >= MOST_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
