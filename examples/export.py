"""A model that runs, with two ops that the legacy ONNX exporter cannot convert."""

import torch
import torch.nn.functional as F
from torch import nn


class Fader(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, padding=1)

    def forward(self, frames):
        cells = F.adaptive_avg_pool2d(self.conv(frames), 3)
        return cells.sigmoid().cumprod(1)


if __name__ == "__main__":
    torch.onnx.export(Fader(), torch.randn(1, 3, 32, 32), "fader.onnx", opset_version=17, dynamo=False)
