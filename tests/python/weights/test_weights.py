import multiprocessing
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kits import Kit
from memory import MIB, filled, is_filled, memory_of
from waiting import wait_for

import baton


def follow(name, reports):
    weights = baton.load(name, timeout=60)
    old = weights["layer.999.bias"]
    reports.put((weights.version, len(weights), old.tolist()))
    assert weights.refresh(timeout=60)
    reports.put((weights.version, weights["layer.999.bias"].tolist(), old.tolist()))


def test_readers_move_to_a_new_version_and_the_old_stays_whole(name, kit, spawn):
    def state(value):
        rows = kit.array(np.full((1000, 2), value))
        return {f"layer.{index}.bias": rows[index] for index in range(1000)} | {"epoch": value}

    with baton.share(name, state(1)) as shared, baton.Queue(slot_bytes=64, device="cpu") as reports:
        readers = [spawn(follow, name, reports) for _ in range(2)]
        assert [reports.get(timeout=60) for _ in readers] == [(1, 1001, [1, 1])] * 2
        assert baton.share(name, state(2)) is shared
        assert [reports.get(timeout=60) for _ in readers] == [(2, [2, 2], [1, 1])] * 2
        for reader in readers:
            reader.join()


def test_with_a_limit_the_reader_that_holds_the_last_free_version_is_named(name):
    with baton.share(name, {"w": np.zeros(4)}, versions=2) as shared:
        weights = baton.load(name)
        assert not weights.refresh()
        shared.publish({"w": np.ones(4)})
        with pytest.raises(baton.Timeout, match=rf"readers: \[{os.getpid()}\].*refresh"):
            shared.publish({"w": np.full(4, 2.0)}, timeout=0.05)
        assert weights.refresh() and weights.version == 2
        assert shared.publish({"w": np.full(4, 2.0)}) == 3
        assert weights["w"].tolist() == [1] * 4
        assert list(baton.Subscriber(name).receive(5).tensors()) == ["w"]
    with (
        baton.share(name, {}, versions=1) as shared,
        pytest.raises(ValueError, match="one version"),
    ):
        shared.publish({})


def test_with_three_versions_an_idle_reader_never_holds_up_the_publisher(name):
    with baton.share(name, {"w": np.zeros(1)}, versions=3) as shared:
        weights = baton.load(name)
        for version in range(2, 10):
            shared.publish({"w": np.full(1, version, float)}, timeout=5)
        assert weights.refresh() and (weights.version, weights["w"][0]) == (9, 9)


def load_and_stop(name):
    weights = baton.load(name, timeout=60)
    os.kill(os.getpid(), signal.SIGSTOP)
    assert weights.refresh() and weights.version == 600


def test_only_the_newest_version_and_those_that_readers_hold_take_memory(name, kit, spawn):
    size = 2 * MIB
    with baton.share(name, {"w": filled(kit, size, 1)}) as shared:
        stopped = spawn(load_and_stop, name)
        wait_for(lambda: [peer["state"] for peer in baton.status(name)["consumers"]] == ["stopped"])
        idle = {}
        for version in range(2, 601):
            assert shared.publish({"w": filled(kit, size, version % 256)}, timeout=0) == version
            if version < 5:
                idle[version] = baton.load(name)
        assert all(is_filled(weights["w"], size, version) for version, weights in idle.items())
        os.kill(stopped.pid, signal.SIGCONT)
        stopped.join()
        wait_for(lambda: memory_of(name)["allocated"] == 4 * size)
        idle.clear()
        wait_for(lambda: memory_of(name)["allocated"] == size)


def test_versions_may_differ_in_size_and_in_what_they_hold(name, kit):
    with baton.share(name, {"w": filled(kit, 10)}) as shared:
        weights = baton.load(name)
        nested = {"deep": [filled(kit, 300, 7)]}
        shared.publish({"z": filled(kit, 5 * MIB, 2), 3: "three", "n": nested, "": np.ones(0)})
        assert weights.refresh() and list(weights) == ["z", 3, "n", ""]
        assert is_filled(weights["z"], 5 * MIB, 2) and is_filled(weights["n"]["deep"][0], 300, 7)
        assert (weights[3], weights[""].shape) == ("three", (0,))


