import numpy as np
import pytest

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
        with pytest.raises(ValueError, match="share them anew"):
            shared.publish({"w": np.zeros(5)})
        assert list(baton.Subscriber(name).receive(5).tensors()) == ["w"]


def test_with_three_versions_an_idle_reader_never_holds_up_the_publisher(name):
    with baton.share(name, {"w": np.zeros(1)}, versions=3) as shared:
        weights = baton.load(name)
        for version in range(2, 10):
            shared.publish({"w": np.full(1, version, float)}, timeout=5)
        assert weights.refresh() and (weights.version, weights["w"][0]) == (9, 9)
