import concurrent.futures
import dataclasses
import json
import os
import signal
import threading
import time

import numpy as np
import pytest

import baton

offset = 0
hoard = []


def set_offset(value):
    global offset
    offset = value


def add_offset(x):
    x += offset


def summarise(x, scale=1):
    return {"input": x, "reversed_sum": (x * scale).sum(), "shifted": x[1:] + 1}


def replace_with_a_view_and_more(x):
    return x[1:], x[:1] * 2


def keep(x):
    hoard.append(x)
    return sum(int(each[0]) for each in hoard)


def refuse(x):
    raise KeyError("no such layer")


def crash_on_seven(x, step):
    if step == 7:
        os._exit(3)
    x += 1


def fault_on_seven(x, step):
    if step == 7:
        import cupy

        cupy.RawKernel('extern "C" __global__ void f() { *(volatile int*)0 = 1; }', "f")(
            (1,), (1,), ()
        )
    x += 1


def grow(x):
    return np.tile(x, 10)


def test_functions_change_copies_in_place_or_return_arrays(kit):
    with baton.Pool(2, 4096, kit.device, set_offset, (100,), max_pending=3) as pool:
        inputs = [kit.array([step, 0]) for step in range(50)]
        results = list(pool.map(add_offset, inputs))
        summary = pool.submit(summarise, kit.array([1, 2, 3]), scale=2).result()
        whole = pool.submit(replace_with_a_view_and_more, kit.array(np.arange(1, 481))).result()
        assert pool.submit(divmod, 7, 2).result() == (3, 1)
    assert [result.tolist() for result in results] == [[step + 100, 100] for step in range(50)]
    assert inputs[5].tolist() == [5, 0] and type(results[0]) is type(inputs[0])
    assert [part.tolist() for part in summary.values()] == [[1, 2, 3], 12, [3, 4]]
    assert [part.tolist() for part in whole] == [list(range(2, 481)), [2]]


def test_errors_arrive_with_their_traceback_and_the_pool_goes_on():
    with baton.Pool(1, 1024, "cpu", max_pending=1) as pool:
        error = pool.submit(refuse, np.ones(1)).exception()
        assert isinstance(error, KeyError) and "in refuse" in str(error.__cause__)
        with pytest.raises(ValueError, match="slot_bytes=8000"):
            pool.submit(grow, np.ones(100)).result()
        with pytest.raises(ValueError, match="slot_bytes=1600"):
            pool.submit(grow, np.ones(200))
        assert list(pool.map(keep, np.arange(10).reshape(10, 1)))[-1] == 45
    with pytest.raises(RuntimeError, match="shut down"):
        pool.submit(grow, np.ones(1))


def assert_only_seven_is_lost(pool, function, kit):
    futures = [pool.submit(function, kit.array([step]), step) for step in range(20)]
    assert isinstance(futures.pop(7).exception(), baton.WorkerLost)
    assert [future.result().tolist() for future in futures] == [
        [n + 1] for n in range(20) if n != 7
    ]


def test_a_crashed_worker_fails_only_its_own_job(kit):
    with baton.Pool(1, 64, kit.device) as pool:
        assert_only_seven_is_lost(pool, crash_on_seven, kit)


@pytest.mark.gpu
def test_a_faulting_kernel_fails_only_its_own_job():
    from kits import Kit

    pytest.importorskip("cupy")
    with baton.Pool(1, 64) as pool:
        assert_only_seven_is_lost(pool, fault_on_seven, Kit("cupy"))


def test_futures_complete_with_nobody_waiting_and_from_many_threads():
    with baton.Pool(2, 64, "cpu", max_pending=2) as pool:
        futures = [pool.submit(add_offset, np.full(1, n)) for n in range(20)]
        assert len(list(concurrent.futures.as_completed(futures, 30))) == 20

        def use(base):
            return [
                int(pool.submit(add_offset, np.full(1, base + n)).result()[0]) for n in range(50)
            ]

        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            answers = list(threads.map(use, range(0, 200, 50)))
    assert [n for part in answers for n in part] == list(range(200))


def test_queued_jobs_can_be_cancelled():
    with baton.Pool(1, 64, "cpu") as pool:
        futures = [pool.submit(time.sleep, 0.2) for _ in range(20)]
        assert futures[-1].cancel()
        futures[0].result()
        pool.shutdown(cancel_futures=True)
    assert not futures[0].cancel()
    assert concurrent.futures.wait(futures, 0).not_done == set()
    assert sum(future.cancelled() for future in futures) > 1


def test_a_worker_that_cannot_start_breaks_the_pool():
    with (
        baton.Pool(1, 64, "cpu", refuse, (0,)) as pool,
        pytest.raises(concurrent.futures.BrokenExecutor),
    ):
        pool.submit(divmod, 1, 1).result()


def accumulate(x):
    hoard.append(x)
    if len(hoard) > 1:
        hoard[0] += x
    return hoard[0]


def test_a_result_does_not_change_when_the_function_has_kept_it():
    with baton.Pool(1, 1024, "cpu") as pool:
        assert [total.tolist() for total in list(pool.map(accumulate, np.ones((3, 1))))] == [
            [1],
            [2],
            [3],
        ]
    with baton.Pool(1, 8, "cpu") as pool, pytest.raises(ValueError, match="keeps an argument"):
        pool.submit(accumulate, np.ones(1)).result()


@dataclasses.dataclass
class Holder:
    x: np.ndarray


def bump(holder, _flag=None):
    holder.x += 1


def test_a_change_in_place_comes_back_from_any_holder_of_arrays():
    with baton.Pool(1, 1 << 16, "cpu") as pool:
        for array in (np.zeros(2), np.zeros(2, ">f4")):
            assert pool.submit(bump, Holder(array), False).result().x.tolist() == [1, 1]
        assert pool.submit(set_offset, False).result() is None
        assert isinstance(pool.submit(json.loads, "x" * 20_000).exception(), json.JSONDecodeError)


def test_callbacks_never_run_inside_the_callers_own_calls():
    lock, seen = threading.Lock(), []

    def note(future):
        with lock:
            seen.append(future.result())

    with baton.Pool(1, 64, "cpu", max_pending=1) as pool:
        for step in range(30):
            with lock:
                future = pool.submit(abs, step)
            future.add_done_callback(note)
    assert sorted(seen) == list(range(30))


def test_ctrl_c_ends_a_pool_with_a_stuck_job():
    with pytest.raises(KeyboardInterrupt), baton.Pool(1, 64, "cpu") as pool:
        pool.submit(abs, 1).result()
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        stuck = pool.submit(time.sleep, 1000)
    assert isinstance(stuck.exception(0), RuntimeError)


def test_a_worker_that_is_always_killed_as_it_starts_breaks_the_pool():
    with baton.Pool(1, 64, "cpu", signal.raise_signal, (signal.SIGKILL,)) as pool:
        assert "Killed" in str(pool.submit(abs, 1).exception())
