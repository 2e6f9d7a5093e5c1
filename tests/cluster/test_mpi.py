"""examples/mpi_sum.cpp under Open MPI, with this host split into pretend nodes."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from waiting import wait_for
from watching import channels_of, is_running

pytestmark = pytest.mark.usefixtures("time_limit")
FILES = "a.npy b.npy c.npy"
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Shared memory only, in a way that containers allow.
    "OMPI_MCA_pml": "ob1,monitoring",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
NOTE_PID = 'echo $$ > pid.$OMPI_COMM_WORLD_RANK && exec "$@"'


class Job:
    def __init__(self, program, ranks, line, settings):
        self.ranks = ranks
        for stale in Path().glob("pid.*"):
            stale.unlink()
        launch = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
        self.launcher = subprocess.Popen(
            [*launch, "sh", "-c", NOTE_PID, "sh", program, *line.split()],
            env=os.environ | SETTINGS | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    @property
    def pids(self):
        return [int(pid) for file in sorted(Path().glob("pid.*")) if (pid := file.read_text())]

    @property
    def channels(self):
        return channels_of("mpi-node", self.pids)

    def await_launcher(self):
        """After an abort, Open MPI 4.1's can deadlock in PMIx although every rank has ended."""
        while True:
            ranks_ended = len(self.pids) == self.ranks and not any(map(is_running, self.pids))
            try:
                self.out, self.err = self.launcher.communicate(timeout=5)
                return
            except subprocess.TimeoutExpired:
                if ranks_ended:
                    self.launcher.kill()

    def wait(self):
        self.await_launcher()
        assert len(self.pids) == self.ranks, self.err
        wait_for(lambda: not any(map(is_running, self.pids)))
        assert not self.channels, self.err
        return self.launcher.returncode

    def tiles(self):
        """For each rank, its node and how many tiles it added."""
        assert self.wait() == 0, self.err
        return [tuple(map(int, found)) for found in re.findall(r"node (\d+) added (\d+)", self.out)]

    def assert_failed(self, words):
        assert self.wait() != 0
        assert words in self.err
        assert not Path("c.npy").exists()

    def end(self):
        if self.launcher.poll() is None:
            for pid in self.pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.launcher.kill()
            self.launcher.wait()
        for channel in self.channels:
            channel.unlink()


@pytest.fixture
def mpirun(programs, tmp_path, monkeypatch):
    if not (shutil.which("mpirun") and (programs / "mpi_sum").exists()):
        pytest.skip("needs Open MPI, and a build that found it")
    monkeypatch.chdir(tmp_path)
    jobs = []

    def start(ranks, line, **settings):
        jobs.append(Job(programs / "mpi_sum", ranks, line, settings))
        return jobs[-1]

    yield start
    for job in jobs:
        job.end()


def save(dtype, shape, orders="CC"):
    """Writes A and B, and returns NumPy's sum."""
    random = np.random.default_rng(0)
    a, b = (np.array(random.uniform(-1e4, 1e4, shape), dtype, order=order) for order in orders)
    np.save("a.npy", a)
    np.save("b.npy", b)
    return np.asarray(a + b)


def save_zeros(elements):
    """Sparse files, which cost nothing to make."""
    for name in ("a.npy", "b.npy"):
        np.lib.format.open_memmap(name, "w+", "float32", (elements,))


