"""A small classifier with one wrong size. `forewarn check examples/digits.py` finds it."""

import torch
import torch.nn.functional as F
from torch import nn


class Digits(nn.Module):
    def __init__(self, classes=10):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, 3)
        self.conv2 = nn.Conv2d(32, 64, 3)
        self.fc1 = nn.Linear(9126, 128)
        self.fc2 = nn.Linear(128, classes)

    def forward(self, images):
        maps = F.relu(self.conv1(images))
        maps = F.max_pool2d(F.relu(self.conv2(maps)), 2)
        hidden = F.relu(self.fc1(maps.flatten(1)))
        return self.fc2(hidden)


if __name__ == "__main__":
    print(Digits()(torch.randn(8, 1, 28, 28)).shape)
