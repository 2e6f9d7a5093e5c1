"""A Queue with no `slot_bytes`: any size up to the budget, and memory that goes back."""

import contextlib
import multiprocessing
import queue
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from kits import Kit
from memory import (
    MIB,
    delete_names,
    filled,
    has_primary_context,
    host_chunks,
    is_filled,
    memory_of,
    open_chunks,
)
from waiting import wait_for

import baton

BUDGET = 8 * MIB
NUMPY = Kit("numpy")


def relay(inbox, outbox):
    while (item := inbox.get(timeout=60)) is not None:
        outbox.put(item, timeout=60)


def test_any_size_up_to_the_budget_crosses_processes_and_the_memory_goes_back(kit, spawn):
    draw, before = random.Random(1), host_chunks()
    sizes = [0, 1, BUDGET, 1, BUDGET - 1, *(int(2 ** draw.uniform(0, 23)) for _ in range(60))]
    with (
        baton.Queue(device=kit.device, max_bytes=BUDGET) as there,
        baton.Queue(device=kit.device, max_bytes=BUDGET) as back,
        ThreadPoolExecutor(1) as thread,
    ):
        child = spawn(relay, there, back)
        for value, size in enumerate(sizes):
            thread.submit(there.put, filled(kit, size, value), timeout=60)
        for value, size in enumerate(sizes):
            assert is_filled(back.get(timeout=60), size, value)
            assert memory_of(there._name)["allocated"] <= BUDGET
        wait_for(lambda: not any(memory_of(line._name)["allocated"] for line in (there, back)))
        wait_for(lambda: not host_chunks(child.pid) and host_chunks() <= before)
        there.put(None)
        child.join()


