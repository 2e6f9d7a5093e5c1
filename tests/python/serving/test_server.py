"""Each caller gets what the function would give for its request alone, through any death."""

import asyncio
import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
import torch
from waiting import wait_for

import baton

Pair = namedtuple("Pair", "left right")


@contextmanager
def serving(name, function, device="cpu", **options):
    """Gives a client of a server that runs in a thread."""
    with baton.Server(name, function, device=device, **options) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        try:
            with baton.Client(name) as client:
                yield client
        finally:
            server.stop()
            thread.join()


def call_together(client, requests):
    async def main():
        calls = (client.call_async(request, 60) for request in requests)
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(main())


def test_requests_of_many_shapes_get_their_own_rows(name, device):
    sizes = []

    def function(batch):
        assert batch.is_cuda == (device != "host")
        assert not torch.is_grad_enabled()
        sizes.append(len(batch))
        return batch.cumsum(-1)

    draw = np.random.default_rng(0)
    shapes = [(3,), (2, 5), (0,), (70_000,)]
    requests = [draw.integers(9, size=shapes[draw.integers(4)]) for _ in range(200)]
    with serving(name, function, device, max_batch=16, max_delay=0.05) as client:
        replies = call_together(client, requests)
    for request, reply in zip(requests, replies, strict=True):
        assert type(reply) is np.ndarray
        np.testing.assert_array_equal(reply, request.cumsum(-1), strict=True)
    assert sum(sizes) == 200
    assert 1 < max(sizes) <= 16


def test_a_batch_waits_for_its_delay_unless_it_is_full(name):
    with (
        serving(name, lambda batch: [len(batch)] * len(batch), max_batch=3, max_delay=60) as client,
        ThreadPoolExecutor(6) as threads,
    ):
        assert list(threads.map(client.call, "abcdef")) == [3] * 6


def test_structures_are_kept_and_replies_are_of_the_requests_kind(name, device):
    def function(batch):
        assert batch["pair"].left.shape == (len(batch["text"]), 2)
        total = batch["pair"].left * batch["scale"][:, None] + batch["pair"].right[:, None]
        return {"pair": Pair(total.bfloat16(), None), "more": ([t.upper() for t in batch["text"]],)}

    on_device = torch.ones(2, device="cpu" if device == "host" else device)
    arrays = [np.ones(2, "float32"), torch.ones(2), on_device] * 2
    requests = [
        {"pair": Pair(array, n), "scale": 0.5, "text": f"t{n}"} for n, array in enumerate(arrays)
    ]
    with serving(name, function, device, max_delay=0.05) as client:
        replies = call_together(client, requests)
    for n, (array, reply) in enumerate(zip(arrays, replies, strict=True)):
        total = reply["pair"].left
        assert (type(total), str(total.device)) == (type(array), str(array.device))
        assert total.tolist() == [n + 0.5] * 2
        assert (reply["pair"].right, reply["more"]) == (None, (f"T{n}",))


def test_values_come_back_as_they_were_sent(name):
    masked = np.ma.array([1, 2], mask=[True, False])
    exact = [1700000000.25, np.float64(0.1), 2**62 + 1, True, np.arange(3, dtype=">i4")]
    with serving(name, lambda batch: batch) as client:
        for request in [*exact, np.array(["a", "bc"]), np.array(["2020"], "datetime64[D]"), masked]:
            assert np.ma.array(client.call(request)).tolist() == np.ma.array(request).tolist()


def test_arrays_within_lists_are_of_the_requests_kind_too(name, device):
    def function(batch):
        return [{"boxes": [row[:1]]} for row in batch], batch.cpu().numpy()

    on_device = torch.ones(2, device="cpu" if device == "host" else device)
    with serving(name, function, device) as client:
        for request in np.ones(2), torch.ones(2), on_device:
            found, whole = client.call(request)
            for array in found["boxes"][0], whole:
                assert (type(array), str(array.device)) == (type(request), str(request.device))


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def test_a_bad_request_fails_alone(name, device):
    def function(batch):
        if (batch < 0).any():
            batch.zero_()
            raise KeyError("negative")
        return batch * 2

    requests = [np.full(3, n - 100 * (n % 7 == 3)) for n in range(20)]
    requests += [np.array(["text"]), Unloadable(), lambda: None]
    with serving(name, function, device, max_delay=0.05) as client:
        *replies, text, unloadable, unpicklable = call_together(client, requests)
    for n, reply in enumerate(replies):
        if n % 7 == 3:
            assert isinstance(reply, KeyError)
            assert "in function" in str(reply.__cause__)
        else:
            assert reply.tolist() == [2 * n] * 3
    assert isinstance(text, TypeError)
    assert isinstance(unloadable, ValueError)
    assert "lambda" in str(unpicklable)


@pytest.mark.parametrize(
    ("output", "words"),
    [(torch.ones(()), r"shape \(\)"), (torch.ones(5), r"shape \(5,\)"), (1.5, "a float")],
)
def test_an_output_without_a_row_for_each_request_is_an_error(name, output, words):
    with (
        serving(name, lambda _: output) as client,
        pytest.raises(baton.InvalidArgument, match=words),
    ):
        client.call(1)


