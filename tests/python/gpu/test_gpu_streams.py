"""Programs that are right by their framework's rules for streams, graphs and faults."""

import concurrent.futures
import contextlib
import os
import random
import signal
import threading

import pytest
from kits import Kit

import baton

pytestmark = pytest.mark.gpu

ELEMENTS = 1 << 16
TORCH = Kit("torch")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class Streams:
    """Works on a random one of a few streams, behind a random stall."""

    def __init__(self, kit, seed):
        self.kit = kit
        self.random = random.Random(seed)
        cuda = kit.module.cuda
        if kit.name == "torch":
            self.all = [cuda.default_stream(), cuda.Stream(), cuda.Stream()]
        else:
            self.all = [cuda.Stream.null, cuda.Stream(), cuda.Stream(non_blocking=True)]

    @contextlib.contextmanager
    def any(self, after=None):
        stream = self.random.choice(self.all)
        with self.kit.module.cuda.stream(stream) if self.kit.name == "torch" else stream:
            if after is not None:
                record = after.record_event if self.kit.name == "torch" else after.record
                stream.wait_event(record())
            self.kit.stall(self.random.choice([0, 0, 0.3, 3]))
            yield stream

    def filled(self, value):
        where = {"device": "cuda"} if self.kit.name == "torch" else {}
        return self.kit.module.full((ELEMENTS,), value, dtype=self.kit.module.int32, **where)

    def send(self, value, how):
        """Makes an array on one stream, sends it from another, and frees it at once."""
        with self.any() as made_on:
            array = self.filled(value)
        with self.any(after=made_on):
            sent = how(array)
        del array
        with self.kit.module.cuda.stream(made_on) if self.kit.name == "torch" else made_on:
            self.filled(-1)
        return sent

    def read(self, take):
        """The ends of an array that is taken on one stream, maybe read on another, and freed."""
        with self.any() as taken_on:
            array = take()
            self.kit.stall(self.random.choice([0, 1]))
            if self.kit.name != "torch":
                return array[:: ELEMENTS - 1] + 0
        with self.any(after=taken_on) as read_on:
            array.record_stream(read_on)
            return array[:: ELEMENTS - 1] + 0

    def finish(self):
        for stream in self.all:
            stream.synchronize()


def put_in_turn(kit, line, count):
    streams = Streams(kit, 1)
    for number in range(count):
        if number % 3:
            streams.send(number, line.put)
            continue
        with streams.any(), line.reserve(ELEMENTS, kit.module.int32) as out:
            out[...] = number
    line.put(None)


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_a_queue_is_right_under_random_streams_stalls_and_early_frees(framework, spawn):
    pytest.importorskip(framework)
    streams, count, seen = Streams(Kit(framework), 2), 200, []
    with baton.Queue(3, 4 * ELEMENTS) as line:
        spawn(put_in_turn, streams.kit, line, count)
        for number in range(count):
            if number % 4:
                seen.append(streams.read(lambda: line.get(timeout=60)))
                continue
            with streams.any(), line.borrow(timeout=60) as item:
                streams.kit.stall(1)
                seen.append(item[:: ELEMENTS - 1] + 0)
        assert line.get(timeout=10) is None
    streams.finish()
    assert [ends.tolist() for ends in seen] == [[number] * 2 for number in range(count)]


def doubled(kit, x, in_place):
    kit.stall(0.3)
    if in_place:
        x *= 2
    return x if in_place else x * 2


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_a_pool_is_right_under_random_streams_stalls_and_early_frees(framework):
    pytest.importorskip(framework)
    streams, seen = Streams(Kit(framework), 3), []
    kit = streams.kit
    # Bursts overflow so few slots, into the backlog and into stashes.
    with baton.Pool(2, 64 << 20) as pool:
        while len(seen) < 200:
            numbers = range(len(seen), len(seen) + streams.random.choice([1, 4, 30]))
            futures = [
                streams.send(n, lambda x, n=n: pool.submit(doubled, kit, x, n % 2)) for n in numbers
            ]
            if len(seen) % 2:
                concurrent.futures.wait(futures)
            for future in futures:
                if framework == "torch" and len(seen) % 3 == 0:
                    with streams.any():
                        future.exception()
                seen.append(streams.read(future.result))
    streams.finish()
    assert [ends.tolist() for ends in seen] == [[2 * number] * 2 for number in range(len(seen))]


