"""One consumer serves each life of a camera process that keeps being killed."""

import multiprocessing
import os
import signal
import threading

import baton

LIVES = 3


def camera(name: str, life: int) -> None:
    with baton.Producer(name, device="cpu") as producer:
        with producer.acquire() as slot:
            slot.tag = life
        producer.collect()
        if life < LIVES - 1:
            os.kill(os.getpid(), signal.SIGKILL)


def supervise(name: str) -> None:
    for life in range(LIVES):
        process = multiprocessing.get_context("spawn").Process(target=camera, args=(name, life))
        process.start()
        process.join()


if __name__ == "__main__":
    name = f"camera-{os.getpid()}"
    threading.Thread(target=supervise, args=(name,)).start()
    with baton.Consumer(name, reconnect=True) as consumer:
        for job in consumer:
            with job:
                frame = job.tag
            print(f"frame {frame} after {consumer.reconnects} restarts")
            if frame == LIVES - 1:
                break
