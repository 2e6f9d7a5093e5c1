"""Loops follow a name across restarts of its owner."""

import asyncio
import os
import signal

import pytest

import baton


def own_for_one_job(name, tag):
    with baton.Producer(name, device="cpu") as producer:
        with producer.acquire() as slot:
            slot.tag = tag
        producer.collect(60)
        if tag % 2:
            os.kill(os.getpid(), signal.SIGKILL)


def own_in_turn(name, count):
    for tag in range(count):
        if (child := os.fork()) == 0:
            own_for_one_job(name, tag)
            os._exit(0)
        os.waitpid(child, 0)


@pytest.mark.parametrize("awaited", [False, True])
def test_a_loop_goes_on_until_its_own_consumer_is_closed(name, spawn, awaited):
    seen = []

    def serve(job):
        with job:
            seen.append((job.tag, consumer.reconnects))
        if len(seen) == 4:
            consumer.close()

    async def loop():
        async for job in consumer:
            serve(job)

    spawn(own_in_turn, name, 4)
    consumer = baton.Consumer(name, timeout=60, reconnect=True)
    if awaited:
        asyncio.run(loop())
    else:
        for job in consumer:
            serve(job)
    assert seen == [(number, number) for number in range(4)]


def test_a_client_is_told_of_each_change(name):
    with baton.Channel(name, device="cpu", max_producers=2):
        client = baton.Producer.attach(name, reconnect=True)
    for expected in baton.Closed, baton.Timeout:
        with pytest.raises(expected):
            client.acquire(0)
    with baton.Channel(name, device="cpu", max_producers=2):
        with pytest.raises(baton.Reconnected, match=name):
            client.acquire(60)
        client.acquire(60).release()
    with pytest.raises(baton.Closed):
        client.acquire(0)
    client.close()
    with pytest.raises(baton.Closed):
        client.acquire(60)
