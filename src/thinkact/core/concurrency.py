"""Work on other threads and in child processes, and values that a fork must not share."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


_instances: set[weakref.ref[PerProcess[Any]]] = set()


class ThreadJob:
    """A function to be run on another thread, with the context variables of this one."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.future: Future[Any] = Future()
        self._function = function
        self._context = contextvars.copy_context()

    def run(self) -> None:
        if not self.future.set_running_or_notify_cancel():
            return
        try:
            self.future.set_result(self._context.run(self._function))
        except KeyboardInterrupt:
            raise
        except (StopIteration, SystemExit) as error:  # neither can pass through a task
            failure = RuntimeError(f"it raised {error!r}")
            failure.__cause__ = error
            self.future.set_exception(failure)
        except BaseException as error:
            self.future.set_exception(error)


async def in_new_thread(function: Callable[[], T]) -> T:
    """Run a blocking function on a daemon thread, so that giving it up delays no exit."""
    job = ThreadJob(function)

    def work() -> None:
        try:
            job.run()
        except KeyboardInterrupt as interrupt:
            job.future.set_exception(interrupt)

    threading.Thread(target=work, name="thinkact-job", daemon=True).start()
    return cast("T", await asyncio.wrap_future(job.future))


def isolated_python(*arguments: str) -> list[str]:
    """The command line of a Python that has the standard library and nothing else."""
    return [_real_python(), "-I", "-S", *arguments]


@functools.cache
def _real_python() -> str:
    """The interpreter itself, and not a virtual environment's.

    That one's link may lie where a model can write, and on Windows it is one more process.
    """
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


# Keeps a forked child away from its parent's connections, threads, locks and loops.
#
# A child that used one would read replies meant for another process. One that closed it, even by
# letting it be collected, would end it for the parent too.


class PerProcess(Generic[T]):
    """A value of which each process has its own. A child leaves its parent's untouched.

    Args:
        make: Makes the value on first use. It must be cheap: of two that race, one is dropped.
        close: Given this process's value, when this object is collected or the process exits.
        descriptors: Lists a value's sockets. A child gives up its copies of them, which would
            keep each connection open after the parent has closed it.
    """

    def __init__(
        self,
        make: Callable[[], T],
        close: Callable[[T], object] | None = None,
        descriptors: Callable[[T], Iterable[int]] | None = None,
    ) -> None:
        self._make = make
        self._descriptors = descriptors
        # By process id, because a server written in C may fork without running Python's hooks.
        self._values: dict[int, T] = {}
        _instances.add(weakref.ref(self, _instances.discard))
        if close:
            weakref.finalize(self, _end, self._values, close)

    def get(self) -> T:
        try:
            return self._values[os.getpid()]
        except KeyError:
            return self._values.setdefault(os.getpid(), self._make())

    def _leave_to_parent(self) -> None:
        while self._values:
            _, value = self._values.popitem()
            never_collect(value)
            for descriptor in self._descriptors(value) if self._descriptors else ():
                # Replaced, not closed: the value still has the number, which must not be reused.
                with open(os.devnull, "rb") as nothing:
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)


def _end(values: dict[int, T], close: Callable[[T], object]) -> None:
    for process, value in list(values.items()):
        if process == os.getpid():
            close(value)
        else:
            never_collect(value)


def never_collect(value: object) -> None:
    """Keep a value's destructor from ever running. A global list would be emptied at exit."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _in_child() -> None:
    for reference in list(_instances):
        if instance := reference():
            instance._leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
