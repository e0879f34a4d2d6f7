"""Connections and concurrency for a model that several event loops use, in turn or at once."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thinkact.models.pool import Pool


class Connections:
    """A pool for each loop. It ends with its loop, with this object, or with the process."""

    def __init__(self) -> None:
        self._pools: dict[asyncio.AbstractEventLoop, Pool] = {}
        weakref.finalize(self, _close_all, self._pools)

    def pool(self) -> Pool:
        loop = asyncio.get_running_loop()
        pool = self._pools.get(loop)
        if pool is None or pool.closed:
            from thinkact.models.pool import Pool

            for other in list(self._pools):
                if other.is_closed() and (stale := self._pools.pop(other, None)):
                    stale.close()
            pool = self._pools[loop] = Pool(loop)
        return pool

    async def aclose(self) -> None:
        # Another loop is not waited for: it may itself be blocked, waiting for this call.
        _close_all(self._pools)
        await asyncio.sleep(0)  # A transport lets go of its socket on the loop's next turn.


def _close_all(pools: dict[asyncio.AbstractEventLoop, Pool]) -> None:
    for loop in list(pools):
        if pool := pools.pop(loop, None):
            pool.close()


class Slots:
    """A first-come, first-served semaphore that is not tied to one loop."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.RLock()

    async def acquire(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            turn: Future[None] = Future()
            self._waiting.append(turn)
        try:
            await asyncio.wrap_future(turn)
        except BaseException:
            if not turn.cancel():  # The slot arrived together with the cancellation.
                self.release()
            raise

    def release(self) -> None:
        with self._lock:
            while self._waiting:
                turn = self._waiting.popleft()
                if turn.set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._free += 1
