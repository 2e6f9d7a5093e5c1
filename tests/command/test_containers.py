"""Peers that share nothing but a socket's folder, each as PID 1 with no capabilities."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import assert_refused
from waiting import wait_for

UNSHARE = "unshare --pid --ipc --net --mount --mount-proc --fork --kill-child"
OWNER, FRIEND, STRANGER, CREW = 61001, 61002, 61003, 61100


class Containers:
    def __init__(self, baton):
        self.baton = baton
        self.sockets = baton.folder / "sockets"
        self.sockets.mkdir()
        os.chown(self.sockets, OWNER, OWNER)

    def __call__(self, line, user=OWNER, groups=CREW):
        inside = (Path(__file__).with_name("container.sh"), self.baton.programs, self.sockets)
        words = [*line.replace("NAME", self.baton.name).split(), "--socket", "/mnt/sockets/s"]
        return self.baton.spawn(*UNSHARE.split(), "sh", *inside, user, groups, *words)

    def status_when(self, condition=lambda status: True):
        def look():
            asked = self("status --json")
            return asked.wait() == 0 and condition(asked.json()) and asked.json()

        return wait_for(look)


def pid_of(container):
    """Of its first process, as seen from outside."""
    return int(Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text())


def at_work(count):
    return lambda status: sum(peer["jobs"] > 0 for peer in status["consumers"]) == count


@pytest.fixture
def container(baton):
    if os.geteuid() != 0 or subprocess.run([*UNSHARE.split(), "true"]).returncode != 0:
        pytest.skip("needs root, and the right to make namespaces")
    return Containers(baton)


def test_they_share_buffers_and_notice_deaths(baton, container, device):
    def start_producer():
        return container(f"produce NAME --device {device} --slots 8 --dispatch even --json")

    victim, survivor = (container("consume NAME --work-us 2000 --max-held 2") for _ in range(2))
    producer = start_producer()
    status = container.status_when(at_work(2))
    assert status["backend"] == ("host" if device == "host" else "cuda-vmm")
    assert [status["owner_pid"], *(peer["pid"] for peer in status["consumers"])] == [1, 1, 1]
    assert not baton.segment.exists()
    inside = [Path(f"/proc/{pid_of(peer)}") for peer in (victim, survivor, producer)]
    assert all("CapEff:\t0000000000000000" in (proc / "status").read_text() for proc in inside)
    for kind in ("pid", "ipc", "net", "mnt"):
        assert len({(proc / "ns" / kind).readlink() for proc in inside}) == 3

    os.kill(pid_of(victim), signal.SIGKILL)
    container.status_when(
        lambda status: (
            (status["consumers_lost"], len(status["consumers"])) == (1, 1)
            and status["slots"]["quarantined"] == 0
        )
    )

    os.kill(pid_of(producer), signal.SIGKILL)
    wait_for(lambda: "died; waiting for the next" in survivor.err)
    assert_refused(container("status"), "no owner listens")
    producer = start_producer()
    container.status_when(at_work(1))
    os.kill(pid_of(producer), signal.SIGTERM)
    report = producer.json()
    assert report["verified"] == report["jobs"] > 0
    assert survivor.wait() == 0
    assert list(container.sockets.iterdir()) == []


def test_a_group_admits_other_users_to_a_served_channel(container, device):
    container(f"serve NAME --device {device} --group {CREW}")
    container("consume NAME", user=FRIEND)
    for user, groups in ((FRIEND, CREW), (CREW, STRANGER)):
        report = container("produce NAME --attach --jobs 500 --json", user, groups).json()
        assert report["verified"] == 500
    assert_refused(container("consume NAME", STRANGER, STRANGER), "may not use the socket")


def test_another_user_is_refused_by_the_files_mode_and_then_by_the_owner(container):
    container("serve NAME --device host")
    container.status_when()
    assert_refused(container("consume NAME", user=FRIEND), "may not use the socket")
    (container.sockets / "s").chmod(0o666)
    for line in ("consume NAME", "status"):
        assert_refused(container(line, user=FRIEND), f"only user {OWNER}, not user {FRIEND}")


def test_an_owner_cannot_name_a_group_that_it_is_not_in(container):
    assert_refused(container(f"serve NAME --device host --group {STRANGER}"), "not in")
    assert list(container.sockets.iterdir()) == []


def test_the_readers_of_a_broadcast_report_to_its_owner(container):
    for _ in range(2):
        container("consume NAME", user=FRIEND)
    line = f"produce NAME --device host --broadcast --consumers 2 --jobs 300 --json --group {CREW}"
    report = container(line).json()
    assert report["verified"] == 300
    assert report["consumers"] == [{"pid": 1, "jobs": 300}] * 2


def test_watching_as_pid_1_ends_on_a_signal(container):
    watcher = container("status --watch")
    wait_for(lambda: "no owner listens" in watcher.err)
    os.kill(pid_of(watcher), signal.SIGTERM)
    assert watcher.wait() == 128 + signal.SIGTERM
