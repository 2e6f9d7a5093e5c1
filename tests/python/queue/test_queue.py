import collections
import contextlib
import copy
import multiprocessing
import pickle
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from waiting import wait_for

import baton

Pair = collections.namedtuple("Pair", ["left", "right"])


def double_until_none(inbox, outbox):
    while (item := inbox.get(timeout=60)) is not None:
        item["x"] *= 2
        outbox.put(item)


def test_items_cross_processes_in_order_as_the_kind_that_went_in(kit, spawn):
    with baton.Queue(device=kit.device) as there, baton.Queue(64, 4096, kit.device) as back:
        child = spawn(double_until_none, there, back)
        for step in range(40):
            there.put({"x": kit.array([[step, 1], [2, 3]]).T, "rest": Pair("é", [None, 1.5])})
        there.put(None)
        # The child has gone by now, and its items have not.
        child.join(60)
        items = [back.get(timeout=10) for _ in range(40)]
    for step, item in enumerate(items):
        assert type(item["x"]) is type(kit.array([0]))
        assert item["x"].tolist() == [[2 * step, 4], [2, 6]]
        assert item["rest"] == ("é", [None, 1.5]) and isinstance(item["rest"], Pair)


def test_a_forked_child_can_use_a_host_queue(spawn):
    with baton.Queue(device="cpu") as there, baton.Queue(device="cpu") as back:
        there.put({"x": np.ones(2)})
        there.put(None)
        spawn(double_until_none, there, back, method="fork").join()
        assert back.get(timeout=30)["x"].tolist() == [2, 2]


def test_items_that_are_kept_hold_no_slot_and_never_change(kit):
    with baton.Queue(2, 64, kit.device) as line:
        kept = []
        for step in range(30):
            line.put(kit.array([step] * 4), timeout=10)
            kept.append(line.get(timeout=10))
        assert [array.tolist() for array in kept] == [[step] * 4 for step in range(30)]
        wait_for(lambda: baton.status(line._name)["slots"]["free"] == 5)


def test_reserve_and_borrow_make_no_copy(kit):
    dtype = kit.array(np.zeros(0, "int32")).dtype
    with baton.Queue(1, 64, kit.device) as line:
        addresses = set()
        for step in range(20):
            with line.reserve((2, 3), dtype) as out:
                assert line.full() and line.empty()
                out[...] = step
                addresses.add(kit.address(out))
            with line.borrow(timeout=10) as item:
                assert type(item) is type(kit.array([0])) and item.tolist() == [[step] * 3] * 2
                out[0] = -1
                assert item[0].tolist() == [-1] * 3
        assert len(addresses) <= 3


def test_views_that_outlive_their_blocks_stay_intact_and_never_fill_the_queue(kit):
    dtype = kit.array(np.zeros(0, "int64")).dtype
    with baton.Queue(2, 64, kit.device) as line:
        kept = []
        for step in range(0, 20, 2):
            for value in (step, step + 1):
                with line.reserve(4, dtype, timeout=10) as out:
                    out[...] = value
                kept.append((value, out))
            for value in (step, step + 1):
                with line.borrow(timeout=10) as item:
                    kept.append((value, item))
    assert [array.tolist() for _, array in kept] == [[value] * 4 for value, _ in kept]


def test_any_number_of_items_can_be_borrowed_at_once():
    with baton.Queue(1, 64, "cpu") as line, contextlib.ExitStack() as stack:
        items = []
        for value in range(9):
            line.put(np.full(2, value), timeout=5)
            items.append(stack.enter_context(line.borrow(timeout=5)))
        assert [item[0] for item in items] == list(range(9))


def test_a_reserve_that_outlasts_the_queue_says_that_it_is_closed():
    owner = baton.Queue(1, 64, "cpu")
    with pytest.raises(baton.QueueClosed), copy.copy(owner).reserve(1, "int8"), owner:
        pass


def test_a_reserve_that_raises_puts_nothing_and_frees_its_room():
    with baton.Queue(1, 64, "cpu") as line:
        with pytest.raises(KeyError), line.reserve(2, "float32") as out:
            raise KeyError
        line.put_nowait(out.dtype)
        assert line.get_nowait() == np.float32
        for shape, dtype, words in (
            (1 << 50, "float32", "raise max_bytes"),
            (-1, "int8", "negative"),
            (1, "floaty", "no element type"),
            (1, object, "shared memory"),
        ):
            with pytest.raises(ValueError, match=words), line.reserve(shape, dtype):
                pass


class Fails:
    """Raises the first `times` that it is unpickled."""

    raised = 0

    def __init__(self, kind, times):
        self.arguments = kind, times

    def __reduce__(self):
        return Fails.load, self.arguments

    @staticmethod
    def load(kind, times):
        if Fails.raised < times:
            Fails.raised += 1
            raise kind
        return "loaded"


@pytest.mark.parametrize(
    ("kind", "times", "then"),
    [(MemoryError, 1, "loaded"), (TimeoutError, 1, "loaded"), (KeyError, 9, "next")],
)
def test_a_get_that_fails_takes_the_item_only_if_it_can_never_be_loaded(kind, times, then):
    Fails.raised = 0
    with baton.Queue(2, 64, "cpu") as line:
        line.put(Fails(kind, times))
        line.put("next")
        with pytest.raises(kind):
            line.get()
        assert line.get_nowait() == then


