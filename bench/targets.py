"""The sections that hold Baton to a target, each row beside its baseline."""

import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from nvml import memory_gauge, sampling
from results import Finding, Point, Row, verdict
from runner import GPU_BACKENDS, HERE, SMALL, Runner, output_of

FRAME = 1920 * 1080 * 3 // 4
LARGE = 1 << 26
MIB, GIB = 1 << 20, 1 << 30
HAS_TORCH = importlib.util.find_spec("torch") is not None


def compare(work: str, ours: float, peer: str, theirs: float, target: float) -> Row:
    return {
        "work": work,
        "Baton": f"{ours:,.0f}",
        "beside": f"{peer} {theirs:,.0f}",
        "result": f"{ours / theirs:.2f}x",
        "target": verdict(f"{target:g}x", ours / theirs >= target),
    }


def compare_both(
    work: str, ours: Callable[[str], float], peer: str, theirs: float, target: float
) -> Row:
    """cuda-ipc beside the peer, and cuda-vmm beside cuda-ipc."""
    ipc, vmm = map(ours, GPU_BACKENDS)
    return compare(work, ipc, peer, theirs, target) | {
        "cuda-vmm": verdict(f"{vmm / ipc:.2f}", vmm >= 0.9 * ipc)
    }


def command(run: Runner, slots: int, elements: int, **options: object) -> Callable[[str], float]:
    return lambda backend: run.baton(backend, slots, elements, **options)


def library(run: Runner, mode: str, slots: int) -> Callable[[str], float]:
    return lambda backend: run.library(backend, mode, slots, SMALL)["jobs_per_second"]


def small_jobs(run: Runner) -> Iterator[Finding]:
    ours, ring = command(run, 256, SMALL), run.best_ring(256, SMALL)
    yield compare_both("256 slots", ours, "best ring", ring, 8)
    yield compare_both("the same", ours, "limit", run.baseline("limit", 1, 256, SMALL), 0.9)
    yield compare_both("the same", ours, "sample", run.baseline("sample", 4, 4, SMALL), 2)
    even, four = command(run, 256, SMALL, dispatch="even"), run.baseline("ring", 4, 256, SMALL)
    yield compare_both("`--dispatch even`", even, "4-consumer ring", four, 4)
    yield compare_both("single calls in C++", library(run, "single", 256), "best ring", ring, 1)
    four = run.baseline("ring", 4, 4, SMALL, "upload")
    yield compare_both("uploads, 4 slots", library(run, "upload", 4), "4-consumer ring", four, 8)
    ring = run.best_ring(1, SMALL)
    yield compare_both("one job in flight", command(run, 1, SMALL), "ring", ring, 0.95)
    one = run.baton("cuda-ipc", 256, SMALL, work_us=2000, consumers=1)
    slow = command(run, 256, SMALL, work_us=2000)
    yield compare_both("`--work-us 2000`", slow, "one consumer", one, 3.6)


def large_jobs(run: Runner) -> Iterator[Finding]:
    ours = command(run, 64, FRAME)
    yield compare_both("6.2 MB frames, 64 slots", ours, "best ring", run.best_ring(64, FRAME), 2)
    yield compare_both("the same", ours, "limit", run.baseline("limit", 1, 64, FRAME), 0.9)
    ring = run.best_ring(8, LARGE)
    yield compare_both("256 MiB, 8 slots", command(run, 8, LARGE), "best ring", ring, 1)


def mps(run: Runner) -> Iterator[Finding]:
    with run.under_mps():
        # 15% longer for a job is 0.87 of the rate.
        for work, slots, target in (("256 slots", 256, 15), ("one job in flight", 1, 0.87)):
            ring = run.best_ring(slots, SMALL)
            row = compare_both(work, command(run, slots, SMALL), "best ring", ring, target)
            yield row | {"limit": f"{run.baseline('limit', 1, slots, SMALL):,.0f}"}


def shapes(run: Runner) -> Iterator[Finding]:
    sizes = [("50,000 floats", 256, SMALL), ("4 KiB", 256, 1024), ("6.2 MB", 64, FRAME)]
    for size, slots, elements in sizes[:1] if run.quick else [*sizes, ("256 MiB", 8, LARGE)]:
        for shape, peers, name, options in (
            ("pipeline", 3, "3 stages", {"stages": 3, "consumers": 1}),
            ("broadcast", 4, "4 subscribers", {"broadcast": "true"}),
            ("producers", 4, "4 producers", {"producers": 4, "consumers": 1}),
        ):
            ours = command(run, slots, elements, **options)
            ring = run.baseline("ring", peers, slots, elements, shape)
            target = 2 if elements == SMALL else 1
            yield compare_both(f"{name}, {size}, {slots} slots", ours, "ring", ring, target)


