"""Times baton.DataLoader beside PyTorch's at its best, delivering batches in order to a GPU.

PyTorch's loader is pinned and persistent, has the same workers, and uploads without blocking.
Prints JSON, with an object for each workload and number of workers.
"""

import argparse
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import loader_data
import torch
from loader_data import Workload

import baton

Batches = Iterator[list[torch.Tensor]]
Step = Callable[[list[torch.Tensor]], None]
WORKLOADS = (
    "float_images",
    "byte_images",
    "tokens",
    "padded_text",
    "jpegs",
    "large_jpegs",
    "few_bytes",
)


def open_batches(way: str, work: Workload, workers: int, device: str) -> Batches:
    options: dict[str, Any] = {
        "collate_fn": work.collate_fn,
        "num_workers": workers,
        "persistent_workers": True,
    }
    if way == "baton":
        return iter(baton.DataLoader(work.dataset, work.batch_size, device=device, **options))
    kind: Any = torch.utils.data.DataLoader if way == "torch" else baton.DataLoader
    loader = kind(work.dataset, work.batch_size, pin_memory=device != "cpu", **options)
    return ([tensor.to(device, non_blocking=True) for tensor in batch] for batch in loader)


def rate(batches: Batches, workers: int, seconds: float, step: Step = lambda _: None) -> float:
    """Returns batches a second, in whole rounds of the workers, once the prefetched are used up."""

    def take_a_round() -> torch.Tensor:
        for batch in itertools.islice(batches, workers):
            step(batch)
        return batch[-1]

    for _ in range(3):
        indices = take_a_round()
    first, start, count = int(indices[0]), time.perf_counter(), 0
    while time.perf_counter() - start < seconds or count < 3 * workers:
        indices = take_a_round()
        count += workers
    last = int(indices[0])  # This waits for the GPU.
    elapsed = time.perf_counter() - start
    in_order = last - first == count * len(indices)
    assert in_order or isinstance(batches, itertools.repeat), "the batches are out of order"
    return count / elapsed


def first_batch_ms(way: str, work: Workload, workers: int, device: str) -> float:
    start = time.perf_counter()
    batches = open_batches(way, work, workers, device)
    assert int(next(batches)[-1][0]) == 0
    return 1000 * (time.perf_counter() - start)


def resnet_step() -> Step:
    from torchvision.models import resnet50

    model = resnet50().cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step(batch: list[torch.Tensor]) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(batch[0].contiguous(memory_format=torch.channels_last))
            loss = torch.nn.functional.cross_entropy(logits, batch[1] % 1000)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def measure(name: str, given: argparse.Namespace) -> Iterator[dict[str, Any]]:
    work = getattr(loader_data, name if name in WORKLOADS else "float_images")()
    timed = partial(rate, seconds=given.seconds)
    if name == "resnet":
        work = work._replace(batch_size=256)
        timed = partial(timed, step=resnet_step())
        ready = next(open_batches("torch", work, 1, given.device))
    for workers in given.workers:
        if name == "first_batch":
            laps = [
                [first_batch_ms(way, work, workers, given.device) for way in given.ways]
                for _ in range(3)
            ]
            found = list(map(statistics.median, zip(*laps, strict=True)))
        else:
            opened = partial(open_batches, work=work, workers=workers, device=given.device)
            found = [timed(opened(way), workers) for way in given.ways]
        row = {"name": name, "workers": workers, **dict(zip(given.ways, found, strict=True))}
        if name == "resnet":
            row["limit"] = timed(itertools.repeat(ready), 2)
        elif name.endswith("jpegs"):
            unsent = work._replace(collate_fn=loader_data.indices_only)
            row["limit"] = timed(open_batches("baton", unsent, workers, given.device), workers)
        yield row


def main() -> None:
    names = [*WORKLOADS, "first_batch", "resnet"]
    ways = ["torch", "baton", "baton_pinned"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="length of each run")
    parser.add_argument("--device", default="cuda", help="where the batches go")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--ways", nargs="+", choices=ways, default=ways)
    parser.add_argument("--workers", nargs="+", type=int, default=[2, 8])
    given = parser.parse_args()
    torch.manual_seed(0)
    torch.zeros(1, device=given.device)
    results = []
    for name in given.only:
        for found in measure(name, given):
            print(found, file=sys.stderr, flush=True)
            results.append(found)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
