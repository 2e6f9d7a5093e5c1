"""The units in deploy/, unchanged, under a real systemd."""

import json
import shutil
import time
from pathlib import Path

import pytest
from private_systemd import DEPLOY, boot, require
from waiting import wait_for

TARGET = "baton@demo.target"
PRODUCER = "baton-producer@demo.service"
SCALE = "baton-scale@demo.service"


def consumer(number, channel="demo"):
    return f"baton-consumer@{channel}:{number}.service"


class Channel:
    """Slow jobs and few held at once, so that there is always a queue and every consumer works."""

    def __init__(self, systemd, device, name="demo"):
        self.systemd = systemd
        self.name = name
        self.target = f"baton@{name}.target"
        self.producer = f"baton-producer@{name}.service"
        systemd.configure(
            name,
            BATON_DEVICE=device,
            BATON_PRODUCER_OPTIONS="--elements 256 --slots 32 --dispatch even --json",
            BATON_CONSUMER_OPTIONS="--work-us 20000 --max-held 2 --json",
        )

    def start(self, count):
        self.systemd.configure(self.name, BATON_CONSUMERS=count)
        self.systemd.ctl("start", self.target)
        return self.wait_for_work(count)

    def scale(self, count):
        self.systemd.configure(self.name, BATON_CONSUMERS=count)
        self.systemd.ctl("reload", self.target)

    def wait_for_work(self, count):
        """Waits until consumers 1 to `count`, and no others, do jobs. Returns their ids."""
        systemd = self.systemd
        units = [consumer(number + 1, self.name) for number in range(count)]
        pattern = consumer("*", self.name)
        first_seen = {}

        def working():
            if not set(units) == systemd.units(pattern) == systemd.units(pattern, "active"):
                return None
            pids = [systemd.pid(unit) for unit in units]
            status = systemd.status(self.name)
            if not status or status["owner_pid"] != systemd.pid(self.producer):
                return None
            jobs = {peer["pid"]: peer["jobs"] for peer in status["consumers"]}
            grown = [pid for pid, done in jobs.items() if done > first_seen.setdefault(pid, done)]
            return set(jobs) == set(grown) == set(pids) and pids

        return wait_for(working, f"{count} consumers work")

    def stop(self):
        """Checks that no job, unit or file is left. Returns the last producer's report."""
        self.systemd.ctl("stop", self.target)
        busy = "active,activating,deactivating"
        wait_for(lambda: not self.systemd.units("baton*@*", busy), "every unit has stopped")
        assert self.systemd.units("baton*@*", "failed") == set()
        assert self.systemd.shared_memory() == []
        report = self.last_json(self.producer)
        assert report["verified"] == report["jobs"] > 0
        assert (report["unfinished"], report["wrong"], report["failed"]) == (0, 0, 0)
        return report

    def last_json(self, unit):
        lines = self.systemd.log(unit).splitlines()
        return json.loads([line for line in lines if line.startswith("{")][-1])


@pytest.fixture
def systemd(programs):
    with boot(programs / "baton") as manager:
        yield manager


@pytest.fixture
def channel(systemd, device):
    return Channel(systemd, device)


@pytest.fixture
def host_channel(systemd):
    return Channel(systemd, "host")


def test_units_verify(systemd):
    units = [
        f"/run/units/{file.name}" for file in (DEPLOY / "systemd").glob("*.*") if file.is_file()
    ]
    assert len(units) == 6
    done = systemd.run(require("systemd-analyze"), "verify", *units)
    assert done.stdout + done.stderr == ""


def test_four_sandboxed_consumers_start_and_drain_on_stop(systemd, channel, device):
    systemd.ctl("start", TARGET)
    assert systemd.status("demo"), "the target is up before the channel is"
    pids = channel.wait_for_work(4)

    status = systemd.status("demo")
    assert (status["backend"] == "host") == (device == "host")
    assert status["slots"]["queued"] > 0
    user = systemd.run("id", "-u", "baton").stdout.strip()
    for pid in [status["owner_pid"], *pids]:
        lines = systemd.path(f"/proc/{pid}/status").read_text().splitlines()
        facts = {line.split()[0]: line.split()[1:] for line in lines}
        assert facts["Uid:"] == [user] * 4
        assert (facts["NoNewPrivs:"], facts["Seccomp:"]) == (["1"], ["2"])
        assert int(facts["CapBnd:"][0], 16) == 0
    assert [systemd.show(unit, "WatchdogUSec") for unit in (PRODUCER, consumer(1))] == ["30s"] * 2

    report = channel.stop()
    assert report["lost"] == 0
    assert report["jobs"] == sum(channel.last_json(consumer(n))["jobs"] for n in (1, 2, 3, 4))


def test_a_consumer_is_ready_only_once_it_serves(systemd, channel):
    systemd.ctl("start", "--no-block", consumer(1))
    wait_for(lambda: systemd.pid(consumer(1)), "the consumer runs")
    wait_for(lambda: "waiting for channel" in systemd.log(consumer(1)), "it looks for an owner")
    time.sleep(0.3)
    assert systemd.show(consumer(1), "ActiveState") == "activating"
    waiting = systemd.pid(consumer(1))

    assert channel.start(1) == [waiting]
    assert systemd.show(consumer(1), "StatusText") == "receiving from channel demo"
    assert systemd.show(PRODUCER, "StatusText") == "serving channel demo"


