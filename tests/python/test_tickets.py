"""A ticket gives its own value or a clear error, and never other data."""

import json
import multiprocessing
import os
import pickle
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from memory import MIB, filled, is_filled, memory_of
from waiting import wait_for

import baton

FORK = multiprocessing.get_context("fork")


def redeem_all(sized_tickets):
    for number, nbytes, ticket in sized_tickets:
        value = baton.redeem(ticket)
        assert value["number"] == number
        assert is_filled(value["array"], nbytes, number)


def test_other_processes_redeem_in_any_order(kit, spawn):
    draw = random.Random(0)
    with baton.Store(kit.device) as store:
        tickets = []
        for number in range(100):
            nbytes = int(2 ** draw.uniform(0, 21))
            ticket = store.put({"number": number, "array": filled(kit, nbytes, number)})
            assert len(pickle.dumps(ticket)) < 120
            tickets.append((number, nbytes, json.loads(json.dumps(ticket))))
        draw.shuffle(tickets)
        for reader in [spawn(redeem_all, tickets[start::2]) for start in range(2)]:
            reader.join()
        wait_for(lambda: memory_of(ticket.store)["allocated"] == 0)


def test_random_calls_agree_with_a_dict():
    draw, kept, tickets = random.Random(1), {}, []
    with baton.Store("cpu") as store:
        for number in range(8000):
            if draw.random() < 0.4 or not tickets:
                tickets.append(store.put(np.full(3, number), lasts=draw.random() < 0.2))
                kept[tickets[-1]] = number
                continue
            ticket = draw.choice(tickets if draw.random() < 0.3 else tickets[-5:])
            if draw.random() < 0.2:
                baton.discard(ticket)
                kept.pop(ticket, None)
            elif ticket in kept:
                expected = kept[ticket] if ticket.lasts else kept.pop(ticket)
                assert baton.redeem(ticket).tolist() == [expected] * 3
            else:
                with pytest.raises(baton.InvalidTicket, match="redeemed or discarded"):
                    baton.redeem(ticket)
    assert len({ticket.slot for ticket in tickets}) < len(tickets)


def try_redeem(ticket):
    try:
        return baton.redeem(ticket)
    except baton.InvalidTicket:
        return None


def test_of_many_who_race_for_a_ticket_one_gets_it_unless_it_lasts():
    with baton.Store("cpu") as store, FORK.Pool(3) as processes, ThreadPoolExecutor(3) as threads:
        for mapping in lambda f, xs: processes.map(f, xs, 1), threads.map:
            once = [store.put(number) for number in range(1, 200)]
            found = mapping(try_redeem, [ticket for ticket in once for _ in range(3)])
            assert sorted(filter(None, found)) == list(range(1, 200))
            assert list(mapping(try_redeem, [store.put(7, lasts=True)] * 200)) == [7] * 200


def test_a_ticket_that_is_not_redeemed_expires_and_makes_room():
    with baton.Store("cpu", expiry=0.3, max_bytes=2 * MIB) as store:
        lasting = store.put(np.ones(MIB, "uint8"), lasts=True)
        forgotten = store.put(np.ones(MIB, "uint8"))
        later = store.put(np.ones(MIB, "uint8"), 30, lasts=True)
        with pytest.raises(baton.InvalidTicket, match="expired"):
            baton.redeem(forgotten)
        with pytest.raises(baton.Timeout, match="max_bytes"):
            store.put(np.ones(MIB, "uint8"), 0.05)
        with pytest.raises(baton.InvalidArgument, match="max_bytes"):
            store.put(np.ones(3 * MIB, "uint8"))
        assert baton.redeem(lasting).sum() == baton.redeem(later).sum() == MIB


def test_a_foreign_or_damaged_ticket_is_refused(name):
    with baton.Store("cpu") as store, baton.Store("cpu") as other:
        ticket = store.put(1)
        foreign = other.put(2)
        for wrong in (
            ticket._replace(store=foreign.store),
            ticket._replace(store="store-1-00000000"),
            ticket._replace(store="store-/../x"),
            ticket._replace(store="store-\ud800"),
            ticket._replace(store=name),
            ticket._replace(secret=ticket.secret ^ 1),
            ticket._replace(slot=1 << 40),
            ticket._replace(slot=-1),
            ticket[:2],
            "text",
        ):
            with pytest.raises(baton.InvalidTicket):
                baton.redeem(wrong)
        assert (baton.redeem(ticket), baton.redeem(foreign)) == (1, 2)
        unused = store.put(3)
    with pytest.raises(baton.InvalidTicket, match="has ended"):
        baton.redeem(unused)
    with pytest.raises(baton.Closed):
        store.put(4)


def put_and_wait(pipe, kit):
    store = baton.Store(kit.device)
    pipe.send([store.put(filled(kit, 1000, number)) for number in range(2)])
    pipe.recv()


def test_a_value_outlives_its_store_only_once_it_is_redeemed(kit, spawn):
    pipe, far_end = multiprocessing.Pipe()
    owner = spawn(put_and_wait, far_end, kit)
    first, second = pipe.recv()
    value = baton.redeem(first)
    owner.kill()
    owner.join()
    wait_for(
        lambda: try_redeem(second._replace(secret=0)) is None and not baton._tickets._consumers
    )
    with pytest.raises(baton.InvalidTicket, match="has ended"):
        baton.redeem(second)
    assert is_filled(value, 1000, 0)


def fail_in_a_child(parent, how):
    if os.getpid() != parent:
        if how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise ImportError
    return "intact"


class Fragile:
    def __init__(self, how):
        self.how = how

    def __reduce__(self):
        return fail_in_a_child, (os.getpid(), self.how)


@pytest.mark.parametrize(("how", "code"), [("kill", -signal.SIGKILL), ("raise", 1)])
def test_a_reader_that_fails_leaves_the_ticket_to_another(how, code):
    with baton.Store("cpu") as store:
        ticket = store.put((Fragile(how), np.arange(5)))
        reader = FORK.Process(target=baton.redeem, args=(ticket,))
        reader.start()
        reader.join()
        assert reader.exitcode == code
        word, array = baton.redeem(ticket, 30)
        assert (word, array.tolist()) == ("intact", [0, 1, 2, 3, 4])
