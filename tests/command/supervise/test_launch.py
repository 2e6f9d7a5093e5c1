"""`baton launch`, with shell commands as the user's programs."""

import os
import re
import shlex
import signal
from itertools import pairwise
from pathlib import Path

import pytest
from waiting import wait_for

IDLE = "while :; do sleep 0.05; done"


def launch(baton, producer, consumer, options="-n 1"):
    return baton(f"launch {options}", "--producer", producer, "--consumer", consumer)


def when_both_are_up(launcher):
    wait_for(lambda: launcher.out.count("] up\n") == 2)
    return launcher


def halves(baton, producer_options):
    program = shlex.quote(str(baton.programs / "baton"))
    return (
        f"{program} produce {baton.name} --device host --consumers 2 --json {producer_options}",
        f"{program} consume {baton.name} --work-us 5000",
    )


def test_each_line_gets_a_prefix_and_keeps_its_stream(baton):
    consumer = "echo rank $BATON_RANK; echo complaint >&2"
    launcher = launch(baton, "printf 'one\\nunfinished'", consumer, "-n 2")
    assert sorted(launcher.output().splitlines()) == [
        "[consumer 0] rank 0",
        "[consumer 1] rank 1",
        "[producer] one",
        "[producer] unfinished",
    ]
    assert sorted(launcher.err.splitlines()) == ["[consumer 0] complaint", "[consumer 1] complaint"]


def test_a_flood_of_output_arrives_whole(baton):
    lines = launch(baton, "seq 50000", "true").output().splitlines()
    assert lines == [f"[producer] {number}" for number in range(1, 50001)]


def test_no_prefix_leaves_the_output_alone(baton):
    assert launch(baton, "printf as-is", "true", "--no-prefix").output() == "as-is"


@pytest.mark.parametrize(
    ("producer", "code"), [("exit 7", 7), ("kill -KILL $$", 137), ("./no-such-program", 127)]
)
def test_the_producers_failure_is_the_exit_code(baton, producer, code):
    launcher = launch(baton, producer, "sleep 100")
    assert launcher.wait() == code
    assert "the producer (pid" in launcher.err
    assert baton.processes() == []


def test_a_consumer_that_fails_at_the_end_fails_the_launch(baton):
    producer = "until [ -e up ]; do sleep 0.02; done"
    assert launch(baton, producer, f"trap 'exit 5' TERM; touch up; {IDLE}").wait() == 5


def test_consumers_that_linger_are_dismissed_without_blame(baton):
    launcher = launch(baton, "true", "sleep 100; true")
    assert launcher.wait() == 0
    assert "consumer 0 outlasted the producer" in launcher.err
    assert baton.processes() == []


def test_restarts_back_off_and_have_a_limit(baton):
    launcher = launch(baton, "sleep 100", "date +%s.%N; exit 3", "-n 1 --max-restarts 5")
    assert launcher.wait() == 3
    starts = [float(line.split()[-1]) for line in launcher.out.splitlines()]
    assert len(starts) == 6
    for doublings, (earlier, later) in enumerate(pairwise(starts)):
        assert later - earlier >= 0.02 * 2**doublings
    assert "giving up" in launcher.err
    assert baton.processes() == []


def test_a_consumer_that_recovers_does_not_fail_the_launch(baton):
    consumer = "echo try; if [ -e tried ]; then touch worked; else touch tried; exit 1; fi"
    launcher = launch(baton, "until [ -e worked ]; do sleep 0.02; done; sleep 0.2", consumer)
    assert launcher.output().count("try") == 2


@pytest.mark.parametrize(("options", "tries", "code"), [("", 1, 4), ("--restart-producer", 2, 0)])
def test_the_producer_is_restarted_only_on_request(baton, options, tries, code):
    launcher = launch(baton, "echo try; [ -e tried ] || { touch tried; exit 4; }", "true", options)
    assert launcher.wait() == code
    assert launcher.out.count("try") == tries


@pytest.mark.parametrize("name", ["USR1", "USR2"])
def test_user_signals_reach_every_process(baton, name):
    script = f"trap 'echo got; exit' {name}; echo up; {IDLE}"
    launcher = when_both_are_up(launch(baton, script, script))
    launcher.stop(signal.Signals[f"SIG{name}"])
    assert launcher.out.count("] got\n") == 2


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_a_stop_signal_reaches_the_producer_and_the_consumers_stay_for_its_drain(baton, name):
    producer = f"trap 'sleep 0.2; echo drained >> order; exit 0' {name}; echo up; {IDLE}"
    consumer = f"trap 'echo left >> order; exit 0' INT TERM HUP; echo up; {IDLE}"
    launcher = when_both_are_up(launch(baton, producer, consumer))
    assert launcher.stop(signal.Signals[f"SIG{name}"]) == 0
    assert Path("order").read_text().split() == ["drained", "left"]


