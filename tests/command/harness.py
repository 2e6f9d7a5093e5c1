"""Starts the programs as a user would, always with a time limit, and finds what they leave."""

import json
import os
import re
import signal
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

from waiting import TIME_LIMIT, wait_for

DTYPES = ["float16", "float32", "float64", "int32", "int64"]
KERNELS = ["tuned", "one", "adjacent", "sections"]


def assert_refused(process, *words, code=1):
    assert (process.wait(), process.out) == (code, ""), process.err
    for word in words:
        assert word in process.err


class Process:
    """Its output goes to files, so that it can be read at any time and never blocks."""

    def __init__(self, command, log, **options):
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            self.popen = subprocess.Popen(command, start_new_session=True, **streams | options)
        self.pid = self.popen.pid

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def wait(self):
        return self.popen.wait(TIME_LIMIT)

    def stop(self, number=signal.SIGTERM):
        """Signals the whole group, as a terminal does, and returns the exit code."""
        os.killpg(self.pid, number)
        return self.wait()

    def output(self):
        assert self.wait() == 0, self.err
        return self.out

    def json(self, code=0):
        assert self.wait() == code, self.err
        return json.loads(self.out)


class Baton:
    """One test's use of the command. `name` is a channel name of its own."""

    def __init__(self, programs, folder, logs):
        self.programs, self.folder, self.logs = programs, folder, logs
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.shm = Path("/dev/shm")
        self.wrapper = []
        self.started = []

    @property
    def segment(self):
        return self.shm / f"baton.{self.name}"

    def spawn(self, *command, env=None, **options):
        # Every descendant inherits the variable, which is how `processes` finds them.
        env = os.environ | {"BATON_TEST": self.name} | (env or {})
        command = [str(word) for word in (*self.wrapper, *command)]
        log = self.logs / str(len(self.started))
        self.started.append(Process(command, log, env=env, cwd=self.folder, **options))
        return self.started[-1]

    def __call__(self, line, *arguments, **options):
        """Starts `baton` with the words of `line`, then `arguments`. NAME stands for `name`."""
        words = [self.name if word == "NAME" else word for word in line.split()]
        return self.spawn(self.programs / "baton", *words, *arguments, **options)

    def run(self, line, *arguments, device="host", **options):
        return self(f"run --name NAME --device {device} {line}", *arguments, **options)

    def produce(self, line="", device="host"):
        return self(f"produce NAME --device {device} --json {line}")

    def status_when(self, condition=lambda status: True):
        """Waits for a live channel whose status meets `condition`."""

        def look():
            asked = self("status NAME --json")
            return asked.wait() == 0 and condition(asked.json()) and asked.json()

        return wait_for(look)

    def status_at_work(self, consumers):
        """Waits until that many consumers have each done a job."""
        return self.status_when(
            lambda status: sum(peer["jobs"] > 0 for peer in status["consumers"]) == consumers
        )

    def processes(self):
        """The live processes that this test started, directly or not."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"BATON_TEST={self.name}".encode() in (entry / "environ").read_bytes():
                    found.append(int(entry.name))
        return found

    def leftovers(self, pids=()):
        """Processes, the segment, and the files that the CUDA driver made for `pids`."""
        ours = "|".join([self.name, *(rf"^cuda\.shm\.\w+\.{pid:x}\." for pid in pids)])
        return self.processes() + [f for f in self.shm.iterdir() if re.search(ours, f.name)]

    def close(self):
        def kill_the_rest():
            pids = self.processes()
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        wait_for(kill_the_rest)
        for process in self.started:
            process.wait()
        # A killed owner leaves its segment, and the socket through which it passed chunks.
        for file in Path("/dev/shm").glob(f"baton*.{self.name}*"):
            file.unlink()