def consumers(run: Runner) -> Iterator[Finding]:
    counts = (1, 4, 32) if run.quick else (1, 2, 3, 4, 8, 16, 32)
    for backend in GPU_BACKENDS[:1] if run.quick else GPU_BACKENDS:
        rates = [run.baton(backend, 256, SMALL, consumers=count) for count in counts]
        yield from (Point(backend, count, rate) for count, rate in zip(counts, rates, strict=True))
        work = f"the slowest of 2 to 32 consumers, {backend}"
        yield compare(work, min(rates[1:]), "one consumer", rates[0], 0.9)


def growth(run: Runner) -> Iterator[Finding]:
    """The target of 0.9 stands for "no more for each job", within the noise of one run."""
    shapes: dict[str, dict[str, object]] = {
        "work queue": {},
        "broadcast": {"broadcast": "true"},
        "4 producers": {"producers": 4},
    }
    for name, options in list(shapes.items())[: 1 if run.quick else None]:
        few, many = (run.baton("cuda-ipc", slots, 1021, **options) for slots in (2560, 25_600))
        yield compare(f"25,600 slots, {name}", many, "2,560 slots", few, 0.9)
    few, many = (
        run.library("cuda-ipc", "single", slots, 1021)["jobs_per_second"] for slots in (256, 2560)
    )
    yield compare("2,560 slots, single calls", many, "256 slots", few, 0.9)
    few, many = (run.baton("cuda-ipc", 256, 1021, jobs=jobs) for jobs in (100_000, 1_000_000))
    yield compare("1,000,000 jobs", many, "100,000 jobs", few, 0.9)


def host(run: Runner) -> Iterator[Finding]:
    trips = partial(run.rate, "bench_round_trip")
    theirs = max(trips("message_queue", count, run.seconds) for count in (1, 4))
    ours = trips("baton", 4, run.seconds)
    yield compare("round trips of 1 MiB", ours, "best `message_queue`", theirs, 2)


def c_interface(run: Runner) -> Iterator[Finding]:
    """One thread that is both ends shows the bare cost of the calls, and has no target."""
    for backend in ("host", "cuda-ipc"):
        for calls, batch in (("single calls", 1), ("batches of 64", 64)):
            for processes, where in ((2, "two processes"), (1, "one thread")):
                rates = run.figures("bench_c_interface", backend, batch, processes, 2 * run.seconds)
                row = compare(
                    f"C, {calls}, {backend}, {where}", rates["c"], "C++", rates["cpp"], 0.97
                )
                yield row if processes == 2 else row | {"target": ""}


def kernels(run: Runner) -> Iterator[Finding]:
    speeds = output_of(run.programs / "bench_kernel_speed")
    if HAS_TORCH:
        theirs = output_of(sys.executable, HERE / "torch_add.py")
        yield compare("`tuned`, GB/s", speeds.pop("tuned"), "`Tensor.add_`", theirs, 0.99)
    yield from ({"work": f"`{form}`, GB/s", "Baton": f"{s:,.0f}"} for form, s in speeds.items())


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def idle_share_of_a_core(run: Runner) -> float:
    name = f"bench-idle-{os.getpid()}"
    # The producer waits for a second consumer, so the first has nothing to do.
    halves = (["consume", name], ["produce", name, "--consumers=2", "--device=cuda:0"])
    processes = [
        subprocess.Popen([run.command, *half, "--quiet"], stdout=subprocess.DEVNULL)
        for half in halves
    ]
    try:
        time.sleep(3)
        (consumer,) = output_of(run.command, "status", name, "--json")["consumers"]
        assert consumer["state"] == "idle", consumer
        before = cpu_seconds(consumer["pid"])
        time.sleep(2)
        return (cpu_seconds(consumer["pid"]) - before) / 2
    finally:
        for process in processes:
            process.terminate()
            process.wait(30)


def footprint(run: Runner) -> Iterator[Finding]:
    share = idle_share_of_a_core(run)
    target = verdict("under 1%", share < 0.01)
    yield {"what": "an idle consumer", "uses": f"{share:.2%} of a core", "target": target}
    real, tiny = (output_of(run.programs / "bench_weights", *size) for size in ([], ["tiny"]))
    used = real["pool"] + real["workers"] - tiny["workers"]
    yield {
        "what": "8 workers that share 2 versions of 4 GiB",
        "uses": f"{used:,} MiB, and {tiny['workers']:,} MiB for their CUDA contexts",
        "target": verdict("8,192 MiB + 1%", used < 8192 * 1.01),
    }


def steady_sizes(run: Runner) -> Iterator[Row]:
    for size, slots, elements in (
        ("4 KiB", 256, 1024),
        ("200 kB", 256, SMALL),
        ("8 MiB", 64, 2 * MIB),
        ("256 MiB", 8, LARGE),
    ):
        rates = run.figures("bench_steady_size", "cuda-ipc", slots, elements, run.seconds)
        for calls in ("single", "batch"):
            ours, fixed = rates[f"{calls}_growing"], rates[f"{calls}_fixed"]
            yield compare(f"{size}, {slots} slots, {calls} calls", ours, "fixed pool", fixed, 0.9)


