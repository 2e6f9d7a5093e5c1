"""Loader processes make batches on the GPU and feed a training loop."""

import multiprocessing
from collections.abc import Iterable

import torch

import baton

LOADERS = 3
STEPS = 120
Batch = dict[str, torch.Tensor]


def make_batch(step: int) -> Batch:
    generator = torch.Generator("cuda").manual_seed(step)
    images = torch.randn(256, 784, device="cuda", generator=generator)
    return {"images": images, "labels": images[:, :10].argmax(dim=1)}


def load(rank: int, queue: baton.Queue) -> None:
    for step in range(rank, STEPS, LOADERS):
        queue.put(make_batch(step))


def train(batches: Iterable[Batch]) -> torch.nn.Module:
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(784, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)
    ).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["images"]), batch["labels"]).backward()
        optimizer.step()
    return model


def main() -> None:
    # A queue for each loader, read in turn, keeps the order of the batches fixed.
    queues = [baton.Queue(maxsize=4, slot_bytes=1 << 20) for _ in range(LOADERS)]
    for rank, queue in enumerate(queues):
        multiprocessing.get_context("spawn").Process(
            target=load, args=(rank, queue), daemon=True
        ).start()

    model = train(queues[step % LOADERS].get(timeout=60) for step in range(STEPS))

    torch.testing.assert_close(
        model.state_dict(), train(map(make_batch, range(STEPS))).state_dict()
    )
    print(f"trained for {STEPS} steps, the same as in one process")


if __name__ == "__main__":
    main()