def test_a_request_that_times_out_or_is_cancelled_is_not_run(name):
    seen, may_go_on = [], threading.Event()

    def function(batch):
        seen.extend(batch)
        may_go_on.wait(60)
        return batch

    async def give_up():
        with pytest.raises(baton.Timeout):
            await client.call_async("awaited", 0.05)
        calling = asyncio.create_task(client.call_async("cancelled"))
        await asyncio.sleep(0.05)
        calling.cancel()
        await asyncio.wait([calling])
        may_go_on.set()
        return await client.call_async("last awaited")

    with serving(name, function) as client:
        with pytest.raises(baton.Timeout, match=name):
            client.call("begun", 0.2)
        wait_for(lambda: seen)
        with pytest.raises(baton.Timeout):
            client.call("queued", 0.05)
        assert asyncio.run(give_up()) == "last awaited"
        assert client.call("last") == "last"
        assert seen == ["begun", "last awaited", "last"]
        wait_for(lambda: (slots := baton.status(name)["slots"])["free"] == slots["total"])


def test_a_client_has_only_so_much_at_the_server(name, monkeypatch):
    monkeypatch.setattr(baton._serving.connection, "MOST_REQUESTS", 5)
    monkeypatch.setattr(baton._serving.connection, "MOST_BYTES", 1 << 20)
    with serving(name, lambda batch: [len(batch)] * len(batch), max_delay=0.05) as client:
        assert 1 < max(call_together(client, range(20))) <= 5
        assert max(call_together(client, [np.zeros(600_000, "u1")] * 8)) <= 2


def test_loops_that_close_with_a_call_unanswered_leave_nothing_behind(name):
    with baton.Server(name, list, device="cpu"), baton.Client(name) as client:
        for _ in range(5):
            with closing(asyncio.new_event_loop()) as loop, pytest.raises(baton.Timeout):
                loop.run_until_complete(client.call_async(1, 0.02))
        gc.collect()
        assert len(client._connections) == 1


def test_closing_a_client_ends_its_wait_for_a_server(name):
    with ThreadPoolExecutor() as threads:
        with baton.Client(name) as client:
            waiting = threads.submit(client.call, 1, 100)
            time.sleep(0.05)
        assert isinstance(waiting.exception(60), baton.Closed)


def double_or_die(batch):
    if "die" in batch:
        os.kill(os.getpid(), signal.SIGKILL)
    return [text * 2 for text in batch]


def serve_until_killed(name, device):
    baton.Server(name, double_or_die, device=device).serve_forever()


def test_clients_are_told_of_the_servers_death_and_use_the_next(name, device, spawn):
    method = "fork" if device == "host" else "spawn"
    with baton.Client(name) as client:
        for call in client.call, lambda *given: asyncio.run(client.call_async(*given)):
            server = spawn(serve_until_killed, name, device, method=method)
            assert call("a", 60) == "aa"
            with pytest.raises(baton.ServerLost, match=name):
                call("die")
            server.join()
        with pytest.raises(baton.Timeout):
            client.call("nobody", 0.05)
        with serving(name, double_or_die):
            assert client.call("b") == "bb"
    with pytest.raises(baton.Closed):
        client.call("c")


def test_a_new_client_does_not_wait_for_a_stopped_server_to_admit_it(name, spawn):
    server = spawn(serve_until_killed, name, "cpu", method="fork")
    assert baton.Client(name).call("a", 60) == "aa"
    os.kill(server.pid, signal.SIGSTOP)
    wait_for(lambda: baton.status(name)["owner_state"] == "stopped")
    with pytest.raises(baton.Timeout, match="no server"):
        baton.Client(name).call("b", 0.05)
    server.kill()
    server.join()
    baton._core.remove_if_dead(name)


def test_closing_the_server_answers_those_who_wait(name):
    with baton.Client(name) as client, ThreadPoolExecutor() as threads:
        with baton.Server(name, list, device="cpu"):
            waiting = threads.submit(client.call, 1)
            wait_for(lambda: baton.status(name)["slots"]["queued"])
        assert isinstance(waiting.exception(60), baton.ServerLost)
    assert name not in baton.channels()


def call_for_ever(client, seed):
    draw = np.random.default_rng(seed)
    while True:
        request = draw.integers(9, size=draw.choice([1, 300_000]))
        if not np.array_equal(client.call(request), request + 1):
            sys.exit(1)


def test_clients_that_are_killed_or_stopped_harm_no_other(name):
    def add_one(batch):
        return torch.from_numpy(batch.numpy() + 1)

    draw, context = random.Random(0), multiprocessing.get_context("fork")
    with serving(name, add_one) as client:
        assert client.call(0) == 1
        victims = []
        for seed in range(12):
            victims.append(context.Process(target=call_for_ever, args=(client, seed)))
            victims[-1].start()
            time.sleep(draw.uniform(0.01, 0.08))
            os.kill(victims[-1].pid, draw.choice([signal.SIGKILL, signal.SIGSTOP]))
            assert client.call(seed, 30) == seed + 1
        for victim in victims:
            victim.kill()
            victim.join()
            assert victim.exitcode == -signal.SIGKILL
        wait_for(lambda: baton.status(name)["memory"]["allocated"] == 0)


def test_a_client_needs_neither_pytorch_nor_cuda(name, device):
    code = f"""
import sys, baton, memory, numpy
assert baton.Client({name!r}).call(numpy.ones(3)).tolist() == [2, 2, 2]
assert "torch" not in sys.modules
assert {device == "host"} or not memory.has_primary_context()
"""
    with serving(name, lambda batch: batch * 2, device):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_bad_arguments_are_refused(name):
    with pytest.raises(baton.InvalidArgument, match="max_batch"):
        baton.Server(name, list, max_batch=0, device="cpu")
    with baton.Server(name, list, device="cpu"), pytest.raises(baton.NameInUse):
        baton.Server(name, list, device="cpu")