def test_threads_that_race_fill_the_queue_exactly():
    barrier = threading.Barrier(6)

    def put(line):
        barrier.wait()
        with contextlib.suppress(queue.Full):
            line.put_nowait(np.ones(1 << 20, "uint8"))
            return 1
        return 0

    with baton.Queue(2, 1 << 20, "cpu") as line, ThreadPoolExecutor(6) as threads:
        for _ in range(20):
            assert sum(threads.map(put, [line] * 6)) == 2
            line.get_nowait(), line.get_nowait()


def put_one(line, _same_queue):
    line.put(1)


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_a_queue_is_freed_once_no_process_can_use_it(spawn, method):
    line = baton.Queue(1, 64, "cpu")
    name = line._name
    spawn(put_one, line, copy.copy(line), method=method).join()
    (killed_as_it_starts := spawn(put_one, line, None, method=method)).kill()
    killed_as_it_starts.join()
    assert line.get(timeout=10) == 1
    line.close()
    wait_for(lambda: name not in baton.channels())


def test_a_queue_stays_for_a_process_that_has_yet_to_unpickle_it():
    line = baton.Queue(1, 64, "cpu")
    line.put("hello")
    name, pickled = line._name, pickle.dumps(line)
    del line
    assert pickle.loads(pickled).get_nowait() == "hello"
    wait_for(lambda: name not in baton.channels())


def use_own_queue_late(report):
    line = baton.Queue(1, 64, "cpu")
    threading.Timer(0.2, lambda: (line.put(7), report.send(line.get(timeout=5)))).start()


def test_a_childs_own_queue_stays_open_for_its_last_thread(spawn):
    ours, theirs = multiprocessing.Pipe()
    spawn(use_own_queue_late, theirs).join()
    assert ours.poll() and ours.recv() == 7


def test_maxsize_and_timeouts_behave_as_in_the_standard_library():
    with baton.Queue(2, 64, "cpu") as line:
        for wait in (line.get_nowait, lambda: line.get(timeout=0.01)):
            with pytest.raises(queue.Empty):
                wait()
        line.put_nowait(1)
        line.put_nowait(2)
        assert (line.qsize(), line.full(), line.empty()) == (2, True, False)
        with pytest.raises(queue.Full):
            line.put(3, timeout=0.01)
        assert line.get_nowait() == 1
        line.put_nowait(3)
    for kind in (baton.Closed, ValueError):
        for call in (line.get, lambda: line.put(obj=1)):
            with pytest.raises(kind):
                call()


def test_an_item_above_the_budget_is_refused_with_the_numbers():
    with baton.Queue(1, 256, "cpu", max_bytes=4 << 20) as line:
        with pytest.raises(ValueError, match=r"5242880 bytes.*4194304 bytes.*max_bytes"):
            line.put(np.zeros(5 << 20, "uint8"))
        line.put([np.zeros(3 << 20, "uint8"), np.zeros(100, "float32")])
        assert [array.shape for array in line.get()] == [(3 << 20,), (100,)]


def test_awkward_values_come_out_whole():
    same = np.arange(3)
    odd = [
        np.array(["a", "bc"]),
        np.arange(4, dtype=">i4"),
        np.ma.masked_equal([1, 2], 2),
        np.array(2.5),
        np.zeros((0, 3)),
        np.zeros((1,) * 9),
        np.arange(9)[::-2],
    ]
    with baton.Queue(device="cpu") as line:
        line.put((odd, same, same, "x" * 100_000))
        arrays, first, second, text = line.get()
    assert first is second and text == "x" * 100_000
    for got, sent in zip(arrays, odd, strict=True):
        assert (type(got), got.shape, got.tolist()) == (type(sent), sent.shape, sent.tolist())


def expect_ones(array, go):
    go.wait(30)
    assert array.tolist() == [1, 1]


def test_an_item_does_not_change_under_a_forked_child(spawn):
    go = multiprocessing.Event()
    with baton.Queue(1, 64, "cpu") as line:
        line.put(np.ones(2))
        spawn(expect_ones, line.get(), go, method="fork")
        for _ in range(10):
            line.put(np.zeros(2))
            line.get()
        go.set()


def answer_from_a_late_thread(inbox, outbox):
    threading.Timer(0.2, outbox.put, (inbox.get(timeout=30),)).start()


def test_close_is_local_and_a_childs_last_thread_can_still_put(spawn):
    with baton.Queue(1, 64, "cpu") as there, baton.Queue(1, 64, "cpu") as back:
        spawn(answer_from_a_late_thread, there, back)
        there.put("hello")
        there.close()
        there.join_thread()
        assert back.get(timeout=30) == "hello"


def run_script(script):
    start = "import baton, os, threading, time; q = baton.Queue(1, 64, 'cpu')\n"
    start += "print(q._name, flush=True)\n"
    folder = Path(baton.__file__).parents[1]
    return subprocess.run(
        [sys.executable, "-c", start + script],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=60,
    )


def test_exiting_with_a_daemon_thread_in_a_wait_is_silent():
    done = run_script(
        "class Slow:\n    def __del__(self, sleep=time.sleep): sleep(0.3)\nslow = Slow()\n"
        "for wait in (q.get, lambda: baton.Consumer('never')):\n"
        "    threading.Thread(target=wait, daemon=True).start()\n"
        "time.sleep(0.1)"
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_a_killed_owner_leaves_no_memory_behind():
    done = run_script("os.kill(os.getpid(), 9)")
    assert done.returncode == -signal.SIGKILL
    assert done.stdout.strip() not in baton.channels()
