"""The awaitable waits give what the blocking ones give, and leave the event loop free."""

import asyncio
import os
import queue as standard
import random
import select
import signal
import threading
import time

import numpy as np
import pytest
from memory import MIB, filled, is_filled

import baton


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 60))


def put_numbers(queue, kit, count, pause=0.0):
    for number in range(count):
        queue.put(filled(kit, 100, number % 256))
        time.sleep(pause)


def test_items_arrive_in_order_while_other_tasks_run(kit, spawn):
    async def main():
        ticks = 0

        async def tick():
            nonlocal ticks
            while True:
                await asyncio.sleep(0.001)
                ticks += 1

        ticking, threads = asyncio.create_task(tick()), threading.active_count()
        for number in range(50):
            assert is_filled(await queue.get_async(), 100, number)
        assert threading.active_count() == threads
        assert ticks > 10
        ticking.cancel()

    with baton.Queue(device=kit.device) as queue:
        spawn(put_numbers, queue, kit, 50, 0.002)
        run(main())


def test_a_backlog_does_not_keep_the_loop_from_other_tasks():
    async def main():
        other = asyncio.create_task(asyncio.sleep(0.001))
        while not other.done():
            await queue.put_async(1)
            await queue.get_async()

    with baton.Queue(device="cpu") as queue:
        run(main())


@pytest.mark.parametrize("maxsize", [0, 2])
def test_tasks_that_are_cancelled_at_random_lose_and_repeat_nothing(maxsize):
    draw, sent, got = random.Random(1), [], []

    async def send(number):
        await queue.put_async((number, np.zeros(draw.choice([1, 600_000]), "uint8")))
        sent.append(number)

    async def receive():
        got.append((await queue.get_async())[0])

    async def main():
        tasks, cancelled = [], 0
        for number in range(1500):
            tasks.append(asyncio.create_task(send(number) if draw.random() < 0.5 else receive()))
            if draw.random() < 0.5:
                await asyncio.sleep(0)
            if draw.random() < 0.4:
                cancelled += draw.choice(tasks[-5:]).cancel()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        assert cancelled > 100

    with baton.Queue(maxsize, device="cpu", max_bytes=4 * MIB) as queue:
        run(main())
        got += [queue.get_nowait()[0] for _ in range(queue.qsize())]
    assert len(sent) > 200
    assert sorted(got) == sorted(sent)


@pytest.mark.parametrize("limit", [{"maxsize": 1}, {"max_bytes": MIB}])
def test_a_sender_awaits_room_and_both_sides_time_out(limit):
    async def main():
        with pytest.raises(standard.Empty):
            await queue.get_async(0.05)
        await queue.put_async(np.full(MIB, 1, "uint8"))
        with pytest.raises(standard.Full):
            await queue.put_async(np.full(MIB, 2, "uint8"), 0.05)
        sending = asyncio.create_task(queue.put_async(np.full(MIB, 3, "uint8")))
        await asyncio.sleep(0.05)
        assert not sending.done()
        assert [(await queue.get_async())[-1] for _ in range(2)] == [1, 3]

    with baton.Queue(device="cpu", **limit) as queue:
        run(main())


def test_reserve_and_borrow_share_one_array():
    async def borrow():
        async with queue.borrow_async() as item:
            return item.sum(), item.flags.owndata

    async def main():
        borrowing = asyncio.create_task(borrow())
        with pytest.raises(KeyError):
            async with queue.reserve_async(4, "int32"):
                raise KeyError
        async with queue.reserve_async((2, 3), "int32") as out:
            out[:] = 7
        assert await borrowing == (42, False)

    with baton.Queue(device="cpu") as queue:
        run(main())


def test_closing_the_queue_ends_every_task_that_iterates():
    async def drain():
        return [item async for item in queue]

    async def main():
        readers = [asyncio.create_task(drain()) for _ in range(3)]
        for number in range(30):
            await queue.put_async(number)
        while not queue.empty():
            await asyncio.sleep(0.01)
        queue.close()
        found = await asyncio.gather(*readers)
        assert sorted(item for items in found for item in items) == list(range(30))

    queue = baton.Queue(device="cpu")
    run(main())


def own_and_die(name, device):
    producer = baton.Producer(name, slots=2, slot_bytes=8, device=device)
    producer.wait_for_consumers()
    with producer.acquire() as slot:
        slot.tag = 5
    producer.collect()
    os.kill(os.getpid(), signal.SIGKILL)


def test_the_owners_death_ends_a_wait(name, device, spawn):
    async def main():
        with await consumer.receive_async() as job:
            assert job.tag == 5
        with pytest.raises(baton.OwnerLost):
            await consumer.receive_async()

    owner = spawn(own_and_die, name, device)
    with baton.Consumer(name, timeout=60) as consumer:
        run(main())
    owner.join()
    baton._core.remove_if_dead(name)


