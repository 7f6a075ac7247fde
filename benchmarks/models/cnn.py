import torch
from torch import nn


class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.hidden = nn.Linear(9216, 128)
        self.head = nn.Linear(128, 10)

    def forward(self, x):
        x = self.hidden(self.maps(x).flatten(1)).relu()
        return self.head(x)


if __name__ == "__main__":
    model, x = Digits(), torch.randn(8, 1, 28, 28)
    model(x)
