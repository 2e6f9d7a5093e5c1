"""Programs that use baton.h, alone and against a Python peer."""

import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import baton

CASES = re.findall(r"^  CASE\((\w+)\)", Path(__file__).with_name("cases.c").read_text(), re.M)
TAG_TO_FAIL, TAG_TO_HOLD, TAG_TO_GROW = 100, 101, 102
OWNER_LOST, FINISHED, INTERRUPTED = 3, 5, 9
DONE, FAILED, LOST = 0, 1, 2


@pytest.fixture
def start(programs):
    """Starts a program, which must have succeeded or been killed by the end of the test."""
    started = []

    def start(program, *arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen([programs / program, *arguments], text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        try:
            process.communicate(timeout=30)
        finally:
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)


@pytest.fixture(params=["c11", "cxx17"])
def peer(request, start, name, kit):
    return lambda role: start(f"c_peer_{request.param}", role, name, kit.device)


def adding_channel(name, kit):
    constants = {"b": kit.array(np.full(4, 10, "int32"))}
    return baton.Producer(name, device=kit.device, constants=constants, drain_timeout=0)


def send(producer, kit, tag, user_bytes=b""):
    with producer.acquire(nbytes=16) as slot:
        kit.view(slot.describe("int32", (4,)))[...] = kit.array(np.arange(4, dtype="int32") + tag)
        slot.tag, slot.user_bytes = tag, user_bytes


def order(producer, tag):
    print(tag, file=producer.stdin, flush=True)


@pytest.mark.parametrize("case", CASES)
def test_in_one_process(programs, case, name, device):
    subprocess.run([programs / "c_cases", case, name, device.replace("host", "cpu")], check=True)


def test_the_example_squares_floats_and_fails_other_jobs(start, name):
    start("example_squares", name)
    with baton.Producer(name, device="cpu") as producer:
        for dtype in ("float32", "int32"):
            with producer.acquire(nbytes=12) as slot:
                slot.describe(dtype, (3,)).numpy()[:] = [1, 2, 3]
        assert producer.collect(60).numpy().tolist() == [1, 4, 9]
        assert producer.collect(60).message == "expected a vector of float32"


def test_a_c_consumer_works_on_pythons_jobs(peer, name, kit):
    consumer = peer("consume")
    with adding_channel(name, kit) as producer:
        note = os.urandom(5000)
        for tag in (1, TAG_TO_FAIL, TAG_TO_GROW):
            send(producer, kit, tag, note)
        results = {result.tag: result for result in (producer.collect(60) for _ in range(3))}
        assert kit.view(results[1]).tolist() == [11, 12, 13, 14]
        assert (results[1].outcome, results[1].reply) == ("done", note)
        failed, grown = results[TAG_TO_FAIL], results[TAG_TO_GROW]
        assert (failed.outcome, failed.message) == ("failed", "not this one")
        assert grown.capacity == 1 << 20
        assert kit.view(grown["sum"]).tolist() == [112, 113, 114, 115]
        producer.finish()
        assert consumer.stdout.readline().startswith(f"ended {FINISHED} ")


def test_a_c_producer_gets_pythons_results(peer, name, kit):
    producer = peer("produce")
    with baton.Consumer(name, timeout=60) as consumer:
        order(producer, 7)
        with consumer.receive(60) as job:
            kit.view(job)[...] *= 2
            job.reply = job.user_bytes.upper()
        assert producer.stdout.readline() == f"7 {DONE} {os.getpid()} HELLO 14 2 4 6\n"
        order(producer, 8)
        consumer.receive(60).fail("no")
        assert producer.stdout.readline() == f"8 {FAILED} {os.getpid()} no 8 1 2 3\n"


def test_a_signal_handler_interrupts_a_c_consumer(peer, name, kit):
    consumer = peer("consume")
    with adding_channel(name, kit) as producer:
        assert producer.wait_for_consumers(1, 60)
        consumer.terminate()
        assert consumer.stdout.readline().startswith(f"ended {INTERRUPTED} ")


def test_a_killed_c_consumer_loses_its_job_and_another_takes_over(peer, name, kit):
    doomed = peer("consume")
    with adding_channel(name, kit) as producer:
        send(producer, kit, TAG_TO_HOLD)
        assert doomed.stdout.readline() == "holding\n"
        doomed.kill()
        with producer.collect(60) as result:
            assert (result.outcome, result.consumer_pid) == ("lost", doomed.pid)
        peer("consume")
        send(producer, kit, 0)
        assert kit.view(producer.collect(60)).tolist() == [10, 11, 12, 13]


def test_python_is_told_of_a_killed_c_owner(peer, name):
    producer = peer("produce")
    with baton.Consumer(name, timeout=60) as consumer:
        producer.kill()
        with pytest.raises(baton.OwnerLost):
            consumer.receive(60)
    producer.wait()
    baton.Channel(name, device="cpu").close()  # Clears up after it.


def die_with_a_job(name):
    consumer = baton.Consumer(name, timeout=60)
    with consumer.receive(60):
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_c_producer_is_told_of_a_killed_python_consumer(peer, name, spawn):
    producer = peer("produce")
    doomed = spawn(die_with_a_job, name)
    order(producer, 7)
    assert producer.stdout.readline().startswith(f"7 {LOST} {doomed.pid} ")
    order(producer, 8)
    with baton.Consumer(name, timeout=60) as consumer:
        consumer.receive(60).complete()
        assert producer.stdout.readline() == f"8 {DONE} {os.getpid()}  8 1 2 3\n"


def publish_and_pause(name, kit):
    producer = baton.Producer(name, device=kit.device, broadcast=True)
    producer.wait_for_consumers(1, 60)
    for number in range(2):
        with producer.acquire(nbytes=1024) as slot:
            slot.add_tensor("first", "uint8", (3,))
            kit.view(slot.add_tensor("second", "int32", (4,)))[...] = number + 5
    signal.pause()


def test_a_c_subscriber_reads_until_its_python_owner_is_killed(peer, name, kit, spawn):
    subscriber = peer("subscribe")
    owner = spawn(publish_and_pause, name, kit)
    assert subscriber.stdout.readline() == "0 second 5 5 5 5\n"
    assert subscriber.stdout.readline() == "1 second 6 6 6 6\n"
    owner.kill()
    assert subscriber.stdout.readline() == f"ended {OWNER_LOST} owner lost\n"
    owner.join()
    baton.Channel(name, device="cpu").close()  # Clears up after it.
