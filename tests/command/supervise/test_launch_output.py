"""`baton launch`, when the reader of its output is slow, has stalled, or has gone."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from waiting import wait_for

PIPE = subprocess.PIPE
# A program that fills a stream, and the launcher's streams that nobody reads.
STALLS = {
    "stdout": ("yes", {"stdout": PIPE}),
    "stderr": ("yes >&2", {"stderr": PIPE}),
    "both": ("yes & yes >&2", {"stdout": PIPE, "stderr": subprocess.STDOUT}),
}
pytestmark = pytest.mark.usefixtures("time_limit")


def launch(baton, producer, consumer, options="", **streams):
    commands = ("--producer", producer, "--consumer", consumer)
    return baton(f"launch -n 1 {options}", *commands, **streams)


def wait_until_stalled(launcher):
    """Until the launcher has written something, and then nothing for a moment."""

    def written():
        return int(re.search(r"wchar: (\d+)", Path(f"/proc/{launcher.pid}/io").read_text())[1])

    def stalled():
        before = written()
        time.sleep(0.1)
        return before == written() > 30_000

    wait_for(stalled)


def read_slowly(descriptor):
    pieces = []
    while piece := os.read(descriptor, 16384):
        pieces.append(piece)
        time.sleep(0.002)
    return b"".join(pieces).decode().splitlines()


def numbered(label, count):
    return [f"[{label}] {number}" for number in range(1, count + 1)]


@pytest.mark.parametrize("prefix", ["", "--no-prefix"])
@pytest.mark.parametrize("stall", STALLS)
def test_restarts_and_a_stop_go_on_while_nobody_reads(baton, stall, prefix):
    flood, streams = STALLS[stall]
    consumer = "echo >> starts; sleep 0.1; exit 1"
    options = f"--stop-timeout 0.2 --max-restarts 1000 {prefix}"
    launcher = launch(baton, flood, consumer, options, **streams)
    wait_for(lambda: Path("starts").exists() and len(Path("starts").read_text()) >= 4)
    # The shell may stall too, as it says that its command was terminated.
    assert launcher.stop() - 128 in (signal.SIGTERM, signal.SIGKILL)
    assert baton.processes() == []


def test_memory_stays_small_and_the_launcher_sleeps_while_nobody_reads(baton):
    def usage():
        fields = Path(f"/proc/{launcher.pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[11]) + int(fields[12]), int(fields[21]) * os.sysconf("SC_PAGESIZE")

    launcher = launch(baton, "yes", "yes", stdout=PIPE)
    wait_until_stalled(launcher)
    ticks, memory = usage()
    time.sleep(0.5)
    assert usage()[0] - ticks < 10
    assert usage()[1] - memory < 2**20


def test_a_program_can_drain_and_say_so_while_nobody_reads(baton):
    producer = "trap 'seq 50000; touch drained; exit 0' TERM; yes & wait"
    launcher = launch(baton, producer, "true", "--stop-timeout 1000", stdout=PIPE)
    wait_until_stalled(launcher)
    launcher.popen.terminate()
    wait_for(Path("drained").exists)
    assert read_slowly(launcher.popen.stdout.fileno())[-49_999:] == numbered("producer", 50_000)[1:]
    assert launcher.wait() == 0


def test_a_second_signal_ends_the_wait_for_a_reader(baton):
    launcher = launch(baton, "yes", "true", "--stop-timeout 1000", stdout=PIPE)
    wait_until_stalled(launcher)
    wait_for(lambda: launcher.popen.terminate() or launcher.popen.poll() is not None)
    assert "dropping the output" in launcher.err


@pytest.mark.parametrize("blocking", [True, False], ids=["blocking", "non_blocking"])
def test_a_slow_reader_of_both_streams_gets_every_line_whole(baton, blocking):
    ours, theirs = os.pipe()
    os.set_blocking(theirs, blocking)
    producer = "seq 60000; until [ -e said ]; do sleep 0.02; done"
    launcher = launch(baton, producer, "seq 60000 >&2; touch said", stdout=theirs, stderr=theirs)
    os.close(theirs)
    lines = read_slowly(ours)
    os.close(ours)
    assert sorted(lines, key=lambda line: line[:9]) == [
        *numbered("consumer 0", 60_000),
        *numbered("producer", 60_000),
    ]
    assert launcher.wait() == 0


def test_a_reader_that_comes_after_the_end_gets_everything(baton):
    options = "--stop-timeout 0.1"
    launcher = launch(baton, "true", "seq 100000; touch said", options, stdout=PIPE)
    wait_for(Path("said").exists)
    time.sleep(1.5)
    assert read_slowly(launcher.popen.stdout.fileno()) == numbered("consumer 0", 100_000)
    assert launcher.wait() == 0


def test_one_flood_does_not_crowd_out_the_other_programs(baton):
    consumer = "until [ -e go ]; do sleep 0.02; done; echo heard; sleep 100"
    launcher = launch(baton, "yes", consumer, stdout=PIPE)
    wait_until_stalled(launcher)
    Path("go").touch()
    assert b"[consumer 0] heard\n" in launcher.popen.stdout


def test_the_job_outlives_its_reader_and_the_loss_is_reported(baton):
    launcher = launch(baton, "seq 200000; touch done", "true", stdout=PIPE)
    launcher.popen.stdout.close()
    assert launcher.wait() == 1
    assert "cannot write the output: Broken pipe" in launcher.err
    assert Path("done").exists()


def test_a_daemon_that_keeps_the_pipe_open_does_not_keep_the_launcher(baton):
    launcher = launch(baton, "setsid sleep 100 & sleep 0.2; printf last", "true")
    assert launcher.output() == "[producer] last\n"


def test_closed_streams_are_as_good_as_dev_null(baton):
    def closed(*arguments):
        script = 'exec "$@" <&- >&- 2>&-'
        return baton.spawn("sh", "-c", script, "sh", baton.programs / "baton", *arguments)

    commands = ("--producer", "seq 50000 && seq 50000 >&2 && exit 7", "--consumer", "true")
    assert closed("launch", *commands).wait() == 7
    assert closed("run", "--name", baton.name, "--device=host", "--jobs=100").wait() == 0
