"""One event loop reads the frames of several camera processes, each through its own queue."""

import asyncio
import multiprocessing

import numpy as np

import baton

FRAMES = 50


def capture(brightness: int, queue: baton.Queue) -> None:
    for _ in range(FRAMES):
        queue.put(np.full((480, 640), brightness, np.uint8))
    queue.put(None)


async def mean_brightness(queue: baton.Queue) -> float:
    total = 0.0
    while (frame := await queue.get_async()) is not None:
        total += float(frame.mean())
    return total / FRAMES


async def main() -> None:
    queues = [baton.Queue(maxsize=4, device="cpu") for _ in range(3)]
    for number, queue in enumerate(queues):
        context = multiprocessing.get_context("spawn")
        context.Process(target=capture, args=(10 * number, queue), daemon=True).start()
    print(await asyncio.gather(*map(mean_brightness, queues)))


if __name__ == "__main__":
    asyncio.run(main())
