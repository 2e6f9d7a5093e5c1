"""Pipelines, broadcast and many producers, through the command and the examples."""

import os
import re
import signal

import pytest
from harness import assert_refused
from waiting import wait_for

SHAPES = ["--stages 3", "--broadcast", "--producers 3", "--producers 2 --stages 2 --dtype float16"]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_job_of_every_shape_is_verified(baton, device, shape):
    report = baton.run(f"{shape} -n 2 --jobs 2001 --elements 999 --json", device=device).json()
    assert (report["jobs"], report["verified"], report["wrong"]) == (2001, 2001, 0)
    handlings = 2 if report["broadcast"] else report["stages"]
    assert sum(consumer["jobs"] for consumer in report["consumers"]) == 2001 * handlings
    assert baton.leftovers([report["producer_pid"]]) == []


@pytest.mark.parametrize("shape", SHAPES[:3])
def test_every_shape_outlives_a_killed_peer_and_stops_on_a_signal(baton, shape):
    run = baton.run(f"{shape} -n 2 --seconds 60 --elements 999 --work-us 100 --json")
    status = baton.status_at_work(6 if "stages" in shape else 2)
    victim = (status["clients"] or status["consumers"])[0]["pid"]
    os.kill(victim, signal.SIGKILL)
    baton.status_when(
        lambda now: (
            [
                peer["jobs"] > 0 and peer["pid"] != victim
                for peer in now["clients"] + now["consumers"]
            ]
            == [True] * len(status["clients"] + status["consumers"])
        )
    )
    assert run.stop() == 128 + signal.SIGTERM
    assert run.json(code=143)["wrong"] == 0
    assert baton.leftovers() == []


@pytest.mark.parametrize("shape", ["--stages 2", "--producers 2"])
def test_a_skipped_add_is_found_in_every_shape(baton, shape):
    baton.spawn(baton.programs / "faulty_consumer", baton.name, "skip")
    assert baton.run(f"{shape} -n 1 --seconds 1 --elements 999 --json").json(code=1)["wrong"] == 1


def test_a_served_channel_outlives_its_producers(baton, device):
    server = baton(f"serve NAME --device {device} --elements 100 --stages 2")
    consumers = [baton(f"consume NAME --stage {stage} --json") for stage in (0, 1)]
    for _ in range(2):
        assert baton("produce NAME --attach --jobs 300 --json").json()["verified"] == 300
    assert server.stop() == 0
    assert [consumer.json()["jobs"] for consumer in consumers] == [600, 600]
    assert baton.leftovers([server.pid]) == []


def test_a_peer_that_does_not_fit_the_channel_is_refused(baton):
    baton("serve NAME --device host --slot-bytes 64")
    wait_for(baton.segment.exists)
    assert_refused(baton("consume NAME --stage 1"), "no stage 1")
    assert_refused(baton("produce NAME --attach"), "no constant")
    assert_refused(baton.run("--stages 16 -n 65"), "at most 1024 peers")


def launch_example(baton, name, count, argument):
    program = baton.programs / f"example_{name}"
    halves = ("--producer", program, "--consumer", f"{program} {argument}")
    return baton(f"launch -n {count} --no-prefix", *halves).output().splitlines()


@pytest.mark.gpu
def test_the_pipeline_example(baton):
    assert launch_example(baton, "pipeline", 2, "$BATON_RANK") == [str(n) for n in range(3, 18, 2)]


@pytest.mark.gpu
def test_the_server_example(baton):
    squares = launch_example(baton, "server", 8, "$BATON_RANK")
    assert sorted(map(int, squares)) == [n * n for n in range(8)]


@pytest.mark.gpu
def test_the_cameras_example(baton):
    lines = launch_example(baton, "cameras", 6, "$BATON_RANK")
    assert "recorder 2450" in lines
    assert sum(map(int, re.findall(r"workers (\d+)", "\n".join(lines)))) == 2450


@pytest.mark.gpu
def test_the_weights_example(baton):
    lines = launch_example(baton, "weights", 3, "worker")
    assert sorted(lines) == ["version 0: bias 0.5"] * 3 + ["version 1: bias 1.5"] * 3
