"""Each mistake gets an error that names the cause, a non-zero exit, and nothing left behind."""

import os
import re
import shutil
import signal
import struct
import uuid
from pathlib import Path

import pytest
from harness import assert_refused
from waiting import wait_for

COMMANDS = ["run", "produce", "consume", "serve", "launch", "status", "clean", "doctor", "devices"]


def overwrite(segment, offset, data):
    with segment.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def test_help_and_version_go_to_stdout(baton):
    assert re.fullmatch(r"baton \d+\.\d+\.\d+\n", baton("--version").output())
    overview = baton("--help").output()
    for command in COMMANDS:
        assert re.search(rf"^ +{command} ", overview, re.M)
        assert f"baton {command}" in baton(f"{command} --help").output()


def test_the_reference_page_has_every_option(baton):
    page = (Path(__file__).parents[2] / "docs" / "command.md").read_text()
    helps = "".join(baton(f"{command} --help").output() for command in COMMANDS)
    assert set(re.findall(r"--[a-z][a-z-]*", helps)) <= set(re.findall(r"--[a-z][a-z-]*", page))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "subcommand"),
        ("sprint", "sprint"),
        ("run --fast", "--fast"),
        ("run --consumers 0", "1 to 1024"),
        ("run --consumers 1025", "1 to 1024"),
        ("run --slots 65537", "1 to 65536"),
        ("run --block 1025", "1 to 1024"),
        ("run --max-bytes 0", "--max-bytes"),
        ("serve NAME --max-bytes 4G", "whole number"),
        ("run --elements 0", "--elements"),
        ("run --elements 1.5", "whole number"),
        ("run --jobs -1", "--jobs"),
        ("run --jobs 99999999999999999999", "--jobs"),
        ("run --seconds nan", "--seconds"),
        ("run --work-us soon", "--work-us"),
        ("run --dtype int8", "float32"),
        ("run --kernel three", "adjacent"),
        ("run --dispatch odd", "adaptive"),
        ("run --jobs 1 --seconds 1", "excludes"),
        ("run --a 1 --b 2", "--out"),
        ("run --out c.npy", "--a"),
        ("run --a 1 --b 2 --out c.npy --dtype int32", "excludes"),
        ("produce", "NAME"),
        ("consume NAME --slots 4", "--slots"),
        ("status --json --prometheus", "excludes"),
        ("launch --producer true", "--consumer"),
    ],
)
def test_a_bad_command_line_is_a_usage_error(baton, line, words):
    assert_refused(baton(line), words, "--help", code=2)


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("docter", "doctor"),
        ("rnu --jobs 1", "run"),
        ("stat", "status"),
        ("Serve NAME", "serve"),
        ("help", "--help"),
        ("run --slot 2", "--slots"),
        ("run --max_held=2", "--max-held"),
        ("run -jobs 2", "--jobs"),
        ("status --prom", "--prometheus"),
        ("produce --atach", "--attach"),
        ("launch --producr true --consumer true", "--producer"),
        ("run --dtype flaot32", "float32"),
        ("run --dtype int", "int32 or int64"),
        ("run --backend vmm", "cuda-vmm"),
        ("consume NAME --kernel tunde", "tuned"),
        ("serve NAME --dispatch evne", "even"),
        ("doctor --device hots", "host"),
        ("run --device cuda1", "cuda:1"),
    ],
)
def test_a_slip_gets_the_nearest_word(baton, line, meant):
    assert_refused(baton(line), f"; did you mean {meant}?\n", code=2)


@pytest.mark.parametrize("line", ["sprint", "run --fast", "run -x", "run --kernel three"])
def test_a_word_that_is_near_to_none_gets_no_guess(baton, line):
    refused = baton(line)
    assert_refused(refused, line.split()[-1], code=2)
    assert "did you mean" not in refused.err


def test_a_slip_in_a_channels_name_gets_the_nearest_channel(baton, owner):
    assert_refused(baton("status", baton.name.replace("test", "tset")), f"mean {baton.name}?")


@pytest.mark.parametrize("choice", ["gpu", "cuda", "cuda:-1", "cuda:0x", "cuda:99999999999"])
def test_a_bad_device_gets_the_choices(baton, choice):
    run = baton.run("", device=choice)
    assert run.wait() != 0
    assert "auto, host or cuda:N" in run.err
    assert baton.leftovers() == []


@pytest.mark.parametrize(
    "command", ["run --name", "produce", "consume", "status", "clean", "doctor"]
)
def test_a_bad_name_gets_the_rule_on_one_line(baton, command):
    for name in ["", "a/b", ".hidden", "two words", "two\nlines", "x" * 65]:
        refused = baton(command, name)
        assert_refused(refused, "not a valid name", "1 to 64 letters")
        assert refused.err.count("\n") == 1


def test_the_longest_name_works(baton):
    baton.name = baton.name.ljust(64, "x")
    assert baton.run("-n 1 --jobs 1 --json").json()["name"] == baton.name


