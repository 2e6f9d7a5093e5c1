"""`--mps`. Forced stops meet only a mock, as a real one that went wrong could hang the GPU."""

import os
import shlex
import signal
import sys
from pathlib import Path

import pytest
from harness import assert_refused
from waiting import wait_for

MOCK = Path(__file__).parents[2] / "support" / "mock_mps"


class MockMps:
    def __init__(self, baton):
        self.baton = baton
        self.temporary = baton.folder / "tmp"
        self.temporary.mkdir()
        Path("clients").touch()

    def launch(self, producer, consumer, options=""):
        path = f"{MOCK}{os.pathsep}{os.environ['PATH']}"
        env = {"PATH": path, "MOCK_MPS": str(self.baton.folder), "TMPDIR": str(self.temporary)}
        line = f"launch --mps -n 1 {options}"
        return self.baton(line, "--producer", producer, "--consumer", consumer, env=env)

    def clients(self, count):
        wait_for(lambda: len(Path("clients").read_text().split()) == count)
        return Path("clients").read_text().split()

    def story(self):
        """What the daemon was told, once it has been cleared away."""
        wait_for(lambda: not any(self.temporary.iterdir()) and not self.baton.processes())
        return Path("log").read_text().splitlines()


def client(on_sigterm):
    """A command that joins the mock, with this handler for SIGTERM."""
    program = f"""import os, signal, sys, time
signal.signal(signal.SIGTERM, {on_sigterm})
print(os.getpid(), file=open("clients", "a"), flush=True)
time.sleep(60)"""
    return "exec " + shlex.join([sys.executable, "-c", program])


DRAINS, DIES, HANGS = map(client, ("lambda *_: sys.exit()", "signal.SIG_DFL", "signal.SIG_IGN"))


@pytest.fixture
def mps(baton):
    return MockMps(baton)


def test_the_daemon_is_private_and_lasts_as_long_as_the_job(mps):
    show = "ls $CUDA_MPS_PIPE_DIRECTORY; echo $BATON_REQUIRE_MPS"
    assert mps.launch(show, "true", "--no-prefix").output().split() == ["control", "1"]
    assert mps.story() == ["start", "quit"]


def test_clients_that_drain_are_left_to_it(mps):
    launcher = mps.launch(DRAINS, DRAINS)
    mps.clients(2)
    assert launcher.stop() == 0
    assert mps.story() == ["start", "quit"]


@pytest.mark.parametrize("stubborn", [DIES, HANGS], ids=["no_handler", "hung"])
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_client_is_terminated_before_a_signal_kills_it(mps, stubborn, ending):
    launcher = mps.launch(
        f"until [ -s clients ]; do sleep 0.01; done; {DRAINS}", stubborn, "--stop-timeout 1"
    )
    victim, _ = mps.clients(2)
    launcher.stop(ending)
    assert mps.story() == ["start", f"terminate 77 {victim}", "quit"]


def test_a_second_signal_terminates_every_client_first(mps):
    launcher = mps.launch(HANGS, HANGS)
    clients = mps.clients(2)
    wait_for(lambda: launcher.popen.terminate() or launcher.popen.poll() is not None)
    start, *terminated, end = mps.story()
    assert (start, end) == ("start", "quit")
    assert set(terminated) == {f"terminate 77 {pid}" for pid in clients}


def test_without_the_control_program_or_a_gpu_it_is_refused(baton):
    for tool in ("env", "timeout"):
        Path(tool).symlink_to(f"/usr/bin/{tool}")
    env = {"PATH": str(baton.folder), "TMPDIR": str(baton.folder)}
    assert_refused(baton("run --mps", env=env), "nvidia-cuda-mps-control is not on PATH")
    assert sorted(file.name for file in baton.folder.iterdir()) == ["env", "timeout"]
    assert_refused(baton.run("--mps"), "--mps needs a GPU")


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda-ipc", "cuda-vmm"])
def test_a_real_daemon_is_really_used(baton, backend):
    report = baton.run(f"--mps --backend {backend} --jobs 5000 --json", device="cuda:0").json()
    assert (report["mps"], report["verified"]) == (True, 5000)
    wait_for(lambda: not baton.leftovers())


@pytest.mark.gpu
def test_a_process_that_misses_the_daemon_does_not_run_without_it(baton):
    env = {"BATON_REQUIRE_MPS": "1", "CUDA_MPS_PIPE_DIRECTORY": str(baton.folder)}
    assert_refused(baton("produce NAME --device cuda:0", env=env), "no MPS client")
