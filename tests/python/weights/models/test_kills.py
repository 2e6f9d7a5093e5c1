"""Readers follow a thousand versions while they and the publisher are killed at random.

Every element of a version is its stamp, which counts on across the publisher's restarts. On a GPU
the readers look through a graph that they captured once.
"""

import ctypes
import multiprocessing
import random
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest
from waiting import wait_for

import baton

torch = pytest.importorskip("torch")

VERSIONS = 1000
READERS = 2


class Counts(ctypes.Structure):
    _fields_ = (
        ("begun", ctypes.c_long),
        ("published", ctypes.c_long),  # The last stamp, below its publisher's `owner_kills`.
        ("owner_kills", ctypes.c_long),
        ("seen", ctypes.c_long * READERS),
    )


def stamped_model(device):
    model = torch.nn.Sequential(*(torch.nn.Linear(128, 128, device=device) for _ in range(8)))
    model.register_buffer("stamp", torch.zeros(1, device=device))
    return model.requires_grad_(False)


def publish(name, place, is_served, counts):
    torch.set_num_threads(1)
    model, life = stamped_model(place), counts.owner_kills
    while True:
        counts.begun += 1
        for tensor in model.state_dict().values():
            tensor.fill_(counts.begun)
        baton.share(name, model, attach=is_served)
        counts.published = life << 32 | counts.begun
        time.sleep(0.002)


def read(name, place, index, counts):
    torch.set_num_threads(1)
    model = stamped_model("meta")
    weights = baton.bind(name, model)

    def measure():
        values = torch.cat([tensor.flatten() for tensor in model.state_dict().values()])
        return torch.stack(values.aminmax())

    last, graph = measure()[0].item(), torch.cuda.CUDAGraph() if place == "cuda" else None
    if graph:
        with torch.cuda.graph(graph):
            ends = measure()
    while True:
        life, floor = divmod(counts.published, 1 << 32)
        is_new = weights.refresh(0.02)
        graph and graph.replay()
        low, high = (ends if graph else measure()).tolist()
        assert low == high, "torn"
        assert low > last if is_new else low == last
        # A version may be lost only with the owner of its channel.
        assert low >= floor or counts.owner_kills != life, "stale"
        last = counts.seen[index] = int(low)


@pytest.mark.parametrize("is_served", [False, True])
def test_no_version_is_torn_or_stale(name, place, programs, is_served):
    context = multiprocessing.get_context("fork" if place == "cpu" else "forkserver")
    context.set_forkserver_preload(["torch", "baton", "pytest"])
    counts, chance = context.RawValue(Counts), random.Random(1)
    roles = [(read, name, place, index) for index in range(READERS)]
    roles.append((publish, name, place, is_served))
    crew = {}

    def start(role):
        crew[role] = context.Process(target=role[0], args=(*role[1:], counts))
        crew[role].start()

    def kill(role):
        counts.owner_kills += role[0] is publish and not is_served
        crew[role].kill()
        crew[role].join()
        assert crew[role].exitcode == -signal.SIGKILL

    def all_have_seen(stamp):
        assert all(process.is_alive() for process in crew.values())
        return min(counts.seen) >= stamp

    with ExitStack() as stack:
        stack.callback(baton._core.remove_if_dead, name)
        if is_served:
            device = "host" if place == "cpu" else "cuda:0"
            command = [programs / "baton", "serve", name, "--weights", "--device", device]
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        for role in roles:
            start(role)
            stack.callback(kill, role)
        while counts.begun < VERSIONS:
            goal = counts.begun + chance.randrange(2, 100)
            wait_for(lambda goal=goal: all_have_seen(goal))
            kill(role := chance.choice(roles))
            start(role)
        wait_for(lambda: all_have_seen(VERSIONS))
