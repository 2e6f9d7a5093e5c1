"""Runs Baton and the baselines. Each figure is the median of `repeats` runs, and is taken once."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
SMALL = 50_000
GPU_BACKENDS = ("cuda-ipc", "cuda-vmm")

Figures = dict[str, float]


def output_of(*command: object, env: dict[str, str] | None = None) -> Any:
    words = [str(word) for word in command]
    done = subprocess.run(words, stdout=subprocess.PIPE, check=True, timeout=300, env=env)
    return json.loads(done.stdout)


class Runner:
    def __init__(self, programs: Path, seconds: float, repeats: int, quick: bool) -> None:
        self.programs = programs
        self.command = programs / "baton"
        self.seconds = seconds
        self.repeats = repeats
        self.quick = quick
        self._mps_folder = ""
        self._known: dict[tuple[object, ...], Figures] = {}

    def figures(self, program: str, *arguments: object) -> Figures:
        key = (self._mps_folder, program, *arguments)
        if key not in self._known:
            mps = {"CUDA_MPS_PIPE_DIRECTORY": self._mps_folder} if self._mps_folder else {}
            command = (self.programs / program, *arguments)
            runs = [output_of(*command, env=os.environ | mps) for _ in range(self.repeats)]
            assert all(bool(run.get("mps")) == bool(mps) for run in runs), "MPS is not as meant"
            numbers = [name for name, value in runs[0].items() if isinstance(value, int | float)]
            self._known[key] = {n: statistics.median(run[n] for run in runs) for n in numbers}
            print(*key[1:], [round(run.get("jobs_per_second", 0)) for run in runs], file=sys.stderr)
        return self._known[key]

    def rate(self, program: str, *arguments: object) -> float:
        return self.figures(program, *arguments)["jobs_per_second"]

    def baton(self, backend: str, slots: int, elements: int, **options: object) -> float:
        """`baton run`, by default with four consumers."""
        length = {} if "jobs" in options else {"seconds": self.seconds}
        given = {"backend": backend, "slots": slots, "elements": elements, **length}
        settings = {"dispatch": "adaptive", "consumers": 4, **given, **options}
        flags = (f"--{name.replace('_', '-')}={value}" for name, value in settings.items())
        return self.rate("baton", "run", "--quiet", "--json", *flags)

    def library(self, backend: str, mode: str, slots: int, elements: int) -> Figures:
        return self.figures("bench_library", backend, mode, 4, slots, elements, self.seconds)

    def baseline(
        self, name: str, peers: int, slots: int, elements: int, shape: str = "queue"
    ) -> float:
        return self.rate(f"bench_{name}", peers, slots, elements, self.seconds, shape)

    def best_ring(self, slots: int, elements: int) -> float:
        return max(self.baseline("ring", n, slots, elements) for n in (1, 4) if n <= slots)

    @contextmanager
    def under_mps(self) -> Iterator[None]:
        """Borrows the daemon of a launcher, whose producer only waits for its input to end."""
        crew = ["--producer", "echo $CUDA_MPS_PIPE_DIRECTORY; cat", "--consumer", "true"]
        launch = [str(self.command), "launch", "--mps", "--no-prefix", *crew]
        with subprocess.Popen(launch, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as launcher:
            assert launcher.stdout is not None
            self._mps_folder = launcher.stdout.readline().decode().strip()
            assert self._mps_folder, "MPS did not start"
            try:
                yield
            finally:
                self._mps_folder = ""
