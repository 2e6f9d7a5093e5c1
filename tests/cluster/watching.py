"""What a job has running, and what it leaves."""

from pathlib import Path


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def channels_of(kind, owners):
    return [file for pid in owners for file in Path("/dev/shm").glob(f"baton.{kind}-{pid}-*")]
