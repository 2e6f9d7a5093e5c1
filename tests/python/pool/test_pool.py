import concurrent.futures
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import pytest
from waiting import wait_for

import baton

offset = 0
hoard = []


def set_offset(value):
    global offset
    offset = value


def add_offset(x):
    x += offset
    return x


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
    return x


def fault_on_seven(x, step):
    if step == 7:
        import cupy

        cupy.RawKernel('extern "C" __global__ void f() { *(volatile int*)0 = 1; }', "f")(
            (1,), (1,), ()
        )
    x += 1
    return x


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
    with baton.Pool(1, 1024, "cpu", max_pending=1, max_bytes=4 << 20) as pool:
        error = pool.submit(refuse, np.ones(1)).exception()
        assert isinstance(error, KeyError) and "in refuse" in str(error.__cause__)
        assert pool.submit(grow, np.ones(200)).result().nbytes == 16_000
        with pytest.raises(ValueError, match=r"8000000 bytes.*max_bytes"):
            pool.submit(grow, np.ones(100_000)).result()
        with pytest.raises(ValueError, match=r"16000000 bytes.*max_bytes"):
            pool.submit(grow, np.ones(2_000_000))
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
    # On a GPU, the jobs before it may still have had kernels running.
    with baton.Pool(1, 64, kit.device, retries=int(kit.device == "cuda")) as pool:
        assert_only_seven_is_lost(pool, crash_on_seven, kit)


@pytest.mark.gpu
def test_a_faulting_kernel_fails_only_its_own_job():
    from kits import Kit

    pytest.importorskip("cupy")
    with baton.Pool(1, 64, retries=1) as pool:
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


@pytest.mark.parametrize("slot_bytes", [8, 1024])
def test_a_result_does_not_change_when_the_function_has_kept_it(kit, slot_bytes):
    with baton.Pool(1, slot_bytes, kit.device) as pool:
        futures = [pool.submit(accumulate, kit.array([1.0])) for _ in range(3)]
        concurrent.futures.wait(futures)
        assert [future.result().tolist() for future in futures] == [[1], [2], [3]]


def test_a_function_that_returns_none_gives_none():
    with baton.Pool(1, 1024, "cpu") as pool:
        assert pool.submit(set_offset, np.ones(3)).result() is None


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(first)


def raise_one(kind, *arguments):
    raise kind(*arguments)


def raise_with_a_lock():
    raise KeyError(threading.Lock())


class ExitsWhenUnpickled:
    def __reduce__(self):
        return sys.exit, (3,)


def test_whatever_cannot_travel_fails_its_own_future_alone():
    with baton.Pool(1, 1 << 16, "cpu") as pool:
        for call, kind, words in (
            ((id, threading.Lock()), TypeError, "pickle"),
            ((threading.Lock,), TypeError, "pickle"),
            ((id, ExitsWhenUnpickled()), SystemExit, "3"),
            ((ExitsWhenUnpickled,), SystemExit, "3"),
            ((raise_one, NeedsTwo, "first", 2), RuntimeError, "NeedsTwo: first"),
            ((raise_with_a_lock,), TypeError, "pickle"),
            ((json.loads, "x" * 20_000), json.JSONDecodeError, "Expecting"),
        ):
            error = pool.submit(*call).exception()
            assert isinstance(error, kind) and words in str(error)


def wait_for_file(path, value=None):
    wait_for(path.exists)
    return value


def test_submit_never_blocks_and_jobs_get_their_arguments_as_they_were(kit, tmp_path):
    with baton.Pool(1, 1 << 20, kit.device) as pool:
        first = pool.submit(wait_for_file, tmp_path / "go")
        array, futures = kit.array([0]), []
        for _ in range(400):
            futures.append(pool.submit(add_offset, array))
            array += 1
        wait_for(first.running)
        assert not (futures[0].running() or first.cancel()) and futures.pop().cancel()
        with pytest.raises(concurrent.futures.TimeoutError):
            next(pool.map(abs, range(400), timeout=0.01))
        (tmp_path / "go").touch()
    assert [future.result().tolist() for future in futures] == [[n] for n in range(399)]


def test_submit_blocks_at_max_pending(tmp_path):
    with baton.Pool(1, 64, "cpu", max_pending=2) as pool, ThreadPoolExecutor() as threads:
        for _ in range(2):
            pool.submit(wait_for_file, tmp_path / "go")
        third = threads.submit(pool.submit, abs, -1)
        assert concurrent.futures.wait([third], 0.3).not_done
        (tmp_path / "go").touch()
        assert third.result().result() == 1


def change_and_die(x, log, deaths):
    with log.open("a") as lines:
        lines.write(f"{x.tolist()}\n")
    x += 1
    if len(log.read_text().split()) <= deaths:
        x.tolist()
        os.kill(os.getpid(), signal.SIGKILL)
    return x


