"""A block of Python in a Monty worker process, which stops at every call to the outside."""

from __future__ import annotations

import base64
import os
import signal
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import pydantic_monty as monty

from thinkact.core.errands import in_new_thread

T = TypeVar("T")

MAX_CALLS = 1000
LIMITS: monty.ResourceLimits = {
    "max_feed_duration_secs": 30,
    "max_memory": 256 * 2**20,
    "max_suspensions": 2 * MAX_CALLS,  # looking a name up is one too
}


class BlockFailed(Exception):
    """Holds the traceback, or whatever else stopped the interpreter."""


@dataclass(frozen=True, slots=True)
class Reached:
    function: str
    positional: tuple[Any, ...]
    named: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Ended:
    value: Any


class Interpreter:
    """Monty's blocking interface, on threads: its async one can abort a process as that exits."""

    def __init__(self, functions: Collection[str]) -> None:
        self._functions = {name: _named(name) for name in functions}
        self._printed = monty.CollectString()
        self._stack = ExitStack()
        self._busy = threading.Lock()
        self._worker: int | None = None
        self._paused: monty.FunctionSnapshot | None = None

    @property
    def printed(self) -> str:
        return self._printed.output

    async def start(self, code: str) -> Reached | Ended:
        return await self._step(lambda: self._session().feed_start(code, **self._host()))

    async def restore(self, snapshot: str) -> Reached | Ended:
        state = base64.b64decode(snapshot)
        return await self._step(lambda: self._session().load_snapshot(state, **self._host()))

    async def resume(self, value: Any, error: Exception | None = None) -> Reached | Ended:
        result: monty.ExternalResult = {"exception": error} if error else {"return_value": value}
        return await self._step(lambda: self._at_call().resume(result))

    async def snapshot(self) -> str:
        return base64.b64encode(await self._in_thread(self._at_call().dump)).decode()

    async def close(self) -> None:
        if self._busy.locked() and self._worker:  # cancelled in mid-computation
            with suppress(OSError):
                os.kill(self._worker, signal.SIGTERM)
        await self._in_thread(self._stack.close)

    def _at_call(self) -> monty.FunctionSnapshot:
        assert self._paused
        return self._paused

    def _host(self) -> dict[str, Any]:
        return {"print_callback": self._printed, "external_lookup": self._functions}

    def _session(self) -> monty.MontySession:
        pool = self._stack.enter_context(monty.Monty(max_processes=1))
        session = self._stack.enter_context(
            pool.checkout(script_name="block", limits=LIMITS, os_policy={"sleep": "zero"})
        )
        self._worker = session.worker_pid
        return session

    async def _step(self, move: Callable[[], Any]) -> Reached | Ended:
        def to_next_call() -> Reached | Ended:
            at = move()
            while not isinstance(at, monty.MontyComplete):
                is_call = isinstance(at, monty.FunctionSnapshot) and not at.is_os_function
                if is_call and at.function_name in self._functions:
                    self._paused = at
                    return Reached(at.function_name, at.args, at.kwargs)
                at = at.resume_auto()  # which refuses files, the environment and unknown names
            return Ended(at.output)

        return await self._in_thread(to_next_call)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        def alone() -> T:
            with self._busy:
                try:
                    return work()
                except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
                    raise BlockFailed(error.display()) from error
                except monty.MontyError as error:
                    raise BlockFailed(str(error)) from error

        return await in_new_thread(alone)


def _named(name: str) -> Callable[[], None]:
    def stand_in() -> None:
        """Lets code hold a tool in a variable. Calling it stops the block under this name."""

    stand_in.__name__ = name
    return stand_in
