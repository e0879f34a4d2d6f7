"""Writes of different runs that share one commit, and so one wait for the disk."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

MAX_TOGETHER = 32
"""Few enough that another process, or the renewal of claims, soon gets the journal's lock."""


class SharedWrite(NamedTuple):
    write: Callable[[], None]
    """Calls one method of the journal. It is called again if the commit fails."""
    finish: Callable[[bool], None]
    """Is told whether the write is durable. If it is not, this has to make it."""


class SharedWrites:
    """Gathers the writes that arrive during one commit for the next.

    Args:
        together: A journal's method of that name.
        submit: Runs a function on a worker thread.
    """

    def __init__(
        self,
        together: Callable[[], AbstractContextManager[None]],
        submit: Callable[[Callable[[], None]], Future[None]],
    ) -> None:
        self._together = together
        self._submit = submit
        self._waiting: deque[SharedWrite] = deque()
        self._at_work = False
        self._lock = threading.Lock()

    def add(self, write: SharedWrite) -> None:
        with self._lock:
            self._waiting.append(write)
            idle, self._at_work = not self._at_work, True
        if idle:
            self._submit(self._work)

    def _work(self) -> None:
        while batch := self._next_batch():
            try:
                with self._together():
                    for each in batch:
                        each.write()
            except Exception:  # each is tried alone, so that a failure reaches only its own run
                for each in batch:
                    self._submit(partial(each.finish, False))
            else:
                for each in batch:
                    each.finish(True)

    def _next_batch(self) -> list[SharedWrite]:
        with self._lock:
            count = min(len(self._waiting), MAX_TOGETHER)
            self._at_work = count > 0
            return [self._waiting.popleft() for _ in range(count)]
