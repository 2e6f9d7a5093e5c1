"""`baton produce` and `baton consume`, and the two example programs, each started by hand."""

import os
import signal

import pytest
from waiting import wait_for


@pytest.mark.parametrize("first", ["producer", "consumers"])
def test_either_half_may_start_first(baton, first):
    def start_producer():
        producer = baton.produce("--consumers 2 --jobs 200")
        wait_for(lambda: "is open" in producer.err)
        return producer

    producer = start_producer() if first == "producer" else None
    consumers = [baton("consume NAME --json") for _ in range(2)]
    wait_for(lambda: all("waiting for channel" in consumer.err for consumer in consumers))
    report = (producer or start_producer()).json()
    assert (report["verified"], report["dispatch"]) == (200, "adaptive")
    done = sorted((consumer.json() for consumer in consumers), key=lambda peer: peer["pid"])
    assert done == report["consumers"]
    assert baton.leftovers() == []


def test_a_consumer_outlives_a_killed_owner_and_serves_the_next(baton, device):
    consumer = baton("consume NAME --work-us 1000")
    first = baton.produce("--slots 4", device=device)
    baton.status_at_work(1)
    first.stop(signal.SIGKILL)
    wait_for(lambda: "died; waiting for the next" in consumer.err)
    report = baton.produce("--jobs 50", device=device).json()
    assert report["verified"] == 50
    assert report["consumers"] == [{"pid": consumer.pid, "jobs": 50}]
    assert consumer.wait() == 0
    assert baton.leftovers([first.pid, consumer.pid]) == []


def test_a_consumer_that_stays_serves_owner_after_owner(baton):
    consumer = baton("consume NAME --stay --json")
    for dtype in ["float16", "int64"]:
        assert baton.produce(f"--jobs 10 --dtype {dtype}").json()["verified"] == 10
    consumer.stop()
    assert consumer.json()["jobs"] == 20


def test_consumers_join_and_leave_and_a_signal_ends_the_service_well(baton, owner):
    leaver = baton("consume NAME --work-us 1000 --json")
    baton.status_at_work(1)
    stayer = baton("consume NAME --work-us 1000 --json")
    baton.status_at_work(2)
    assert leaver.stop(signal.SIGINT) == 0
    owner.stop()
    report = owner.json()
    assert report["verified"] == leaver.json()["jobs"] + stayer.json()["jobs"]
    assert (report["lost"], report["unfinished"]) == (0, 0)
    assert baton.leftovers() == []


def test_halves_that_are_still_waiting_stop_on_a_signal(baton, owner):
    assert owner.stop() == 0
    consumer = baton("consume NAME")
    wait_for(lambda: "waiting for channel" in consumer.err)
    assert consumer.stop(signal.SIGINT) == 0
    assert baton.leftovers() == []


def test_drain_keeps_a_consumer_working_after_a_signal(baton):
    producer = baton.produce("--jobs 40 --slots 8")
    consumer = baton("consume NAME --work-us 20000 --max-held 1 --drain 50 --json")
    baton.status_at_work(1)
    consumer.stop()
    assert consumer.json()["jobs"] == producer.json()["verified"] == 40


def test_of_racing_owners_exactly_one_wins(baton, owner):
    owner.stop(signal.SIGKILL)
    racers = [baton.produce("--jobs 5") for _ in range(4)]
    wait_for(lambda: sum(racer.popen.poll() is None for racer in racers) == 1)
    baton("consume NAME").output()
    assert sorted(racer.wait() for racer in racers) == [0, 1, 1, 1]
    assert sum("in use" in racer.err for racer in racers) == 3


def test_a_stuck_consumer_holds_up_only_its_own_jobs(baton):
    producer = baton.produce("--jobs 50 --slots 8 --deadline 0.2")
    stuck = baton("consume NAME --work-us 100000000 --max-held 1")
    wait_for(lambda: f"jobs overdue in consumer {stuck.pid}: 1" in producer.err)
    baton("consume NAME")
    baton.status_when(lambda status: status["jobs"]["done"] == 49)
    os.kill(stuck.pid, signal.SIGKILL)
    assert (producer.json()["verified"], producer.json()["lost"]) == (50, 1)


@pytest.mark.gpu
def test_the_examples_double_every_array(baton):
    consumer = baton.spawn(baton.programs / "example_consumer")
    assert baton.spawn(baton.programs / "example_producer").output() == "10100\n"
    assert consumer.wait() == 0
