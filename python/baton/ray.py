"""A Pool on each node of a Ray cluster. Ray carries data between nodes, and Baton within one."""

from __future__ import annotations

import pickle
import subprocess
import sys
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from baton._frameworks import HOST, parse_device
from baton._pool.pool import Pool as LocalPool
from baton._values.reply import RemoteTraceback
from baton.errors import Error, InvalidArgument, NoDevice, Timeout, WorkerLost

try:
    import ray
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        "baton.ray needs Ray: pip install 'gpu-baton[ray]'", name=missing.name
    ) from missing

from ray import cloudpickle
from ray.exceptions import ActorUnschedulableError, ObjectLostError, RayActorError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

__all__ = ["NodesLost", "Pool"]

CHUNK_SECONDS = 0.1
"""A call to an actor costs about a millisecond, so quick jobs travel in chunks of this long."""
CHUNK_BYTES = 2 << 20
_LOSSES = (RayActorError, ActorUnschedulableError, ObjectLostError)

_Item = tuple[bytes, list[Any]]
"""One job's arguments: a pickle, and the buffers that it leaves out."""


class NodesLost(Error):
    """Every node of the pool has been lost."""


class _Answer(NamedTuple):
    """A chunk's results, up to its first error."""

    values: list[Any]
    seconds: float = 0
    error: BaseException | None = None
    where: str = ""


_function_from = lru_cache(maxsize=16)(pickle.loads)


def _call(function: bytes, *arguments: Any) -> Any:
    """Calls a function that was pickled by value, as other hosts cannot import the script."""
    return _function_from(function)(*arguments)


def _initialize(call: bytes) -> None:
    pickle.loads(call)()


_SWEEP = """
import os, sys, time
if os.fork() == 0:
    from baton import _core
    sys.stdin.read()
    while _core.status(sys.argv[1]) and not _core.remove_if_dead(sys.argv[1]):
        time.sleep(0.1)
"""


def _start_sweeper(channel: str) -> subprocess.Popen[bytes]:
    """Starts a process that removes the channel once this process has ended.

    The resource tracker would normally do that, but Ray kills an actor's children and process group
    with it. The sweeper is in neither.
    """
    sweeper = subprocess.Popen(
        [sys.executable, "-c", _SWEEP, channel],
        stdin=subprocess.PIPE,
        cwd=Path(__file__).parents[1],
        start_new_session=True,
    )
    sweeper.wait()
    return sweeper


class _NodePool:
    """The actor. Its calls run on several threads."""

    def start(self, options: dict[str, Any]) -> None:
        self._pool = LocalPool(**options)
        self._sweeper = _start_sweeper(self._pool._dispatch.producer.name)
        self._pool.submit(int).result()  # Raises if workers cannot start.

    def run(self, function: bytes, items: list[_Item]) -> _Answer:
        began = time.monotonic()
        futures, values = [], []
        try:
            try:
                for head, buffers in items:
                    arguments = pickle.loads(head, buffers=buffers)
                    futures.append(self._pool.submit(_call, function, *arguments))
            finally:
                # The jobs before one that is refused still have results.
                for future in futures:
                    values.append(future.result())
        except BaseException as error:
            for future in futures:
                future.cancel()
            remote = isinstance(error.__cause__, RemoteTraceback)
            where = str(error.__cause__) if remote else f"\n{traceback.format_exc()}"
            return _Answer(values, error=error, where=where)
        return _Answer(values, time.monotonic() - began)

    def stop(self, abort: bool) -> None:
        if abort and hasattr(self, "_pool"):
            self._pool.kill_workers()
        elif hasattr(self, "_pool"):
            self._pool.shutdown(cancel_futures=True)


@dataclass
class _Chunk:
    items: Any
    """In the driver's object store, where they outlive any other node."""
    node: str = ""
    lost_a_worker: bool = False
    answer: _Answer | None = None