@pytest.mark.parametrize(("retries", "deaths"), [(0, 1), (2, 2), (1, 2)])
def test_a_job_runs_again_only_if_asked_and_then_on_its_own_arguments(
    kit, tmp_path, retries, deaths
):
    with baton.Pool(1, 64, kit.device, retries=retries) as pool:
        x = kit.array([5])
        future = pool.submit(change_and_die, x, tmp_path / "log", deaths)
        x += 100
        if deaths > retries:
            assert isinstance(future.exception(), baton.WorkerLost)
            assert isinstance(future.exception(), BrokenProcessPool)
        else:
            assert future.result().tolist() == [6]
    assert (tmp_path / "log").read_text().split() == ["[5]"] * (retries + 1)


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_workers_start_by_any_method_and_share_out_the_cores(method, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    share = max(len(os.sched_getaffinity(0)) // 2, 1)
    context = multiprocessing.get_context(method)
    with baton.Pool(max_workers=2, slot_bytes=64, device="cpu", mp_context=context) as pool:
        assert pool.submit(os.getenv, "OMP_NUM_THREADS").result() == str(share)
    assert "OMP_NUM_THREADS" not in os.environ


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(baton.__file__).parents[1]))

    def run(text):
        (tmp_path / "script.py").write_text(textwrap.dedent(text))
        return subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True).strip()

    return run


def test_the_thread_count_is_set_before_the_main_module_is_imported(run_script, monkeypatch):
    script = """
        import baton, ctypes
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        AT_IMPORT = getenv(b"OMP_NUM_THREADS")
        def report():
            return int(AT_IMPORT)
        if __name__ == "__main__":
            print(baton.Pool(1, 64, "cpu").submit(report).result())
    """
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert int(run_script(script)) == len(os.sched_getaffinity(0))
    monkeypatch.setenv("OMP_NUM_THREADS", "999")
    assert run_script(script) == "999"


def test_pending_jobs_finish_in_replaced_workers_before_the_programs_exit_handlers(run_script):
    script = """
        import atexit, baton
        def double(x):
            return 2 * x
        if __name__ == "__main__":
            pool, seen = baton.Pool(1, 64, "cpu", max_tasks_per_child=1), []
            atexit.register(lambda: print(seen))
            for x in range(3):
                pool.submit(double, x).add_done_callback(lambda done: seen.append(done.result()))
    """
    assert run_script(script) == "[0, 2, 4]"


def get_offset():
    return offset


def test_forked_workers_see_the_program_as_it_is_at_the_first_job(monkeypatch):
    with baton.Pool(1, 64, "cpu", mp_context=multiprocessing.get_context("fork")) as pool:
        monkeypatch.setattr(sys.modules[__name__], "offset", 5)
        assert pool.submit(get_offset).result() == 5


def array_and_pipe(kit):
    ours, theirs = multiprocessing.Pipe()
    ours.send("hello")
    return kit.array([1]), theirs


def test_a_result_with_a_pipe_can_be_read_after_its_worker_has_gone(kit):
    with baton.Pool(1, 64, kit.device) as pool:
        future = pool.submit(array_and_pipe, kit)
    assert future.result()[1].recv() == "hello"


def test_a_worker_is_replaced_after_max_tasks_per_child():
    with baton.Pool(1, 64, "cpu", max_tasks_per_child=2) as pool:
        pids = [future.result() for future in [pool.submit(os.getpid) for _ in range(4)]]
    assert pids[0] == pids[1] != pids[2] == pids[3]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"max_workers": 0}, ValueError, "greater than 0"),
        ({"workers": 1, "max_workers": 1}, TypeError, "not both"),
        ({"initializer": 1}, TypeError, "callable"),
        ({"retries": -1}, ValueError, "retries"),
        ({"max_tasks_per_child": 1.5}, TypeError, "integer"),
        ({"slot_bytes": multiprocessing.get_context("spawn")}, TypeError, "mp_context"),
        ({"device": "cuda", "mp_context": multiprocessing.get_context("fork")}, ValueError, "CUDA"),
    ],
)
def test_bad_arguments_are_refused_by_name(options, error, words):
    with pytest.raises(error, match=words):
        baton.Pool(**{"device": "cpu"} | options)


def leave_inherited(pool, future, finished):
    assert finished.result().tolist() == [7]
    with pool:
        for call in (future.result, lambda: pool.submit(abs, 1)):
            with pytest.raises(baton.Misuse, match="fork"):
                call()


def test_a_forked_child_neither_waits_for_the_pool_nor_ends_it(spawn, tmp_path):
    with baton.Pool(1, 64, "cpu") as pool:
        concurrent.futures.wait([finished := pool.submit(np.full, 1, 7)])
        future = pool.submit(wait_for_file, tmp_path / "go", 5)
        spawn(leave_inherited, pool, future, finished, method="fork").join()
        (tmp_path / "go").touch()
        assert future.result() == 5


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


def test_a_worker_that_is_always_killed_as_it_starts_breaks_the_pool():
    with baton.Pool(1, 64, "cpu", signal.raise_signal, (signal.SIGKILL,)) as pool:
        assert "Killed" in str(pool.submit(abs, 1).exception())
