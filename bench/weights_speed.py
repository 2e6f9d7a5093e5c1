"""Times new weights on their way from a trainer to other processes' models, in milliseconds.

"Staged" shares staging tensors once, and calls `_foreach_copy_` on each side. "Bucket" fills one
flat buffer a tensor at a time, with a synchronize on each side. Prints JSON.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import nn

import baton

NAME = f"bench-weights-{os.getpid()}"
ROUNDS = 9
WARM_UP = 3
BUFFER_BYTES = 1 << 30
STREAMED_BYTES = 16 * 10**9


@dataclass(frozen=True)
class Setup:
    name: str
    device: str
    shrink: int
    """Divides every size, to try the script on a small machine."""

    def linear(self, inputs: int, outputs: int, device: str, bias: bool = False) -> Any:
        return nn.Linear(max(inputs // self.shrink, 1), outputs, bias, device, torch.bfloat16)

    def model(self, kind: str, device: str) -> Any:
        """A dense transformer of 1.5 billion parameters, or a mixture of 1,920 small experts."""

        def norm() -> Any:
            return nn.RMSNorm(1536, device=device, dtype=torch.bfloat16)

        def dense_layer() -> Any:
            attention = [self.linear(1536, width, device, True) for width in (1536, 256, 256)]
            shapes = (1536, 1536), (1536, 8960), (1536, 8960), (8960, 1536)
            rest = [self.linear(*shape, device) for shape in shapes]
            return nn.Sequential(*attention, *rest, norm(), norm())

        def expert() -> Any:
            return nn.Sequential(*(self.linear(512, 512, device) for _ in range(3)))

        if kind == "dense":
            parts = [
                self.linear(1536, 151_936, device),
                *(dense_layer() for _ in range(28)),
                norm(),
            ]
        else:
            layers = (nn.ModuleList(expert() for _ in range(64)) for _ in range(30))
            parts = [self.linear(512, 30_000, device), *layers]
        return nn.Sequential(*parts).requires_grad_(False)

    def streamed(self, count: int) -> dict[str, Any]:
        elements = STREAMED_BYTES // self.shrink // count // 256 * 128
        return {
            f"layers.{index}.weight": torch.ones(elements, dtype=torch.bfloat16, device=self.device)
            for index in range(count)
        }

    def finished_at(self) -> float:
        """Waits for the GPU, and reads a clock that all processes share."""
        if self.device != "cpu":
            torch.cuda.synchronize()
        return time.monotonic()


@contextmanager
def readers(
    count: int, read: Callable[..., None], *arguments: object
) -> Iterator[list[Connection]]:
    context = torch.multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(count)]
    crew = [context.Process(target=read, args=(*arguments, pipe[1]), daemon=True) for pipe in pipes]
    for process, (_, theirs) in zip(crew, pipes, strict=True):
        process.start()
        theirs.close()
    assert all(ours.recv() == "ready" for ours, _ in pipes)
    yield [ours for ours, _ in pipes]
    for process in crew:
        process.join()


def timed(
    setup: Setup, marked: Any, send: Callable[[], object], pipes: list[Connection]
) -> dict[str, float]:
    """The median times until `send` returns and until all readers have the version's mark."""
    sent, arrived = [], []
    for mark in range(WARM_UP + ROUNDS):
        marked.fill_(mark)
        time.sleep(0.1)
        start = setup.finished_at()
        send()
        sent.append(time.monotonic() - start)
        reports = [pipe.recv() for pipe in pipes]
        assert all(seen == mark for _, seen in reports)
        arrived.append(max((moment for moment, _ in reports), default=setup.finished_at()) - start)
    return {
        "publish": 1e3 * statistics.median(sent[WARM_UP:]),
        "all": 1e3 * statistics.median(arrived[WARM_UP:]),
    }


def follow(setup: Setup, marked: Any, receive: Callable[[], object], pipe: Connection) -> None:
    pipe.send("ready")
    for _ in range(WARM_UP + ROUNDS):
        receive()
        moment = setup.finished_at()
        time.sleep(0.02)  # Looking at the mark would take the GPU from the other readers.
        pipe.send((moment, marked.flatten()[-1].item()))


def flat_copy(setup: Setup, nbytes: int) -> float:
    source, target = (torch.ones(nbytes, dtype=torch.uint8, device=setup.device) for _ in range(2))
    return timed(setup, source[:1], lambda: target.copy_(source), [])["all"]