class _Map:
    """One map's chunks, from the input to their results."""

    def __init__(self, pool: Pool, function: bytes, calls: Iterator[tuple[Any, ...]]) -> None:
        self._pool = pool
        self._function = function
        self._calls: Iterator[tuple[Any, ...]] | None = calls
        self._input_error: Exception | None = None
        self._length = 1
        self._in_order: deque[_Chunk] = deque()
        self._running: dict[Any, _Chunk] = {}

    def results(self) -> Iterator[Any]:
        while True:
            self._fill()
            if not self._in_order:
                break
            if (answer := self._in_order[0].answer) is None:
                self._settle_one()
                continue
            self._in_order.popleft()
            yield from answer.values
            if answer.error is not None:
                raise answer.error from RemoteTraceback(answer.where)
        if self._input_error:
            raise self._input_error

    def _fill(self) -> None:
        while self._calls:
            # While the oldest chunk is slow, up to `most` later ones may finish and wait for it.
            most = self._pool._depth * len(self._pool._live_actors())
            if len(self._running) >= most or len(self._in_order) >= 2 * most:
                return
            if items := self._draw(self._calls):
                self._in_order.append(_Chunk(ray.put(items)))
                self._send(self._in_order[-1])

    def _draw(self, calls: Iterator[tuple[Any, ...]]) -> list[_Item]:
        items: list[_Item] = []
        size = 0
        try:
            for arguments in calls:
                buffers: list[pickle.PickleBuffer] = []
                head = cloudpickle.dumps(arguments, 5, buffers.append)
                size += len(head) + sum(buffer.raw().nbytes for buffer in buffers)
                if size >= CHUNK_BYTES or len(items) + 1 >= self._length:
                    return [*items, (head, buffers)]
                # The input may write its next item into the same memory.
                items.append((head, [bytes(buffer.raw()) for buffer in buffers]))
        except Exception as error:
            self._input_error = error  # It comes after the results of what went before.
        self._calls = None
        return items

    def _send(self, chunk: _Chunk) -> None:
        actors = self._pool._live_actors()
        load = Counter(each.node for each in self._running.values())
        chunk.node = min(actors, key=lambda node: (node == chunk.node, load[node]))
        self._running[actors[chunk.node].run.remote(self._function, chunk.items)] = chunk

    def _settle_one(self) -> None:
        (call,), _ = ray.wait(list(self._running))
        chunk = self._running.pop(call)
        try:
            answer: _Answer = ray.get(call)
        except _LOSSES as error:
            self._pool._lose(chunk.node, error)
            self._send(chunk)
            return
        if isinstance(answer.error, WorkerLost) and not chunk.lost_a_worker:
            # A node that is going down may kill its workers first.
            chunk.lost_a_worker = True
            self._send(chunk)
            return
        chunk.answer, chunk.items = answer, None
        if answer.error is None:
            fitting = int(len(answer.values) * CHUNK_SECONDS / answer.seconds)
            self._length = max(1, min(fitting, 4 * len(answer.values)))


