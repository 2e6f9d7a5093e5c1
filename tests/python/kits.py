"""One way to make and read the arrays of every framework."""

import importlib
from dataclasses import dataclass
from functools import cache

import numpy as np


@cache
def _stalling_kernel():
    source = (
        'extern "C" __global__ void f(long n) { for (auto t = clock64(); clock64() - t < n;); }'
    )
    return importlib.import_module("cupy").RawKernel(source, "f")


@dataclass
class Kit:
    name: str

    @property
    def module(self):
        return importlib.import_module(self.name)

    @property
    def device(self):
        return "cpu" if self.name == "numpy" else "cuda"

    def array(self, values):
        values = np.array(values)
        if self.name == "torch":
            return self.module.from_numpy(values).cuda()
        return self.module.asarray(values)

    def view(self, lease):
        return lease.numpy() if self.name == "numpy" else self.module.from_dlpack(lease)

    def new_stream(self):
        """A context in which a new stream is current, which the default one does not wait for."""
        cuda = self.module.cuda
        return (
            cuda.stream(cuda.Stream()) if self.name == "torch" else cuda.Stream(non_blocking=True)
        )

    def stall(self, milliseconds):
        """Keeps the current stream busy for about that long."""
        cycles = int(milliseconds * 1.7e6)
        if self.name == "torch":
            self.module.cuda._sleep(cycles)
        else:
            _stalling_kernel()((1,), (1,), (np.int64(cycles),))

    def address(self, array):
        if self.name == "numpy":
            return array.ctypes.data
        return array.data_ptr() if self.name == "torch" else array.data.ptr