def assert_output_is(expected):
    np.testing.assert_array_equal(np.load("c.npy"), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64"])
def test_two_nodes_give_numpys_sum(mpirun, device, dtype):
    expected = save(dtype, 100_003)
    tiles = mpirun(4, f"{FILES} --device {device} --ranks-per-node 2 --elements 1001").tiles()
    assert tiles == [(0, 0), (0, 50), (1, 0), (1, 50)]
    assert_output_is(expected)


@pytest.mark.parametrize(
    ("shape", "orders"), [((0,), "CC"), ((), "CC"), ((31, 7, 13), "CF")], ids=str
)
def test_any_shape_is_kept(mpirun, device, shape, orders):
    expected = save("float32", shape, orders)
    mpirun(4, f"{FILES} --device {device} --ranks-per-node 2 --elements 50").tiles()
    assert_output_is(expected)


@pytest.mark.parametrize(
    ("ranks", "split", "expected_tiles"),
    [
        (1, "", [(0, 120)]),
        (2, "", [(0, 0), (0, 120)]),
        (3, "--ranks-per-node 2", [(0, 0), (0, 60), (1, 60)]),
        (3, "--ranks-per-node 1", [(0, 40), (1, 40), (2, 40)]),
    ],
)
def test_a_leader_adds_only_if_it_is_alone(mpirun, device, ranks, split, expected_tiles):
    expected = save("int32", 11_999)
    tiles = mpirun(ranks, f"{FILES} --device {device} --elements 100 {split}").tiles()
    assert tiles == expected_tiles
    assert_output_is(expected)


def test_mpi_carries_data_only_between_nodes(mpirun, device):
    expected = save("float32", 200 << 14)
    tiles = mpirun(
        6,
        f"{FILES} --device {device} --ranks-per-node 3 --elements {1 << 14}",
        OMPI_MCA_pml_monitoring_enable="1",  # Counts what collectives send too.
        OMPI_MCA_pml_monitoring_enable_output="3",
        OMPI_MCA_pml_monitoring_filename="sent",
    ).tiles()
    assert_output_is(expected)
    assert [added > 0 for _, added in tiles] == [False, True, True] * 2
    logs = "".join(Path(f"sent.{rank}.prof").read_text() for rank in range(6))
    sent = {
        (int(source), int(target)): int(size)
        for source, target, size in re.findall(r"^E\t(\d+)\t(\d+)\t(\d+) bytes", logs, re.M)
    }
    chatter = 4096  # A sixteenth of one row of one tile.
    assert 0 <= sent.pop((0, 3)) - expected.nbytes < chatter  # Half of A and half of B.
    assert 0 <= sent.pop((3, 0)) - expected.nbytes // 2 < chatter
    assert max(sent.values()) < chatter


def test_memory_does_not_grow_with_the_files(mpirun):
    save_zeros(64 << 20)
    job = mpirun(4, f"{FILES} --ranks-per-node 2")
    most_kib = 0
    while job.launcher.poll() is None:
        for pid in job.pids:
            with suppress(OSError, TypeError):  # It has ended.
                status = Path(f"/proc/{pid}/status").read_text()
                most_kib = max(most_kib, int(re.search(r"VmRSS:\s*(\d+)", status)[1]))
        with suppress(subprocess.TimeoutExpired):
            job.launcher.wait(0.02)
    job.tiles()
    Path("c.npy").unlink()
    assert 0 < most_kib < 100 << 10  # A node's half of one file is 128 MiB.


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a.npy missing.npy c.npy", "cannot open missing.npy"),
        ("a.npy short.npy c.npy", "the shapes differ"),
        ("a.npy b.npy nowhere/c.npy", "cannot write nowhere/c.npy"),
        (f"{FILES} --device cuda:99", "rank 0: "),
        (f"{FILES} --device tpu", "--device takes host or cuda:N"),
        (f"{FILES} --elements 0", "--elements: Value 0 not in range"),
    ],
)
def test_bad_input_ends_every_rank_with_one_message(mpirun, line, words):
    save("float32", 10)
    np.save("short.npy", np.zeros(9, "float32"))
    job = mpirun(4, f"{line} --ranks-per-node 2")
    job.assert_failed(words)
    assert job.err.count(words) == 1


@pytest.fixture
def job(mpirun, programs):
    """A sum of millions of tiles, with both nodes at work."""

    def is_at_work(channel):
        command = [programs / "baton", "status", channel.name.removeprefix("baton."), "--json"]
        status = json.loads(subprocess.check_output(command, timeout=30))
        return any(consumer["jobs"] for consumer in status["consumers"])

    save_zeros(16 << 20)
    job = mpirun(4, f"{FILES} --ranks-per-node 2 --elements 4")
    wait_for(lambda: sum(map(is_at_work, job.channels)) == 2)
    return job


def test_a_file_that_shrinks_ends_every_rank(job):
    os.truncate("b.npy", 0)
    job.assert_failed("b.npy was truncated while it was being read")


@pytest.mark.parametrize("rank", [0, 2, 3])
def test_a_killed_rank_leaves_nothing(job, rank):
    os.kill(job.pids[rank], signal.SIGKILL)
    job.assert_failed("")


def test_ctrl_c_leaves_nothing(job):
    job.launcher.send_signal(signal.SIGINT)
    job.assert_failed("")


def test_the_next_job_removes_the_channels_of_one_that_was_killed_whole(mpirun, job):
    pids, channels = job.pids, job.channels
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    job.await_launcher()
    assert all(channel.exists() for channel in channels)
    mpirun(1, "1 2 c.npy").tiles()
    assert not any(channel.exists() for channel in channels)
