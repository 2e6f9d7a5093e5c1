"""Producers, consumers, subscribers and the views of their leases."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import baton


def host(name, **options):
    return baton.Producer(
        name, **{"slots": 2, "slot_bytes": 1024, "device": "cpu", "drain_timeout": 0} | options
    )


def send(producer, value):
    with producer.acquire(5) as slot:
        slot.describe("int32", (4,)).numpy()[:] = value


def add_constant(name, kit):
    with baton.Consumer(name, timeout=60) as consumer:
        b = kit.view(consumer.constant("b"))
        for job in consumer:
            with job:
                kit.view(job)[...] += b
                job.reply = job.user_bytes.upper()


def test_a_consumer_changes_the_producers_memory_in_place(name, kit, spawn):
    spawn(add_constant, name, kit)
    constants = {"b": kit.array(np.full(3, 10, "float32"))}
    with baton.Producer(
        name, slots=2, slot_bytes=64, device=kit.device, constants=constants
    ) as producer:
        with producer.acquire() as slot:
            mine = kit.view(slot.describe(np.float32, (2, 3), strides=(1, 2)))
            mine[...] = kit.array([[1, 2, 3], [4, 5, 6]])
            slot.tag, slot.user_bytes = 7, b"hello"
        result = producer.collect(60)
        assert (result.outcome, result.tag, result.reply) == ("done", 7, b"HELLO")
        assert kit.view(result).tolist() == [[11, 12, 13], [14, 15, 16]]
        assert kit.address(kit.view(result)) == kit.address(mine)


def test_batches_are_views_or_gathered_and_written_back(name, kit):
    with baton.Producer(name, slots=5, slot_bytes=16, device=kit.device) as producer:
        consumer = baton.Consumer(name)
        first, gap, rest = producer.acquire_batch(2), producer.acquire(), producer.acquire_batch()
        for value, batch in enumerate((first, rest)):
            batch.describe("int64", (2,))
            (run,) = batch.runs()
            kit.view(run)[...] = value
            batch.submit()
        with consumer.receive_batch(4, 5, linger=5) as jobs:
            assert [run.shape for run in jobs.runs()] == [(2, 2), (2, 2)]
            kit.view(jobs.stack())[...] += 5
            jobs[-1].fail("no")
        results = [producer.collect(5) for _ in range(4)]
        assert [kit.view(result).tolist() for result in results] == [[5, 5]] * 2 + [[6, 6]] * 2
        assert [result.message for result in results] == ["", "", "", "no"]
        gap.release()


def test_an_exception_fails_a_job_and_releases_a_slot(name):
    with host(name) as producer, baton.Consumer(name) as consumer:
        with pytest.raises(KeyError), producer.acquire():
            raise KeyError
        assert producer.status()["slots"]["free"] == 2
        send(producer, 1)
        with pytest.raises(ValueError, match="bad frame"), consumer.receive(5) as job:
            raise ValueError("bad frame")
        result = producer.collect(5)
        assert (result.outcome, result.message) == ("failed", "ValueError('bad frame')")
        with pytest.raises(baton.Misuse, match="handed on"):
            job.numpy()


def test_a_view_of_a_completed_job_is_not_refilled_under_its_owner(name):
    with host(name) as producer, baton.Consumer(name) as consumer:
        send(producer, 1)
        with consumer.receive(5) as job:
            saved = job.numpy()
        assert producer.collect(5).outcome == "done"
        for value in range(2, 8):
            send(producer, value)
            consumer.receive(5).complete()
            producer.collect(5).release()
        assert (saved.tolist(), consumer.viewed) == ([1] * 4, 1)
        del saved
        assert len(producer.acquire_batch(timeout=5)) == 2


def test_each_live_view_of_a_slot_keeps_it_from_being_acquired(name):
    with host(name, slots=1) as producer:
        with producer.acquire() as slot:
            views = [slot.numpy()]
        for consumer in (baton.Consumer(name), baton.Consumer(name)):
            with consumer.receive(5) as job:
                views.append(job.numpy())
            result = producer.collect(5)
            result.submit() if len(views) == 2 else result.release()
        while views:
            with pytest.raises(baton.Timeout):
                producer.acquire(0.02)
            views.pop()
        producer.acquire(5)


def test_a_producer_that_views_every_slot_can_wait_for_a_slow_job(name):
    with host(name, slots=1) as producer, baton.Consumer(name) as consumer:
        with producer.acquire() as slot:
            view = slot.numpy()
        threading.Timer(1.2, lambda: consumer.receive(5).complete()).start()
        assert producer.collect().numpy().ctypes.data == view.ctypes.data


def test_a_gathered_batch_keeps_what_was_written_straight_to_its_jobs(name, kit):
    with baton.Producer(name, slots=3, slot_bytes=512, device=kit.device) as producer:
        for slot in [producer.acquire() for _ in range(3)][::-1]:
            kit.view(slot.add_tensor("input", "uint8", (4,)))[...] = 1
            slot.submit()
        with baton.Consumer(name) as consumer, consumer.receive_batch(3, 5, linger=5) as jobs:
            kit.view(jobs.stack())[:, :4] += 1
            for job in jobs:
                kit.view(job.add_tensor("sum", "int32", ()))[...] = 1000
        for result in producer.collect_batch(3, 5):
            assert [kit.view(each).tolist() for each in result.tensors().values()] == [
                [2] * 4,
                1000,
            ]


def test_described_and_named_tensors_never_overlap(name):
    with host(name) as producer:
        slot = producer.acquire()
        assert (
            slot.describe("int8", (300,)).address + 512
            == slot.add_tensor("a", "int8", (1,)).address
        )
        with pytest.raises(ValueError, match='overlap tensor "a"'):
            slot.describe("int8", (513,))
        slot.submit()
        with baton.Consumer(name).receive(5) as job:
            assert job.describe("int8", (513,)).shape == (513,)


class Unspeakable(Exception):
    def __repr__(self):
        return self.args[0]


@pytest.mark.parametrize(("text", "message"), [("a\udce9", "a\\udce9"), (None, "Unspeakable")])
def test_any_exception_fails_its_job(name, text, message):
    with host(name) as producer, baton.Consumer(name) as consumer:
        send(producer, 1)
        with pytest.raises(Unspeakable), consumer.receive(5):
            raise Unspeakable(text)
        result = producer.collect(5)
        assert result.outcome == "failed" and result.message.endswith(message)


def test_a_producer_refuses_new_jobs_while_it_drains(name):
    with host(name) as producer, baton.Consumer(name) as consumer:
        send(producer, 1)
        late = producer.acquire()
        closing = threading.Thread(target=producer.close, args=(30,))
        closing.start()
        with pytest.raises(baton.Closed):
            producer.acquire(10)
        with pytest.raises(baton.Misuse, match="closed"):
            late.submit()
        consumer.receive(5).complete()
        closing.join()


def test_views_that_use_up_the_pool_are_named_as_the_cause(name):
    with host(name) as producer, baton.Consumer(name) as consumer:
        views = []
        for value in range(2):
            send(producer, value)
            consumer.receive(5).complete()
            views.append(producer.collect(5).numpy())
        with pytest.raises(baton.Timeout, match="live views hold 2"):
            producer.acquire(0)
        with pytest.raises(baton.PoolExhausted, match="live views hold 2 slots"):
            producer.acquire()
    assert [view.tolist() for view in views] == [[0] * 4, [1] * 4]


def test_a_pipeline_with_clients_ends_when_they_finish(name):
    with baton.Channel(name, slots=8, slot_bytes=256, device="cpu", stages=2, results=False):
        stages = [baton.Consumer(name, stage=stage) for stage in range(2)]
        client = baton.Producer.attach(name)
        with client.acquire(nbytes=700) as slot:
            slot.add_tensor("image", "uint8", (500,)).numpy()[:] = 1
            slot.add_tensor("label", "int64", ()).numpy()[...] = 3
        client.finish()
        for job in stages[0]:
            with job:
                job["image"].numpy()[:] *= 2
        totals = []
        for job in stages[1]:
            with job:
                totals.append({key: int(part.numpy().sum()) for key, part in job.tensors().items()})
        assert totals == [{"image": 1000, "label": 3}]


def test_a_subscriber_reads_the_latest_and_cannot_write(name):
    with host(name, slots=4, broadcast=True) as producer:
        subscriber = baton.Subscriber(name, delivery="latest")
        for value in range(9):
            send(producer, value)
        sample = subscriber.receive(5)
        assert (sample.missed, sample.numpy()[0]) == (8, 8)
        for view in (sample.numpy(), np.from_dlpack(sample)):
            with pytest.raises(ValueError, match="read-only"):
                view[0] = 0


def test_a_wait_lets_other_threads_run_and_answers_ctrl_c(name):
    with host(name), baton.Consumer(name) as consumer:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            consumer.receive()
        threading.Timer(0.1, consumer.close).start()
        with pytest.raises(baton.Closed):
            consumer.receive()


def own_and_linger(name):
    with host(name):
        time.sleep(60)


def test_a_dead_owner_is_an_error_and_not_the_end_of_a_loop(name, spawn):
    owner = spawn(own_and_linger, name)
    consumer = baton.Consumer(name, timeout=60)
    owner.kill()
    with pytest.raises(baton.OwnerLost):
        list(consumer)
    with host(name):
        assert name in baton.channels()


def use_inherited(producer):
    with pytest.raises(baton.Misuse, match="fork"):
        producer.acquire()


def test_a_forked_child_is_told_to_attach_for_itself(name, spawn):
    with host(name) as producer:
        spawn(use_inherited, producer, method="fork").join()
        assert baton.status(name)["owner_alive"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"slots": -1}, ValueError, "slots cannot be -1"),
        ({"slots": 0}, ValueError, "from 1 to 65536"),
        ({"device": "gpu"}, ValueError, "cuda:N"),
        ({"dispatch": "fair"}, ValueError, "adaptive"),
        ({"slotz": 1}, TypeError, "slotz"),
        ({"constants": {"b": [1]}}, ValueError, "dense array"),
        ({"device": "cuda:99"}, baton.NoDevice, "GPU|driver|CUDA"),
    ],
)
def test_bad_options_are_refused_by_name(name, options, error, words):
    with pytest.raises(error, match=words):
        host(name, **options)
    assert baton.status(name) is None


def test_importing_loads_neither_cuda_nor_a_framework():
    check = (
        "import baton, sys; assert not {'torch', 'cupy', 'numpy', 'jax'} & set(sys.modules);"
        "assert 'libcuda' not in open('/proc/self/maps').read()"
    )
    subprocess.run([sys.executable, "-c", check], cwd=Path(baton.__file__).parents[1], check=True)


def test_python_and_cpp_share_a_channel_both_ways(name, kit, programs):
    command = [programs / "baton"]
    device = "host" if kit.device == "cpu" else "cuda:0"
    with subprocess.Popen(
        [*command, "produce", name, "--jobs=50", "--dtype=int64", f"--device={device}"]
    ) as cpp:
        add_constant(name, kit)
    assert cpp.returncode == 0

    with (
        subprocess.Popen([*command, "consume", name]),
        baton.Producer(name, slot_bytes=256, device=kit.device) as producer,
    ):
        with producer.acquire() as slot:
            kit.view(slot.describe("float16", (2, 3), (8, 1)))[...] = kit.array(
                [[1, 2, 3], [4, 5, 6]]
            )
        assert kit.view(producer.collect(60))[0].tolist() == [5, 7, 9]