@pytest.mark.parametrize("shape", ["exec {}", "{}", "cd . && {}"], ids=["exec", "plain", "and"])
def test_sigterm_drains_a_real_channel_and_exits_as_the_producer_does(baton, shape):
    commands = (shape.format(half) for half in halves(baton, "--slots 16 --elements 100"))
    launcher = launch(baton, *commands, "-n 2")
    baton.status_at_work(2)
    code = launcher.stop()
    assert '"wrong":0,"failed":0,"lost":0,"unfinished":0' in launcher.out
    assert baton.leftovers() == []
    assert code == 0, launcher.err


def test_a_real_channel_runs_to_its_end(baton):
    launcher = launch(baton, *halves(baton, "--jobs 20"), "-n 2")
    assert '"verified":20' in launcher.output()
    assert sum(map(int, re.findall(r"\[consumer \d\].* did (\d+) jobs", launcher.err))) == 20
    assert baton.leftovers() == []


def test_what_ignores_sigterm_is_killed_after_the_timeout(baton):
    script = "trap '' TERM; echo up; sleep 100"
    launcher = when_both_are_up(launch(baton, script, script, "-n 1 --stop-timeout 0.2"))
    assert launcher.stop() == 137
    assert "did not stop in time" in launcher.err
    assert baton.processes() == []


def test_a_second_signal_kills_at_once(baton):
    script = f"trap 'sleep 0.2; echo refusing' INT; echo up; {IDLE}"
    launcher = when_both_are_up(launch(baton, script, script, "-n 1 --stop-timeout 1000"))
    os.kill(launcher.pid, signal.SIGINT)
    wait_for(lambda: "refusing" in launcher.out)
    assert launcher.stop(signal.SIGINT) == 137
    assert baton.processes() == []


@pytest.mark.parametrize(
    "script",
    [
        "echo up; exec sleep 100",
        "sleep 100 & echo up; sleep 100 | cat; true",
        "trap '' TERM; sleep 100 & echo up; wait",
    ],
    ids=["simple", "compound", "stubborn"],
)
def test_a_killed_launcher_leaves_no_orphans(baton, script):
    launcher = when_both_are_up(launch(baton, script, script))
    assert len(baton.processes()) >= 3
    launcher.stop(signal.SIGKILL)
    wait_for(lambda: not baton.processes())


@pytest.mark.parametrize("helper", ["sleep 100", "timeout 100 sleep 100"])
def test_what_a_program_leaves_running_ends_with_it(baton, helper):
    # `timeout` moves to a process group of its own.
    assert launch(baton, f"{helper} & sleep 0.2", "true").wait() == 0
    assert baton.processes() == []


def test_a_stop_signal_reaches_a_program_run_under_timeout(baton):
    script = "timeout 100 sh -c 'echo up; exec sleep 100'; true"
    when_both_are_up(launch(baton, script, script)).stop()
    assert baton.processes() == []


def test_only_the_channels_of_its_own_programs_are_removed(baton):
    # Its own is made by a process that has left its session.
    serve = f"setsid {baton.programs}/baton serve {baton.name}-own --device host --slot-bytes 8"
    crash = f"until [ -e {baton.segment}-own ]; do sleep 0.01; done; kill -KILL $!"
    linger = "echo up; until [ -e go ]; do sleep 0.02; done"
    launcher = launch(baton, f"{serve} & {crash}; {linger}", "true")
    wait_for(lambda: launcher.out)
    stranger = baton.produce("--slots 1")
    baton.status_when()
    stranger.stop(signal.SIGKILL)
    Path("go").touch()
    assert launcher.wait() == 0
    assert baton.leftovers() == [baton.segment]


def test_a_killed_producer_leaves_no_segment(baton):
    producer = f"{baton.programs}/baton produce {baton.name} --device host"
    launcher = baton("launch -n 1 --consumer true --producer", producer)
    os.kill(baton.status_when()["owner_pid"], signal.SIGKILL)
    assert launcher.wait() == 128 + signal.SIGKILL
    assert baton.leftovers() == []
