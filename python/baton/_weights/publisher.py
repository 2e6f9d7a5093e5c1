"""The publisher's side of shared weights."""

from __future__ import annotations

import os
import threading

from baton import _core
from baton._frameworks import dtype_name, parse_device
from baton._lifetime import ATTACH_SECONDS, finalizer
from baton._weights.kept_plan import KeptPlan
from baton._weights.plan import Contents, Model, Plan, state_of
from baton.errors import Closed, InvalidArgument, OwnerLost, Timeout

ROOM_SECONDS = 60

_published: dict[str, SharedWeights] = {}
os.register_at_fork(after_in_child=_published.clear)


class SharedWeights:
    """The publisher's handle on shared weights. Call `share` to get one.

    Leaving a `with` block calls `close`.
    """

    def __init__(self, publisher: _core.WeightsPublisher) -> None:
        self._publisher = publisher
        self._cast: str | None = None
        self._kept: KeptPlan | None = None
        self._publishing = threading.Lock()
        self._close = finalizer(self, self._end, late=True)
        self.version: int = publisher.version
        """The newest version's number, counting from 1."""

    def publish(self, state_dict: Model, timeout: float | None = ROOM_SECONDS) -> int:
        """Copies a new version into shared memory, and returns its number.

        It blocks until the copy has finished, which follows the work on the current stream.
        Readers get the new version when they call `refresh`.

        Args:
            state_dict: A module, a state dict, or pairs of a name and an array.
            timeout: With a limit on `versions`, how many seconds to wait for readers to leave an
                old one, or None for no limit.

        Raises:
            OutOfMemory: The device has no room for another version.
            Timeout: Readers still hold all of the `versions`.
            InvalidArgument: There is room for one version only.
        """
        with self._publishing:
            try:
                self.version = self._publish(state_dict, timeout)
            except Timeout:
                raise self._no_room() from None
            return self.version

    def _publish(self, model: Model, timeout: float | None) -> int:
        kept = self._kept
        if (
            kept
            and kept.is_of_a_module
            and (number := kept.publish(self._publisher, model, timeout))
        ):
            return number
        state = state_of(model)
        if (
            kept
            and not kept.is_of_a_module
            and (number := kept.publish(self._publisher, state, timeout))
        ):
            return number
        contents = Contents(state)
        plan = Plan(model, contents, self._publisher.device, self._cast)
        self._kept = KeptPlan.of(plan, contents, model, state)
        streams = list(contents.streams)
        return self._publisher.publish(plan.table, plan.note, streams, timeout, None, None) or 0

    def _no_room(self) -> Timeout:
        status = _core.status(self._publisher.name)
        if status and status["slots"]["free"]:
            return Timeout("no memory came in time; is `baton serve` stopped, or at --max-bytes?")
        pids = [peer["pid"] for peer in status["consumers"] if peer["held_slots"]] if status else []
        return Timeout(
            f"every version that there is room for is in use (readers: {pids}); they must "
            "refresh() and drop the old tensors, or the limit on versions must be lifted"
        )

    def _share(self, model: Model, dtype: object) -> None:
        cast = None if dtype is None else dtype_name(dtype)
        with self._publishing:
            if cast != self._cast:
                self._cast, self._kept = cast, None
        self.publish(model)

    def close(self) -> None:
        """Stops sharing. The readers' arrays stay valid.

        It blocks until they have taken the last version, or that is a second old. Weights that were
        shared with `attach` need no such wait, and stay available from `baton serve`.
        """
        self._close()

    def _end(self) -> None:
        _published.pop(self._publisher.name, None)
        self._kept = None
        self._publisher.leave()

    def __enter__(self) -> SharedWeights:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def share(
    name: str,
    state_dict: Model,
    *,
    device: object = None,
    dtype: object = None,
    versions: int | None = None,
    socket: str | os.PathLike[str] | None = None,
    socket_group: str | int | None = None,
    attach: bool = False,
) -> SharedWeights:
    """Copies weights into shared memory under `name`, for other processes to `bind` or `load`.

    It blocks until the copy has finished, and returns the handle for publishing later versions. If
    this process shares `name` already, it publishes a new version, as `SharedWeights.publish` does.
    The weights stay available until the handle is closed or this process ends.

    Args:
        name: The name of the channel.
        state_dict: A module, a state dict, or pairs of a name and an array.
        device: Where to keep them: "cuda", "cuda:N" or "cpu". None means where they are now.
        dtype: The type to which every version's floats of 16 bits or more are cast: float16,
            bfloat16, float32 or float64. None keeps their types.
        versions: The most versions in memory at once. None means as many as readers hold, so that
            none of them can hold the publisher up.
        socket: The path of a Unix socket through which containers and other users attach.
        socket_group: A group, by name or number, whose members may also use the socket.
        attach: Whether to publish into a running `baton serve --weights`, so that the weights
            outlive this process. The server then chooses the device, versions and group.

    Raises:
        NameInUse: Another live process owns the name.
        InvalidArgument: An argument is not acceptable.
        OutOfMemory: The weights do not fit the device.
        Timeout: No server answered in 10 s, or readers held all of the `versions` for 60 s.
    """
    if attach and (device, versions, socket_group) != (None, None, None):
        raise InvalidArgument("with attach, `baton serve` chooses the device, versions and group")
    if versions is not None and versions < 1:
        raise InvalidArgument(f"versions must be at least 1, not {versions}")
    # Pairs may come from a generator, which can be read only once.
    model = state_dict if hasattr(state_dict, "state_dict") else state_of(state_dict)
    if shared := _published.get(name):
        try:
            shared._share(model, dtype)
            return shared
        except (Closed, OwnerLost):
            shared.close()  # Its owner may have been restarted.
    if attach:
        publisher = _core.WeightsPublisher.attach(name, socket, ATTACH_SECONDS)
    else:
        ordinal = Contents(state_of(model)).device() if device is None else parse_device(device)
        group = "" if socket_group is None else str(socket_group)
        publisher = _core.WeightsPublisher(name, ordinal, versions or 0, socket, group)
    shared = SharedWeights(publisher)
    try:
        shared._share(model, dtype)
    except BaseException:
        shared.close()
        raise
    _published[name] = shared
    return shared
