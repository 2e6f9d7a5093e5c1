"""A loader outlives its workers, and its workers do not outlive the trainer."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import loading
import pytest
import torch
from loading import Deadly, facts, seed_all
from torch.utils import data
from waiting import wait_for

import baton

SHUFFLED = {
    "batch_size": 3,
    "shuffle": True,
    "num_workers": 2,
    "worker_init_fn": loading.set_offset,
}


def epochs_of(loader, count, device=None, after_each=lambda: None):
    seed_all(1)
    found = []
    for _ in range(count):
        for batch in loader:
            found.append(facts(batch, device or "cpu"))
            after_each()
    return found


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_replacement_draws_the_same_random_numbers(method, target, tmp_path):
    options = SHUFFLED | {"persistent_workers": True}
    # It is slow enough for the workers to save their random state several times.
    dataset = Deadly(90, (5, 70), tmp_path, seconds=0.01)
    loader = baton.DataLoader(dataset, **options, multiprocessing_context=method, device=target)
    with pytest.warns(RuntimeWarning, match=r"worker \d \(pid \d+\) was killed by signal 9"):
        found = epochs_of(loader, 2, target)
    assert found == epochs_of(data.DataLoader(Deadly(90, ()), **options), 2)
    assert loader.stats().replaced_workers == 2


@pytest.mark.filterwarnings("ignore:DataLoader worker")
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_killed_at_random_change_no_batch(persistent, target):
    options = SHUFFLED | {"num_workers": 3, "persistent_workers": persistent}
    dataset, draw = loading.Samples("large", 300), random.Random(2)

    def maybe_kill():
        if draw.random() < 0.08 and (workers := multiprocessing.active_children()):
            draw.choice(workers).kill()

    loader = baton.DataLoader(dataset, **options, device=target)
    found = epochs_of(loader, 3, target, maybe_kill)
    assert loader.stats().replaced_workers >= 10
    del loader
    assert found == epochs_of(data.DataLoader(dataset, **options), 3)


@pytest.mark.filterwarnings("ignore:DataLoader worker")
@pytest.mark.parametrize("batch_size", [4, None])
def test_a_sample_that_keeps_killing_its_worker_is_named_at_its_place(batch_size):
    dataset = Deadly(40, [18], how=signal.SIGUSR1)
    loader = baton.DataLoader(dataset, batch_size, num_workers=2, persistent_workers=True)
    for _ in range(2):
        batches = iter(loader)
        before = [next(batches) for _ in range(18 // (batch_size or 1))]
        assert before[-1].reshape(-1, 8)[-1, 0] == (15 if batch_size else 17)
        for _ in range(2):
            with pytest.raises(baton.WorkerLost, match=r"3 times.*while loading sample 18$"):
                next(batches)
        assert multiprocessing.active_children() == []


@pytest.mark.filterwarnings("ignore:DataLoader worker")
def test_a_worker_that_cannot_start_is_an_error():
    loader = baton.DataLoader(range(9), num_workers=2, worker_init_fn=lambda _: os._exit(3))
    with pytest.raises(baton.WorkerLost, match="exited with code 3 before loading a sample"):
        list(loader)


@pytest.mark.parametrize("in_order", [True, False])
def test_the_death_of_a_streams_worker_is_an_error(in_order, tmp_path):
    stream = loading.Stream("tensor", 0)
    stream.samples = Deadly(20, [7], tmp_path)
    loader = baton.DataLoader(stream, num_workers=2, persistent_workers=True, in_order=in_order)
    with pytest.raises(baton.WorkerLost, match="IterableDataset"):
        list(loader)
    assert len(list(loader)) == 30


def test_a_streams_worker_that_dies_between_epochs_is_started_anew():
    loader = baton.DataLoader(loading.Stream("tensor", 6), num_workers=2, persistent_workers=True)
    assert len(list(loader)) == 9
    worker = multiprocessing.active_children()[0]
    worker.kill()
    worker.join()
    with pytest.warns(RuntimeWarning, match="starts with new workers"):
        assert len(list(loader)) == 9


class Echo(Deadly):
    def __getitem__(self, indices):
        return [Deadly.__getitem__(self, index)[0] for index in indices], indices


@pytest.mark.filterwarnings("ignore:DataLoader worker")
def test_a_repeated_batch_may_hold_its_own_indices(tmp_path):
    indices = [[0, 1], [2, 3], [4]]
    loader = baton.DataLoader(Echo(5, [3], tmp_path), None, sampler=indices, num_workers=1)
    assert [(type(batch[1]), batch[1]) for batch in loader] == [(list, each) for each in indices]
    assert loader.stats().replaced_workers == 1


def test_an_interrupt_while_waiting_loses_no_batch():
    def interrupt(*_):
        raise KeyboardInterrupt

    batches = iter(baton.DataLoader(Deadly(3, (), seconds=0.5), num_workers=1))
    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.225)
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    signal.alarm(60)
    assert [batch[0, 0] for batch in batches] == [0, 1, 2]


class Stuck:
    """Says its process id, and then never returns, nor lets another Python thread run."""

    def __len__(self):
        return 9

    def __getitem__(self, index):
        os.write(1, b"%d\n" % os.getpid())
        if os.environ["STUCK"] == "sleeping":
            time.sleep(100)
        return sum(range(10**10))


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize(
    ("method", "ending"), [("fork", "kill"), ("forkserver", "kill"), ("fork", "ctrl-c")]
)
def test_workers_end_with_the_trainer(method, ending):
    code = (
        "import baton, test_worker_deaths as test\n"
        f"list(baton.DataLoader(test.Stuck(), num_workers=2, multiprocessing_context='{method}'))"
    )
    stuck = "sleeping" if ending == "ctrl-c" else "computing"
    with subprocess.Popen(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "STUCK": stuck},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as trainer:
        workers = [int(trainer.stdout.readline()) for _ in range(2)]
        if ending == "kill":
            trainer.kill()
        else:
            os.killpg(trainer.pid, signal.SIGINT)
        wait_for(lambda: all(map(has_ended, workers)), "the workers ended")
        errors = trainer.communicate()[1].decode()
    if ending == "ctrl-c":
        assert errors.count("Traceback") == 1
        assert errors.endswith("KeyboardInterrupt\n")
    assert [name for name in baton.channels() if f"-{trainer.pid}-" in name] == []


def test_a_loader_works_inside_a_forked_child_of_a_trainer(spawn):
    def child():
        assert torch.cat(list(loader)).tolist() == list(range(8))

    loader = baton.DataLoader(range(8), 2, num_workers=1, persistent_workers=True)
    batches = iter(loader)
    first = next(batches)
    spawn(child, method="fork").join()
    assert torch.cat([first, *batches]).tolist() == list(range(8))