def test_jobs_and_results_wait_on_the_host_when_the_gpu_is_full(torch, monkeypatch):
    def region_on_a_full_gpu(nbytes, device, make=baton._core.Region):
        if device >= 0:
            raise baton.OutOfMemory
        return make(nbytes, device)

    monkeypatch.setattr(baton._core, "Region", region_on_a_full_gpu)
    with baton.Pool(1, 64 << 20) as pool:
        futures = [pool.submit(abs, TORCH.array([-number] * 4)[::2]) for number in range(40)]
    results = [future.result() for future in futures]
    assert [(each.is_cuda, each.tolist()) for each in results] == [
        (True, [n] * 2) for n in range(40)
    ]


def put_and_die(line):
    for value in range(3):
        line.put(TORCH.array([value]))
        if value == 0:
            TORCH.module.cuda.synchronize()
            with TORCH.new_stream():
                TORCH.stall(5000)
                line.put(TORCH.module.empty(1, device="cuda"))
    TORCH.module.cuda.default_stream().synchronize()
    os.kill(os.getpid(), signal.SIGKILL)


def test_an_item_that_dies_with_its_putter_is_reported_in_its_turn(torch, spawn):
    with baton.Queue(8, 64) as line:
        spawn(put_and_die, line).join()
        line.put(None)
        assert line.get(timeout=10).item() == 0
        with pytest.raises(baton.ItemLost, match="died"):
            line.get(timeout=10)
        assert [line.get(timeout=10).item() for _ in range(2)] == [1, 2]
        assert line.get(timeout=10) is None


def test_a_graph_is_captured_while_other_threads_get_items_and_results(torch):
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    closing = baton.Queue(1, 64)
    closing.put(x)
    with (
        baton.Queue(4, 32 << 20) as line,
        baton.Pool(1, 64 << 20) as pool,
        concurrent.futures.ThreadPoolExecutor() as threads,
    ):
        pool.submit(doubled, TORCH, x, False).result()
        futures = [pool.submit(doubled, TORCH, x * number, False) for number in range(100)]
        line.put(torch.ones(7 << 20, device="cuda"))
        capturing = threading.Event()
        got = threads.submit(lambda: capturing.wait() and line.get(timeout=10))
        with torch.cuda.graph(graph):
            y = x + 1
            capturing.set()
            concurrent.futures.wait([got, *futures])
            closing.close()
        graph.replay()
        assert y.tolist() == [2] * 4 and got.result().sum() == 7 << 20
        assert [future.result()[0].item() for future in futures] == list(range(0, 200, 2))


def test_calls_that_cannot_work_during_a_capture_raise_and_lose_nothing(torch, name):
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with (
        baton.Queue(2, 64) as line,
        baton.Pool(1, 64) as pool,
        baton.Producer(name, slots=2, slot_bytes=64, drain_timeout=0, results=False) as producer,
    ):
        line.put(x)
        future = pool.submit(abs, x)
        concurrent.futures.wait([future])
        slot, dropped = producer.acquire(), producer.acquire()
        with torch.cuda.graph(graph):
            y = x + 1
            calls = [line.get, lambda: line.put(x), lambda: pool.submit(abs, x), future.result]
            for call in [*calls, slot.submit]:
                with pytest.raises(baton.Misuse, match="captured"):
                    call()
            dropped.release()
        graph.replay()
        slot.submit()
        baton.Consumer(name).receive(5).complete()
        line.put(y)
        assert [line.get(timeout=5).tolist() for _ in range(2)] == [[1] * 4, [2] * 4]
        assert future.result().tolist() == [1] * 4
        assert len([producer.acquire(5) for _ in range(2)]) == 2


def test_a_blocking_stream_is_captured_while_another_thread_hands_on_leases(name):
    cupy = pytest.importorskip("cupy")
    x, stream = cupy.zeros(4), cupy.cuda.Stream()
    x += 1
    with (
        baton.Producer(name, slot_bytes=64) as producer,
        baton.Consumer(name) as consumer,
        concurrent.futures.ThreadPoolExecutor() as threads,
    ):

        def cycle():
            producer.acquire().submit()
            consumer.receive(5).complete()
            return producer.collect(5).outcome

        with stream:
            stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
            x += 1
            outcome = threads.submit(cycle).result()
            stream.end_capture().launch()
            assert (outcome, x.tolist()) == ("done", [2] * 4)


def out_of_range(x):
    return x[TORCH.array([99])]


def test_a_device_assertion_is_named_in_the_error(torch):
    with baton.Pool(1, 64) as pool:
        error = pool.submit(out_of_range, torch.ones(2, device="cuda")).exception(60)
        assert isinstance(error, baton.WorkerLost) and "device-side assert" in str(error)


def test_cuda_means_the_current_device(torch, monkeypatch):
    torch.cuda.init()
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 99)
    with pytest.raises(baton.NoDevice, match="no GPU 99"):
        baton.Queue()
