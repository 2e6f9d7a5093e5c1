"""The sections that have no target: they look for gaps, on inputs that nothing was tuned to."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from results import Finding, Point
from runner import GPU_BACKENDS, SMALL, Runner, output_of

LENGTHS = (1021, 12_289, 100_003, 786_433, 6_291_469, 50_331_653, 268_435_459)
ELEMENT_BYTES = {"float16": 2, "float32": 4, "float64": 8, "int32": 4, "int64": 8}
NUMPY_SUM = "import numpy as n, sys; a, b, c = sys.argv[1:]; n.save(c, n.load(a) + n.load(b))"


def sizes(run: Runner) -> Iterator[Finding]:
    for elements in LENGTHS[::3] if run.quick else LENGTHS:
        slots = max(4, min(256, 100_000_000 // elements // 2 * 2))
        rates = {f"Baton, {name}": run.baton(name, slots, elements) for name in GPU_BACKENDS}
        single = run.library("cuda-ipc", "single", slots, elements)
        rates["Baton, single calls in C++"] = single["jobs_per_second"]
        rates["ring"] = run.baseline("ring", 1, slots, elements)
        rates["copying through host memory"] = run.baseline("staged", 1, slots, elements)
        if elements < LENGTHS[-1]:
            rates["Baton, host back end (CPU)"] = run.baton("host", slots, elements)
        yield from (Point(series, 4 * elements, rate) for series, rate in rates.items())


def types(run: Runner) -> Iterator[Finding]:
    for dtype, size in ELEMENT_BYTES.items():
        row = {"type": f"`{dtype}`"}
        loads = [("200 kB", 256, 200_000), ("200 MB", 8, 200_000_000)]
        for label, slots, nbytes in loads[: 1 if run.quick else None]:
            rate = run.baton("cuda-ipc", slots, nbytes // size + 3, dtype=dtype)
            row[label] = f"{rate:,.0f}"
        yield row


def arrivals(run: Runner) -> Iterator[Finding]:
    for backend in (*GPU_BACKENDS, "host"):
        for mode in ("steady", "bursty"):
            seen = run.library(backend, mode, 256, SMALL)
            yield {
                "back end": f"`{backend}`",
                "arrivals": mode,
                "p50, us": f"{seen['p50_us']:,.0f}",
                "p99, us": f"{seen['p99_us']:,.0f}",
                "CPU, cores": f"{seen['cpu_cores']:.2f}",
            }


def start_up(run: Runner) -> Iterator[Finding]:
    steps = {"start_cuda_ms": "starting CUDA", "create_ms": "creating", "attach_ms": "attaching"}
    for backend in (*GPU_BACKENDS, "host"):
        seen = run.library(backend, "steady", 256, SMALL)
        times = {f"{label}, ms": f"{seen[step]:,.1f}" for step, label in steps.items()}
        yield {"back end": f"`{backend}`"} | times


def fences(run: Runner) -> Iterator[Finding]:
    for fence, cost in output_of(run.programs / "bench_fence_cost").items():
        gpu, host = (f"{cost[side]:.1f}" for side in ("gpu_us", "host_us"))
        yield {"after each launch": fence, "GPU, us": gpu, "host, us": host}


def bounds(run: Runner) -> Iterator[Finding]:
    """What the card allows with the 64 jobs in flight that Python is timed with."""
    single = run.library("cuda-ipc", "single", 64, SMALL)["jobs_per_second"]
    limit = run.baseline("limit", 1, 64, SMALL)
    yield {"limit": f"{limit:,.0f}", "single calls in C++": f"{single:,.0f}"}


def seconds_for(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run([str(word) for word in command], check=True, timeout=300, capture_output=True)
    return time.perf_counter() - start


def files(run: Runner) -> Iterator[Finding]:
    cases = [(1001, "C"), (8191, "C"), (8191, "F"), (16_381, "C")]
    for side, order in cases[: 2 if run.quick else None]:
        with tempfile.TemporaryDirectory() as folder:
            a, b, ours, theirs = (Path(folder, f"{name}.npy") for name in "abcd")
            values = np.random.default_rng(side).random((side, side), np.float32)
            np.save(a, values)
            np.save(b, values.T if order == "F" else values)
            baton = (run.command, "run", "--a", a, "--b", b, "--out", ours, "--device")
            commands = {
                "GPU, s": (*baton, "cuda:0"),
                "`--device host`, s": (*baton, "host"),
                "NumPy, s": (sys.executable, "-c", NUMPY_SUM, a, b, theirs),
            }
            mixed = ", one in Fortran order" if order == "F" else ""
            row = {"two files of": f"{values.nbytes / 1e6:,.0f} MB{mixed}"}
            for way, command in commands.items():
                times = (seconds_for(*command) for _ in range(run.repeats))
                row[way] = f"{statistics.median(times):.2f}"
            assert np.array_equal(np.load(ours), np.load(theirs))
            yield row


SECTIONS: list[Callable[[Runner], Iterator[Finding]]] = [
    sizes,
    types,
    arrivals,
    start_up,
    fences,
    bounds,
    files,
]
