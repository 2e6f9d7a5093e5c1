"""Times the Python interfaces beside torch.multiprocessing, and prints jobs/s as JSON.

In every row a job is the same: the producer adds 1 to an array, a second process adds B to it, and
the producer learns that it has. The totals are checked at the end.
"""

import argparse
import json
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import torch.multiprocessing

import baton

CONTEXT = torch.multiprocessing.get_context("spawn")
B = 2


class Load(NamedTuple):
    label: str
    elements: int
    in_flight: int

    def zeros(self) -> list[torch.Tensor]:
        return [torch.zeros(self.elements, device="cuda") for _ in range(self.in_flight)]


LOADS = [
    Load("4 KiB", 1021, 64),
    Load("50,000 floats", 50_000, 64),
    Load("6.2 MB", 1_555_200, 64),
    Load("256 MiB", 1 << 26, 8),
    Load("1 GiB", 268_435_459, 4),
]


@cache
def addend(elements: int) -> torch.Tensor:
    return torch.full((elements,), float(B), device="cuda")


def add_b(array: torch.Tensor) -> torch.Tensor:
    return array.add_(addend(array.shape[-1]))


class Meter:
    """Counts jobs, and times those after a warm-up."""

    def __init__(self, load: Load, seconds: float) -> None:
        self.jobs = 0
        self.rate = 0.0
        self._warm_up = 3 * load.in_flight
        self._seconds = seconds
        self._start: tuple[float, int] | None = None

    def goes_on(self, jobs: int = 1) -> bool:
        """Call for jobs that have come back."""
        self.jobs += jobs
        if self.jobs >= self._warm_up and not self.rate:
            now = time.perf_counter()
            self._start = self._start or (now, self.jobs)
            if now - self._start[0] >= self._seconds:
                self.rate = (self.jobs - self._start[1]) / (now - self._start[0])
        return not self.rate

    def check(self, arrays: list[torch.Tensor]) -> float:
        """Each job has added 1 + B to one of the arrays."""
        for end in (0, -1):
            total = sum(float(array[..., end].sum()) for array in arrays)
            assert total == (1 + B) * self.jobs, (total, self.jobs)
        return self.rate


class Peer:
    """The second process, which runs one server function after another."""

    def __init__(self) -> None:
        self.orders, self.there, self.back = (CONTEXT.Queue() for _ in range(3))
        self.process = CONTEXT.Process(
            target=obey, args=(self.orders, self.there, self.back), daemon=True
        )
        self.process.start()

    def start(self, server: Callable[..., None], *arguments: object) -> None:
        self.orders.put((server, arguments))


def obey(orders: Any, there: Any, back: Any) -> None:
    while True:
        server, arguments = orders.get()
        server(*(arguments or (there, back)))
        del arguments


def circulate(
    load: Load, meter: Meter, send: Callable[[Any], object], take: Callable[[], Any]
) -> float:
    """Keeps the load's arrays going round through `send` and `take`."""
    for array in load.zeros():
        send(array.add_(1))
    finished: list[torch.Tensor] = []
    while len(finished) < load.in_flight:
        array = take()
        if meter.goes_on():
            send(array.add_(1))
        else:
            finished.append(array[[0, -1]])
    return meter.check(finished)


def serve_torch_sending(there: Any, back: Any) -> None:
    while (array := there.get()) is not None:
        add_b(array)
        torch.cuda.current_stream().synchronize()
        del array
        back.put(True)


def torch_sending(peer: Peer, load: Load, meter: Meter) -> float:
    """PyTorch cannot send a received tensor back, so only word of it returns."""
    peer.start(serve_torch_sending)
    sent: deque[torch.Tensor] = deque()

    def send(array: torch.Tensor) -> None:
        sent.append(array)
        peer.there.put(array)

    rate = circulate(load, meter, send, lambda: peer.back.get() and sent.popleft())
    peer.there.put(None)
    return rate


def serve_torch_ring(arrays: Any, ready: Any, done: Any, pipe: Any) -> None:
    while message := pipe.recv_bytes():
        slot = message[0]
        ready[slot].wait()
        add_b(arrays[slot])
        done[slot].record()
        pipe.send_bytes(message)


def torch_ring(peer: Peer, load: Load, meter: Meter) -> float:
    """The tensors are shared once; then only indices travel, with an IPC event each way."""
    arrays = load.zeros()
    ready, done = ([torch.cuda.Event(interprocess=True) for _ in arrays] for _ in range(2))
    for event in ready + done:
        event.record()
    pipe, far_end = CONTEXT.Pipe()
    peer.start(serve_torch_ring, arrays, ready, done, far_end)

    def send(slot: int) -> None:
        arrays[slot].add_(1)
        ready[slot].record()
        pipe.send_bytes(bytes([slot]))

    for slot in range(load.in_flight):
        send(slot)
    in_flight = load.in_flight
    while in_flight:
        slot = pipe.recv_bytes()[0]
        done[slot].synchronize()
        if meter.goes_on():
            send(slot)
        else:
            in_flight -= 1
    pipe.send_bytes(b"")
    return meter.check(arrays)


