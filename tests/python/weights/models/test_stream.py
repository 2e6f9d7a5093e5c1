"""Weights that pass through a buffer of 4 MiB arrive whole, or the receiver is told."""

import os
import random
import signal
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from memory import MIB, memory_of
from waiting import wait_for

import baton

torch = pytest.importorskip("torch")

from tensors import FLOATS, assert_same, random_tensor  # noqa: E402

SMALL = {"buffer_bytes": 4 * MIB, "timeout": 60}


@pytest.fixture
def threads():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def collect(name):
    return dict(baton.receive_weights(name, timeout=60))


def numbered(count, place="cpu"):
    """Tensors of 1 MiB, all in the same memory."""
    scratch = torch.empty(MIB // 4, device=place)
    for index in range(count):
        yield str(index), scratch.fill_(index)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("cpu", "cpu"),
        *(
            pytest.param(*route, marks=pytest.mark.gpu)
            for route in [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")]
        ),
    ],
)
def test_receivers_may_keep_tensors_of_any_layout_and_size(name, threads, source, target, dtype):
    chance = random.Random(5)
    torch.manual_seed(0)
    state = {f"t{99 - index}": random_tensor(chance, source) for index in range(100)}
    state["large"] = torch.randn(2_500_001, device=source)
    state["between"] = torch.nn.Parameter(torch.ones(3, device=source)) * 2
    state["large and strided"] = torch.randn(1500, 1501, device=source).T[1:]
    receivers = [threads.submit(collect, name) for _ in range(2)]
    baton.send_weights(name, state.items(), receivers=2, device=target, dtype=dtype, **SMALL)
    assert baton.status(name) is None
    cast = {key: each.to(dtype) if each.dtype in FLOATS else each for key, each in state.items()}
    for receiver in receivers:
        assert_same(receiver.result(), cast)
        assert {tensor.device.type for tensor in receiver.result().values()} == {target}


def freed():
    """As sharded training leaves a parameter between steps."""
    tensor = torch.ones(8)[4:]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    "make",
    [
        freed,
        lambda: torch.ones(2, device="meta"),
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.tensor([1j]).conj(),
        lambda: torch.tensor([1j]).conj().imag,
        lambda: torch.ones([1] * 9),
        lambda: torch.ones(2).to(torch.float8_e4m3fnuz),
    ],
)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(name, make):
    with pytest.raises(ValueError, match=r"cannot (send|copy) 'w'"):
        baton.send_weights(name, {"w": make()}, timeout=0)


def test_parameters_of_any_kind_are_sent_and_let_go_one_at_a_time(name, threads):
    class Sharded(torch.nn.Parameter):
        pass

    def pairs():
        for kind in (torch.nn.Parameter, Sharded, torch.nn.Parameter):
            held = [kind(torch.ones(2))]
            held[0].shard = 0
            storage = weakref.ref(held[0].untyped_storage())
            yield kind.__name__, held.pop()
            assert storage() is None

    receiver = threads.submit(collect, name)
    baton.send_weights(name, pairs(), **SMALL)
    assert_same(receiver.result(), {"Parameter": torch.ones(2), "Sharded": torch.ones(2)})


def test_a_slow_receiver_keeps_the_sender_within_its_buffer(name, place, threads):
    sender = threads.submit(baton.send_weights, name, numbered(40, place), **SMALL)
    seen = []
    for key, tensor in baton.receive_weights(name, timeout=60):
        time.sleep(0.05 if len(seen) < 8 else 0)
        if len(seen) < 30:
            assert memory_of(name)["allocated"] <= 4 * MIB
        seen.append((int(key), *tensor.unique().tolist()))
    assert seen == [(index, index) for index in range(40)]
    sender.result()


def test_versions_follow_one_another_whatever_they_hold(name, threads):
    many = {str(index): torch.tensor(index) for index in range(5000)}
    model = torch.nn.BatchNorm1d(3)
    receiver = threads.submit(lambda: [collect(name) for _ in range(3)])
    for weights in (many, [], model):
        baton.send_weights(name, weights, **SMALL)
    for got, sent in zip(receiver.result(), (many, {}, model.state_dict()), strict=True):
        assert_same(got, sent)


def test_a_receiver_that_comes_late_waits_for_the_next_version(name, threads):
    def pairs():
        yield from numbered(6)
        late.append(threads.submit(collect, name))
        wait_for(lambda: len(baton.status(name)["consumers"]) == 2)
        yield from numbered(9)

    early, late = threads.submit(collect, name), []
    baton.send_weights(name, pairs(), **SMALL)
    assert len(early.result()) == 9
    baton.send_weights(name, {"next": torch.ones(1)}, **SMALL)
    assert list(late[0].result()) == ["next"]


def send_and_end(name, place, is_killed):
    def pairs():
        yield from numbered(12, place)
        if is_killed:
            os.kill(os.getpid(), signal.SIGKILL)
        yield "epoch", 3

    with pytest.raises(ValueError, match="cannot send 'epoch'"):
        baton.send_weights(name, pairs(), **SMALL)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_receiver_is_told_if_the_sender_ends_part_way(name, place, spawn, is_killed):
    sender, seen = spawn(send_and_end, name, place, is_killed), {}
    with pytest.raises(baton.OwnerLost, match="incomplete"):
        seen.update(baton.receive_weights(name, timeout=60))
    sender.join()
    baton._core.remove_if_dead(name)
    assert seen and all(tensor.unique().tolist() == [int(key)] for key, tensor in seen.items())


def test_a_receiver_is_told_if_the_sender_fails_before_any_tensor_has_left(name, threads):
    receiver = threads.submit(collect, name)
    with pytest.raises(ValueError, match="cannot send 'epoch'"):
        baton.send_weights(name, {"w": torch.ones(1), "epoch": 3}, **SMALL)
    with pytest.raises(baton.OwnerLost, match="after 0 tensors"):
        receiver.result()


def receive_and_die(name):
    for _ in baton.receive_weights(name, timeout=60):
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_receiver_that_dies_or_gives_up_holds_nobody_up(name, place, spawn, threads):
    spawn(receive_and_die, name)
    impatient = threads.submit(lambda: next(baton.receive_weights(name, timeout=60)))
    patient = threads.submit(lambda: [t[-1].item() for _, t in baton.receive_weights(name, 60)])
    baton.send_weights(name, numbered(12, place), receivers=3, **SMALL)
    assert patient.result() == list(range(12))
    assert impatient.result()[1].unique().tolist() == [0]


def test_waits_and_bad_input_are_named(name, threads):
    with pytest.raises(baton.Timeout, match="no more weights"):
        next(baton.receive_weights(name, timeout=0))
    with pytest.raises(baton.Timeout, match="fewer than 1 receivers"):
        baton.send_weights(name, numbered(1), timeout=0)
    with pytest.raises(ValueError, match="buffer_bytes must be at least"):
        baton.send_weights(name, numbered(1), buffer_bytes=1000)
    with pytest.raises(ValueError, match="not Tensor"):
        baton.send_weights(name, torch.ones(2))
    with baton.share(name, {}), pytest.raises(ValueError, match="bind or load"):
        collect(name)
    stalled = baton.receive_weights(name, timeout=60)
    first = threads.submit(next, stalled)
    with pytest.raises(baton.Timeout, match=rf"receivers: {os.getpid()}"):
        baton.send_weights(name, numbered(12), buffer_bytes=4 * MIB, timeout=2)
    assert first.result()[0] == "0"
    with pytest.raises(baton.OwnerLost):
        list(stalled)
