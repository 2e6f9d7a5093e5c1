import os
import shutil
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Baton  # noqa: E402
from waiting import wait_for  # noqa: E402


@pytest.fixture
def baton(programs, tmp_path, tmp_path_factory, monkeypatch):
    """The command. It and the test both work in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    command = Baton(programs, tmp_path, tmp_path_factory.mktemp("logs"))
    yield command
    command.close()


@pytest.fixture
def private_shm(baton):
    """Gives `baton` a /dev/shm of 8 MiB to itself, so that it may fill, list and clean it."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs unshare and nsenter")
    user = [] if os.geteuid() == 0 else ["--user"]
    script = "mount -t tmpfs -o size=8m tmpfs /dev/shm && echo ready && exec sleep 300"
    holder = baton.spawn(
        *("unshare", "--mount", *(user and ["--map-root-user"]), "sh", "-c", script),
        env={"BATON_TEST": ""},  # Not one of the leftovers that tests look for.
    )
    wait_for(lambda: holder.out or holder.popen.poll() is not None)
    if not holder.out:
        pytest.skip(f"needs the right to make a mount namespace: {holder.err.strip()}")
    baton.wrapper = ["nsenter", "-t", holder.pid, "--mount", *user, "--preserve-credentials"]
    baton.wrapper.append(f"--wd={baton.folder}")
    baton.shm = Path(f"/proc/{holder.pid}/root/dev/shm")
    yield
    holder.stop(signal.SIGKILL)


@pytest.fixture
def owner(baton):
    """A live channel on the host, with four slots and no consumer yet."""
    producer = baton.produce("--slots 4 --elements 100")
    wait_for(baton.segment.exists)
    return producer
