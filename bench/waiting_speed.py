"""Times awaited `Queue.get` beside the blocking one, and a thread that idles in epoll.

Prints JSON.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import selectors
import socket
import time
from typing import Any

import torch

import baton

CONTEXT = multiprocessing.get_context("spawn")
CHANNELS = 16
LAP = 2000


def send_laps(queue: baton.Queue, pipe: Any, device: str) -> None:
    item = torch.ones(50_000, device=device)
    while pipe.recv():
        for _ in range(LAP):
            queue.put(item)


def get_rates(device: str, laps: int) -> dict[str, float]:
    """Returns items a second. The two ways take turns."""

    async def awaited() -> None:
        for _ in range(LAP):
            await queue.get_async()

    async def blocking() -> None:
        for _ in range(LAP):
            queue.get()

    async def measure() -> None:
        for lap in range(laps + 1):
            for way in blocking, awaited:
                start = time.perf_counter()
                pipe.send(True)
                await way()
                seconds[way.__name__] += (time.perf_counter() - start) * (lap > 0)

    seconds = {"blocking": 0.0, "awaited": 0.0}
    pipe, far_end = CONTEXT.Pipe()
    with baton.Queue(64, device=device) as queue:
        sender = CONTEXT.Process(target=send_laps, args=(queue, far_end, device), daemon=True)
        sender.start()
        asyncio.run(measure())
        pipe.send(False)
        sender.join()
    return {way: laps * LAP / spent for way, spent in seconds.items()}


def own_channels(names: list[str], pipe: Any, device: str) -> None:
    producers = [baton.Producer(name, slots=2, slot_bytes=256, device=device) for name in names]
    for producer in producers:
        producer.acquire().submit()
    pipe.recv()


def idle_share(device: str, seconds: float) -> float:
    """Returns the share of a core that this whole process uses, once each channel has had a job."""
    names = [f"bench-{os.getpid()}-{number}" for number in range(CHANNELS)]
    pipe, far_end = CONTEXT.Pipe()
    owner = CONTEXT.Process(target=own_channels, args=(names, far_end, device), daemon=True)
    owner.start()
    consumers = [baton.Consumer(name, timeout=120) for name in names]
    with selectors.EpollSelector() as selector:
        sockets = socket.socketpair()
        selector.register(sockets[0], selectors.EVENT_READ)
        for consumer in consumers:
            selector.register(consumer, selectors.EVENT_READ, consumer)
        served = 0
        while served < CHANNELS:
            for key, _ in selector.select():
                key.data.receive(0).complete()
                served += 1
        start = time.process_time()
        assert not selector.select(seconds)
        used = time.process_time() - start
    pipe.send(None)
    owner.join()
    return used / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="length of each run")
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    idle = idle_share(given.device, 4 * given.seconds)
    print(json.dumps({"idle": idle, **get_rates(given.device, max(round(8 * given.seconds), 2))}))


if __name__ == "__main__":
    main()
