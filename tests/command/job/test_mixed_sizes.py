"""Channels without a fixed pool: `--mixed-sizes`, `--max-bytes` and a plain `baton serve`."""

import signal

import pytest
from harness import DTYPES, assert_refused

MIB = 1 << 20


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_job_of_mixed_size_is_verified(baton, device, dtype):
    line = f"--mixed-sizes -n 2 --jobs 300 --elements 9999 --dtype {dtype} --json"
    report = baton.run(line, device=device).json()
    assert (report["verified"], report["mixed_sizes"], report["elements"]) == (300, True, 9999)
    assert report["backend"] == ("host" if device == "host" else "cuda-vmm")
    assert baton.leftovers() == []


def test_the_sizes_are_log_uniform_and_the_same_in_every_run(baton):
    def mean_bytes():
        report = baton.run("--mixed-sizes -n 1 --jobs 256 --elements 10000 --json").json()
        return report["gb_per_second"] * 1e9 / report["jobs_per_second"]

    mean = mean_bytes()
    assert mean == pytest.approx(40_000 / 9.2, rel=0.3)  # The range over its logarithm.
    assert mean == pytest.approx(mean_bytes())


@pytest.mark.parametrize("shape", ["--stages 3", "--producers 3", "--slots 1", "--elements 1"])
def test_mixed_sizes_work_in_every_shape(baton, device, shape):
    run = baton.run(f"--mixed-sizes -n 1 --jobs 300 {shape} --json", device=device)
    assert run.json()["verified"] == 300


@pytest.mark.parametrize("fault", ["skip", "repeat", "botch"])
def test_one_wrong_job_of_mixed_size_fails_the_run(baton, device, fault):
    baton.spawn(baton.programs / "faulty_consumer", baton.name, fault)
    report = baton.produce("--mixed-sizes --jobs 20", device).json(code=1)
    assert (report["wrong"], report["verified"]) == (1, report["jobs"] - 1)


def test_a_failed_job_of_mixed_size_fails_the_run(baton):
    baton.spawn(baton.programs / "faulty_consumer", baton.name, "fail")
    producer = baton.produce("--mixed-sizes")
    assert producer.json(code=1)["failed"] == 1
    assert "out of luck" in producer.err


def test_the_producer_waits_at_the_budget_and_repeats_a_lost_job(baton, device):
    line = f"--mixed-sizes --jobs 256 --elements 400000 --max-bytes {16 * MIB}"
    producer = baton.produce(line, device)
    holder = baton("consume NAME --work-us 100000000")
    status = baton.status_when(
        lambda status: status["slots"]["working"] == 1 and status["memory"]["in_use"] > 4 * MIB
    )
    memory = status["memory"]
    assert memory["in_use"] <= memory["allocated"] <= memory["allowed"] <= 18 * MIB
    assert status["jobs"]["submitted"] < 256
    holder.stop(signal.SIGKILL)
    baton("consume NAME")
    report = producer.json()
    assert (report["verified"], report["lost"]) == (256, 1)


def test_a_stop_signal_ends_mixed_sizes_with_every_job_checked(baton):
    producer = baton.produce("--mixed-sizes")
    baton("consume NAME")
    baton.status_at_work(1)
    assert producer.stop() == 0
    report = producer.json()
    assert report["verified"] == report["jobs"] > 0 == report["unfinished"]


def test_the_text_report_gives_the_range_and_the_memory(baton):
    text = baton.run("--mixed-sizes -n 1 --jobs 10 --elements 1000").output()
    assert text.startswith("10 jobs of up to 1000 float32")
    assert "allocated at the end" in text


@pytest.mark.parametrize("other", ["--broadcast", "--explain", "--a 1 --b 2 --out c.npy"])
def test_mixed_sizes_exclude_some_options(baton, other):
    assert_refused(baton.run(f"--mixed-sizes {other}"), "excludes", "--mixed-sizes", code=2)


def test_mixed_sizes_refuse_a_channel_that_cannot_carry_them(baton):
    assert_refused(baton("run --name NAME --mixed-sizes --backend cuda-ipc"), "use --backend")
    assert_refused(baton.run("--mixed-sizes --max-bytes 1000"), "above --max-bytes 1000")
    assert baton.leftovers() == []
    baton("serve NAME --device host --broadcast")
    assert_refused(baton("produce NAME --attach --mixed-sizes"), "is a broadcast")


def test_a_served_channel_has_no_pool_unless_it_is_given_a_size(baton, device):
    baton(f"serve NAME --device {device} --max-bytes {64 * MIB}")
    status = baton.status_when()
    assert (status["slot_bytes"], status["memory"]["in_use"]) == (0, 0)
    assert status["memory"]["allowed"] - status["memory"]["allocated"] == 64 * MIB
    baton("consume NAME")
    for sizes in ("", "--mixed-sizes"):
        report = baton(f"produce NAME --attach --jobs 100 --json {sizes}").json()
        assert (report["verified"], report["mixed_sizes"]) == (100, bool(sizes))


def test_a_producer_that_fills_the_budget_makes_room_for_another(baton, device):
    baton(f"serve NAME --device {device} --max-bytes {2 * MIB}")
    baton("consume NAME --work-us 1000")
    first = baton("produce NAME --attach --json")
    baton.status_when(lambda status: status["jobs"]["submitted"] > 50)
    assert baton("produce NAME --attach --jobs 20 --json").json()["verified"] == 20
    assert first.stop() == 0


def test_a_served_broadcast_needs_no_pool(baton, device):
    server = baton(f"serve NAME --device {device} --broadcast")
    reader = baton("consume NAME --json")
    baton("produce NAME --attach --jobs 100").output()
    assert server.stop() == 0
    assert reader.json()["jobs"] == 100
