"""Leases on a channel with no `slot_bytes`."""

import pytest
from memory import MIB, is_filled, memory_of

import baton

BUDGET = 8 * MIB


@pytest.fixture
def producer(name, kit):
    with baton.Producer(name, device=kit.device, max_bytes=BUDGET, drain_timeout=0) as producer:
        yield producer


def fill(kit, lease, nbytes, value):
    view = kit.view(lease.describe("uint8", (nbytes,)))
    view[...] = value
    return view


def test_a_result_is_larger_than_its_job_whose_view_stays_valid(name, kit, producer):
    with producer.acquire(30, nbytes=1) as slot:
        fill(kit, slot, 1, 3)
    with baton.Consumer(name) as consumer:
        with consumer.receive(30) as job:
            argument = kit.view(job)
            with pytest.raises(baton.InvalidArgument, match=rf"{BUDGET + 1} bytes.*{BUDGET} bytes"):
                job.reallocate(BUDGET + 1)
            job.reallocate(BUDGET, 30)
            fill(kit, job, BUDGET, 4)
            job.reply = b"x" * 100_000
            assert argument.tolist() == [3]
            del argument
        with producer.collect(30) as result:
            assert is_filled(kit.view(result), BUDGET, 4) and result.reply == b"x" * 100_000


def test_acquire_waits_at_the_budget_and_a_timeout_costs_nothing(name, producer):
    for _ in range(2):
        producer.acquire(30, nbytes=BUDGET // 2).submit()
    with pytest.raises((baton.Timeout, baton.CollectFirst)):
        producer.acquire(0.05, nbytes=1)
    assert memory_of(name)["in_use"] == BUDGET and producer.status()["slots"]["writing"] == 0
    with baton.Consumer(name) as consumer:
        for _ in range(2):
            consumer.receive(30).complete()
            producer.collect(30).release()
    batch = producer.acquire_batch(2, 30, nbytes=MIB)
    assert {slot.capacity for slot in batch} == {MIB}
    batch.release()
    assert producer.acquire(30, nbytes=BUDGET).capacity == BUDGET
