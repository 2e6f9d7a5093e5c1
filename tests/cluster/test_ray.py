"""baton.ray on a cluster whose nodes are all on this host's loopback.

The functions that it maps are nested, so they must travel by value, as a script's do.
"""

import ast
import contextlib
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import BrokenExecutor
from pathlib import Path

import numpy as np
import pytest
from waiting import wait_for
from watching import channels_of, is_running

import baton

pytestmark = pytest.mark.usefixtures("time_limit")
# Ray reads these as it is imported. With the first, it uses 127.0.0.1 and looks for no route out.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_USAGE_STATS_REPORT_URL"] = ""  # Or it reports that it will not report.
ray = pytest.importorskip("ray")

from ray.cluster_utils import Cluster  # noqa: E402

from baton.ray import NodesLost, Pool  # noqa: E402

# A lost node is then noticed in seconds.
HASTE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "object_manager_pull_timeout_ms": 1000,
}
SMALL = {"workers": 1, "device": "cpu", "max_bytes": 8 << 20}


def add_node(cluster, name, **options):
    # With a count for it, Ray does not look for a TPU, and so asks no cloud about one.
    return cluster.add_node(
        node_ip_address="127.0.0.1", resources={"TPU": 0}, env_vars={"NODE": name}, **options
    )


@pytest.fixture(scope="module")
def cluster():
    # Not pytest's folder, whose name is too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file Ray asks the clouds' metadata servers where it is, even with no stats.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("PYTHONPATH", str(Path(baton.__file__).parents[1]), prepend=os.pathsep)
        cluster = Cluster()
        try:
            add_node(cluster, "head", include_dashboard=False, _system_config=HASTE)
            add_node(cluster, "second")
            ray.init(cluster.address, _node_ip_address="127.0.0.1")
            assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="module")
def pool(cluster):
    with Pool(
        **SMALL, initializer=lambda word: os.environ.update(WORD=word), initargs=["hi"]
    ) as it:
        yield it


def whereabouts(pool):
    """For each node, the pids of its worker and of the actor that owns its channel."""

    def look(_):
        time.sleep(0.05)
        return os.environ["NODE"], (os.getpid(), os.getppid())

    return dict(pool.map(look, range(6)))


def assert_nothing_is_left(places):
    wait_for(lambda: not any(is_running(pid) for pids in places for pid in pids))
    wait_for(lambda: not channels_of("pool", [owner for _, owner in places]))


def test_a_map_spreads_over_a_pool_on_each_node(pool):
    places = whereabouts(pool)
    assert set(places) == {"head", "second"}
    assert set(pool.nodes) == {n["NodeID"] for n in ray.nodes() if n["Alive"]}
    assert [len(channels_of("pool", [owner])) for _, owner in places.values()] == [1, 1]
    assert set(pool.map(lambda _: os.environ["WORD"], range(6))) == {"hi"}


def test_results_come_in_order(pool):
    def add(a, b):
        time.sleep(0.3 if b % 500 == 0 else 0)
        return a + b

    arrays = [np.arange(index % 7, dtype="f4") for index in range(1000)]
    for index, result in zip(range(1000), pool.map(add, arrays, itertools.count()), strict=True):
        np.testing.assert_array_equal(result, arrays[index] + index, strict=True)
    assert list(pool.map(add, [], [])) == []


@pytest.mark.parametrize("elements", [3, 100_000])
def test_an_input_may_use_one_buffer_and_a_function_may_change_its_copy(pool, elements):
    buffer = np.zeros(elements)

    def refill():
        for index in range(200):
            buffer[:] = index
            yield buffer

    def double(array):
        array *= 2
        return array

    bounds = [(result.min(), result.max()) for result in pool.map(double, refill())]
    assert bounds == [(2 * index, 2 * index) for index in range(200)]


def test_an_endless_input_is_read_only_a_little_ahead_of_a_slow_job(pool):
    def slow_first(index, _):
        time.sleep(1 if index == 0 else 0)
        return index

    drawn = itertools.count()
    assert next(pool.map(slow_first, drawn, itertools.repeat(np.zeros(100_000)))) == 0
    assert next(drawn) <= 13 * 3  # Chunks in flight, and such arrays in a chunk.


