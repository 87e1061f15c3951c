"""Trains a small convolutional classifier through the SDK, on noisy drawings of four shapes."""

import numpy as np
import torch
from torch import nn

import assay

SIZE = 12
SHAPES = {
    "ring": ["#####", "#...#", "#...#", "#...#", "#####"],
    "plus": ["..#..", "..#..", "#####", "..#..", "..#.."],
    "cross": ["#...#", ".#.#.", "..#..", ".#.#.", "#...#"],
    "tee": ["#####", "..#..", "..#..", "..#..", "..#.."],
}


def drawings(count: int, seed: int) -> list[torch.Tensor]:
    """Images of [1, SIZE, SIZE], each with one shape somewhere in it, and their labels."""
    random = np.random.default_rng(seed)
    stamps = np.array([[[cell == "#" for cell in row] for row in shape] for shape in SHAPES.values()])
    images = random.random((count, 1, SIZE, SIZE), np.float32) - 0.5
    labels = random.integers(len(SHAPES), size=count)
    for image, label, (top, left) in zip(images, labels, random.integers(SIZE - 4, size=(count, 2)), strict=True):
        image[0, top : top + 5, left : left + 5] += stamps[label]
    return [torch.from_numpy(images), torch.from_numpy(labels)]


def classifier() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 16, 3, padding=1),
        nn.GroupNorm(4, 16),
        nn.ReLU(),
        nn.MaxPool2d(6),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(16, len(SHAPES)),
    )


def loss(module: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(module(images), labels)


def main() -> None:
    with assay.ExactInit(seed=0):
        module = classifier()
    training = assay.Training(lanes=2, rounds=6, steps=40, batch_size=32, learning_rate=1e-2)
    run = assay.compile_module(module, loss, drawings(4096, seed=0), training).run()

    images, labels = drawings(1000, seed=1)
    accuracy = (run.module(images).argmax(1) == labels).float().mean()
    print(f"loss {run.losses[0]:.3f} to {run.losses[-1]:.3f}, held-out accuracy {accuracy:.1%}")
    print(f"model root {run.model_root}")


if __name__ == "__main__":
    main()