def test_three_tasks_drive_a_channel_of_few_slots(name, device):
    async def send():
        assert await producer.wait_for_consumers_async()
        for tag in range(40):
            with await producer.acquire_async(nbytes=1000 + tag) as slot:
                slot.tag = tag
        producer.finish()
        await producer.flush_async()

    async def serve():
        async for job in consumer:
            with job:
                await job.reallocate_async(2 * job.capacity)

    async def collect():
        return [(result.tag, result.capacity, result.release())[:2] async for result in producer]

    async def main():
        return (await asyncio.gather(send(), serve(), collect()))[2]

    with baton.Producer(name, slots=2, device=device) as producer, baton.Consumer(name) as consumer:
        assert sorted(run(main())) == [(tag, 2000 + 2 * tag) for tag in range(40)]


def test_batches_and_lingering(name):
    async def submit(count):
        (await producer.acquire_batch_async(count)).submit()

    async def main():
        await submit(2)
        receiving = asyncio.create_task(consumer.receive_batch_async(3, linger=30))
        await asyncio.sleep(0.05)
        assert not receiving.done()
        await submit(1)
        with await receiving as jobs:
            assert len(jobs) == 3
        assert len(await producer.collect_batch_async()) == 3
        with pytest.raises(baton.Timeout):
            await consumer.receive_batch_async(timeout=0.01, linger=30)

    options = {"slots": 4, "slot_bytes": 8, "device": "cpu"}
    with baton.Producer(name, **options) as producer, baton.Consumer(name) as consumer:
        run(main())


def test_a_lone_task_that_must_collect_is_told_so(name):
    async def main():
        (await producer.acquire_async()).submit()
        with pytest.raises(baton.CollectFirst):
            await producer.acquire_async()
        assert not await producer.wait_for_consumers_async(timeout=0.01)
        waiting = asyncio.create_task(producer.wait_for_consumers_async())
        producer.close(0)
        assert not await waiting

    with baton.Producer(name, slots=1, slot_bytes=8, device="cpu") as producer:
        run(main())


def test_a_subscriber_iterates_until_the_end(name):
    async def main():
        return [(sample.tag, sample.release())[0] async for sample in subscriber]

    with baton.Producer(name, slot_bytes=8, device="cpu", broadcast=True) as producer:
        subscriber = baton.Subscriber(name)
        for tag in range(3):
            with producer.acquire() as slot:
                slot.tag = tag
        producer.finish()
        assert run(main()) == [0, 1, 2]


def test_select_takes_queues():
    with baton.Queue(device="cpu") as quiet, baton.Queue(device="cpu") as busy:
        assert select.select([quiet, busy], [], [], 0)[0] == []
        busy.put("item")
        assert select.select([quiet, busy], [], [], 30)[0] == [busy]
        assert busy.get_nowait() == "item"
        assert select.select([quiet, busy], [], [], 0)[0] == []


def test_another_thread_interrupts_a_wait(name):
    with baton.Producer(name, device="cpu") as producer, baton.Consumer(name) as consumer:
        threading.Timer(0.05, consumer.interrupt).start()
        with pytest.raises(baton.Interrupted):
            consumer.receive()
        producer.acquire().submit()
        consumer.receive(30).complete()


def test_an_interrupt_ends_every_awaited_wait_and_no_later_one(name):
    async def main():
        waits = [consumer.receive_async() for _ in range(3)]
        waits += [consumer.receive_batch_async(linger=600), producer.collect_async()]
        ending = asyncio.gather(
            *waits, producer.wait_for_consumers_async(9), return_exceptions=True
        )
        await asyncio.sleep(0.05)
        consumer.interrupt()
        producer.interrupt()
        *raised, has_consumers = await ending
        assert ([*map(type, raised)], has_consumers) == ([baton.Interrupted] * 5, False)
        producer.interrupt()
        assert not await producer.wait_for_consumers_async(9)
        (await producer.acquire_async()).submit()
        (await consumer.receive_async()).complete()

    with baton.Producer(name, device="cpu") as producer, baton.Consumer(name) as consumer:
        run(main())


def test_a_task_that_collects_under_wait_for_counts_as_a_collector(name):
    async def collect():
        while True:
            (await asyncio.wait_for(producer.collect_async(), 30)).release()
            await asyncio.sleep(0.6)

    async def main():
        collecting = asyncio.create_task(collect())
        for _ in range(3):
            (await producer.acquire_async()).submit()
            consumer.receive(30).complete()
        collecting.cancel()

    with baton.Producer(name, device="cpu", slots=1) as producer, baton.Consumer(name) as consumer:
        run(main())
        assert producer.status()["jobs"]["submitted"] == 3


def test_a_lingering_wait_reports_the_channels_end_each_time(name):
    with baton.Producer(name, device="cpu"):
        consumer = baton.Consumer(name)
    for _ in range(2):
        with pytest.raises(baton.Closed):
            run(consumer.receive_batch_async(linger=0.01))