def test_an_error_comes_in_its_turn_with_the_workers_traceback(pool):
    results = pool.map(lambda index: 1 // (index - 150), range(300))
    assert len(list(itertools.islice(results, 150))) == 150
    with pytest.raises(ZeroDivisionError) as raised:
        next(results)
    assert "index - 150" in str(raised.value.__cause__)
    assert list(pool.map(abs, [-1])) == [1]


@pytest.mark.parametrize(
    ("bad", "error", "words"),
    [
        (np.zeros(1 << 21), ValueError, "max_bytes"),
        ((each for each in ()), TypeError, "cannot pickle 'generator'"),
    ],
)
def test_an_item_that_cannot_travel_is_refused_in_its_turn(pool, bad, error, words):
    results = pool.map(len, [*["ab"] * 50, bad, "ab"])
    assert list(itertools.islice(results, 50)) == [2] * 50
    with pytest.raises(error, match=words):
        next(results)


def test_a_job_whose_worker_dies_is_tried_once_more(pool, tmp_path):
    def die(times):
        with (tmp_path / str(times)).open("a") as deaths:
            if deaths.tell() == times:
                return "lived"
            deaths.write("x")
        os.kill(os.getpid(), signal.SIGKILL)

    assert list(pool.map(die, [1])) == ["lived"]
    with pytest.raises(baton.WorkerLost):
        list(pool.map(die, [2]))


@pytest.mark.parametrize("gracefully", [False, True])
def test_a_map_outlives_a_node_that_joined_late(cluster, pool, gracefully):
    def square(array):
        time.sleep(0.02)
        return array * array

    node = add_node(cluster, "late")
    place = whereabouts(pool)["late"]
    # Large enough that results wait in the lost node's object store.
    results = pool.map(square, (np.full(30_000, index) for index in range(150)))
    found = list(itertools.islice(results, 20))
    cluster.remove_node(node, allow_graceful=gracefully)
    found += results
    assert [(each.min(), each.max()) for each in found] == [(i * i, i * i) for i in range(150)]
    assert node.node_id not in pool.nodes and len(pool.nodes) == 2
    assert_nothing_is_left([place])


def test_the_loss_of_every_node_is_an_error(cluster):
    with Pool(**SMALL) as pool:
        places = whereabouts(pool).values()
        results = pool.map(time.sleep, itertools.repeat(0.01))
        next(results)
        for _, owner in places:
            os.kill(owner, signal.SIGKILL)
        with pytest.raises(NodesLost, match="every node"):
            list(results)
        with pytest.raises(NodesLost):
            pool.map(abs, [1])
    assert_nothing_is_left(places)


def test_shutting_down_in_the_middle_of_a_map_leaves_nothing(cluster):
    with Pool(**SMALL) as pool:
        places = whereabouts(pool).values()
        results = pool.map(time.sleep, itertools.repeat(0.01))
        next(results)
    assert not any(is_running(worker) or channels_of("pool", [owner]) for worker, owner in places)
    assert_nothing_is_left(places)
    with pytest.raises(RuntimeError, match="shut down"):
        list(results)


def test_a_script_that_is_killed_leaves_nothing(cluster):
    script = f"""if True:
        import os, signal, ray, baton.ray
        ray.init({cluster.address!r}, _node_ip_address="127.0.0.1", log_to_driver=False)
        def look(_):
            return os.getpid(), os.getppid()
        pool = baton.ray.Pool(**{SMALL})
        print(list(set(pool.map(look, range(6)))), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert ran.returncode == -signal.SIGKILL, ran.stderr
    places = ast.literal_eval(ran.stdout)
    assert len(places) == 2
    assert_nothing_is_left(places)


def test_ctrl_c_does_not_wait_for_jobs(cluster):
    with pytest.raises(KeyboardInterrupt), Pool(**SMALL) as pool:
        places = whereabouts(pool).values()
        next(pool.map(time.sleep, [0.2, 1000, 1000]))
        raise KeyboardInterrupt
    assert_nothing_is_left(places)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"workers": 0}, baton.InvalidArgument, "workers must be from 1"),
        ({"initializer": lambda: 1 / 0}, BrokenExecutor, "could not start"),
        ({"start_timeout": 0}, baton.Timeout, "raise start_timeout"),
        ({"device": "cuda"}, baton.NoDevice, "no node of the Ray cluster has a GPU"),
        ({"device": "cuda:1"}, baton.InvalidArgument, "Ray chooses the GPU"),
    ],
)
def test_a_pool_that_cannot_start_says_why(cluster, options, error, words):
    with pytest.raises(error, match=words):
        Pool(**SMALL | options)


def test_without_ray_only_this_module_fails_and_names_the_extra():
    script = "import sys; sys.modules['ray'] = None; import baton; print('ok'); import baton.ray"
    ran = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(baton.__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert ran.stdout == "ok\n"
    assert "pip install 'gpu-baton[ray]'" in ran.stderr


def test_actors_pass_tensors_through_batons_transport(cluster, device):
    torch = pytest.importorskip("torch")
    from baton import ray_transport

    with contextlib.suppress(ValueError):  # The other device's test has done it.
        ray_transport.register()
    where = device.replace("host", "cpu")

    @ray.remote(enable_tensor_transport=True, num_cpus=0, num_gpus=0.2 if where != "cpu" else 0)
    class Actor:
        @ray.method(tensor_transport="baton")
        def make(self, value):
            return {"large": torch.full((1 << 20,), value, device=where), "small": torch.ones(1)}

        def total(self, tensors):
            tensors["small"] += 1
            return [(each.device.type, each.sum().item()) for each in tensors.values()]

        def bytes_in_store(self):
            stores = [name for name in baton.channels() if f"store-{os.getpid()}-" in name]
            return sum(baton.status(name)["memory"]["in_use"] for name in stores)

    source, *readers = (Actor.remote() for _ in range(3))
    reference = source.make.remote(3.0)
    expected = [(torch.device(where).type, 3 << 20), ("cpu", 2)]
    assert ray.get([reader.total.remote(reference) for reader in readers]) == [expected] * 2
    assert ray.get(reference)["large"][-1] == 3
    assert ray.get(source.bytes_in_store.remote()) >= 4 << 20
    del reference
    wait_for(lambda: ray.get(source.bytes_in_store.remote()) == 0, "Ray freed the ticket")
