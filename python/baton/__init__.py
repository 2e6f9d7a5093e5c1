"""Passes GPU buffers between processes with no copy, and survives the death of any of them.

`DataLoader` stands in for PyTorch's. `Queue`, `Pool`, `share` and `load` carry ordinary arrays of
PyTorch, CuPy, NumPy or JAX, and `bind` makes a PyTorch model follow shared weights.
`Producer`, `Consumer` and `Subscriber` give you the shared memory itself, through leases. Every
exception of Baton's own derives from `Error`. Importing the package does not start CUDA.
"""

from typing import TYPE_CHECKING

from baton import _awaitable  # noqa: F401
from baton._core import (
    Batch,
    Channel,
    Consumer,
    Job,
    Lease,
    Producer,
    Result,
    Sample,
    Slot,
    Subscriber,
    Tensor,
    __version__,
    channels,
    gpus,
    status,
)
from baton._loader.stats import LoaderStats
from baton._pool.pool import Pool
from baton._queue.queue import Queue
from baton._serving.client import Client
from baton._tickets import Store, Ticket, discard, redeem
from baton._weights.bound import BoundWeights, bind
from baton._weights.loaded import Weights, load
from baton._weights.publisher import SharedWeights, share
from baton._weights.stream import receive_weights, send_weights
from baton.errors import (
    ChannelFull,
    Closed,
    CollectFirst,
    CudaError,
    Ended,
    Error,
    Finished,
    Incompatible,
    Interrupted,
    InvalidArgument,
    InvalidTicket,
    ItemLost,
    Misuse,
    NameInUse,
    NoDevice,
    OutOfMemory,
    Overdue,
    OwnerLost,
    PoolExhausted,
    QueueClosed,
    Reconnected,
    ServerLost,
    Timeout,
    WorkerLost,
)

if TYPE_CHECKING:
    from baton._loader.loader import DataLoader as DataLoader
    from baton._serving.server import Server as Server
else:

    def __getattr__(name: str) -> object:
        """Imports DataLoader and Server only when they are used, as they need PyTorch."""
        if name == "DataLoader":
            from baton._loader.loader import DataLoader

            return DataLoader
        if name == "Server":
            from baton._serving.server import Server

            return Server
        raise AttributeError(f"module 'baton' has no attribute {name!r}")


__all__ = [
    "Batch",
    "BoundWeights",
    "Channel",
    "ChannelFull",
    "Client",
    "Closed",
    "CollectFirst",
    "Consumer",
    "CudaError",
    "Ended",
    "Error",
    "Finished",
    "Incompatible",
    "Interrupted",
    "InvalidArgument",
    "InvalidTicket",
    "ItemLost",
    "Job",
    "Lease",
    "LoaderStats",
    "Misuse",
    "NameInUse",
    "NoDevice",
    "OutOfMemory",
    "Overdue",
    "OwnerLost",
    "Pool",
    "PoolExhausted",
    "Producer",
    "Queue",
    "QueueClosed",
    "Reconnected",
    "Result",
    "Sample",
    "ServerLost",
    "SharedWeights",
    "Slot",
    "Store",
    "Subscriber",
    "Tensor",
    "Ticket",
    "Timeout",
    "Weights",
    "WorkerLost",
    "__version__",
    "bind",
    "channels",
    "discard",
    "gpus",
    "load",
    "receive_weights",
    "redeem",
    "send_weights",
    "share",
    "status",
]
