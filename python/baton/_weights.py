"""One copy of a model's weights for any number of processes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from baton import _core
from baton._frameworks import HOST, has_description
from baton._lifetime import ATTACH_SECONDS, finalizer
from baton._values.adapter import Delivery
from baton._values.ndarray_adapters import is_fortran
from baton._values.payload import NOTE_BYTES, Payload, unpack
from baton.errors import Closed, InvalidArgument, OwnerLost, Timeout

SocketPath = str | os.PathLike[str] | None
ROOM_SECONDS = 60
MAX_READERS = 256
MAX_NOTE_ROOM = 1 << 24
DESCRIPTION_BYTES_EACH = 160
"""For one tensor of the highest rank, without its name."""

_published: dict[str, SharedWeights] = {}


class _Version:
    """A state dict that is ready to be written."""

    def __init__(self, state_dict: Mapping[str, Any]) -> None:
        # Weights are values: one that was computed from a parameter is shared without its history.
        self.entries = {
            key: value.detach() if getattr(value, "grad_fn", None) else value
            for key, value in dict(state_dict).items()
        }
        # PyTorch keeps the versions of a model's modules in `_metadata`.
        value = self.entries, getattr(state_dict, "_metadata", None)
        self.payload = Payload(value, None, whole_note=True)

    def write(self, slot: _core.Slot) -> None:
        """Writes the payload, and names its tensors so that C++ readers can find them."""
        self.payload.write(slot._regions())
        slot.user_bytes = self.payload.note
        arrays = (id(array) for _, array, _, _ in self.payload.arrays)
        places = dict(zip(arrays, self.payload.packing.places(), strict=True))
        for key, array in self.entries.items():
            if id(array) in places and has_description(array):
                start, _, _, offset, strides, _ = places[id(array)]
                if is_fortran(array):
                    strides = strides[::-1]  # It was packed as its transpose.
                at = start + offset * array.dtype.itemsize
                known = strides if len(strides) == array.ndim else []
                slot._name_tensor(str(key), array.dtype, array.shape, known, at)


def _own_channel(
    name: str,
    version: _Version,
    device: object,
    versions: int,
    socket: SocketPath,
    socket_group: str | int | None,
) -> _core.Producer:
    if versions < 1:
        raise InvalidArgument(f"versions must be at least 1, not {versions}")
    payload = version.payload
    names = sum(len(str(key).encode()) + DESCRIPTION_BYTES_EACH for key in version.entries)
    if device is None:
        device = max((source[1] for _, _, source, _ in payload.arrays), default=HOST)
        device = "cpu" if device == HOST else device
    return _core.Producer(
        name,
        device=device,
        slots=versions,
        slot_bytes=max(payload.nbytes, 1),
        broadcast=True,
        retain=True,
        when_full="drop_oldest",
        user_bytes=min(len(payload.note) + NOTE_BYTES, MAX_NOTE_ROOM),
        description_bytes=2 * (names + DESCRIPTION_BYTES_EACH),
        max_peers=MAX_READERS,
        socket=socket,
        socket_group=socket_group,
    )


def _join_channel(name: str, socket: SocketPath) -> _core.Producer:
    producer = _core.Producer.attach(name, timeout=ATTACH_SECONDS, socket=socket)
    status = producer.status()
    if not status["retain"] or status["max_producers"] != 1:
        producer._leave()
        raise InvalidArgument(f'"{name}" keeps no weights; serve it with --weights')
    return producer


class SharedWeights:
    """The publisher's handle on shared weights. Call `share` to get one.

    Leaving a `with` block calls `close`.
    """

    def __init__(self, producer: _core.Producer, owns: bool) -> None:
        self._producer = producer
        self._owns = owns
        status = producer.status()
        self._slot_bytes: int = status["slot_bytes"]
        self._versions: int = status["slots"]["total"]
        self._close = finalizer(self, self._end, late=True)
        self.version: int = status["jobs"]["submitted"]
        """The newest version's number, counting from 1."""

    def publish(self, state_dict: Mapping[str, Any], timeout: float | None = ROOM_SECONDS) -> int:
        """Copies a new version into shared memory, and returns its number.

        It blocks until there is room and the copy has finished. Readers get the new version when
        they call `Weights.refresh`.

        Args:
            state_dict: The arrays by name. They must fit the room made for the first version.
            timeout: How many seconds to wait for readers to leave an old version, or None for no
                limit.

        Raises:
            Timeout: Readers still hold every older version.
            InvalidArgument: The weights are too large, or there is room for one version only.
        """
        return self._publish(_Version(state_dict), timeout)

    def _publish(self, version: _Version, timeout: float | None) -> int:
        payload = version.payload
        if payload.nbytes > self._slot_bytes:
            raise InvalidArgument(
                f"this version takes {payload.nbytes} bytes, and there is room for "
                f"{self._slot_bytes}; close the shared weights, and share or serve them anew"
            )
        if self.version and self._versions == 1:
            raise InvalidArgument("there is room for one version only; share with versions=2")
        try:
            slot = self._producer.acquire(timeout)
        except Timeout:
            pids = [
                peer["pid"] for peer in self._producer.status()["consumers"] if peer["held_slots"]
            ]
            raise Timeout(
                f"there is room for {self._versions} versions, and none is free (readers: {pids}); "
                "they must refresh() and drop the old tensors, or make room for more versions"
            ) from None
        with slot:
            slot.tag = self.version + 1
            version.write(slot)
        # Once this returns, `refresh` finds the new version.
        self._producer.flush()
        self.version += 1
        return self.version

    def close(self) -> None:
        """Stops sharing, without waiting for readers, whose arrays stay valid.

        Weights that were shared with `attach` stay available from `baton serve`.
        """
        self._close()

    def _end(self) -> None:
        _published.pop(self._producer.name, None)
        if self._owns:
            self._producer.close(0)
        self._producer._leave()

    def __enter__(self) -> SharedWeights:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def share(
    name: str,
    state_dict: Mapping[str, Any],
    *,
    device: object = None,
    versions: int = 2,
    socket: SocketPath = None,
    socket_group: str | int | None = None,
    attach: bool = False,
) -> SharedWeights:
    """Copies weights into shared memory under `name`, for other processes to `load`.

    It blocks until the copy has finished, and returns the handle for publishing later versions. If
    this process shares `name` already, it publishes a new version, as `SharedWeights.publish` does.
    The weights stay available until the handle is closed or this process ends.

    Args:
        name: The name of the channel.
        state_dict: The arrays by name, such as a model's `state_dict()`.
        device: Where to keep them: "cuda", "cuda:N" or "cpu". None means where they are now.
        versions: How many versions there is room for at once.
        socket: The path of a Unix socket through which containers and other users attach.
        socket_group: A group, by name or number, whose members may also use the socket.
        attach: Whether to publish into a running `baton serve --weights`, so that the weights
            outlive this process. The server then chooses the device, versions and group.

    Raises:
        NameInUse: Another live process owns the name.
        InvalidArgument: An argument is not acceptable, or the weights do not fit.
        Timeout: No server answered in 10 s, or readers left no room for 60 s.
    """
    if attach and (device, versions, socket_group) != (None, 2, None):
        raise InvalidArgument("with attach, `baton serve` chooses the device, versions and group")
    version = _Version(state_dict)
    if name in _published:
        try:
            _published[name]._publish(version, ROOM_SECONDS)
            return _published[name]
        except (Closed, OwnerLost):
            _published[name].close()  # Its owner may have been restarted.
    if attach:
        producer = _join_channel(name, socket)
    else:
        producer = _own_channel(name, version, device, versions, socket, socket_group)
    shared = SharedWeights(producer, owns=not attach)
    try:
        shared._publish(version, ROOM_SECONDS)
    except BaseException:
        shared.close()
        raise
    _published[name] = shared
    return shared


