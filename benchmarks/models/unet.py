import torch
from torch import nn

WIDTHS = (64, 128, 256, 512)


def twice(inputs, outputs):
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()),
        *(nn.Conv2d(outputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()),
    )


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.downs = nn.ModuleList(map(twice, (3, *WIDTHS), WIDTHS))
        self.bottom = twice(512, 1024)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in reversed(WIDTHS))
        self.merges = nn.ModuleList(twice(2 * width, width) for width in reversed(WIDTHS))
        self.head = nn.Conv2d(64, 2, 1)

    def forward(self, x):
        skips = []
        for down in self.downs:
            skips.append(down(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for up, merge in zip(self.ups, self.merges, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


if __name__ == "__main__":
    model, x = UNet(), torch.randn(2, 3, 256, 256)
    model(x)
