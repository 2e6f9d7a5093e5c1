"""`baton status`, `clean`, `doctor` and `devices`."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from harness import assert_refused
from waiting import wait_for

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def holder(baton, owner):
    """A consumer that sits on one job, while the other three wait."""
    consumer = baton("consume NAME --work-us 100000000")
    baton.status_when(
        lambda status: (status["slots"]["working"], status["slots"]["queued"]) == (1, 3)
    )
    return consumer


def test_json_status_says_who_holds_what(baton, owner, holder):
    status = baton("status NAME --json").json()
    assert (status["owner_pid"], status["backend"], status["mps"]) == (owner.pid, "host", False)
    slots = status["slots"]
    assert (slots.pop("total"), sum(slots.values()), slots["free"]) == (4, 4, 0)
    [peer] = status["consumers"]
    assert (peer["pid"], peer["jobs"], peer["state"]) == (holder.pid, 0, "working")
    assert len(peer["held_slots"]) == 1
    assert 0 < peer["oldest_lease_seconds"] < status["age_seconds"]


def test_text_status_says_who_holds_what(baton, owner, holder):
    text = baton("status NAME").output()
    assert text.startswith(f"{baton.name}: host, adaptive dispatch, up ")
    assert "queued 3  working 1" in text
    assert re.search(rf"owner +pid {owner.pid} ", text)
    assert re.search(rf"consumer +pid {holder.pid} +working +0 jobs, holds 1 of the slots", text)


def read_metrics(baton):
    """The samples by name and further labels, once the format has been checked."""
    samples, families = {}, []
    for line in baton("status NAME --prometheus").output().splitlines():
        if match := re.fullmatch(r"# TYPE (\w+) (counter|gauge|histogram)", line):
            endings = ["_bucket", "_sum", "_count"] if match[2] == "histogram" else [""]
            families.append(tuple(match[1] + ending for ending in endings))
        elif not line.startswith("# HELP "):
            name, labels, value = re.fullmatch(
                r'(\w+)\{((?:\w+="[^"]*",?)+)\} (\S+)', line
            ).groups()
            assert name in families[-1]
            samples[name + labels.removeprefix(f'channel="{baton.name}"')] = float(value)
    assert len(families) == len(set(families))
    return samples


def test_prometheus_status_is_well_formed(baton, holder):
    samples = read_metrics(baton)
    assert samples["baton_up"] == 1
    assert samples['baton_slots,state="queued"'] == 3
    assert samples['baton_jobs_total,event="submitted"'] == 4


def test_every_form_of_status_gives_the_memory(baton, device):
    mib = 1 << 20
    baton(f"serve NAME --device {device} --slots 2 --slot-bytes {mib} --max-bytes {6 * mib}")
    status = baton.status_when()
    memory = {"in_use": 0, "allocated": 2 * mib, "allowed": 8 * mib, "retired": 0}
    on_host = dict.fromkeys(memory, 0) | {"allowed": 0 if device == "host" else 6 * mib}
    assert (status["memory"], status["host_memory"]) == (memory, on_host)
    places = {"host": memory} if device == "host" else {"gpu": memory, "host": on_host}
    assert {name: n for name, n in read_metrics(baton).items() if "memory" in name} == {
        f'baton_memory_bytes,place="{place}",kind="{kind}"': count
        for place, counts in places.items()
        for kind, count in counts.items()
    }
    text = baton("status NAME").output()
    assert re.search(r"memory +0 \w+ in use, 2\S* MiB allocated, 8\S* MiB allowed, 0 \w+ ret", text)
    assert ("on host" in text) == (device != "host")


def test_a_channel_without_a_pool_has_slots_of_any_size(baton):
    baton("serve NAME --device host --slots 4")
    baton.status_when()
    assert "slots     4 of any size:" in baton("status NAME").output()
    assert "can attach to it" in baton("doctor NAME --device host").output()


def test_the_latency_histogram_shows_a_few_slow_jobs_after_many_fast_ones(baton):
    baton("serve NAME --device host --elements 10 --slots 8")

    def do_jobs(count, work_us):
        consumer = baton(f"consume NAME --work-us {work_us}")
        baton(f"produce NAME --attach --jobs {count}").output()
        consumer.stop()
        return read_metrics(baton)

    before, after = do_jobs(2000, 0), do_jobs(2, 300_000)
    gained = {
        name.removeprefix("baton_latency_seconds_"): after[name] - before[name]
        for name in after
        if name.startswith("baton_latency_seconds_")
    }
    assert [gained[f'bucket,le="{bound}"'] for bound in ("0.25", "50", "+Inf")] == [0, 2, 2]
    assert gained["count"] == 2
    assert 0.59 < gained["sum"] < 20
    buckets = [count for name, count in after.items() if "_bucket," in name]
    assert buckets == sorted(buckets)
    assert buckets[-1] == after["baton_latency_seconds_count"] == 2002
    assert 0 < after["baton_latency_p50_seconds"] <= after["baton_latency_p99_seconds"]


@pytest.mark.parametrize("trouble", ["absent", "unreadable", "no_listener"])
def test_prometheus_says_that_a_channel_that_cannot_be_seen_is_down(baton, trouble):
    if trouble == "unreadable":
        baton.segment.write_bytes(b"junk")
    status = baton("status NAME --prometheus" + " --socket nobody" * (trouble == "no_listener"))
    assert status.wait() == 1
    assert status.out.splitlines()[2:] == [f'baton_up{{channel="{baton.name}"}} 0']


def test_status_shows_rates_latency_and_losses(baton, holder):
    holder.stop(signal.SIGKILL)
    baton("consume NAME --work-us 1000")
    status = baton.status_when(lambda status: status["jobs_per_second"] > 0 < status["p50_us"])
    assert status["p50_us"] <= status["p99_us"]
    assert (status["consumers_lost"], status["jobs"]["lost"]) == (1, 1)


def test_a_stopped_or_zombie_consumer_is_never_shown_as_healthy(baton, owner, holder):
    def shown_as(state):
        baton.status_when(lambda status: [peer["state"] for peer in status["consumers"]] == [state])

    os.kill(holder.pid, signal.SIGSTOP)
    shown_as("stopped")
    assert "stopped" in baton("status NAME").output()
    os.kill(holder.pid, signal.SIGCONT)
    shown_as("working")
    os.kill(owner.pid, signal.SIGSTOP)  # Or it would take the seat back at once.
    baton.status_when(lambda status: status["owner"]["state"] == "stopped")
    os.kill(holder.pid, signal.SIGKILL)
    shown_as("zombie")


def test_watch_waits_for_a_channel_and_repeats(baton):
    watch = baton("status NAME --watch --json")
    wait_for(lambda: "there is no channel" in watch.err)
    baton.produce("--slots 1")
    wait_for(lambda: watch.out.count("\n") >= 2)
    watch.stop(signal.SIGINT)
    first, second, *_ = map(json.loads, watch.out.splitlines())
    assert first["age_seconds"] < second["age_seconds"]


@pytest.mark.parametrize("form", ["", "--json"])
def test_status_of_an_absent_channel_fails(baton, form):
    assert_refused(baton(f"status NAME {form}"), "there is no channel", baton.name)


@pytest.mark.parametrize(
    ("form", "shown"),
    [("", "OWNER DEAD"), ("--json", '"owner_alive":false'), ("--prometheus", r"baton_up\S+ 0")],
)
def test_status_of_a_dead_owner_fails_and_says_so(baton, owner, form, shown):
    owner.stop(signal.SIGKILL)
    status = baton(f"status NAME {form}")
    assert status.wait() == 1
    assert re.search(shown, status.out)


def test_clean_removes_a_channel_only_once_its_owner_is_dead(baton, owner):
    os.kill(owner.pid, signal.SIGSTOP)
    assert baton("clean NAME").output() == ""
    assert baton.segment.exists()
    owner.stop(signal.SIGKILL)
    assert baton("clean NAME").output() == f"removed {baton.name}\n"
    assert baton("clean NAME").output() == ""
    assert baton.leftovers() == []


def test_without_a_name_status_and_clean_cover_every_channel(baton, private_shm):
    assert baton("status").output() == "no channels\n"
    assert baton("status --json").json() == []
    owners = [baton(f"produce {name} --device host --slots 1") for name in ["dead", "live"]]
    wait_for(lambda: all("is open" in owner.err for owner in owners))
    (baton.shm / "unrelated").touch()
    owners[0].stop(signal.SIGKILL)
    listed = [(seen["name"], seen["owner_alive"]) for seen in baton("status --json").json(code=1)]
    assert listed == [("dead", False), ("live", True)]
    assert baton("clean").output() == "removed dead\n"
    assert sorted(file.name for file in baton.shm.iterdir()) == ["baton.live", "unrelated"]
    assert baton("status").output().startswith("live: ")


def test_status_and_clean_do_not_load_the_cuda_driver(baton, owner):
    for line in ["status NAME", "clean NAME"]:
        traced = baton(line, env={"LD_DEBUG": "libs"})
        assert traced.wait() == 0
        assert "libc.so" in traced.err
        assert "libcuda.so" not in traced.err


def test_doctor_makes_a_real_handoff(baton, device):
    doctor = baton(f"doctor --device {device}")
    on_gpu = [] if device == "host" else [f"{device} by cuda-ipc", f"{device} by cuda-vmm"]
    assert re.findall("^ok +handoff on (.*?): ", doctor.output(), re.M) == ["the host", *on_gpu]
    assert "FAIL" not in doctor.out
    assert baton.processes() == []
    assert not Path(f"/dev/shm/baton.doctor-{doctor.pid}").exists()


def test_doctor_explains_a_missing_gpu(baton):
    doctor = baton("doctor", env=NO_GPU)
    assert doctor.wait() == 1
    assert re.search("^ok +handoff on the host", doctor.out, re.M)
    assert re.search("^FAIL +driver: .*; (install|unset)", doctor.out, re.M)


def test_doctor_tells_whether_a_channel_can_be_joined(baton, owner):
    def finding(code):
        doctor = baton("doctor NAME --device host")
        assert doctor.wait() == code
        return re.search(f"channel {baton.name}: (.*)", doctor.out)[1]

    assert "can attach" in finding(0)
    os.kill(owner.pid, signal.SIGSTOP)
    assert f"pid {owner.pid}, is stopped" in finding(1)
    owner.stop(signal.SIGKILL)
    assert f"pid {owner.pid}, is dead" in finding(1)
    baton("clean NAME").output()
    assert "no such channel" in finding(1)


@pytest.mark.parametrize(
    "shape",
    [
        "",
        "--stages 3",
        "--broadcast",
        "--broadcast --retain",
        "--weights",
        "--no-results",
        "--socket s",
    ],
)
def test_doctor_passes_a_healthy_channel_of_any_shape(baton, device, shape):
    baton(f"serve NAME --device {device} --slots 2 --slot-bytes 64 {shape}")
    baton.status_when()
    assert "can attach" in baton("doctor NAME --device host").output()


def test_doctor_is_not_taken_for_the_reader_that_a_producer_waits_for(baton):
    producer = baton.produce("--broadcast --elements 10 --jobs 50")
    baton.status_when()
    baton("doctor NAME --device host").output()
    assert baton.status_when()["jobs"]["submitted"] == 0
    baton("consume NAME")
    assert producer.json()["verified"] == 50


def test_doctor_reaches_a_channel_through_its_socket(baton):
    absent = baton("doctor NAME --device host --socket s")
    assert absent.wait() == 1
    assert "no owner listens at s" in absent.out
    baton("serve NAME --device host --slot-bytes 64 --socket s")
    baton.status_when()
    baton.segment.unlink()  # As in another container.
    assert "can attach" in baton("doctor NAME --device host --socket s").output()


@pytest.mark.parametrize("form", ["", "--json"])
def test_devices_without_a_gpu_gives_the_remedy(baton, form):
    devices = baton(f"devices {form}", env=NO_GPU)
    assert_refused(devices)
    assert re.search("error: .*; (install|unset)", devices.err)


@pytest.mark.gpu
def test_devices_describes_each_gpu(baton):
    gpus, text = baton("devices --json").json(), baton("devices").output()
    assert [gpu["ordinal"] for gpu in gpus] == list(range(max(len(gpus), 1)))
    for gpu in gpus:
        assert re.fullmatch(r"GPU-[0-9a-f-]{36}", gpu["uuid"])
        assert gpu["memory_bytes"] > 2**30
        assert (gpu["ipc"], gpu["unified_addressing"]) == (True, True)
        assert len(gpu["peer_access"]) == len(gpus)
        for key in ["name", "uuid", "compute_capability"]:
            assert gpu[key] in text
    assert text.partition("Peer access")[2].count("self") == len(gpus)
