"""Times baton.Server beside a batching server on Unix sockets, with the same model.

Each client sends an image of bytes, awaits its 1,000 scores, and sends the next. The clients are
tasks, spread over a few processes that have no CUDA context. Prints JSON.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import selectors
import socket
import statistics
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor, wait
from functools import partial
from typing import Any

import numpy as np

import baton

IMAGE = 3, 224, 224
IMAGE_BYTES = 3 * 224 * 224
SCORES = 1000
MAX_BATCH = 64
Model = Callable[[Any], Any]


def make_model(device: str) -> Model:
    """ResNet-18 on a GPU. On the CPU that would hide both servers, so there it is trivial."""
    import torch

    if device == "cpu":
        return lambda images: images.flatten(1)[:, :SCORES].float()
    from torchvision.models import resnet18

    network = resnet18().eval().to(device, torch.float16, memory_format=torch.channels_last)

    def model(images: Any) -> Any:
        return network(images.to(torch.float16, memory_format=torch.channels_last) / 255).float()

    with torch.no_grad():
        for size in range(1, MAX_BATCH + 1):
            model(torch.zeros(size, *IMAGE, dtype=torch.uint8, device=device))
    return model


def serve_sockets(listener: socket.socket, model: Model, device: str, goes_on: Any) -> None:
    """Reads the waiting requests straight into one pinned batch, with no copy and no pickle."""
    import torch

    batch = torch.empty(MAX_BATCH, *IMAGE, dtype=torch.uint8, pin_memory=device != "cpu")
    rows = batch.numpy().reshape(MAX_BATCH, -1)
    with selectors.EpollSelector() as selector, torch.no_grad():
        selector.register(listener, selectors.EVENT_READ)
        while goes_on():
            callers: list[Any] = []
            # Epoll moves what it reports to the back, so every client gets its turn.
            for key, _ in selector.select(0.05):
                if key.fileobj is listener:
                    selector.register(listener.accept()[0], selectors.EVENT_READ)
                    continue
                caller: Any = key.fileobj
                if caller.recv_into(rows[len(callers)], IMAGE_BYTES, socket.MSG_WAITALL):
                    callers.append(caller)
                else:
                    selector.unregister(caller)
                    caller.close()
                if len(callers) == MAX_BATCH:
                    reply(callers, model(batch.to(device, non_blocking=True)))
            if callers:
                reply(callers, model(batch[: len(callers)].to(device, non_blocking=True)))


def reply(callers: list[socket.socket], scores: Any) -> None:
    for caller, row in zip(callers, scores.cpu().numpy(), strict=True):
        caller.sendall(row)
    callers.clear()


def socket_caller(name: str) -> Callable[[Any], Awaitable[Any]]:
    connection = socket.socket(socket.AF_UNIX)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * IMAGE_BYTES)
    connection.connect(f"\0{name}")
    connection.setblocking(False)

    async def call(image: Any) -> Any:
        loop, scores = asyncio.get_running_loop(), np.empty(SCORES, np.float32)
        await loop.sock_sendall(connection, image.reshape(-1).data)
        assert await loop.sock_recv_into(connection, scores.data) == scores.nbytes
        return scores

    return call


def run_clients(way: str, name: str, clients: int, start: float, end: float) -> list[float]:
    """Returns the latency of each call that ended between `start` and `end`."""
    image, latencies = np.ones(IMAGE, np.uint8), []
    client = baton.Client(name)

    async def call_in_turn() -> None:
        call = client.call_async if way == "baton" else socket_caller(name)
        while (began := time.monotonic()) < end:
            assert (await call(image)).shape == (SCORES,)
            if start <= (now := time.monotonic()) < end:
                latencies.append(now - began)

    async def main() -> None:
        await asyncio.gather(*(call_in_turn() for _ in range(clients)))

    with client:
        asyncio.run(main())
    return latencies


def measure(way: str, clients: int, model: Model, pool: Any, given: Any) -> dict[str, float]:
    name = f"bench-{os.getpid()}"

    def load() -> list[Any]:
        start = time.monotonic() + 1
        share = partial(pool.submit, run_clients, way, name, clients // given.processes)
        return [share(start, start + given.seconds) for _ in range(given.processes)]

    if way == "baton":
        with baton.Server(name, model, max_batch=MAX_BATCH, device=given.device) as server:
            futures = load()
            threading.Thread(target=lambda: (wait(futures), server.stop())).start()  # type: ignore[func-returns-value]
            server.serve_forever()
    else:
        with socket.create_server(f"\0{name}", family=socket.AF_UNIX, backlog=clients) as listener:
            futures = load()
            serve_sockets(listener, model, given.device, lambda: not all(f.done() for f in futures))
    latencies = [latency for future in futures for latency in future.result()]
    p99 = statistics.quantiles(latencies, n=100)[-1]
    return {"rate": len(latencies) / given.seconds, "p99_ms": 1000 * p99}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="length of each run")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--processes", type=int, default=8, help="how many hold the clients")
    given = parser.parse_args()
    with ProcessPoolExecutor(given.processes, multiprocessing.get_context("fork")) as pool:
        pool.submit(int).result()  # They are forked now, before CUDA starts.
        model = make_model(given.device)
        results = [
            {"clients": count}
            | {way: measure(way, count, model, pool, given) for way in ("sockets", "baton")}
            for count in (64, 512)
        ]
    print(json.dumps(results))


if __name__ == "__main__":
    main()
