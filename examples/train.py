"""`forewarn run examples/train.py --batch 64` passes. With `--batch 37`, the last batch of the first epoch fails."""

import argparse
import os

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=90)
    args = parser.parse_args()

    samples = TensorDataset(torch.randn(100_012, 40), torch.randint(10, (100_012,)))
    loader = DataLoader(samples, batch_size=args.batch, shuffle=True)
    model = nn.Sequential(nn.Linear(40, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.AdamW(model.parameters())

    for epoch in range(args.epochs):
        model.train()
        for features, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(features), labels).backward()
            optimizer.step()
        if epoch % 10 == 9:
            model.eval()
            with torch.no_grad():
                predicted = torch.cat([model(features).argmax(1) for features, _ in DataLoader(samples, 512)])
            print(epoch, (predicted == samples.tensors[1]).float().mean().item())
            os.makedirs("checkpoints", exist_ok=True)
            torch.save(model.state_dict(), f"checkpoints/{epoch}.pt")


if __name__ == "__main__":
    main()
