"""Writes the archives in tests/archives/saved/, and what each gave under the torch that wrote it.

Run it with each old torch, from the repository's root:

    python3.7 -m venv old && old/bin/pip install torch==1.4.0 "numpy<1.22" && old/bin/python scripts/old_archives.py
    python3.8 -m venv old && old/bin/pip install torch==1.8.1 numpy && old/bin/python scripts/old_archives.py
"""

import json
import warnings
from pathlib import Path

import torch
from torch import nn

RELEASE = ".".join(torch.__version__.split(".")[:2])
FOLDER = Path("tests/archives/saved") / RELEASE
INPUT = [[-7, 2], [2, 5]]


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2))

    def forward(self, x):
        return self.layers(x.float().view(1, 1, 2, 2)).flatten()


class Divides(nn.Module):
    def forward(self, x):
        return torch.div(x, 2)


class DividesNumbers(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = 4

    def forward(self, x):
        rows, columns = x.size()
        return x * int(rows / self.heads + float(columns) / 2.0 + len(x) / x.size(1))


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Divides()

    def forward(self, x):
        for turn in range(2):
            if turn > 0:
                x = x / (x + 10)
        return x + self.inner(x)

    @torch.jit.export
    def other(self, x):
        return torch.nn.functional.gelu(x.float())


class Fills(nn.Module):
    def forward(self, x):
        return torch.full([2], 3.0) + torch.linspace(0.0, 1.0, 2) + torch.logspace(0.0, 1.0, 2)


class Floors(nn.Module):
    def forward(self, x):
        return torch.floor_divide(x, 2)


class FloorsSizes(nn.Module):
    def forward(self, x):
        return x.view(x.size(0) // 2, -1)


class Eigen(nn.Module):
    def forward(self, x):
        return torch.symeig(x.float())[0]


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.rfft(x.float(), 1)


class Windows(nn.Module):
    def forward(self, x):
        return torch.stft(x.flatten().float(), 2, 1, center=False)


def halve(x):
    return x / 2


class Helped(nn.Module):
    def forward(self, x):
        return halve(x)


def main():
    warnings.simplefilter("ignore")
    FOLDER.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    x, results = torch.tensor(INPUT), {}
    for kind in (Plain, Divides, DividesNumbers, Nested, Fills, Floors, FloorsSizes, Eigen, Spectrum, Windows, Helped):
        for way, compiled in (("script", torch.jit.script), ("trace", lambda model: torch.jit.trace(model, x))):
            name = f"{kind.__name__.lower()}_{way}.pt"
            try:
                model = compiled(kind().eval())
            except (AttributeError, RuntimeError) as error:
                print(f"torch {RELEASE} cannot write {name}: {str(error).strip().splitlines()[0]}")
                continue
            model.save(str(FOLDER / name))
            results[name] = model(x).tolist()
    torch.save(Plain().state_dict(), str(FOLDER / "weights.pth"))
    (FOLDER / "results.json").write_text(json.dumps({"input": INPUT, "results": results}) + "\n")


if __name__ == "__main__":
    main()