def test_without_a_gpu_the_producer_retries_and_never_uses_the_cpu(systemd):
    systemd.configure("demo", CUDA_VISIBLE_DEVICES="")
    assert systemd.ctl("start", PRODUCER, check=False).returncode != 0
    wait_for(lambda: systemd.log(PRODUCER).count("error: ") >= 2, "it has failed again")
    assert systemd.show(PRODUCER, "ActiveEnterTimestampMonotonic") == "0"


def test_scaling_up_and_down_loses_no_job(systemd, channel):
    first = channel.start(1)
    channel.scale(3)
    three = channel.wait_for_work(3)
    assert three[:1] == first
    channel.scale(2)
    assert channel.wait_for_work(2) == three[:2]
    assert channel.stop()["lost"] == 0


def test_scaling_to_none_and_back(systemd, host_channel):
    systemd.configure("demo", BATON_CONSUMERS=1)
    systemd.ctl("start", SCALE)
    wait_for(lambda: systemd.pid(consumer(1)), "the consumer runs")
    wait_for(lambda: "waiting for channel" in systemd.log(consumer(1)), "it looks for an owner")
    systemd.configure("demo", BATON_CONSUMERS=0)
    systemd.ctl("reload", SCALE)
    wait_for(lambda: not systemd.units(consumer("*")), "it has stopped")
    systemd.ctl("stop", SCALE)
    assert systemd.show(SCALE, "Result") == "success"
    systemd.ctl("start", TARGET)
    host_channel.scale(1)
    host_channel.wait_for_work(1)


def test_a_bad_count_is_refused_and_changes_nothing(systemd, host_channel):
    pids = host_channel.start(1)
    for count in ("two", "-1", "1025"):
        systemd.configure("demo", BATON_CONSUMERS=count)
        assert systemd.ctl("reload", SCALE, check=False).returncode != 0
        assert f'from 0 to 1024, not "{count}"' in systemd.log(SCALE)
    assert host_channel.wait_for_work(1) == pids


def test_a_bad_option_is_not_retried(systemd, host_channel):
    systemd.configure("demo", BATON_PRODUCER_OPTIONS="--no-such-option")
    assert systemd.ctl("start", PRODUCER, check=False).returncode != 0
    assert systemd.show(PRODUCER, "ActiveState") == "failed"


def test_a_killed_consumer_is_replaced_and_its_jobs_repeated(systemd, channel):
    victim, other = channel.start(2)
    owner = systemd.pid(PRODUCER)
    systemd.signal(consumer(1), "KILL")
    wait_for(lambda: systemd.pid(consumer(1)) not in (0, victim), "it is restarted")
    assert channel.wait_for_work(2)[1] == other
    assert systemd.status("demo")["consumers_lost"] == 1
    assert channel.stop()["producer_pid"] == owner


def test_a_killed_producer_is_replaced_and_keeps_its_consumers(systemd, channel):
    pids = channel.start(2)
    victim = systemd.pid(PRODUCER)
    systemd.signal(PRODUCER, "KILL")
    wait_for(lambda: systemd.pid(PRODUCER) not in (0, victim), "it is restarted")
    assert channel.wait_for_work(2) == pids
    channel.stop()


def test_a_served_channel_outlives_restarts_of_the_target(systemd, device):
    server = "baton-serve@demo.service"
    systemd.configure(
        "demo", BATON_DEVICE=device, BATON_CONSUMERS=1, BATON_PRODUCER_OPTIONS="--attach"
    )
    systemd.configure("demo", BATON_SERVE_OPTIONS="--elements 256 --slots 8")
    systemd.ctl("start", server, TARGET)
    owner = systemd.pid(server)
    for _ in range(2):
        done = systemd.status("demo")["jobs"]["done"]
        wait_for(lambda done=done: systemd.status("demo")["jobs"]["done"] > done, "jobs are done")
        status = systemd.status("demo")
        assert (status["owner_pid"], status["socket"][-18:]) == (owner, "/baton/demo/socket")
        assert status["backend"] == ("host" if device == "host" else "cuda-vmm")
        systemd.ctl("restart", TARGET)
    systemd.ctl("stop", TARGET, server)
    assert systemd.show(server, "Result") == "success"
    assert systemd.shared_memory() == [] and not systemd.path(status["socket"]).exists()


def join_mps(systemd, control_folder, **settings):
    for unit in ("producer", "consumer"):
        drop_ins = systemd.path(f"/run/extra/baton-{unit}@.service.d")
        drop_ins.mkdir()
        shutil.copy(DEPLOY / "mps-client.conf", drop_ins)
    path = f"{control_folder}:/usr/local/bin:/usr/bin:/bin"
    for channel in ("demo", "mps"):
        systemd.configure(channel, PATH=path, **settings)
    systemd.ctl("daemon-reload")


