"""The processes that call a Server."""

from __future__ import annotations

import asyncio
import math
import threading
import time
import weakref
from typing import Any

from baton._lifetime import ATTACH_SECONDS
from baton._serving.connection import Connection
from baton._waiting import LONGEST_NAP, deadline_after, retry
from baton.errors import Closed, Timeout


class Client:
    """Calls the `Server` of a name, from any thread, task or forked child.

    It connects at its first call, and again after the server has restarted. It needs no PyTorch,
    and starts no CUDA context unless a request has an array on a GPU.
    """

    def __init__(self, name: str) -> None:
        """Makes a client for the server of this name, which need not be running yet."""
        self.name = name
        self._is_closed = False
        self._local = threading.local()
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()

    def call(self, request: object, timeout: float | None = None) -> Any:
        """Sends one request, and blocks until it can return its row of the function's output.

        Args:
            request: An array, or a tuple or dict of arrays and other values that can be pickled. It
                has no batch dimension. The reply's arrays are of the kind of its first array, and
                are NumPy's if it has none.
            timeout: How many seconds the whole call may take. With None it waits for its answer
                without a limit, but only 10 s for a server to appear.

        Raises:
            Timeout: There was no server or no answer in time. The request is withdrawn, unless the
                server has begun it.
            ServerLost: The server ended before it answered. The next call looks for a new one.
            Exception: What the function raised for this request.
        """
        deadline = deadline_after(timeout)
        return self._wait_for_server(_attach_deadline(deadline)).call(request, deadline)

    def _wait_for_server(self, deadline: float) -> Connection:
        while True:
            try:
                return self._connect(None)
            except Timeout:
                if (left := deadline - time.monotonic()) <= 0:
                    raise
            time.sleep(min(left, LONGEST_NAP))

    async def call_async(self, request: object, timeout: float | None = None) -> Any:
        """The awaitable form of `call`. Cancelling it withdraws the request as a timeout does."""
        deadline, loop = deadline_after(timeout), asyncio.get_running_loop()
        connecting = retry(lambda: self._connect(loop), Timeout, None, _attach_deadline(deadline))
        return await (await connecting).call_async(request, deadline)

    def _connect(self, loop: asyncio.AbstractEventLoop | None) -> Connection:
        """Returns this thread's connection for blocking calls, or for those of its event loop."""
        if self._is_closed:
            raise Closed("the client is closed")
        key = "awaiting" if loop else "blocking"
        its_loop, connection = getattr(self._local, key, (None, None))
        if not (connection and its_loop is loop and connection.is_usable()):
            setattr(self._local, key, (None, None))
            connection = Connection(self.name)
            self._connections.add(connection)
            setattr(self._local, key, (loop, connection))
        return connection

    def close(self) -> None:
        """Disconnects. Calls that await an answer raise `ServerLost`, and others `Closed`."""
        self._is_closed = True
        for connection in list(self._connections):
            connection.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self.name,)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _attach_deadline(deadline: float) -> float:
    return deadline_after(ATTACH_SECONDS) if deadline == math.inf else deadline
