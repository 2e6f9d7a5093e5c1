"""`baton run --a --b --out`: the sum of real arrays, held against NumPy's."""

import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from harness import DTYPES, assert_refused
from waiting import wait_for

FILES = "--a a.npy --b b.npy --out c.npy"


def random_bits(dtype, shape, seed):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(seed).bytes(size), dtype).reshape(shape)


def corner_values(dtype):
    if dtype.startswith("int"):
        info = np.iinfo(dtype)
        return np.array([0, 1, -1, info.min, info.min + 1, info.max, info.max - 1], dtype)
    info, bits = np.finfo(dtype), f"u{np.dtype(dtype).itemsize}"
    normal, quiet = 1 << info.nmant, 1 << (info.nmant - 1)
    infinity = ((1 << info.nexp) - 1) << info.nmant
    denormals = [1, 2, normal - 1]
    nans = [infinity | payload for payload in (1, quiet - 1, quiet, quiet | 0x55, normal - 1)]
    positive = [0, *denormals, normal, infinity - 1, infinity, *nans]
    positive += np.array([1, 1 + info.eps, info.eps / 2], dtype).view(bits).tolist()  # Ties.
    negative = [value | 1 << (info.bits - 1) for value in positive]
    return np.array(positive + negative, bits).view(dtype)


def assert_is_sum(path, a, b):
    with np.errstate(all="ignore"):
        expected = np.asarray(a + b)
    found = np.load(path)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    either_nan = np.isnan(a) & np.isnan(b)  # Which of two NaNs survives is unspecified.
    assert np.isnan(found[either_nan]).all()
    bits = f"u{found.itemsize}"
    np.testing.assert_array_equal(found.view(bits)[~either_nan], expected.view(bits)[~either_nan])


def save(a, b):
    np.save("a.npy", a)
    np.save("b.npy", b)
    return a, b


def check_sum(baton, a, b, options="", device="host"):
    save(a, b)
    report = baton.run(f"-n 2 {FILES} --json {options}", device=device).json()
    assert_is_sum("c.npy", a, b)
    assert report["out"] == "c.npy"
    return report


def files_here():
    return sorted(file.name for file in Path().iterdir())


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_sum_is_numpys_bit_for_bit(baton, device, dtype):
    pairs = np.meshgrid(corner_values(dtype), corner_values(dtype))
    a, b = (
        np.concatenate([side.ravel(), random_bits(dtype, 300_001, seed), side.ravel()])
        for seed, side in enumerate(pairs)
    )
    assert check_sum(baton, a, b, "--elements 10007 --slots 4", device)["jobs"] > 4


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (7, 13), (2, 1) * 6], ids=str)
def test_any_shape_is_kept(baton, shape):
    check_sum(baton, *(random_bits("f4", shape, seed) for seed in (1, 2)), "--elements 10")


@pytest.mark.parametrize("elements", [5, 100, 100_000])
@pytest.mark.parametrize("orders", ["FF", "CF", "FC"])
def test_either_order_and_a_mix(baton, orders, elements):
    a, b = (random_bits("i8", (11, 7, 13), seed).copy(order) for seed, order in enumerate(orders))
    check_sum(baton, a, b, f"--elements {elements}")
    assert np.load("c.npy").flags.f_contiguous == (orders == "FF")


@pytest.mark.parametrize("types", [">f2 >f2", ">f4 <f4", "<f8 >f8", ">i4 >i4", ">i8 <i8"])
def test_either_byte_order_and_a_mix(baton, types):
    first, second = types.split()
    a, b = random_bits(first, (9, 31), 1), random_bits(second, (31, 9), 2).T
    check_sum(baton, a, b, "--elements 50")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_format_version_gives_the_file_numpy_would_save(baton, version):
    a, b = save(np.arange(12.0).reshape(3, 4), np.ones((3, 4)))
    with Path("a.npy").open("wb") as file:
        np.lib.format.write_array(file, a, (version, 0))
    assert 'written to "c.npy"' in baton.run(f"-n 1 {FILES}").output()
    np.save("expected.npy", a + b)
    assert Path("c.npy").read_bytes() == Path("expected.npy").read_bytes()


