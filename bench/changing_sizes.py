"""Times tensors of changing size through a default Queue and through torch.multiprocessing.

The same tensors go one way through each, in laps. The receiver adds every one to a total, which is
checked at the end. Prints items/s as JSON.
"""

import argparse
import json
import random
import time
from typing import Any

import torch
import torch.multiprocessing

import baton

CONTEXT = torch.multiprocessing.get_context("spawn")
LAP = 256
LEAST, MOST = (1 << 10) // 4, (8 << 20) // 4
"""The range of lengths, in floats."""


def make_items(device: str) -> list[torch.Tensor]:
    draw = random.Random(1)
    lengths = (round(LEAST * (MOST / LEAST) ** draw.random()) for _ in range(LAP))
    return [torch.full((length,), 1.0 + n % 7, device=device) for n, length in enumerate(lengths)]


def add_to(total: torch.Tensor, item: torch.Tensor) -> None:
    total[: item.numel()].add_(item)


def receive(queues: list[Any], pipe: Any, device: str) -> None:
    """Answers each lap once its work has finished, and each queue with whether it was right."""
    one_lap = torch.zeros(MOST, device=device)
    for item in make_items(device):
        add_to(one_lap, item)
    for queue in queues:
        total = torch.zeros_like(one_lap)
        laps = 0
        while pipe.recv():
            for _ in range(LAP):
                add_to(total, queue.get())
            laps += 1
            pipe.send(total[0].item())
        pipe.send(torch.equal(total, one_lap * laps))


def measure(queue: Any, pipe: Any, items: list[torch.Tensor], seconds: float) -> float:
    def lap() -> None:
        pipe.send(True)
        for item in items:
            queue.put(item)
        pipe.recv()

    for _ in range(2):
        lap()
    start, laps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds or laps < 2:
        lap()
        laps += 1
    pipe.send(False)
    assert pipe.recv(), "an item arrived wrong"
    return laps * LAP / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="length of each run")
    parser.add_argument("--device", default="cuda", help="where the tensors are")
    given = parser.parse_args()
    pipe, far_end = CONTEXT.Pipe()
    with baton.Queue(device=given.device) as default:
        queues = {"Queue()": default, "torch": CONTEXT.Queue()}
        receiver = CONTEXT.Process(
            target=receive, args=(list(queues.values()), far_end, given.device), daemon=True
        )
        receiver.start()
        far_end.close()  # So that the receiver's death ends this process too.
        items = make_items(given.device)
        rates = {way: measure(queue, pipe, items, given.seconds) for way, queue in queues.items()}
        receiver.join()
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