def test_a_name_in_use_is_refused_and_its_owner_undisturbed(baton, owner):
    assert_refused(baton.run("--jobs 1"), "in use", "another name")
    assert_refused(baton.produce("--jobs 1"), "in use", "another name")
    status = baton.status_when()
    assert (status["owner_pid"], status["jobs"]["submitted"]) == (owner.pid, 0)


def test_a_pool_larger_than_free_memory_is_refused(baton, device):
    run = baton.run("--elements 4000000000 --slots 1000", device=device)
    assert_refused(run, "is free", "--slots", "/dev/shm" if device == "host" else "on the GPU")
    assert baton.leftovers() == []


def test_the_default_pool_shrinks_to_fit(baton, private_shm):
    report = baton.run("--jobs 300 --json").json()
    assert report["slots"] < 256
    assert report["verified"] == 300


@pytest.mark.parametrize("free", [0, 4096])
def test_a_full_dev_shm_is_named(baton, private_shm, free):
    filler = baton.shm / "filler"
    filler.write_bytes(bytes(8 * 2**20 - free))
    assert_refused(baton.run("--jobs 1 --elements 1"), "/dev/shm", "is free")
    doctor = baton("doctor --device host")
    assert doctor.wait() == 1
    assert re.search("FAIL +/dev/shm: .*--shm-size", doctor.out)
    assert (list(baton.shm.iterdir()), baton.processes()) == ([filler], [])


def test_too_old_a_driver_is_named(baton):
    if not shutil.which("cc") or b"libcuda.so.1" not in (baton.programs / "baton").read_bytes():
        pytest.skip("needs a C compiler and a build with CUDA")
    Path("old.c").write_text("int cuDriverGetVersion(int* v) { *v = 10020; return 0; }")
    baton.spawn("cc", "-shared", "-fPIC", "old.c", "-o", "libcuda.so.1").output()
    run = baton.run("", device="cuda:0", env={"LD_LIBRARY_PATH": str(baton.folder)})
    assert_refused(run, "too old", "10.2", "update the driver")
    assert baton.leftovers() == []


@pytest.mark.gpu
def test_a_consumer_that_cannot_use_the_owners_gpu_is_told_why(baton):
    producer = baton.produce("--slots 2", device="cuda:0")
    gpu = baton.status_when()["gpu"]
    hidden = baton("consume NAME", env={"CUDA_VISIBLE_DEVICES": ""})
    assert_refused(hidden, gpu, "CUDA_VISIBLE_DEVICES")
    # The header has the owner's runtime and driver versions just before the GPU's UUID.
    versions = baton.segment.read_bytes().index(uuid.UUID(gpu.removeprefix("GPU-")).bytes) - 8
    overwrite(baton.segment, versions, struct.pack("ii", 9020, 9020))
    assert_refused(baton("consume NAME"), "CUDA", "9.2")
    assert producer.stop() == 0
    assert baton.leftovers() == []


@pytest.mark.parametrize(
    ("offset", "data", "words"),
    [
        (0, b"garbage!" * 16, ["not a usable Baton segment", "baton clean"]),
        (8, struct.pack("I", 999), ["version 999", "same Baton release"]),
        (12, b"\xff" * 40, ["not a usable Baton segment"]),
        (32, struct.pack("I", 60000), ["shorter than its header says"]),
    ],
    ids=["garbage", "version", "fields", "slots"],
)
def test_a_live_segment_that_cannot_be_read_is_refused_and_kept(baton, owner, offset, data, words):
    baton.status_when()
    os.kill(owner.pid, signal.SIGSTOP)
    overwrite(baton.segment, offset, data)
    assert_refused(baton("status NAME"), *words)
    assert_refused(baton("consume NAME"), *words)
    assert_refused(baton.run("--jobs 1"), "in use")
    assert baton("clean NAME").output() == ""
    assert baton.segment.exists()


@pytest.mark.parametrize("garbage", [b"", b"\xa5" * 100_000], ids=["empty", "noise"])
def test_garbage_without_an_owner_is_reported_cleaned_and_replaced(baton, garbage):
    baton.segment.write_bytes(garbage)
    assert_refused(baton("status NAME"), "not a usable Baton segment", "baton clean")
    assert baton("clean NAME").output() == f"removed {baton.name}\n"
    baton.segment.write_bytes(garbage)
    assert baton.run("-n 1 --jobs 5 --json").json()["verified"] == 5
    assert baton.leftovers() == []


@pytest.mark.parametrize("line", ["run --name NAME --device host --jobs 1", "status NAME --watch"])
def test_a_result_that_cannot_be_written_is_an_error(baton, line):
    if "status" in line:
        baton.produce()
        wait_for(baton.segment.exists)
    with Path("/dev/full").open("w") as full:
        assert_refused(baton(line, stdout=full), "cannot write")