def test_arrays_of_any_layout_arrive_whole(name):
    grid = np.arange(2 * 3 * 9000, dtype="int16").reshape(2, 3, 9000)
    state = {
        "reversed": grid[::-1, :, ::-7],
        "transposed": grid.T,
        "broadcast": np.broadcast_to(grid[0, 0], (2, 9000)),
        "misaligned": np.frombuffer(bytes(range(81)), "complex128", offset=1)[::2],
        "big-endian": grid.astype(">i4"),
        "scalar": np.array(True),
        "empty": grid[:0],
    }
    with baton.share(name, state):
        weights = baton.load(name)
    for key, array in state.items():
        np.testing.assert_array_equal(weights[key], array, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_float64_is_rounded_once(name, kit, dtype):
    halfway = 1 + np.arange(1, 2048, 2) * 2.0**-11
    near = np.concatenate([halfway - 1e-12, halfway, halfway + 1e-12, [1e300, 1e-300, np.inf, 0]])
    values = np.concatenate([near, -near])
    with baton.share(name, {"w": kit.array(values)}, dtype=dtype), np.errstate(over="ignore"):
        assert baton.load(name)["w"].tolist() == values.astype(dtype).tolist()


def test_a_write_on_the_host_reaches_no_other_reader(name):
    with baton.share(name, {"w": np.zeros(MIB)}):
        careless, other = baton.load(name), baton.load(name)
        careless["w"] += 1
        assert careless["w"].all() and not other["w"].any() and not baton.load(name)["w"].any()


def test_a_forked_child_keeps_its_version_and_is_told_that_it_cannot_refresh(name, spawn):
    published = multiprocessing.get_context("fork").Event()

    def look():
        assert published.wait(60) and weights["w"].tolist() == [1, 1]
        with pytest.raises(baton.Misuse, match="fork"):
            weights.refresh()

    with baton.share(name, {"w": np.full(2, 1)}) as shared:
        weights = baton.load(name)
        child = spawn(look, method="fork")
        for version in range(2, 10):
            shared.publish({"w": np.full(2, version)})
            assert weights.refresh()
        published.set()
        child.join()


def publish_until_told(name, socket, kit_name, value, told):
    with baton.share(name, {"w": Kit(kit_name).array([value] * 2)}, socket=socket):
        told.recv()


@pytest.mark.parametrize("by_socket", [False, True])
def test_a_reader_follows_the_name_across_restarts(name, kit, spawn, tmp_path, by_socket):
    socket = tmp_path / "weights" if by_socket else None
    tell, told = multiprocessing.Pipe()
    weights = None
    for value, is_killed in enumerate([True, False, True, False]):
        publisher = spawn(publish_until_told, name, socket, kit.name, value, told)
        if weights is None:
            weights = baton.load(name, timeout=60, socket=socket)
        else:
            assert weights.refresh(timeout=60)
        assert weights.publisher_is_alive() and not weights.refresh()
        publisher.kill() if is_killed else tell.send(None)
        publisher.join()
        assert not weights.publisher_is_alive() and not weights.refresh(0.05)
        assert (weights.version, weights["w"].tolist()) == (1, [value] * 2)


def publish_and_stop(name, told):
    with baton.share(name, {"w": np.full(2, 1)}) as shared:
        told.recv()
        shared.publish({"w": np.full(2, 2)})
        os.kill(os.getpid(), signal.SIGSTOP)
        told.recv()


def test_a_stopped_publisher_does_not_hold_up_a_reader(name, spawn):
    tell, told = multiprocessing.Pipe()
    publisher = spawn(publish_and_stop, name, told)
    weights = baton.load(name, timeout=60)
    tell.send(None)
    os.waitid(os.P_PID, publisher.pid, os.WSTOPPED)
    # These would outlast the test's limit if each asked the publisher.
    assert not any(weights.refresh() for _ in range(100))
    os.kill(publisher.pid, signal.SIGCONT)
    assert weights.refresh(timeout=60) and weights["w"].tolist() == [2, 2]
    tell.send(None)


def test_a_reader_that_missed_a_restart_says_what_it_lost_and_finds_the_new_weights(name, capfd):
    with baton.share(name, {"w": np.full(2, 1)}) as shared:
        weights = baton.load(name)
        shared.publish({"w": np.full(2, 2)})
    with baton.share(name, {"w": np.full(2, 3)}):
        assert weights.publisher_is_alive()
        assert weights.refresh() and weights["w"].tolist() == [3, 3]
    assert not weights.refresh()
    [warning] = capfd.readouterr().err.splitlines()
    assert f'version 2 of "{name}" went with its owner' in warning


def test_a_waiting_reader_gets_the_version_that_its_publisher_ends_with(name):
    with ThreadPoolExecutor() as threads:
        for _ in range(10):
            with baton.share(name, {"w": np.full(2, 1)}) as shared:
                weights = baton.load(name)
                refreshed = threads.submit(weights.refresh, 10)
                shared.publish({"w": np.full(2, 2)})
            assert refreshed.result() and weights["w"].tolist() == [2, 2]


def test_bad_input_is_named_and_leaves_no_channel(name):
    for model, options, words in [
        (np.ones(2), {}, "not ndarray"),
        ({"w": np.ones(2)}, {"versions": 0}, "at least 1"),
        ({"w": np.ones(2)}, {"dtype": "int8"}, "not to int8"),
        ({"w": np.ones(2)}, {"dtype": "bfloat16"}, "numpy has no bfloat16"),
    ]:
        with pytest.raises(ValueError, match=words):
            baton.share(name, model, **options)
        assert baton.status(name) is None
    with pytest.raises(baton.Timeout, match=f'no weights were published as "{name}"'):
        baton.load(name, timeout=0)
    channel = baton.Channel(name, broadcast=True, device="cpu")
    with channel, pytest.raises(ValueError, match="keeps no weights"):
        baton.load(name)


def publish_and_die(name, socket, kit_name, values):
    kit = Kit(kit_name)
    for value in values:
        baton.share(name, {"w": kit.array(np.full(4, value))}, attach=True, socket=socket)
    os.kill(os.getpid(), signal.SIGKILL)


def test_served_weights_outlive_their_publisher_and_their_owner(
    name, kit, spawn, programs, tmp_path
):
    socket = tmp_path / "weights"
    device = "host" if kit.name == "numpy" else "cuda:0"
    serve = [programs / "baton", "serve", name, "--device", device, "--socket", socket]
    with subprocess.Popen([*serve, "--weights"]) as owner:
        try:
            spawn(publish_and_die, name, socket, kit.name, [1]).join()
            weights = baton.load(name, timeout=60, socket=socket)
            assert (weights.version, weights["w"].tolist()) == (1, [1] * 4)
            assert not weights.publisher_is_alive()
            # The reader looks at none of these, and its queue must hold up neither publisher.
            for values in ([2], [3, 4, 5]):
                spawn(publish_and_die, name, socket, kit.name, values).join()
            assert weights.refresh() and weights.version == 5
        finally:
            owner.kill()
    assert baton._core.remove_if_dead(name)
    assert baton.status(name, socket=socket) is None
    assert weights["w"].tolist() == [5] * 4


def test_a_publisher_follows_a_restarted_owner_and_has_no_rival(name, programs):
    serve = [programs / "baton", "serve", name, "--device=host", "--weights", "--slot-bytes=400000"]
    state = {f"model.layers.{index}.attention.weight": np.ones(2) for index in range(1000)}
    for ending in (signal.SIGKILL, signal.SIGTERM, signal.SIGTERM):
        with subprocess.Popen(serve) as owner:
            try:
                shared = baton.share(name, state, attach=True)
                weights = baton.load(name)
                assert shared.version == 1 and len(weights) == 1000 and weights.publisher_is_alive()
                with pytest.raises(baton.ChannelFull):
                    baton.Producer.attach(name)
            finally:
                owner.send_signal(ending)
    shared.close()


def test_a_socket_chooses_the_back_end(name, kit, tmp_path):
    socket = tmp_path / "weights"
    with baton.share(name, {"w": kit.array(np.ones(2))}, socket=socket):
        backend = baton.status(name, socket=socket)["backend"]
        assert backend == ("host" if kit.name == "numpy" else "cuda-vmm")
        assert baton.load(name, socket=str(socket))["w"].tolist() == [1, 1]
    with pytest.raises(ValueError, match="cannot be on that device"):
        baton.Channel(name, slot_bytes=1, device="cpu", backend="cuda-vmm")
    channel = baton.Channel(name, slot_bytes=64, backend="host")
    with channel, pytest.raises(ValueError, match="keeps no weights"):
        baton.share(name, {"w": np.ones(2)}, attach=True)