class Weights(dict[str, Any]):
    """A state dict whose arrays are read-only views of shared weights. Call `load` to get one.

    A version stays in memory while any of its arrays is alive.
    """

    version: int
    """The number of the version that the entries belong to, counting from 1."""

    def __init__(self, subscriber: _core.Subscriber, timeout: float | None) -> None:
        super().__init__()
        self._subscriber = subscriber
        self._take_newest(subscriber.receive(timeout))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain dict."""
        return dict, (dict(self),)

    def refresh(self, timeout: float | None = 0) -> bool:
        """Replaces the entries with those of the newest version, and returns whether it was new.

        It blocks for up to `timeout` seconds for a new version: by default not at all, and with
        None for ever. Arrays that you took from the dict earlier still show their own version.
        Raises `OwnerLost` if the process that owns the weights died.
        """
        try:
            sample = self._subscriber.receive(timeout)
        except (Timeout, Closed):
            return False
        self._take_newest(sample)
        return True

    def _take_newest(self, sample: _core.Sample) -> None:
        with suppress(Timeout, Closed):
            while True:
                sample, older = self._subscriber.receive(0), sample
                older.release()
        with sample:
            fresh, metadata = unpack(
                sample.user_bytes, sample._regions(), Delivery.ALL_VIEWS, sample
            )[0]
            self.version = sample.tag
        self.clear()
        self.update(fresh)
        if metadata is not None:
            self._metadata = metadata


def load(name: str, timeout: float | None = None, *, socket: SocketPath = None) -> Weights:
    """Returns the newest weights that were shared under `name`, mapped with no copy.

    It blocks until they have been published.

    Args:
        name: The name that was given to `share`.
        timeout: How many seconds to wait for the channel, and then again for its first version.
            None means no limit.
        socket: The owner's socket, for a reader with another user or `/dev/shm`.

    Raises:
        Timeout: No weights were published in time.
        ChannelFull: The weights already have 256 readers.
    """
    return Weights(_core.Subscriber(name, timeout=timeout, socket=socket), timeout)