def serve_batches(name: str) -> None:
    with baton.Consumer(name) as consumer, suppress(baton.Closed):
        while True:
            with consumer.receive_batch() as jobs:
                for_each_run(jobs, add_b)


def for_each_run(batch: baton.Batch[Any], change: Callable[[torch.Tensor], object]) -> None:
    for run in batch.runs():
        rows = run.torch()
        # PyTorch's broadcasting add is slower than its plain one, which shows once rows are large.
        for part in rows if run.nbytes >= len(rows) << 24 else (rows,):
            change(part)


def serve_singles(name: str) -> None:
    with baton.Consumer(name) as consumer:
        for job in consumer:
            with job:
                add_b(job.torch())


def leases(peer: Peer, load: Load, meter: Meter, batched: bool, backend: Any = None) -> float:
    name = f"bench-python-{time.time_ns()}"
    nbytes = 4 * load.elements
    with baton.Producer(name, slots=load.in_flight, slot_bytes=nbytes, backend=backend) as producer:
        peer.start(serve_batches if batched else serve_singles, name)
        with producer.acquire_batch() as slots:
            slots.describe("float32", (load.elements,))
            for_each_run(slots, lambda run: run.fill_(1))
        while batched and not meter.rate:
            results = producer.collect_batch()
            meter.goes_on(len(results))
            for_each_run(results, lambda run: run.add_(1))
            results.submit()
        while not meter.rate:
            result = producer.collect()
            meter.goes_on()
            result.torch().add_(1)
            result.submit()
        meter.goes_on(load.in_flight)
        return meter.check([producer.collect().torch() for _ in range(load.in_flight)])


def serve_queue(there: baton.Queue, back: baton.Queue) -> None:
    with there, back:
        while (array := there.get()) is not None:
            add_b(array)
            back.put(array)


def end_server(there: baton.Queue) -> None:
    there.put(None)
    while not there.empty():
        time.sleep(0.01)


def queues(peer: Peer, load: Load, meter: Meter) -> float:
    with baton.Queue(load.in_flight) as there, baton.Queue(load.in_flight) as back:
        peer.start(serve_queue, there, back)
        rate = circulate(load, meter, there.put, back.get)
        end_server(there)
        return rate


def serve_in_place(there: baton.Queue, back: baton.Queue) -> None:
    with there, back:
        while True:
            with there.borrow() as array:
                if array is None:
                    return
                with back.reserve(array.shape, array.dtype) as out:
                    torch.add(array, addend(len(array)), out=out)


def queues_in_place(peer: Peer, load: Load, meter: Meter) -> float:
    """Each add reads one queue's memory and writes the other's, so nothing is copied."""
    with baton.Queue(load.in_flight) as there, baton.Queue(load.in_flight) as back:
        peer.start(serve_in_place, there, back)
        for array in load.zeros():
            there.put(array.add_(1))
        finished: list[torch.Tensor] = []
        while len(finished) < load.in_flight:
            with back.borrow() as array:
                if meter.goes_on():
                    with there.reserve(array.shape, array.dtype) as out:
                        torch.add(array, 1, out=out)
                else:
                    finished.append(array[[0, -1]])
        end_server(there)
        return meter.check(finished)


def pool(_: Peer, load: Load, meter: Meter) -> float:
    futures: deque[Any] = deque()
    with baton.Pool(1, max_pending=load.in_flight) as workers:
        return circulate(
            load,
            meter,
            lambda array: futures.append(workers.submit(add_b, array)),
            lambda: futures.popleft().result(),
        )


WAYS: dict[str, Callable[[Peer, Load, Meter], float]] = {
    "PyTorch ring": torch_ring,
    "batch calls": partial(leases, batched=True),
    "single calls": partial(leases, batched=False),
    "batch calls, cuda-vmm": partial(leases, batched=True, backend="cuda-vmm"),
    "single calls, cuda-vmm": partial(leases, batched=False, backend="cuda-vmm"),
    "PyTorch sending": torch_sending,
    "`Queue`": queues,
    "`reserve` and `borrow`": queues_in_place,
    "`Pool`": pool,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="length of each run")
    parser.add_argument("--quick", action="store_true", help="only the size that has targets")
    arguments = parser.parse_args()
    peer = Peer()
    results = []
    for load in LOADS[1:2] if arguments.quick else LOADS:
        rates = {way: run(peer, load, Meter(load, arguments.seconds)) for way, run in WAYS.items()}
        results.append(load._asdict() | {"rates": rates})
    print(json.dumps(results))


if __name__ == "__main__":
    main()
