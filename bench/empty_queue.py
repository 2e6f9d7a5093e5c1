"""Prints as JSON the bytes that an empty default Queue takes on the GPU whose UUID is given."""

import json
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch
from nvml import memory_gauge

import baton


def shared_memory() -> int:
    """The pages of /dev/shm, and those of the memory files that this process has open."""
    used = shutil.disk_usage("/dev/shm").used
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            if "memfd:" in str(descriptor.readlink()):
                used += descriptor.stat().st_blocks * 512
    return used


def main() -> None:
    gauges = {"gpu": memory_gauge(sys.argv[1]), "host": shared_memory}
    torch.zeros(1, device="cuda").item()  # The context is the program's, not the queue's.
    before = {kind: gauge() for kind, gauge in gauges.items()}
    with baton.Queue():
        time.sleep(0.2)
        print(json.dumps({kind: gauge() - before[kind] for kind, gauge in gauges.items()}))


if __name__ == "__main__":
    main()
