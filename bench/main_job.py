"""Times the main job beside its baselines, and prints the table of docs/performance.md."""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
SMALL = 50_000
FRAME = 1920 * 1080 * 3 // 4
LARGE = 1 << 26


@dataclass(frozen=True)
class Row:
    work: str
    baton: str
    beside: str
    result: str
    target: str
    met: bool


def output_of(*command: object) -> Any:
    words = [str(word) for word in command]
    text = subprocess.run(words, stdout=subprocess.PIPE, check=True, timeout=300).stdout
    return json.loads(text)


class Runner:
    """Runs Baton and the baselines; each rate is the median of `repeats` runs, in jobs/s."""

    def __init__(self, programs: Path, seconds: float, repeats: int) -> None:
        self.programs = programs
        self.command = programs / "baton"
        self.seconds = seconds
        self.repeats = repeats
        self.baseline = cache(self._baseline)

    def rate(self, *command: object) -> float:
        rates = [output_of(*command)["jobs_per_second"] for _ in range(self.repeats)]
        words = " ".join(str(word).removeprefix(f"{self.programs}/") for word in command)
        print(f"{words}: {[round(rate) for rate in rates]}", file=sys.stderr)
        return float(statistics.median(rates))

    def baton(self, slots: int, elements: int, **options: object) -> float:
        given = {"slots": slots, "elements": elements, "seconds": self.seconds}
        settings = {"device": "cuda:0", "dispatch": "adaptive", **given, **options}
        flags = (f"--{name.replace('_', '-')}={value}" for name, value in settings.items())
        return self.rate(self.command, "run", "--quiet", "--json", *flags)

    def _baseline(
        self, name: str, peers: int, slots: int, elements: int, shape: str = "queue"
    ) -> float:
        program = self.programs / f"bench_{name}"
        return self.rate(program, peers, slots, elements, self.seconds, shape)

    def best_ring(self, slots: int, elements: int) -> float:
        return max(self.baseline("ring", n, slots, elements) for n in (1, 4) if n <= slots)


def compare(work: str, ours: float, peer: str, theirs: float, target: float) -> Row:
    ratio = ours / theirs
    figures = (f"{ours:,.0f}", f"{peer} {theirs:,.0f}", f"{ratio:.2f}x", f"{target:g}x")
    return Row(work, *figures, met=ratio >= target)


def small_jobs(run: Runner) -> Iterator[Row]:
    ours = run.baton(256, SMALL)
    yield compare("50,000 floats, 256 slots", ours, "best ring", run.best_ring(256, SMALL), 8)
    yield compare("the same", ours, "limit", run.baseline("limit", 1, 256, SMALL), 0.9)
    yield compare("the same", ours, "sample", run.baseline("sample", 4, 4, SMALL), 2)
    even = run.baton(256, SMALL, dispatch="even")
    ring = run.baseline("ring", 4, 256, SMALL)
    yield compare("the same, `--dispatch even`", even, "4-consumer ring", ring, 4)


def frames(run: Runner) -> Iterator[Row]:
    ours = run.baton(64, FRAME)
    yield compare("6.2 MB frames, 64 slots", ours, "best ring", run.best_ring(64, FRAME), 2)
    yield compare("the same", ours, "limit", run.baseline("limit", 1, 64, FRAME), 0.9)


def one_in_flight(run: Runner) -> Iterator[Row]:
    yield compare("one job in flight", run.baton(1, SMALL), "ring", run.best_ring(1, SMALL), 0.95)


def large_jobs(run: Runner) -> Iterator[Row]:
    yield compare("256 MiB, 8 slots", run.baton(8, LARGE), "best ring", run.best_ring(8, LARGE), 1)


def kernel_alone(run: Runner) -> Iterator[Row]:
    speeds = output_of(run.programs / "bench_kernel_speed")
    print(f"kernels, GB/s: {speeds}", file=sys.stderr)
    if importlib.util.find_spec("torch") is None:
        print("PyTorch is not installed, so the kernel has no row", file=sys.stderr)
        return
    theirs = output_of(sys.executable, HERE / "torch_add.py")
    yield compare("the kernel alone, GB/s", speeds["tuned"], "`Tensor.add_`", theirs, 0.99)


def cpu_work(run: Runner) -> Iterator[Row]:
    four, one = (run.baton(256, SMALL, work_us=2000, consumers=n) for n in (4, 1))
    yield compare("`--work-us 2000`", four, "one consumer", one, 3.6)


def shapes(run: Runner) -> Iterator[Row]:
    sizes = [("4 KiB", 256, 1024), ("50,000 floats", 256, SMALL), ("6.2 MB", 64, FRAME)]
    for size, slots, elements in [*sizes, ("256 MiB", 8, LARGE)]:
        for shape, peers, name, options in (
            ("pipeline", 3, "3 stages", {"stages": 3, "consumers": 1}),
            ("broadcast", 4, "4 subscribers", {"broadcast": "true"}),
            ("producers", 4, "4 producers", {"producers": 4, "consumers": 1}),
        ):
            ours = run.baton(slots, elements, **options)
            ring = run.baseline("ring", peers, slots, elements, shape)
            target = 2 if elements == SMALL else 1
            yield compare(f"{name}, {size}, {slots} slots", ours, "ring", ring, target)


def weights(run: Runner) -> Iterator[Row]:
    real, tiny = (output_of(run.programs / "bench_weights", *size) for size in ([], ["tiny"]))
    used = real["pool"] + real["workers"] - tiny["workers"]
    beside = f"their contexts {tiny['workers']:,} MiB"
    work = "8 workers, 2 versions of 4 GiB"
    yield Row(work, f"{used:,} MiB", beside, "", "8,192 MiB + 1%", used < 8192 * 1.01)


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def idle_consumer(run: Runner) -> Iterator[Row]:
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
        share = (cpu_seconds(consumer["pid"]) - before) / 2
    finally:
        for process in processes:
            process.terminate()
            process.wait(30)
    yield Row("an idle consumer", "", "", f"{share:.2%} of a core", "under 1%", share < 0.01)


SECTIONS: list[Callable[[Runner], Iterator[Row]]] = [
    small_jobs,
    frames,
    one_in_flight,
    large_jobs,
    kernel_alone,
    cpu_work,
    idle_consumer,
    shapes,
    weights,
]


def main() -> int:
    names = [section.__name__ for section in SECTIONS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=HERE.parent / "build" / "bin")
    parser.add_argument("--seconds", type=float, default=1, help="length of each run")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    run = Runner(arguments.programs, arguments.seconds, arguments.repeats)
    try:
        card = output_of(run.command, "devices", "--json")[0]["name"]
    except subprocess.CalledProcessError:
        sys.exit("the benchmarks need a GPU")
    chosen = (section for section in SECTIONS if section.__name__ in arguments.only)
    rows = [row for section in chosen for row in section(run)]
    print(f"{card}, jobs/s\n\n| work | Baton | beside | result | target |\n|---|---|---|---|---|")
    for row in rows:
        target = row.target if row.met else f"{row.target}: **missed**"
        print(f"| {row.work} | {row.baton} | {row.beside} | {row.result} | {target} |")
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
