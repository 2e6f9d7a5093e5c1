"""What a job has running, and what it leaves."""

import time
from pathlib import Path


def wait_for(condition):
    """The first true value that `condition` returns."""
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def channels_of(kind, owners):
    return [file for pid in owners for file in Path("/dev/shm").glob(f"baton.{kind}-{pid}-*")]