@pytest.mark.parametrize(("nbytes", "fit"), [(BUDGET // 4, 4), (3 * MIB, 2), (BUDGET, 1)])
def test_it_is_full_while_the_budget_has_no_room_for_another_such_item(kit, nbytes, fit):
    with baton.Queue(device=kit.device, max_bytes=BUDGET) as line:
        for _ in range(fit):
            assert not line.full()
            line.put(filled(kit, nbytes), timeout=60)
        assert line.full()
        line.get()
        assert not line.full()


@pytest.mark.parametrize("maxsize", [0, 8])
def test_a_sender_waits_at_the_budget(kit, maxsize):
    item = filled(kit, BUDGET // 2)
    with (
        ThreadPoolExecutor(1) as thread,
        baton.Queue(maxsize, device=kit.device, max_bytes=BUDGET) as line,
    ):
        line.put_nowait(item)
        line.put_nowait(item)
        with pytest.raises(queue.Full):
            line.put_nowait(item)
        with pytest.raises(queue.Full):
            line.put(item, timeout=0.05)
        with pytest.raises(queue.Full), line.reserve(MIB, item.dtype, timeout=0.05):
            pass
        assert memory_of(line._name) == dict.fromkeys(
            ("in_use", "allocated", "allowed"), BUDGET
        ) | {"retired": 0}
        waiting = thread.submit(line.put, item)
        line.get()
        waiting.result(30)
        assert line.qsize() == 2


def test_small_items_do_not_starve_a_large_one():
    done = threading.Event()

    def put_small_ones():
        while not done.is_set():
            with contextlib.suppress(queue.Full):
                line.put(filled(NUMPY, MIB // 4), timeout=0.1)

    with baton.Queue(0, device="cpu", max_bytes=BUDGET) as line, ThreadPoolExecutor() as threads:
        try:
            threads.submit(put_small_ones)
            wait_for(lambda: memory_of(line._name)["in_use"] == BUDGET)
            threads.submit(line.put, filled(NUMPY, BUDGET), timeout=30)
            assert any(line.get(timeout=30).size == BUDGET for _ in range(20_000))
        finally:
            done.set()


def test_a_pickle_counts_against_the_budget_with_the_arrays():
    with baton.Queue(device="cpu", max_bytes=BUDGET) as line:
        for item in (bytes(9 * MIB), (filled(NUMPY, 5 * MIB), bytes(4 * MIB))):
            with pytest.raises(baton.InvalidArgument, match=rf"9437\d+ bytes.*{BUDGET} bytes"):
                line.put(item)
        # The first sizes span the point at which a pickle outgrows the slot's record.
        for size in [*range(400, 520), 3 * MIB]:
            line.put((filled(NUMPY, size), b"x" * size))
            array, text = line.get()
            assert is_filled(array, size, 1) and text == b"x" * size


def test_an_item_has_a_thousand_arrays(kit):
    with baton.Queue(device=kit.device) as line:
        line.put([kit.array([index] * 3) for index in range(1000)])
        assert [each.tolist() for each in line.get()] == [[index] * 3 for index in range(1000)]


def test_a_queue_without_a_maxsize_grows_from_a_small_start():
    with baton.Queue(device="cpu") as line, baton.Queue(slot_bytes=64, device="cpu") as fixed:
        assert (line.maxsize, fixed.maxsize) == (0, 8)
        assert Path(f"/dev/shm/baton.{line._name}").stat().st_blocks * 512 < 4 * MIB
        assert memory_of(line._name)["allocated"] == 0
        for index in range(5000):
            line.put(np.full(2, index), timeout=30)
        assert line.qsize() == 5000 and not line.full()
        assert [line.get_nowait()[1] for _ in range(5000)] == list(range(5000))


def test_kept_views_that_fill_the_budget_do_not_block_a_sender(kit):
    kept = []
    with baton.Queue(device=kit.device, max_bytes=BUDGET) as line:
        for value in range(12):
            line.put(filled(kit, BUDGET // 2, value), timeout=30)
            with line.borrow(timeout=30) as item:
                kept.append(item)
    assert all(is_filled(item, BUDGET // 2, value) for value, item in enumerate(kept))


@pytest.mark.parametrize("keeps", ["borrowed", "reserved"])
def test_a_queue_without_a_maxsize_gives_copies_once_many_views_are_kept(keeps):
    kept = []
    with baton.Queue(0, device="cpu") as line:
        for value in range(200):
            with line.reserve(1000, "uint8") as reserved:
                reserved[:] = value
            with line.borrow() as borrowed:
                kept.append(borrowed if keeps == "borrowed" else reserved)
    assert 0 < sum(not item.flags.owndata for item in kept) < 100
    assert all(is_filled(item, 1000, value) for value, item in enumerate(kept))


def put_for_ever(line, seed):
    draw = random.Random(seed)
    while size := int(2 ** draw.uniform(0, 22)):
        line.put(filled(NUMPY, size, size % 251))


def test_killed_putters_leave_whole_items_and_the_whole_budget(spawn):
    with baton.Queue(8, device="cpu", max_bytes=BUDGET) as line:
        for seed in range(6):
            child = spawn(put_for_ever, line, seed, method="fork")
            items = [line.get(timeout=30) for _ in range(10 + seed)]
            child.kill()
            child.join()
            items += [line.get(timeout=30) for _ in range(line.qsize())]
            assert all(is_filled(item, item.size, item.size % 251) for item in items)
        line.put(filled(NUMPY, BUDGET), timeout=30)
        assert memory_of(line._name)["allocated"] == BUDGET


def expect_sevens(view, go):
    go.wait(30)
    assert is_filled(view, MIB, 7) and not open_chunks()


def test_a_forked_child_keeps_a_view_intact_and_no_descriptor(spawn):
    go = multiprocessing.Event()
    with baton.Queue(device="cpu", max_bytes=2 * MIB) as line:
        line.put(filled(NUMPY, MIB, 7))
        with line.borrow() as view:
            pass
        spawn(expect_sevens, view, go, method="fork")
        del view
        for _ in range(5):
            line.put(filled(NUMPY, MIB, 0), timeout=30)
            line.get()
        go.set()


def get_one_and_idle(line, pipe):
    pipe.send(line.get(timeout=30).size)
    pipe.recv()


def test_an_idle_peer_pins_nothing_after_the_close(spawn):
    ours, theirs = multiprocessing.Pipe()
    with baton.Queue(device="cpu") as line:
        child = spawn(get_one_and_idle, line, theirs)
        line.put(filled(NUMPY, MIB))
        line.put(filled(NUMPY, MIB))
        assert ours.recv() == MIB and host_chunks(child.pid)
    wait_for(lambda: not host_chunks(child.pid))
    ours.send(None)


def test_a_new_process_joins_after_the_names_were_deleted(spawn):
    with baton.Queue(device="cpu") as there, baton.Queue(device="cpu") as back:
        for size in (MIB, 3 * MIB):
            child = spawn(relay, there, back)
            there.put(filled(NUMPY, size))
            assert is_filled(back.get(timeout=30), size, 1)
            there.put(None)
            child.join()
            if size == MIB:
                delete_names(there._name)


def test_cpu_and_gpu_arrays_of_one_item_each_stay_on_their_side(kit):
    item = {"near": filled(kit, 3000, 1), "far": filled(NUMPY, 5000, 2), "text": "x" * 1000}
    with baton.Queue(device=kit.device) as line:
        line.put(item)
        status = baton.status(line._name)
        if kit.device == "cuda":
            assert 3000 <= status["memory"]["in_use"] < 5000 < status["host_memory"]["in_use"]
        line.put(item)
        copy = line.get(timeout=30)
        with line.borrow(timeout=30) as view:
            for got in (copy, view):
                assert [type(each) for each in got.values()] == [*map(type, item.values())]
                assert is_filled(got["near"], 3000, 1) and is_filled(got["far"], 5000, 2)
                assert got["near"].device == item["near"].device and got["text"] == item["text"]
            assert not view["far"].flags.owndata


@pytest.mark.gpu
def test_a_jax_array_on_the_cpu_stays_there():
    jax = pytest.importorskip("jax")
    with baton.Queue() as line:
        line.put(jax.device_put(np.arange(3, dtype="int32"), jax.devices("cpu")[0]))
        got = line.get(timeout=30)
    assert (got.tolist(), [each.platform for each in got.devices()]) == ([0, 1, 2], ["cpu"])


def pass_cpu_arrays_without_cuda(inherited):
    with baton.Queue(device="cuda") as own:
        own.put(inherited.get(timeout=60))
        with own.borrow(timeout=60) as item:
            inherited.put(item + 1)
        assert not has_primary_context()
    inherited.close()
    assert not has_primary_context()


@pytest.mark.gpu
def test_a_process_that_passes_only_cpu_arrays_starts_no_cuda_context(spawn):
    torch = pytest.importorskip("torch")
    with baton.Queue(device="cuda") as line:
        line.put(torch.ones(4, device="cuda"))
        assert line.get(timeout=30).is_cuda and has_primary_context()
        line.put(filled(NUMPY, MIB, 1))
        child = spawn(pass_cpu_arrays_without_cuda, line)
        child.join()
        assert child.exitcode == 0 and is_filled(line.get(timeout=30), MIB, 2)
