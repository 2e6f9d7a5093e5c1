import os
import signal
import subprocess

import numpy as np
import pytest
from kits import Kit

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


def test_a_reader_that_holds_the_last_free_version_is_named(name):
    with baton.share(name, {"w": np.zeros(4)}) as shared:
        weights = baton.load(name)
        assert not weights.refresh()
        shared.publish({"w": np.ones(4)})
        with pytest.raises(baton.Timeout, match="refresh"):
            shared.publish({"w": np.full(4, 2.0)}, timeout=0.05)
        assert weights.refresh() and weights.version == 2
        assert shared.publish({"w": np.full(4, 2.0)}) == 3
        assert weights["w"].tolist() == [1] * 4
        with pytest.raises(ValueError, match="them anew"):
            shared.publish({"w": np.zeros(5)})
        assert list(baton.Subscriber(name).receive(5).tensors()) == ["w"]


def test_with_three_versions_an_idle_reader_never_holds_up_the_publisher(name):
    with baton.share(name, {"w": np.zeros(1)}, versions=3) as shared:
        weights = baton.load(name)
        for version in range(2, 10):
            shared.publish({"w": np.full(1, version, float)}, timeout=5)
        assert weights.refresh() and (weights.version, weights["w"][0]) == (9, 9)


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
    options = "--weights --slot-bytes 4096"
    serve = [programs / "baton", "serve", name, "--device", device, "--socket", socket]
    with subprocess.Popen([*serve, *options.split()]) as owner:
        try:
            spawn(publish_and_die, name, socket, kit.name, [1]).join()
            weights = baton.load(name, timeout=60, socket=socket)
            assert (weights.version, weights["w"].tolist()) == (1, [1] * 4)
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
                assert shared.version == 1 and len(baton.load(name)) == 1000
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