@pytest.fixture
def mock_mps(systemd):
    """The mock's folder."""
    mock = systemd.path("/dev/shm/mock")
    mock.mkdir()
    mock.chmod(0o777)
    shutil.copy(DEPLOY.parent / "tests/support/mock_mps/nvidia-cuda-mps-control", mock)
    join_mps(systemd, "/dev/shm/mock", MOCK_MPS="/dev/shm/mock", BATON_DRAIN_SECONDS=2)
    return mock


def test_under_mps_a_stop_drains_and_only_a_stuck_client_is_terminated(
    systemd, host_channel, mock_mps
):
    stuck, healthy = host_channel.start(2)
    (mock_mps / "clients").write_text(f"{stuck} {healthy}")
    systemd.signal(consumer(1), "STOP")
    systemd.ctl("stop", "baton-mps.service")
    assert (mock_mps / "log").read_text().splitlines() == ["start", f"terminate 77 {stuck}", "quit"]
    assert host_channel.last_json(consumer(2))["jobs"] > 0


def test_under_mps_a_client_without_a_handler_is_terminated_first(systemd, mock_mps):
    program = systemd.path("/dev/shm/mock/worker")
    program.write_text("#!/bin/sh\nexec sleep 100\n")
    program.chmod(0o755)
    systemd.configure("demo", BATON_CONSUMER="worker")
    systemd.override("Type=exec", "baton-consumer@.service")
    systemd.ctl("start", consumer(1))
    pid = systemd.pid(consumer(1))
    wait_for(lambda: systemd.path(f"/proc/{pid}/comm").read_text() == "sleep\n", "it runs")
    (mock_mps / "clients").write_text(str(pid))
    systemd.ctl("stop", consumer(1))
    assert (mock_mps / "log").read_text().splitlines() == ["start", f"terminate 77 {pid}"]


@pytest.mark.gpu
def test_under_a_real_mps_daemon_jobs_flow_and_drain(systemd):
    join_mps(systemd, str(Path(require("nvidia-cuda-mps-control")).parent))
    channel = Channel(systemd, "cuda:0")
    try:
        channel.start(2)
        assert systemd.status("demo")["mps"]
    finally:
        systemd.ctl("stop", TARGET, "baton-mps.service")
    assert systemd.show("baton-mps.service", "Result") == "success"
    assert channel.stop()["mps"]


def test_a_killed_producer_leaves_no_channel_behind(systemd, host_channel):
    systemd.ctl("start", PRODUCER)
    assert systemd.shared_memory() != []
    systemd.override("RestartSec=1h")
    systemd.signal(PRODUCER, "KILL")
    wait_for(lambda: systemd.show(PRODUCER, "SubState") == "auto-restart", "its end is seen")
    assert systemd.shared_memory() == []


@pytest.mark.parametrize("frozen", [consumer(1), PRODUCER], ids=["consumer", "producer"])
def test_the_watchdog_replaces_the_frozen_process_and_no_other(systemd, channel, frozen):
    systemd.override("WatchdogSec=2")
    channel.start(2)
    before = {unit: systemd.pid(unit) for unit in (PRODUCER, consumer(1), consumer(2))}
    systemd.signal(frozen, "STOP")
    wait_for(lambda: systemd.show(frozen, "Result") == "watchdog", "the watchdog fires")
    wait_for(lambda: systemd.pid(frozen) not in (0, before[frozen]), "it is restarted")
    channel.wait_for_work(2)
    assert [unit for unit, pid in before.items() if systemd.pid(unit) != pid] == [frozen]
    channel.stop()


def test_restarting_the_target_replaces_every_process(systemd, host_channel):
    before = [*host_channel.start(2), systemd.pid(PRODUCER)]
    systemd.ctl("restart", TARGET)
    wait_for(lambda: systemd.pid(PRODUCER) not in (0, before[-1]), "there is a new producer")
    assert host_channel.last_json(PRODUCER)["unfinished"] == 0
    assert not set(host_channel.wait_for_work(2)) & set(before)


def test_channels_stop_separately(systemd, host_channel):
    neighbour = Channel(systemd, "host", "demo-2.b")
    pids = neighbour.start(1)
    host_channel.start(2)
    systemd.ctl("stop", TARGET, PRODUCER, SCALE)
    assert systemd.units("baton-consumer@*") == {consumer(1, neighbour.name)}
    assert systemd.status("demo") is None
    assert neighbour.wait_for_work(1) == pids


def test_own_programs_get_their_options_and_the_channel(systemd):
    systemd.configure(
        "demo",
        BATON_PRODUCER="echo producer",
        BATON_PRODUCER_OPTIONS="--a *",
        BATON_CONSUMER="echo consumer",
        BATON_CONSUMER_OPTIONS="--b",
    )
    # They never report readiness, so the start fails.
    assert systemd.ctl("start", PRODUCER, consumer(1), check=False).returncode != 0
    assert systemd.log(PRODUCER).startswith("producer --a * demo\n")
    assert systemd.log(consumer(1)).startswith("consumer --b demo\n")
