"""A Pool with no `slot_bytes`: jobs and results of any size, and no deadlock at the budget."""

import concurrent.futures
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from kits import Kit
from memory import MIB, delete_names, filled, has_primary_context, host_chunks, is_filled, memory_of
from waiting import wait_for

import baton
from baton._frameworks import has_cuda_context
from baton._values.payload import Payload

BUDGET = 8 * MIB
NUMPY = Kit("numpy")
FORK = multiprocessing.get_context("fork")
hoard = []


def name_of(pool):
    return pool._dispatch.producer.name


def resize(kit, x, nbytes):
    return filled(kit, nbytes, 0) + x[-1]


def identity(value):
    return value


def wait_for_file(path, *_):
    wait_for(path.exists)


def test_results_of_any_size_flow_far_beyond_the_budget_and_the_memory_goes_back(kit):
    draw = random.Random(2)
    sizes = [(1, BUDGET), (BUDGET, 1), (BUDGET, BUDGET), (5 * MIB, 6 * MIB), *[(MIB, 3 * MIB)] * 12]
    sizes += [[int(2 ** draw.uniform(0, 23)) for _ in range(2)] for _ in range(30)]
    jobs = (filled(kit, size, value) for value, (size, _) in enumerate(sizes))
    with baton.Pool(2, device=kit.device, max_bytes=BUDGET) as pool:
        results = list(pool.map(resize, [kit] * len(sizes), jobs, [size for _, size in sizes]))
        for value, (result, (_, size)) in enumerate(zip(results, sizes, strict=True)):
            assert is_filled(result, size, value) and type(result) is type(kit.array([0]))
        wait_for(lambda: memory_of(name_of(pool))["allocated"] == 0)
        wait_for(lambda: not any(map(host_chunks, pool._processes)))


def assert_unread_results_pin_nothing(pool, kit):
    futures = [pool.submit(resize, kit, filled(kit, MIB, value), 3 * MIB) for value in range(20)]
    assert not concurrent.futures.wait(futures, 60).not_done
    wait_for(lambda: memory_of(name_of(pool))["allocated"] == 0)
    # Nobody is short of memory now, so only idleness can move this one out.
    concurrent.futures.wait([pool.submit(resize, kit, filled(kit, 1), MIB)])
    wait_for(lambda: memory_of(name_of(pool))["allocated"] == 0)
    assert all(is_filled(each.result(), 3 * MIB, value) for value, each in enumerate(futures))


def test_unread_results_block_no_sender_and_leave_an_idle_pool(kit):
    with baton.Pool(1, device=kit.device, max_bytes=BUDGET) as pool:
        assert_unread_results_pin_nothing(pool, kit)


def test_so_do_results_that_stay_packed_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(Payload, "is_on_gpu", lambda payload: bool(payload.arrays))
    with baton.Pool(2, device="cpu", max_bytes=BUDGET, mp_context=FORK) as pool:
        assert_unread_results_pin_nothing(pool, NUMPY)


def keep(x):
    hoard.append(x)
    return [int(each[-1]) for each in hoard]


def test_an_argument_that_a_worker_keeps_blocks_no_sender(kit):
    with baton.Pool(1, device=kit.device, max_bytes=BUDGET) as pool:
        *_, last = pool.map(keep, (filled(kit, BUDGET, value) for value in range(4)))
    assert last == [0, 1, 2, 3]


def test_submit_blocks_while_arguments_fill_half_of_the_budget(tmp_path):
    with baton.Pool(1, device="cpu", max_bytes=BUDGET) as pool, ThreadPoolExecutor() as threads:
        for _ in range(2):
            pool.submit(wait_for_file, tmp_path / "go", filled(NUMPY, 2 * MIB))
        third = threads.submit(pool.submit, len, filled(NUMPY, 2 * MIB))
        assert concurrent.futures.wait([third], 0.3).not_done
        (tmp_path / "go").touch()
        assert third.result().result() == 2 * MIB


def test_a_job_above_the_budget_is_refused_at_once_behind_a_backlog(tmp_path):
    with baton.Pool(1, device="cpu", max_bytes=BUDGET) as pool:
        first = pool.submit(wait_for_file, tmp_path / "go")
        backlog = pool.map(abs, range(300))
        with pytest.raises(baton.InvalidArgument, match=rf"{9 * MIB} bytes.*{BUDGET} bytes"):
            pool.submit(len, filled(NUMPY, 9 * MIB))
        assert not first.done()
        (tmp_path / "go").touch()
        assert list(backlog) == list(range(300))


def pause(_):
    time.sleep(0.001)


def test_small_jobs_do_not_starve_a_large_one():
    done = threading.Event()

    def submit_small_ones():
        while not done.is_set():
            pool.submit(pause, filled(NUMPY, 10_000))

    with baton.Pool(1, device="cpu", max_bytes=BUDGET) as pool, ThreadPoolExecutor() as threads:
        try:
            threads.submit(submit_small_ones)
            wait_for(lambda: len(pool._dispatch.backlog.waiting) > 100)
            large = threads.submit(pool.submit, len, filled(NUMPY, 6 * MIB))
            assert large.result(30).result() == 6 * MIB
        finally:
            done.set()