class Pool:
    """Runs a `baton.Pool` on each node of the Ray cluster that this process has joined.

    Use it from one thread at a time. Leaving a `with` block calls `shutdown`, or kills the workers
    after Ctrl-C.
    """

    def __init__(
        self,
        workers: int = 4,
        slot_bytes: int | None = None,
        device: object = "cuda",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        max_pending: int | None = None,
        *,
        max_bytes: int | None = None,
        num_gpus: float = 1,
        start_timeout: float = 120,
    ) -> None:
        """Starts a pool on each suitable node, and blocks until they are all ready.

        Args:
            workers: The number of worker processes on each node.
            slot_bytes: As for `baton.Pool`.
            device: "cuda" uses one GPU, which Ray chooses, on each node that has any. "cpu" uses
                every node.
            initializer: A function that each worker runs before its first job.
            initargs: The arguments of `initializer`.
            max_pending: The most unfinished jobs on each node, or None for no limit.
            max_bytes: As for `baton.Pool`, on each node.
            num_gpus: The fraction of that GPU to reserve from Ray, above 0 and at most 1.
            start_timeout: How many seconds to wait for the nodes to start.

        Raises:
            Error: `ray.init` has not been called.
            InvalidArgument: An argument's value is not acceptable.
            NoDevice: No node has a GPU.
            Timeout: A node did not start in time.
        """
        ordinal = 0 if str(device) == "cuda" else parse_device(device)
        if ordinal > 0:
            raise InvalidArgument(f'Ray chooses the GPU, so ask for "cuda", not {device!r}')
        if not 0 < num_gpus <= 1:
            raise InvalidArgument(f"num_gpus must be above 0 and at most 1, not {num_gpus}")
        if not ray.is_initialized():
            raise Error("Ray has not joined a cluster; call ray.init() first")
        self._options: dict[str, Any] = {
            "workers": workers,
            "slot_bytes": slot_bytes,
            "device": str(device),
            "max_pending": max_pending,
            "max_bytes": max_bytes,
        }
        if initializer:
            call = cloudpickle.dumps(partial(initializer, *initargs))
            self._options |= {"initializer": _initialize, "initargs": (call,)}
        self._num_gpus = 0 if ordinal == HOST else num_gpus
        self._start_timeout = start_timeout
        # Even in chunks of one job, every worker is busy while the next chunks travel.
        self._depth = max(workers, 1) + 2
        self._actors: dict[str, Any] = {}
        self._seen: set[str] = set()
        self._last_loss: Exception | None = None
        self._is_shut_down = False
        self._start_new_nodes()
        if not self._seen:
            raise NoDevice('no node of the Ray cluster has a GPU; add one, or ask for device="cpu"')
        self._live_actors()

    @property
    def nodes(self) -> list[str]:
        """Ray's ids of the nodes in use. A lost node is listed until a `map` notices the loss."""
        return list(self._actors)

    def map(self, fn: Callable[..., Any], *iterables: Iterable[Any]) -> Iterator[Any]:
        """Returns an iterator over `fn` applied to each set of items, in order.

        The call blocks only to start pools on nodes that have newly joined. The iterator reads the
        input as it goes, blocks until each result is ready, and raises a job's exception in its
        place. A lost node's jobs are run again on another, so `fn` must be safe to repeat.

        Raises:
            NodesLost: No node is left. The iterator can raise this too.
            InvalidArgument: `fn` is not callable, or there is no iterable.
            RuntimeError: The pool was shut down.
        """
        if not callable(fn) or not iterables:
            raise InvalidArgument("map takes a function and at least one iterable")
        if not self._is_shut_down:
            self._start_new_nodes()
        self._live_actors()
        return _Map(self, cloudpickle.dumps(fn), zip(*iterables, strict=False)).results()

    def shutdown(self) -> None:
        """Blocks until the jobs that have begun have finished, and ends every node's pool."""
        self._is_shut_down = True
        self._stop_nodes(self.nodes, abort=False)

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._is_shut_down = True
        self._stop_nodes(self.nodes, abort=kind is KeyboardInterrupt)

    def _start_new_nodes(self) -> None:
        """Starts a Pool on each node that is new."""
        starts = {}
        for node in ray.nodes():
            name, gpus = node["NodeID"], node["Resources"].get("GPU", 0)
            if node["Alive"] and name not in self._seen and gpus >= self._num_gpus:
                self._seen.add(name)
                self._actors[name] = ray.remote(
                    num_cpus=0,
                    num_gpus=self._num_gpus,
                    max_concurrency=2 * self._depth,  # With room for `stop`.
                    scheduling_strategy=NodeAffinitySchedulingStrategy(name, soft=False),
                )(_NodePool).remote()
                starts[name] = self._actors[name].start.remote(self._options)
        deadline = time.monotonic() + self._start_timeout
        try:
            for name, start in starts.items():
                self._await_start(name, start, deadline)
        except BaseException:
            self._stop_nodes([name for name in starts if name in self._actors], abort=True)
            raise

    def _await_start(self, node: str, start: Any, deadline: float) -> None:
        try:
            ray.get(start, timeout=max(deadline - time.monotonic(), 0))
        except RayTaskError as error:
            raise error.cause from RemoteTraceback(f"on node {node}\n{error}")
        except TimeoutError:
            raise Timeout(
                f"node {node} did not start its Pool in {self._start_timeout} s; "
                "raise start_timeout, or see whether other work holds its GPUs"
            ) from None
        except _LOSSES as error:
            self._lose(node, error)

    def _live_actors(self) -> dict[str, Any]:
        if self._is_shut_down:
            raise RuntimeError("the pool was shut down")
        if not self._actors:
            raise NodesLost("every node of the pool was lost") from self._last_loss
        return self._actors

    def _lose(self, node: str, error: Exception) -> None:
        self._last_loss = error
        if actor := self._actors.pop(node, None):
            ray.kill(actor)  # It may only be out of reach.

    def _stop_nodes(self, nodes: list[str], abort: bool) -> None:
        actors = [self._actors.pop(node) for node in nodes]
        if not ray.is_initialized():
            return  # The actors ended with the connection.
        try:
            for stop in [actor.stop.remote(abort) for actor in actors]:
                # An actor that still waits for a GPU would never answer.
                with suppress(*_LOSSES, TimeoutError):
                    ray.get(stop, timeout=5 if abort else None)
        finally:
            for actor in actors:
                ray.kill(actor)
