"""Baton's exceptions. Each message names the cause and, where there is one, the remedy."""

from concurrent.futures.process import BrokenProcessPool


class Error(Exception):
    """The base of all of Baton's exceptions. A failed system call raises it directly."""


class Timeout(Error, TimeoutError):
    """A wait ran out of time."""


class Ended(Error):
    """The base of `Closed` and `Finished`. A `for` loop over a channel ends at either."""


class Closed(Ended):
    """The channel or this object was closed, and nothing more will come."""


class QueueClosed(Closed, ValueError):
    """The Queue was closed. It is a ValueError, as multiprocessing's is."""


class Finished(Ended):
    """Every producer has finished, and no job is left for this consumer."""


class OwnerLost(Error):
    """The channel's owner died. Attach again, or use `reconnect`, to wait for the next owner."""


class Reconnected(Error):
    """The call has attached to the next owner of the name, and can be made again."""


class WorkerLost(Error, BrokenProcessPool):
    """A Pool's worker died while it had this job, or a DataLoader's worker could not be replaced.

    A pool replaces the worker and goes on. A loader's epoch ends, and its next has new workers.
    """


class ServerLost(Error, ConnectionError):
    """A Server ended before it answered this call, which it may or may not have run."""


class InvalidTicket(Error, LookupError):
    """The ticket has been used or has expired, or its Store has ended or is on another host."""


class ItemLost(Error):
    """The process that put the next item died before its GPU had finished writing it."""


class CollectFirst(Error):
    """No slot can become free until this thread collects a result. Call `collect`, then retry."""


class Overdue(Error):
    """Jobs have passed their deadline. `Producer.overdue` lists them."""


class PoolExhausted(Error):
    """Live views hold so many slots that the wait could never end. Delete or copy some of them."""


class Interrupted(Error):
    """The program called `interrupt`. Nothing was taken or lost, and the call can be made again."""


class InvalidArgument(Error, ValueError):
    """A name, size or description is not acceptable."""


class Misuse(Error):
    """The call is not allowed in this state."""


class NameInUse(Error):
    """A live owner already has a channel of this name."""


class Incompatible(Error):
    """This process cannot use the channel, for example because another release made it."""


class ChannelFull(Error):
    """The channel has no room for another peer."""


class NoDevice(Error):
    """There is no driver, no GPU, or not the GPU that is needed."""


class OutOfMemory(Error):
    """The memory that was asked for is not available."""


class CudaError(Error):
    """A CUDA call failed."""
