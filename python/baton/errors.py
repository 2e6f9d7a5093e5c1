"""Baton's exceptions. Each message names the cause and, where there is one, the remedy."""

from concurrent.futures.process import BrokenProcessPool


class Error(Exception):
    """The base of all of them."""


class Timeout(Error, TimeoutError):
    """A wait ran out of time."""


class Ended(Error):
    """Nothing more will come. Iterating over an endpoint stops at this."""


class Closed(Ended):
    """The channel, or this end of it, was closed."""


class QueueClosed(Closed, ValueError):
    """The Queue was closed. It is a ValueError, as multiprocessing's is."""


class Finished(Ended):
    """Every producer has finished, and no job is left for this consumer."""


class OwnerLost(Error):
    """The channel's owner died."""


class WorkerLost(Error, BrokenProcessPool):
    """The worker of a Pool died with this job. Unlike the standard library's, the pool goes on."""


class ItemLost(Error):
    """The process that put the next item died before its GPU had finished writing it."""


class CollectFirst(Error):
    """Only this thread's own `collect` could free a slot."""


class Overdue(Error):
    """A job has passed its deadline: see `Producer.overdue`."""


class PoolExhausted(Error):
    """Live views hold so many slots that the wait could never end."""


class InvalidArgument(Error, ValueError):
    """A name, size or description is not acceptable."""


class Misuse(Error):
    """The call is not allowed in this state."""


class NameInUse(Error):
    """A live owner has the name."""


class Incompatible(Error):
    """The segment or the peer cannot be used by this process."""


class ChannelFull(Error):
    """There is no room for another peer."""


class NoDevice(Error):
    """There is no driver, no GPU, or not the right one."""


class OutOfMemory(Error):
    """The pool does not fit."""


class CudaError(Error):
    """A CUDA call failed."""