@pytest.mark.parametrize(
    ("dtype", "number", "result"),
    [
        ("f2", 0.1, "f2"),
        ("f2", 1e5, "f2"),
        ("f4", -0.1, "f4"),
        ("f4", 1e300, "f4"),
        ("f4", 2**24 + 1, "f4"),
        ("f8", -np.inf, "f8"),
        ("f8", np.nan, "f8"),
        ("f8", 10**30, "f8"),
        ("i4", -(2**31), "i4"),
        ("i4", 2.0, "f8"),
        ("i8", 2**63 - 1, "i8"),
        ("i8", 0.5, "f8"),
    ],
)
def test_a_plain_number_follows_numpy_2(baton, dtype, number, result):
    a = random_bits(dtype, (5, 41), 1)
    np.save("a.npy", a)
    baton.run(f"-n 1 --a a.npy --b {number} --out c.npy --elements 64").output()
    baton.run(f"-n 1 --a {number} --b a.npy --out d.npy").output()
    with np.errstate(over="ignore"):
        for out in ["c.npy", "d.npy"]:
            assert_is_sum(out, a.astype(result), np.full(a.shape, number, result))


@pytest.mark.parametrize(("a", "b"), [(2, 3), (2, 0.5)])
def test_two_numbers_make_a_scalar(baton, a, b):
    baton.run(f"-n 1 --a {a} --b {b} --out c.npy").output()
    assert_is_sum("c.npy", np.array(a), np.array(b))


def test_the_output_may_replace_an_input_and_keeps_its_mode(baton):
    a, b = save(np.arange(1000), np.arange(1000) * 7)
    Path("a.npy").chmod(0o640)
    baton.run("--a a.npy --b b.npy --out a.npy --elements 10").output()
    assert_is_sum("a.npy", a, b)
    assert Path("a.npy").stat().st_mode & 0o777 == 0o640
    assert files_here() == ["a.npy", "b.npy"]


@pytest.mark.parametrize("order", ["C", "F"])
def test_memory_does_not_grow_with_the_files(baton, order):
    def peak_kibibytes(side):
        a = np.arange(side * side, dtype="i4").reshape(side, side)
        a, b = save(a, a.copy(order))
        run = baton.run(f"-n 1 {FILES} --elements 65536 --slots 2 --work-us {10**9 // side**2}")
        peaks = []

        def sample():
            for pid in baton.processes():
                with suppress(OSError):
                    status = Path(f"/proc/{pid}/status").read_text()
                    peaks.extend(map(int, re.findall(r"VmHWM:\s+(\d+)", status)))
            return run.popen.poll() is not None

        wait_for(sample)
        run.output()
        assert np.array_equal(np.load("c.npy"), a + b)
        return max(peaks)

    # Files of 64 KiB, then of 64 MiB through a pool of 1 MiB.
    assert peak_kibibytes(4096) - peak_kibibytes(128) < 24 * 1024
    for name in files_here():
        Path(name).unlink()


@pytest.fixture
def slow_sum(baton):
    """A sum under way over an old output: the launcher, the status and the operands."""
    operands = save(np.arange(200_000), np.arange(200_000) * 3)
    Path("c.npy").write_text("old")
    run = baton.run(f"-n 1 {FILES} --elements 10000 --slots 2 --work-us 80000 --json")
    return run, baton.status_at_work(1), operands


@pytest.mark.parametrize("mishap", ["interrupt", "kill launcher", "kill producer", "cut input"])
def test_an_unfinished_sum_leaves_the_old_output(baton, slow_sum, mishap):
    run, status, _ = slow_sum
    assert Path("c.npy").read_text() == "old"
    {
        "interrupt": lambda: run.stop(signal.SIGINT),
        "kill launcher": lambda: run.stop(signal.SIGKILL),
        "kill producer": lambda: os.kill(status["owner_pid"], signal.SIGKILL),
        "cut input": lambda: os.truncate("a.npy", 1000),
    }[mishap]()
    assert run.wait() != 0
    wait_for(lambda: not baton.processes())
    assert Path("c.npy").read_text() == "old"
    assert files_here() == ["a.npy", "b.npy", "c.npy"]
    assert baton.leftovers() == []