def read_bound(setup: Setup, kind: str, pipe: Connection) -> None:
    model = setup.model(kind, "meta")
    weights = baton.bind(setup.name, model)
    follow(setup, list(model.parameters())[-1], lambda: weights.refresh(None), pipe)


def read_staged(setup: Setup, kind: str, staging: list[Any], pipe: Connection) -> None:
    own = list(setup.model(kind, setup.device).parameters())
    follow(setup, own[-1], lambda: (pipe.recv(), torch._foreach_copy_(own, staging)), pipe)


def staging_for(tensors: list[Any]) -> list[Any]:
    """Views of one allocation, as sharing thousands would take as many descriptors on the host."""
    sizes = [-(-tensor.numel() // 128) * 128 for tensor in tensors]
    parts = tensors[0].new_empty(sum(sizes)).split(sizes)
    return [part[: each.numel()].view_as(each) for part, each in zip(parts, tensors, strict=True)]


def measure_publishing(setup: Setup, kind: str) -> dict[str, Any]:
    model = setup.model(kind, setup.device)
    own = list(model.parameters())
    nbytes = sum(tensor.nbytes for tensor in own)
    found: dict[str, Any] = {"tensors": len(own), "gigabytes": nbytes / 1e9}
    found["flat copy"] = flat_copy(setup, nbytes)
    staging = staging_for(own)
    with readers(1, read_staged, setup, kind, staging) as pipes:

        def stage() -> None:
            torch._foreach_copy_(staging, own)
            pipes[0].send(setup.finished_at())

        found["staged"] = timed(setup, own[-1], stage, pipes)["all"]
    for label, count in ("one reader", 1), ("eight readers", 8):
        with (
            baton.share(setup.name, model) as shared,
            readers(count, read_bound, setup, kind) as pipes,
        ):
            found[label] = timed(setup, own[-1], lambda: shared.publish(model), pipes)
            found[label]["memory"] = (baton.status(setup.name) or {})["memory"]["allocated"]
    return found


def read_stream(setup: Setup, count: int, pipe: Connection) -> None:
    own = setup.streamed(count)

    def receive() -> None:
        for name, tensor in baton.receive_weights(setup.name):
            own[name].copy_(tensor)

    follow(setup, list(own.values())[-1], receive, pipe)


def read_buckets(setup: Setup, count: int, bucket: Any, pipe: Connection) -> None:
    own = setup.streamed(count)

    def receive() -> None:
        while contents := pipe.recv():
            for name, start, end in contents:
                own[name].copy_(bucket[start:end])
            pipe.send(setup.finished_at())

    follow(setup, list(own.values())[-1], receive, pipe)


def send_buckets(setup: Setup, own: dict[str, Any], bucket: Any, pipe: Connection) -> None:
    contents: list[tuple[str, int, int]] = []

    def flush() -> None:
        setup.finished_at()
        pipe.send(contents)
        pipe.recv()
        contents.clear()

    for name, tensor in own.items():
        if contents and contents[-1][2] + tensor.numel() > bucket.numel():
            flush()
        start = contents[-1][2] if contents else 0
        contents.append((name, start, start + tensor.numel()))
        bucket[start : start + tensor.numel()].copy_(tensor)
    flush()
    pipe.send(None)


def measure_streaming(setup: Setup, count: int) -> dict[str, Any]:
    buffer_bytes = BUFFER_BYTES // setup.shrink
    found: dict[str, Any] = {"tensors": count, "gigabytes": STREAMED_BYTES / setup.shrink / 1e9}
    found["flat copy"] = flat_copy(setup, buffer_bytes) * STREAMED_BYTES / BUFFER_BYTES
    own = setup.streamed(count)
    last = list(own.values())[-1]
    bucket = last.new_empty(buffer_bytes // 2)
    with readers(1, read_buckets, setup, count, bucket) as pipes:
        times = timed(setup, last, lambda: send_buckets(setup, own, bucket, pipes[0]), pipes)
        found["bucket"] = times["all"]
    with readers(1, read_stream, setup, count) as pipes:

        def stream() -> None:
            baton.send_weights(setup.name, own.items(), buffer_bytes=buffer_bytes)

        found["baton"] = timed(setup, last, stream, pipes)["all"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["publish", "stream"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this")
    given = parser.parse_args()
    setup = Setup(NAME, given.device, given.shrink)
    if given.what == "publish":
        print(json.dumps([measure_publishing(setup, kind) for kind in ("dense", "experts")]))
    else:
        print(json.dumps([measure_streaming(setup, count) for count in (300, 19_000)]))


if __name__ == "__main__":
    main()