def complain(length):
    raise KeyError("x" * length)


def test_long_pickles_messages_and_lists_of_arrays_travel_up_to_the_budget():
    with baton.Pool(1, device="cpu", max_bytes=BUDGET) as pool:
        for too_large in (pool.submit(complain, 9 * MIB), pool.submit(bytes, 9 * MIB)):
            assert f"{BUDGET} bytes" in str(too_large.exception())
        for size in [*range(400, 520), 3 * MIB]:
            assert pool.submit(identity, b"x" * size).result() == b"x" * size
            assert pool.submit(complain, size).exception().args == ("x" * size,)
        arrays = pool.submit(identity, [np.full(2, index) for index in range(1000)]).result()
        assert [each[1] for each in arrays] == list(range(1000))


def test_workers_are_replaced_in_mid_flow_after_the_names_were_deleted():
    draw, futures, killed = random.Random(3), [], []
    with baton.Pool(2, device="cpu", max_bytes=BUDGET, retries=9) as pool:
        pool.submit(len, filled(NUMPY, MIB)).result()
        delete_names(name_of(pool))
        for value in range(90):
            size, result_size = (int(2 ** draw.uniform(0, 22)) for _ in range(2))
            future = pool.submit(resize, NUMPY, filled(NUMPY, size, value), result_size)
            futures.append((future, result_size))
            if value in (30, 60):
                killed.append(min({*pool._processes} - {*killed}))
                os.kill(killed[-1], signal.SIGKILL)
        for value, (future, size) in enumerate(futures):
            assert is_filled(future.result(60), size, value)


def meet_the_others(x):
    hoard[0].wait(60)
    return resize(NUMPY, x, MIB)


def test_more_workers_than_the_budget_has_room_for_all_return_results():
    barrier = FORK.Barrier(40)
    with baton.Pool(
        40, None, "cpu", hoard.append, (barrier,), mp_context=FORK, max_bytes=BUDGET
    ) as pool:
        results = pool.map(meet_the_others, [filled(NUMPY, 1, value) for value in range(40)])
        assert all(is_filled(result, MIB, value) for value, result in enumerate(results))


def test_cupy_before_its_first_call_has_no_context(monkeypatch):
    def uninitialised():
        raise RuntimeError("CUDA_ERROR_NOT_INITIALIZED")

    cuda = SimpleNamespace(driver=SimpleNamespace(ctxGetCurrent=uninitialised))
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setitem(sys.modules, "cupy.cuda", cuda)
    assert not has_cuda_context()


def swap_sizes(kit, near, far):
    return resize(kit, near, len(far)), resize(NUMPY, far, len(near))


def test_cpu_and_gpu_arrays_of_one_job_each_stay_on_their_side(kit):
    near, far = filled(kit, 10, 1), filled(NUMPY, 3 * MIB, 2)
    with baton.Pool(1, device=kit.device) as pool:
        same = pool.submit(identity, (near, far)).result()
        swapped = pool.submit(swap_sizes, kit, near, far).result()
    for got, sizes in ((same, (10, 3 * MIB)), (swapped, (3 * MIB, 10))):
        assert [(type(each), each.device) for each in got] == [
            (type(each), each.device) for each in (near, far)
        ]
        assert is_filled(got[0], sizes[0], 1) and is_filled(got[1], sizes[1], 2)


def run_cpu_jobs_without_cuda():
    with baton.Pool(1, device="cuda") as pool:
        assert is_filled(pool.submit(resize, NUMPY, filled(NUMPY, 9, 4), MIB).result(), MIB, 4)
        assert is_filled(pool.submit(identity, filled(NUMPY, MIB, 5)).result(), MIB, 5)
        assert isinstance(pool.submit(complain, 1000).exception(), KeyError)
        assert not pool.submit(has_primary_context).result()
    assert not has_primary_context()


@pytest.mark.gpu
def test_a_pool_with_only_cpu_arrays_starts_no_cuda_context(spawn):
    spawn(run_cpu_jobs_without_cuda).join()


def import_module(name):
    __import__(name)


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_a_worker_starts_cuda_only_for_its_first_gpu_result(framework):
    pytest.importorskip(framework)
    kit = Kit(framework)
    with baton.Pool(1, None, "cuda", import_module, (framework,)) as pool:
        assert pool.submit(len, filled(NUMPY, 9)).result() == 9
        assert not pool.submit(has_primary_context).result()
        result = pool.submit(filled, kit, 3 * MIB, 7).result()
        assert is_filled(result, 3 * MIB, 7) and result.device == kit.array([0]).device
        assert pool.submit(has_primary_context).result()
