"""A residual network with the layers of ResNet-101."""

import torch
from torch import nn


def conv_norm(inputs, outputs, kernel, stride=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.narrow = conv_norm(inputs, width, 1)
        self.mix = conv_norm(width, width, 3, stride)
        self.widen = conv_norm(width, width * 4, 1)
        self.shortcut = nn.Identity() if inputs == width * 4 else conv_norm(inputs, width * 4, 1, stride)

    def forward(self, x):
        y = self.mix(self.narrow(x).relu()).relu()
        return (self.widen(y) + self.shortcut(x)).relu()


class ResNet(nn.Module):
    def __init__(self, depths=(3, 4, 23, 3), classes=1000):
        super().__init__()
        self.stem = nn.Sequential(conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        blocks, inputs = [], 64
        for stage, depth in enumerate(depths):
            width = 64 << stage
            for index in range(depth):
                blocks.append(Bottleneck(inputs, width, 2 if stage and not index else 1))
                inputs = width * 4
        self.blocks = nn.Sequential(*blocks)
        self.head = nn.Linear(2048, classes)

    def forward(self, images):
        return self.head(self.blocks(self.stem(images)).mean((2, 3)))


if __name__ == "__main__":
    model, x = ResNet(), torch.randn(2, 3, 224, 224)
    model(x)
