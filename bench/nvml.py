"""Reads a GPU's memory in use from the driver's own library, as nvidia-smi does."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def memory_gauge(uuid: str) -> Callable[[], int]:
    """Returns a function that gives the bytes in use on this GPU, by all processes."""
    library = ctypes.CDLL("libnvidia-ml.so.1")

    def call(function: str, *arguments: object) -> None:
        if code := getattr(library, function)(*arguments):
            raise RuntimeError(f"{function} failed with NVML error {code}")

    device = ctypes.c_void_p()
    call("nvmlInit_v2")
    call("nvmlDeviceGetHandleByUUID", uuid.encode(), ctypes.byref(device))

    def used() -> int:
        memory = (ctypes.c_ulonglong * 3)()
        call("nvmlDeviceGetMemoryInfo", device, memory)
        _total, _free, in_use = memory
        return int(in_use)

    return used


@contextmanager
def sampling(gauge: Callable[[], int]) -> Iterator[list[int]]:
    """Yields a list that gains a reading about every millisecond."""
    readings = [gauge()]
    done = threading.Event()

    def sample() -> None:
        while not done.wait(0.001):
            readings.append(gauge())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()
