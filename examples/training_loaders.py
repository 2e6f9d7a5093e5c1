"""Trains a small convolutional network on noisy pictures of shapes, with baton.DataLoader.

The loader is the only line that is not plain PyTorch. Pass "cpu" to run without a GPU.
"""

import sys

import torch
from torch import nn

import baton

SIDE = 32
SHAPES = 3


class Shapes:
    """Discs, squares and diamonds, each with a new place, size, colour and noise on every read."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.grid = torch.stack(torch.meshgrid(*[torch.linspace(-1, 1, SIDE)] * 2, indexing="ij"))

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        label = index % SHAPES
        offsets = self.grid - (torch.rand(2, 1, 1) - 0.5) / 2
        distances = torch.linalg.vector_norm(offsets, (2, torch.inf, 1)[label], dim=0)
        inside = distances < 0.4 + 0.3 * torch.rand(())
        return inside * (0.5 + torch.rand(3, 1, 1)) + 0.1 * torch.randn(3, SIDE, SIDE), label


def make_model() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in (3, 16), (16, 32), (32, 64):
        layers += [nn.Conv2d(inputs, outputs, 3, 2), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, SHAPES))


def main(device: str = "cuda") -> None:
    torch.manual_seed(0)
    model = make_model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    loader: baton.DataLoader[tuple[torch.Tensor, int]] = baton.DataLoader(
        Shapes(4096), 64, shuffle=True, num_workers=2, persistent_workers=True, device=device
    )
    for epoch in range(3):
        right = torch.zeros((), device=device)
        for images, labels in loader:
            logits = model(images)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
            right += (logits.argmax(dim=1) == labels).sum()
        print(f"epoch {epoch}: {right.item() / len(loader.dataset):.0%} right")
    print(loader.stats())


if __name__ == "__main__":
    main(*sys.argv[1:])