def test_a_killed_consumer_does_not_change_the_sum(slow_sum):
    run, status, operands = slow_sum
    victim = status["consumers"][0]["pid"]
    os.kill(victim, signal.SIGKILL)
    assert len(run.json()["consumers"]) == 2
    assert_is_sum("c.npy", *operands)


@pytest.mark.parametrize(
    ("b", "words"),
    [
        (np.ones((3, 2), "f4"), ["shapes differ", "(2, 3)", "(3, 2)"]),
        (np.ones((2, 3), "f8"), ["types differ", "float32", "float64", "astype"]),
        (np.ones((2, 3), "u1"), ["not supported", "astype"]),
        (np.ones((2, 3), "c8"), ["not supported", "astype"]),
        (np.ones((2, 3), object), ["not supported", "astype"]),
        (np.ones((2, 3), "f4,i4"), ["structured", "astype"]),
    ],
)
def test_arrays_that_cannot_be_added_are_refused(baton, b, words):
    save(np.ones((2, 3), "f4"), b)
    assert_refused(baton.run(FILES), "b.npy", *words)
    assert (files_here(), baton.leftovers()) == (["a.npy", "b.npy"], [])


DAMAGE = {
    "is truncated": lambda data: data[:-1],
    "truncated within its header": lambda data: data[:40],
    "extra data": lambda data: data * 2,
    "is empty": lambda data: b"",
    "not a .npy file": lambda data: b"1,2,3\n",
    ".npz": lambda data: b"PK\3\4" + data,
    "format version 9": lambda data: data[:6] + b"\x09" + data[7:],
    "header is damaged": lambda data: data.replace(b"(2, 3)", b"(-2,3)"),
    "too large": lambda data: data.replace(b"(2, 3), }" + b" " * 20, b"(%d, %d)}" % (2**37, 2**37)),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_is_refused(baton, cause):
    save(np.ones((2, 3)), np.ones((2, 3)))
    Path("b.npy").write_bytes(DAMAGE[cause](Path("a.npy").read_bytes()))
    assert_refused(baton.run(FILES), "b.npy", cause)
    assert (files_here(), baton.leftovers()) == (["a.npy", "b.npy"], [])


@pytest.mark.parametrize(
    ("b", "out", "cause"),
    [
        ("missing.npy", "c.npy", "missing.npy: No such file"),
        (".", "c.npy", "not a regular file"),
        ("pipe", "c.npy", "not a regular file"),
        ("1", "missing/c.npy", "cannot write missing/c.npy"),
        ("1", ".", "not a regular file"),
        ("1", "pipe", "not a regular file"),
        ("2147483648", "c.npy", "does not fit int32"),
        ("7", "c.npy", "write ./7"),
    ],
)
def test_an_unusable_operand_or_output_is_refused(baton, b, out, cause):
    np.save("a.npy", np.ones(3, "i4"))
    os.mkfifo("pipe")
    Path("7").touch()
    assert_refused(baton.run(f"--a a.npy --b {b} --out {out}"), cause)
    assert (files_here(), baton.leftovers()) == (["7", "a.npy", "pipe"], [])


def test_a_full_disk_is_refused(baton, private_shm):
    np.save("a.npy", np.ones(2**21))
    assert_refused(baton.run("--a a.npy --b 1 --out /dev/shm/c.npy"), "c.npy", "No space")
    assert list(baton.shm.iterdir()) == []


def test_files_larger_than_dev_shm_stream_through_a_smaller_default_pool(baton, private_shm):
    a = np.arange(2**22, dtype="i4")
    assert check_sum(baton, a, a, "--elements 262144")["slots"] < 4
