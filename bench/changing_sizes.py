"""Times tensors of changing size through a default Queue and through torch.multiprocessing.

The same tensors go one way through each, in laps. The receiver adds every one to a total, which is
checked at the end. Prints items/s as JSON, each the median of runs that take turns.
"""

import argparse
import json
import random
import statistics
import time
from typing import Any

import torch
import torch.multiprocessing

import baton

CONTEXT = torch.multiprocessing.get_context("spawn")
LAP = 256
RUNS = 3
LEAST, MOST = (1 << 10) // 4, (8 << 20) // 4
"""The range of lengths, in floats."""


def make_items(device: str) -> list[torch.Tensor]:
    draw = random.Random(1)
    lengths = (round(LEAST * (MOST / LEAST) ** draw.random()) for _ in range(LAP))
    return [torch.full((length,), 1.0 + n % 7, device=device) for n, length in enumerate(lengths)]


def receive(queues: list[Any], pipe: Any, device: str) -> None:
    """Answers each lap once its work has finished, and each run with whether it was right."""
    total = torch.zeros(MOST, device=device)
    items = make_items(device)
    parts = [total[: len(item)] for item in items]
    for part, item in zip(parts, items, strict=True):
        part.add_(item)
    one_lap = total.clone()
    for queue in queues * RUNS:
        total.zero_()
        laps = 0
        while pipe.recv():
            for part in parts:
                part.add_(queue.get())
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
        runs = [
            {way: measure(queue, pipe, items, given.seconds) for way, queue in queues.items()}
            for _ in range(RUNS)
        ]
        receiver.join()
    print(json.dumps({way: statistics.median(run[way] for run in runs) for way in queues}))


if __name__ == "__main__":
    main()
