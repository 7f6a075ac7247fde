import os

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Sequential(nn.Dropout(0.25), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10))

    def forward(self, images):
        return self.head(self.features(images).flatten(1))


def accuracy(model, loader, device):
    model.eval()
    right = 0
    with torch.no_grad():
        for images, labels in loader:
            right += (model(images.to(device)).argmax(1).cpu() == labels).sum().item()
    return right / len(loader.dataset)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    training, testing = (datasets.MNIST("data", train, transforms.ToTensor(), download=True) for train in (True, False))
    loader = DataLoader(training, 64, shuffle=True)
    model = Digits().to(device)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.7)
    os.makedirs("out", exist_ok=True)
    best = 0.0
    for epoch in range(14):
        model.train()
        for step, (images, labels) in enumerate(loader):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            if step % 100 == 99:
                print(epoch, step, loss.item())
        schedule.step()
        if (score := accuracy(model, DataLoader(testing, 1000), device)) > best:
            best = score
            torch.save(model.state_dict(), "out/best.pt")


if __name__ == "__main__":
    main()
