"""Ctrl-C at any instant loses nothing, repeats nothing and hangs nothing."""

import concurrent.futures
import contextlib
import itertools
import os
import random
import signal
import sys
import threading
import time

import numpy as np
import pytest
from waiting import wait_for

import baton

# Python drops an interrupt that strikes a destructor, and says so.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def interrupt_again_and_again(work, times):
    """Repeats `work` until a KeyboardInterrupt strikes at a random instant, that many times."""
    moments = random.Random(0)
    test_timer = signal.setitimer(signal.ITIMER_REAL, 0)[0]
    test_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(times):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(0.00002, 0.001))
                end = time.monotonic() + 0.1
                while time.monotonic() < end:
                    work()
    finally:
        signal.signal(signal.SIGALRM, test_handler)
        signal.setitimer(signal.ITIMER_REAL, test_timer)


def test_an_interrupted_get_leaves_its_item_in_the_queue():
    with baton.Queue(4, 64, "cpu") as line:

        def feed():
            with contextlib.suppress(baton.Closed):
                for number in itertools.count():
                    line.put({"x": np.full(2, number)})

        feeder = threading.Thread(target=feed)
        feeder.start()
        got = []
        interrupt_again_and_again(lambda: got.append(line.get()), 1000)
    feeder.join()
    assert [item["x"][0] for item in got] == list(range(len(got))) != []


ran = set()


def double_once(x):
    assert int(x[0]) not in ran
    ran.add(int(x[0]))
    return x * 2


def test_interrupted_calls_lose_no_result_and_run_no_job_twice():
    numbers, jobs, choices = itertools.count(), [], random.Random(0)

    def work():
        for _ in range(12):
            number = next(numbers)
            jobs.append((number, pool.submit(double_once, np.full(1, number))))
        latest = [future for _, future in jobs[-12:]]
        choices.choice(latest).cancel()
        with contextlib.suppress(concurrent.futures.CancelledError):
            latest[-1].result()

    # So few slots that many jobs pass through the backlog.
    with baton.Pool(1, 64 << 20, "cpu") as pool:
        pool.submit(abs, 1).result()
        interrupt_again_and_again(work, 1000)
    done = [(number, future) for number, future in jobs if not future.cancelled()]
    assert [future.result(0)[0] for _, future in done] == [2 * number for number, _ in done] != []


def test_frames_that_outlive_their_calls_hold_no_slot():
    frames = []
    with baton.Pool(1, 64 << 20, "cpu") as pool:
        # As the traceback of an interrupt keeps them.
        sys.setprofile(lambda frame, *_: frames.append(frame))
        try:
            for number in range(100):
                assert pool.submit(np.negative, np.full(1, number)).result(30)[0] == -number
        finally:
            sys.setprofile(None)


@pytest.mark.parametrize("within_a_step", [False, True])
def test_a_signal_handler_can_shut_down_the_pool_that_its_thread_waits_for(within_a_step):
    with baton.Pool(1, 64, "cpu") as pool:
        before = signal.signal(signal.SIGTERM, lambda *_: pool.shutdown(cancel_futures=True))
        futures = [pool.submit(time.sleep, 0.3) for _ in range(3)]
        wait_for(futures[0].running)
        if within_a_step:
            with pool._dispatch.lock:
                signal.raise_signal(signal.SIGTERM)
        else:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()
        assert futures[0].result() is None
    signal.signal(signal.SIGTERM, before)
    assert futures[-1].cancelled()


def test_a_future_that_an_interrupted_wait_left_locked_still_ends():
    with baton.Pool(1, 64, "cpu") as pool:
        future = pool.submit(abs, -1)
        future._condition.acquire()
    assert future.result(0) == 1


def test_ctrl_c_ends_a_pool_with_a_stuck_job_and_tells_all_waiters():
    with pytest.raises(KeyboardInterrupt), baton.Pool(1, 64, "cpu") as pool:
        futures = [pool.submit(time.sleep, 1000) for _ in range(300)]
        wait_for(futures[0].running)
        assert futures[1].cancel() and futures[-1].cancel()
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    assert not concurrent.futures.wait(futures, 0).not_done
    assert isinstance(futures[0].exception(0), concurrent.futures.BrokenExecutor)


def test_workers_survive_a_ctrl_c_that_comes_as_they_start():
    with baton.Pool(2, 64, "cpu") as pool:
        pids = set(pool._processes)
        future = pool.submit(os.getpid)
        while not future.done():
            for pid in pids:
                os.kill(pid, signal.SIGINT)
            time.sleep(0.001)
        assert future.result() in pids


def test_ctrl_c_ends_a_linger_and_a_close_and_loses_no_job(name):
    producer = baton.Producer(name, slots=2, slot_bytes=64, device="cpu")
    consumer = baton.Consumer(name)
    producer.acquire().submit()
    for wait in (lambda: consumer.receive_batch(2, linger=1000), lambda: producer.close(1000)):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            wait()
    consumer.receive(0).complete()
    assert producer.close() == 0 and producer.collect(0).outcome == "done"
    assert name not in baton.channels()
