"""What the tests of sizes ask about a channel's memory, and about a process's."""

import contextlib
import ctypes
from pathlib import Path

import numpy as np

import baton

MIB = 1 << 20


def filled(kit, nbytes, value=1):
    return kit.array(np.full(nbytes, value, "uint8"))


def is_filled(array, nbytes, value):
    return tuple(array.shape) == (nbytes,) and bool((array == value).all())


def memory_of(name):
    return baton.status(name)["memory"]


def host_chunks(pid="self"):
    """The inodes of the host chunks that the process has mapped or open."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {int(line.split()[4]) for line in lines if "memfd:baton" in line} | open_chunks(pid)


def open_chunks(pid="self"):
    inodes = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if "memfd:baton" in str(link.readlink()):
                inodes.add(link.stat().st_ino)
    return inodes


def delete_names(name):
    """Does to one channel what logind's RemoveIPC does."""
    for prefix in ("baton", "baton-socket"):
        Path(f"/dev/shm/{prefix}.{name}").unlink()


def has_primary_context():
    """Asks the driver about GPU 0. Neither call makes a context."""
    driver, flags, active = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint(), ctypes.c_int()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active)) == 0
    return bool(active.value)
