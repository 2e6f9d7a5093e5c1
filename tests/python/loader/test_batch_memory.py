"""Batches may be kept and changed, may have any size, and leave nothing behind."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import time

import loading
import pytest
import torch
from loading import Filled, is_intact
from memory import MIB, host_chunks
from waiting import wait_for

import baton


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))  # noqa: PTH208


@pytest.mark.parametrize("persistent", [False, True])
def test_batches_can_be_kept_for_ever(persistent, target):
    loader = baton.DataLoader(
        Filled([MIB // 4] * 20), 2, num_workers=2, persistent_workers=persistent, device=target
    )
    kept = [batch for _ in range(10) for batch in loader]
    before = open_descriptors()
    kept += [batch for _ in range(10) for batch in loader]
    assert open_descriptors() <= before + 2
    del loader
    assert len(kept) == 200
    assert all(map(is_intact, kept))
    for number, (data, _) in enumerate(kept):
        data.fill_(number)
    assert all((data == number).all() for number, (data, _) in enumerate(kept))


def test_keeping_the_labels_keeps_no_shared_memory():
    before = host_chunks()
    labels = [labels for _, labels in baton.DataLoader(Filled([MIB] * 8), 2, num_workers=2)]
    wait_for(lambda: host_chunks() <= before, "the chunks were unmapped")
    assert torch.cat(labels).tolist() == list(range(8))


def test_batches_may_have_any_size(target):
    sizes = [1, 200 * MIB, 0, 1000, 30 * MIB, 5, 70 * MIB, MIB]
    loader = baton.DataLoader(Filled(sizes), num_workers=2, device=target)
    assert [(batch[0].numel(), is_intact(batch)) for batch in loader] == [(n, True) for n in sizes]


def test_epochs_that_are_left_early_leave_nothing_behind(target):
    def leave_early():
        assert is_intact(next(iter(loader)))

    loader = baton.DataLoader(Filled([MIB] * 50), 2, num_workers=2, device=target)
    leave_early()
    descriptors, chunks = open_descriptors(), host_chunks()
    for _ in range(10):
        leave_early()
    assert multiprocessing.active_children() == []
    assert [name for name in baton.channels() if f"loader-{os.getpid()}-" in name] == []
    wait_for(lambda: open_descriptors() <= descriptors and len(host_chunks()) <= len(chunks))


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("unshare"), reason="needs root")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dev_shm_of_64_mb_is_enough(method):
    code = f"""
import baton, loading, torch
dataset = torch.utils.data.TensorDataset(torch.arange(4.0)[:, None].repeat(1, 10_000_000))
for collate in None, loading.mixed_up:
    loader = baton.DataLoader(
        dataset, 2, num_workers=1, collate_fn=collate, multiprocessing_context={method!r})
    print([(batch["batch"] if collate else batch)[0][:, -1].tolist() for batch in loader])
"""
    script = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    output = subprocess.check_output(
        ["unshare", "--mount", "sh", "-c", script, "sh", sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        text=True,
    )
    assert output == "[[0.0, 1.0], [2.0, 3.0]]\n" * 2


def test_the_statistics_say_where_the_time_goes():
    slow = baton.DataLoader(loading.Deadly(12, (), seconds=0.1), num_workers=1)
    assert str(slow.stats()) == "No batch has been delivered yet."
    assert len(list(slow)) == slow.stats().batches == 12
    assert slow.stats().waiting_seconds > 0.5
    assert slow.stats().training_seconds < slow.stats().waiting_seconds
    quick = baton.DataLoader(range(5), num_workers=1)
    for _ in quick:
        time.sleep(0.2)
    assert quick.stats().training_seconds >= 1
    assert quick.stats().waiting_seconds < quick.stats().training_seconds


@pytest.mark.parametrize(
    ("seconds", "advice"),
    [
        ((5, 1, 1, 3), "50% starting, 10% waiting for workers, 10% uploading, 30% training; long"),
        ((0, 2, 1, 7), "more workers would help"),
        ((0, 1, 2, 7), "more workers would not help"),
        ((0.1, 0.1, 0.1, 9), "the loader keeps up"),
    ],
)
def test_the_statistics_give_advice(seconds, advice):
    assert advice in str(baton.LoaderStats(10, *seconds))
