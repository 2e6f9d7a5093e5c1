"""`baton run`: its reports, its checking, and what it leaves behind."""

import os
import pty
import re
import select
import signal
from contextlib import suppress

import pytest
from harness import DTYPES, KERNELS, assert_refused
from waiting import TIME_LIMIT, wait_for

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
SLOW = "--elements 1000 --slots 8 --work-us 5000"


def pids_in(status):
    return [status["owner_pid"], *(peer["pid"] for peer in status["consumers"])]


def test_json_accounts_for_every_job_and_nothing_is_left(baton, device):
    run = baton.run("--jobs 1000 --json", device=device)
    report = run.json()
    assert report["backend"] == ("host" if device == "host" else "cuda-ipc")
    expected = {"jobs": 1000, "verified": 1000, "wrong": 0, "lost": 0, "failed": 0, "unfinished": 0}
    expected |= {"elements": 50000, "dtype": "float32", "dispatch": "even", "name": baton.name}
    assert {key: report[key] for key in expected} == expected
    assert report["jobs_per_second"] == pytest.approx(1000 / report["seconds"])
    assert report["gb_per_second"] == pytest.approx(report["jobs_per_second"] * 200_000 / 1e9)
    assert 0 < report["p50_us"] <= report["p99_us"]
    assert sum(peer["jobs"] for peer in report["consumers"]) == 1000
    pids = {run.pid, report["producer_pid"], *(peer["pid"] for peer in report["consumers"])}
    assert len(pids) == 6
    assert baton.leftovers(pids) == []


def test_text_report_explains_one_job_and_gives_the_figures(baton, device):
    run = baton.run("-n 2 --jobs 50 --explain", device=device)
    text = run.output()
    pools = dict(re.findall(r"^  (?:producer|consumer) (\d+) +(0x\w+)", text, re.M))
    assert len(pools) == 3
    producer, filled = re.search(r"producer (\d+) filled slot \d+ at (0x\w+)", text).groups()
    consumer, added = re.search(r"consumer (\d+) added B in place.* (0x\w+)", text).groups()
    assert int(filled, 16) - int(pools[producer], 16) == int(added, 16) - int(pools[consumer], 16)
    assert f"collected it at {filled}" in text
    assert sum(map(int, re.findall(r"^  consumer \d+ +(\d+) jobs$", text, re.M))) == 50
    for words in ["Nothing was copied", "jobs/s", "GB/s", "p50", "p99", "50 verified, 0 wrong"]:
        assert words in text
    assert "CPU, one core" in text
    for words in ["cudaIpcMemHandle", "IPC events", "GPU with its copies", "(CUDA events)"]:
        assert (words in text) == (device != "host")
    assert "\r" not in run.err


def test_explain_keeps_out_of_the_json(baton):
    run = baton.run("-n 1 --jobs 3 --explain --json")
    assert run.json()["verified"] == 3
    assert "Nothing was copied" in run.err


def test_run_needs_no_options(baton):
    run = baton("run --work-us 1000", env=NO_GPU)
    assert ", 0 wrong" in run.output()
    assert not (baton.shm / f"baton.run-{run.pid}").exists()


@pytest.mark.parametrize(("kernel", "dtype"), list(zip(KERNELS, DTYPES, strict=False)))
def test_kernels_are_right_for_a_ragged_length(baton, device, kernel, dtype):
    options = f"--kernel {kernel} --dtype {dtype} --block 96 --elements 10007"
    assert baton.run(f"-n 1 --jobs 20 --json {options}", device=device).json()["verified"] == 20


@pytest.mark.parametrize("elements", [1, 4099])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_is_verified(baton, dtype, elements):
    report = baton.run(f"-n 2 --jobs 300 --dtype {dtype} --elements {elements} --json").json()
    assert (report["dtype"], report["elements"], report["verified"]) == (dtype, elements, 300)


@pytest.mark.parametrize("dispatch", ["even", "adaptive"])
def test_slow_work_reaches_every_consumer(baton, dispatch):
    report = baton.run(f"-n 3 --jobs 90 {SLOW} --dispatch {dispatch} --json").json()
    assert (report["dispatch"], report["slots"], report["verified"]) == (dispatch, 8, 90)
    assert [peer["jobs"] > 0 for peer in report["consumers"]] == [True] * 3
    assert report["p50_us"] > 4000  # Each job sleeps for 5000, and the histogram is coarse.


def test_seconds_ends_the_run(baton):
    report = baton.run(f"-n 2 --seconds 0.3 {SLOW} --json").json()
    assert report["seconds"] >= 0.3
    assert report["verified"] == report["jobs"] > 0
    assert report["unfinished"] == 0


def test_quiet_logs_nothing_on_success(baton):
    run = baton.run("-n 1 --jobs 3 --quiet")
    assert "3 verified" in run.output()
    assert run.err == ""


def test_a_terminal_gets_a_progress_bar_that_is_wiped(baton):
    screen, terminal = pty.openpty()
    run = baton.run(f"-n 1 --jobs 100 {SLOW}", stderr=terminal)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as reader, suppress(OSError):  # EIO ends it.
        while select.select([reader], [], [], TIME_LIMIT)[0] and (more := reader.read(4096)):
            shown += more
    assert re.search(rb"\r\[#+ *\] +\d+% +\d+ jobs", shown)
    assert shown.endswith(b"\r\x1b[K")
    assert "\x1b" not in run.output()


