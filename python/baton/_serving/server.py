"""The process that has the function."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from baton import _core
from baton._frameworks import HOST, parse_device
from baton._lifetime import ATTACH_SECONDS, channel_closer
from baton._serving.batching import form_of, home_of, split, stack
from baton._values.adapter import Delivery, Reader
from baton._values.channel import NO_BUDGET, open_channel
from baton._values.payload import read
from baton._values.reply import answer, answer_with_error
from baton.errors import Finished, InvalidArgument

STOP_SECONDS = 0.05
"""How soon an idle server notices `stop`. An interrupt would also end a reply's allocation."""

Group = list[tuple[_core.Job, Any]]
"""Jobs with their requests."""


class Server:
    """Answers the calls of any number of `Client` objects with one function, in batches.

    It needs PyTorch. It stops serving its name when it is closed, or when this process ends.
    """

    def __init__(
        self,
        name: str,
        function: Callable[[Any], Any],
        *,
        max_batch: int = 64,
        max_delay: float = 0,
        device: object = "cuda",
    ) -> None:
        """Takes the name. Clients can call from now on, and are answered by `serve_forever`.

        Args:
            name: What clients call it.
            function: Takes a batch of requests, in which arrays and numbers are stacked into
                tensors on `device`. It returns a tensor or a list with a row for each request, or a
                tuple or dict of those. It runs without gradients.
            max_batch: The most requests in one batch.
            max_delay: How many seconds a request may wait for others to join it.
            device: "cuda" (the current GPU), "cuda:N" or "cpu".

        Raises:
            InvalidArgument: An argument is not acceptable.
            NameInUse: A live process has the name.
            NoDevice: The GPU or its driver is missing.
        """
        if not (max_batch >= 1 and max_delay >= 0):
            raise InvalidArgument(
                f"max_batch must be at least 1 and max_delay at least 0, not {max_batch} and "
                f"{max_delay}"
            )
        ordinal = parse_device(device)
        self._function = function
        self._max_batch, self._max_delay = max_batch, max_delay
        self._on_gpu = ordinal != HOST
        self._device = torch.device("cuda", ordinal) if self._on_gpu else torch.device("cpu")
        self._is_stopping = False
        # One stopped client could fill a shared budget, so each client limits itself instead.
        channel = open_channel(name, ordinal, max_bytes=NO_BUDGET)
        self._close_channel = channel_closer(self, channel)
        self._consumer = _core.Consumer(name, timeout=ATTACH_SECONDS, start_cuda=False)

    def serve_forever(self) -> None:
        """Blocks, and answers requests until `stop` is called.

        If the function raises an exception, it is run again on halves of the batch, until only the
        requests that cause the exception get it.
        """
        while not self._is_stopping:
            groups = self._gather()
            while groups:
                form = next(iter(groups))
                self._serve(groups.pop(form), home_of(form) or "numpy")

    def _receive(self, timeout: float) -> _core.Job | None:
        with suppress(Finished):  # It only says that all clients have left for now.
            return self._consumer._receive_quietly(timeout, False)
        return None

    def _gather(self) -> dict[object, Group]:
        """Takes up to a batch of requests, and sorts them by their forms."""
        groups: dict[object, Group] = {}
        job = self._receive(STOP_SECONDS)
        deadline, count = time.monotonic() + self._max_delay, 0
        while job is not None:
            try:
                request = read(Reader(job, Delivery.VIEWS))
                groups.setdefault(form_of(request), []).append((job, request))
            except Exception as error:
                self._fail(job, error)
            count += 1
            wait = max(deadline - time.monotonic(), 0)
            job = self._receive(wait) if count < self._max_batch else None
        return groups

    def _fail(self, job: _core.Job, error: Exception) -> None:
        answer_with_error(job, error, self._on_gpu)
        job.complete()

    def _serve(self, group: Group, home: str) -> None:
        try:
            with torch.no_grad():
                output = self._function(stack([request for _, request in group], self._device))
            rows = split(output, len(group), home)
        except Exception as error:
            if len(group) == 1:
                self._fail(group[0][0], error)
                return
            rows = None
        if rows is None:
            # Outside the handler, whose traceback holds the memory that the batch may have lacked.
            self._serve(group[: len(group) // 2], home)
            self._serve(group[len(group) // 2 :], home)
            return
        jobs = [job for job, _ in group]
        group.clear()  # A slot that is no longer viewed can take its reply in place.
        for number, job in enumerate(jobs):
            try:
                answer(job, partial(rows.__getitem__, number), self._on_gpu)
            except Exception as error:
                answer_with_error(job, error, self._on_gpu)
            job.complete()

    def stop(self) -> None:
        """Makes `serve_forever` return after its present batch. It does not block.

        Call it from any thread or from a signal handler.
        """
        self._is_stopping = True

    def close(self) -> None:
        """Gives up the name. Requests that are still waiting raise `ServerLost` in their clients.

        Call it after `serve_forever` has returned. It blocks until this process's copies are done.
        """
        self.stop()
        self._consumer.close()
        self._close_channel()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
