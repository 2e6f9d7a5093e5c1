"""One way to make and read the arrays of every framework."""

import importlib
from dataclasses import dataclass

import numpy as np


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

    def address(self, array):
        if self.name == "numpy":
            return array.ctypes.data
        return array.data_ptr() if self.name == "torch" else array.data.ptr