def test_auto_says_when_it_takes_no_gpu(baton):
    run = baton.run("-n 1 --jobs 3 --json -q", device="auto", env=NO_GPU)
    assert run.json()["backend"] == "host"
    assert "no GPU is used" in run.err


@pytest.mark.gpu
def test_auto_takes_a_gpu(baton):
    run = baton.run("-n 1 --jobs 100 --dispatch adaptive --json", device="auto")
    assert (run.json()["backend"], run.json()["verified"]) == ("cuda-ipc", 100)
    assert "no GPU" not in run.err


@pytest.mark.parametrize(("choice", "env"), [("cuda:0", NO_GPU), ("cuda:99", {})])
def test_a_named_gpu_never_falls_back(baton, choice, env):
    run = baton.run("--jobs 3", device=choice, env=env)
    assert_refused(run)
    assert re.search("error: .*(GPU|driver|CUDA)", run.err)
    assert baton.leftovers() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stop_signal_drains_reports_and_leaves_nothing(baton, number):
    run = baton.run(f"-n 2 --seconds 100 {SLOW} --json")
    baton.status_at_work(2)
    run.stop(number)
    report = run.json(code=128 + number)
    assert report["verified"] == report["jobs"] > 0
    assert report["unfinished"] == 0
    assert baton.leftovers() == []


def test_a_killed_launcher_leaves_nothing(baton, device):
    run = baton.run(f"-n 2 --seconds 100 {SLOW}", device=device)
    pids = pids_in(baton.status_at_work(2))
    assert set(pids) < set(baton.processes())
    run.stop(signal.SIGKILL)
    wait_for(lambda: not baton.processes())
    assert baton.leftovers(pids) == []


def test_a_killed_producer_fails_the_run_and_leaves_nothing(baton, device):
    run = baton.run(f"-n 2 --seconds 100 {SLOW}", device=device)
    pids = pids_in(baton.status_at_work(2))
    os.kill(pids[0], signal.SIGKILL)
    assert_refused(run, "the producer", "SIGKILL", code=137)
    assert baton.leftovers(pids) == []


def test_killed_consumers_are_replaced_and_every_job_is_verified(baton, device):
    run = baton.run("-n 2 --jobs 24 --slots 8 --work-us 100000 --json", device=device)
    status = baton.status_when(
        lambda status: sum(bool(peer["held_slots"]) for peer in status["consumers"]) == 2
    )
    for pid in pids_in(status)[1:]:
        os.kill(pid, signal.SIGKILL)
    report = run.json()
    assert (report["jobs"], report["verified"], report["wrong"]) == (24, 24, 0)
    assert report["lost"] > 0
    assert {peer["pid"] for peer in report["consumers"] if peer["jobs"]} - set(pids_in(status))
    assert baton.leftovers(pids_in(status)) == []


def test_the_run_gives_up_at_the_restart_limit(baton):
    run = baton.run(f"-n 1 --seconds 100 {SLOW} --max-restarts 0")
    os.kill(pids_in(baton.status_at_work(1))[1], signal.SIGKILL)
    assert run.wait() == 137
    assert "giving up" in run.err
    assert baton.leftovers() == []


def run_beside(baton, fault, device="host"):
    baton.spawn(baton.programs / "faulty_consumer", baton.name, fault)
    return baton.run(f"-n 1 --seconds 30 {SLOW} --json", device=device)


@pytest.mark.parametrize("fault", ["skip", "repeat", "botch"])
def test_one_wrong_add_fails_the_run(baton, device, fault):
    run = run_beside(baton, fault, device)
    report = run.json(code=1)
    assert (report["wrong"], report["verified"]) == (1, report["jobs"] - 1)
    assert "came back wrong" in run.err


def test_a_failed_job_fails_the_run_with_the_consumers_message_on_one_line(baton):
    run = run_beside(baton, "fail")
    assert run.json(code=1)["failed"] == 1
    assert re.search("out of luck.*forged line", run.err)


def test_a_profiler_sees_each_step_of_a_handoff(baton):
    tool = baton.programs / "libnvtx_tool.so"
    if not tool.exists():
        pytest.skip("NVTX comes with the CUDA Toolkit")
    run = baton.run("--jobs 3 -n 1", env={"NVTX_INJECTION64_PATH": str(tool)})
    run.output()
    calls = [line[5:] for line in run.err.splitlines() if line.startswith("nvtx ")]
    steps = {f"push {step}" for step in ("acquire", "submit", "receive", "complete", "collect")}
    assert set(calls) == {"domain baton", "pop", *steps}
    assert calls.count("pop") == sum(call in steps for call in calls)


@pytest.mark.parametrize("shape", ["", "--stages 2", "--broadcast", "--producers 2"])
def test_every_shape_runs_through_a_socket(baton, device, shape):
    report = baton.run(f"--socket s --jobs 200 -n 2 --json {shape}", device=device).json()
    assert report["backend"] == ("host" if device == "host" else "cuda-vmm")
    assert report["verified"] == 200
    assert baton.leftovers() == [] and list(baton.folder.iterdir()) == []


def test_a_back_end_is_never_exchanged_for_another(baton):
    assert_refused(baton.run("--backend cuda-vmm"), "cuda-vmm cannot be on --device host")
    assert_refused(baton("run --backend cuda-vmm", env={"CUDA_VISIBLE_DEVICES": ""}), "error")
    assert_refused(baton("consume NAME --socket", ""), "the path is empty", code=2)