def memory_row(work: str, used: int, target: str, met: bool) -> Row:
    return {"work": work, "Baton": f"{used / MIB:,.1f} MiB", "target": verdict(target, met)}


def under_a_budget(run: Runner, uuid: str) -> Iterator[Row]:
    """Memory counts from when both processes are attached, which leaves out their contexts."""
    used = memory_gauge(uuid)
    largest, budget = GIB, 4 * GIB
    words = (run.programs / "bench_budget", "cuda-vmm", largest, budget, 10 * run.seconds)
    with subprocess.Popen(
        list(map(str, words)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as program:
        assert program.stdin is not None
        assert program.stdout is not None
        assert program.stdout.readline(), "bench_budget did not start"
        with sampling(used) as readings:
            print(file=program.stdin, flush=True)
            flow = json.loads(program.stdout.readline())
        time.sleep(10)
        peak, idle = max(readings) - readings[0], used() - readings[0]
    assert program.returncode == 0, "bench_budget failed"
    work = f"peak over {flow['items']:,} items of 1 KiB to 1 GiB, in {len(readings):,} readings"
    # A peak below the largest item would mean that the readings missed the channel.
    yield memory_row(work, peak, "1 GiB to the budget of 4 GiB", largest <= peak <= budget)
    yield memory_row("ten seconds after the last item", idle, "under 64 MiB", idle < 64 * MIB)


def default_queue(run: Runner, uuid: str) -> Iterator[Row]:
    empty = output_of(sys.executable, HERE / "empty_queue.py", uuid)
    for kind, place in (("gpu", "GPU memory"), ("host", "shared memory")):
        used = empty[kind]
        yield memory_row(f"an empty `Queue`, {place}", used, "under 4 MiB", used < 4 * MIB)
    rates = output_of(sys.executable, HERE / "changing_sizes.py", f"--seconds={5 * run.seconds}")
    theirs = rates.pop("torch")
    for queue, ours in rates.items():
        yield compare(f"`{queue}`, 1 KiB to 8 MiB", ours, "PyTorch sending", theirs, 5)


def growing_memory(run: Runner) -> Iterator[Finding]:
    """Channels without a fixed pool. The rows of memory need a GPU that nothing else is using."""
    uuid = output_of(run.command, "devices", "--json")[0]["uuid"]
    parts = [steady_sizes(run), under_a_budget(run, uuid)]
    if HAS_TORCH:
        parts.append(default_queue(run, uuid))
    else:
        print("PyTorch is not installed, so `Queue` has no rows", file=sys.stderr)
    for part in parts:
        for row in part:
            print(*row.values(), sep=" | ", file=sys.stderr)  # Kept, should a later part fail.
            yield row


PYTHON_TARGETS = {
    "batch calls": ("PyTorch ring", 5),
    "single calls": ("PyTorch ring", 2),
    "`Queue`": ("PyTorch sending", 5),
    "`reserve` and `borrow`": ("PyTorch sending", 1),
    "`Pool`": ("PyTorch sending", 5),
}


def python(run: Runner) -> Iterator[Finding]:
    if not HAS_TORCH:
        print("PyTorch is not installed, so Python has no rows", file=sys.stderr)
        return
    options = [f"--seconds={run.seconds}", *(["--quick"] if run.quick else [])]
    for load in output_of(sys.executable, HERE / "python_speed.py", *options):
        rates = load["rates"]
        row = {"job": load["label"]} | {way: f"{rate:,.0f}" for way, rate in rates.items()}
        for way, (baseline, target) in PYTHON_TARGETS.items():
            ratio = rates[way] / rates[baseline]
            row[way] += (
                f" ({verdict(f'{ratio:.1f}x', ratio >= target or load['elements'] != SMALL)})"
            )
        for way in ("batch calls", "single calls"):
            share = rates[f"{way}, cuda-vmm"] / rates[way]
            row[f"{way}, cuda-vmm"] = verdict(f"{share:.2f}", share >= 0.9)
        yield row


LOADER_TARGETS = {
    "float_images": ("float32 images, 38.5 MB", 5.0),
    "byte_images": ("uint8 images, 9.6 MB", 5),
    "tokens": ("tokens, 0.5 MB", 5),
    "padded_text": ("padded text, with a `collate_fn`", 2),
    "jpegs": ("JPEGs of 256 by 256, with augmentation", 1.3),
    "large_jpegs": ("JPEGs of 500 by 375, with augmentation", 1.3),
    "few_bytes": ("16 bytes", 1),
    "first_batch": ("ms to the first batch of float32 images", 1),
    "resnet": ("ResNet-50 training", 0.97),
}


def loader(run: Runner) -> Iterator[Finding]:
    if not HAS_TORCH:
        print("PyTorch is not installed, so DataLoader has no rows", file=sys.stderr)
        return
    script = HERE / "loader_speed.py"
    for found in output_of(sys.executable, script, f"--seconds={2 * run.seconds}"):
        label, target = LOADER_TARGETS[found["name"]]
        row = {"batches": label, "workers": str(found["workers"])}
        is_share = found["name"] == "resnet"
        baseline = found["limit" if is_share else "torch"]
        power = -1 if found["name"] == "first_batch" else 1
        for way, column in ("torch", "PyTorch"), ("baton_pinned", "pinned"), ("baton", "`device`"):
            ratio = (found[way] / baseline) ** power
            row[column] = f"{found[way]:,.{0 if found[way] >= 100 else 1}f}"
            if is_share or way != "torch":
                row[column] += f" ({ratio:.1%})" if is_share else f" ({ratio:.{1 + (ratio < 2)}f}x)"
        row["limit"] = f"{found['limit']:.1f}" if "limit" in found else ""
        stated = f"{target:g}x" if target >= 1 else f"{target:.0%}"
        yield row | {"target": verdict(stated, (found["baton"] / baseline) ** power >= target)}


def weights(run: Runner) -> Iterator[Finding]:
    if not HAS_TORCH:
        print("PyTorch is not installed, so weights have no rows", file=sys.stderr)
        return
    script = sys.executable, HERE / "weights_speed.py"

    def row(work: str, ours: float, peer: str, theirs: float, target: float) -> Row:
        return {
            "work": work,
            "Baton": f"{ours:,.1f} ms",
            "beside": f"{peer} {theirs:,.1f} ms",
            "result": f"{theirs / ours:.2f}x",
            "target": verdict(f"{target:g}x", theirs / ours >= target),
        }

    for found in output_of(*script, "publish"):
        model = f"{found['gigabytes']:.2f} GB in {found['tensors']:,} tensors"
        one, eight = found["one reader"], found["eight readers"]
        limit = {"limit": f"one flat copy {found['flat copy']:.1f} ms"}
        yield (
            row(f"{model}, until the reader has it", one["all"], "staged", found["staged"], 2)
            | limit
        )
        yield row(f"{model}, publishing to 8", eight["publish"], "to one", one["publish"], 0.9)
        yield {
            "work": f"{model}, memory with 8 readers",
            "Baton": f"{eight['memory'] / MIB:,.0f} MiB",
            "beside": f"with one {one['memory'] / MIB:,.0f} MiB",
            "target": verdict("the same", eight["memory"] <= one["memory"]),
        }
    for found, target in zip(output_of(*script, "stream"), (1.5, 2), strict=True):
        work = f"{found['gigabytes']:.0f} GB in {found['tensors']:,} tensors, through 1 GiB"
        limit = {"limit": f"two flat copies {2 * found['flat copy']:.1f} ms"}
        yield row(work, found["baton"], "one bucket", found["bucket"], target) | limit


def event_loops(run: Runner) -> Iterator[Finding]:
    if not HAS_TORCH:
        print("PyTorch is not installed, so event loops have no rows", file=sys.stderr)
        return
    seconds = f"--seconds={2 * run.seconds}"
    found = output_of(sys.executable, HERE / "waiting_speed.py", seconds)
    yield compare("awaited `Queue.get`", found["awaited"], "blocking", found["blocking"], 0.7)
    yield {
        "work": "16 idle channels in `epoll`",
        "Baton": f"{found['idle']:.2%} of a core",
        "target": verdict("under 1%", found["idle"] < 0.01),
    }
    for load in output_of(sys.executable, HERE / "ticket_speed.py", seconds):
        work = f"a ticket for {load['bytes'] / 1e6:g} MB"
        yield compare(work, load["ticket"], "PyTorch sending", load["torch"], 3)
    for load in output_of(sys.executable, HERE / "server_speed.py", seconds):
        ours, theirs = load["baton"], load["sockets"]
        work = f"`Server` with {load['clients']} clients"
        yield compare(work, ours["rate"], "sockets", theirs["rate"], 3)
        yield {
            "work": "the same, p99 in ms",
            "Baton": f"{ours['p99_ms']:.1f}",
            "beside": f"sockets {theirs['p99_ms']:.1f}",
            "target": verdict("lower", ours["p99_ms"] < theirs["p99_ms"]),
        }


SECTIONS: list[Callable[[Runner], Iterator[Finding]]] = [
    small_jobs,
    large_jobs,
    mps,
    shapes,
    consumers,
    growth,
    host,
    c_interface,
    kernels,
    footprint,
    growing_memory,
    python,
    loader,
    event_loops,
    weights,
]
