"""Times a ticket that is sent through a pipe beside a tensor through torch.multiprocessing.

The receiver adds each tensor to a total, which is checked at the end. Prints tensors/s as JSON.
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.multiprocessing

import baton

CONTEXT = torch.multiprocessing.get_context("spawn")
LAP = 128
LENGTHS = 50_000, 2_000_000


def receive(pipe: Any, queue: Any, device: str) -> None:
    for length in LENGTHS:
        for take in lambda: baton.redeem(pipe.recv()), queue.get:
            total = torch.zeros(length, device=device)
            while pipe.recv():
                for _ in range(LAP):
                    total.add_(take())
                pipe.send(total.min().item())


def measure(send: Callable[[], object], pipe: Any, seconds: float) -> float:
    """The first lap is not timed."""
    laps, start = 0, 0.0
    while laps < 3 or time.perf_counter() - start < seconds:
        pipe.send(True)
        for _ in range(LAP):
            send()
        laps += 1
        assert pipe.recv() == laps * LAP, "a tensor arrived wrong"
        start = start or time.perf_counter()
    pipe.send(False)
    return (laps - 1) * LAP / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="length of each run")
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    pipe, far_end = CONTEXT.Pipe()
    queue = CONTEXT.Queue()
    CONTEXT.Process(target=receive, args=(far_end, queue, given.device), daemon=True).start()
    far_end.close()

    def compare(item: torch.Tensor) -> dict[str, float]:
        return {
            "bytes": item.nbytes,
            "ticket": measure(lambda: pipe.send(store.put(item)), pipe, given.seconds),
            "torch": measure(lambda: queue.put(item), pipe, given.seconds),
        }

    with baton.Store(given.device) as store:
        print(json.dumps([compare(torch.ones(n, device=given.device)) for n in LENGTHS]))


if __name__ == "__main__":
    main()
