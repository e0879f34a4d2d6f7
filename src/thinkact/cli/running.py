"""The command's `Runner`, which keeps to the command's own thread."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from thinkact import Agent, Runner, StorageError, Thread
from thinkact.cli import saved_options
from thinkact.core.journal import busy
from thinkact.engine.callers import run_blocking
from thinkact.runs.submission import Submission

if TYPE_CHECKING:
    from thinkact.cli.options import Options

_SAME_REACH = ("agent", "mcp", "toolset", "workspace", "network", "trust_commands", "memory")


class CommandRunner(Runner[Any]):
    """A journal is shared by the commands of every folder, whose agents often have one name.

    So while it is open, it starts nothing in another thread but a reminder's turn, and that only
    if the thread is the same user's and was run with the same tools.
    """

    def __init__(self, agent: Agent[Any], options: Options, thread_id: str, **more: Any) -> None:
        super().__init__(agent, **more)
        self._executor = self.fence = _Fence(self, options, thread_id)
        # A turn that Ctrl-C stopped stays so. Only an expiry is acted on.
        self.local.leaves_alone = lambda thread: thread.id != thread_id or thread.under_way

    @contextmanager
    def notifying(self, thread_id: str, position: int, *, seen: bool = True) -> Iterator[None]:
        """Send notices of what the block writes. `seen` says that its user is reading along."""
        if not self.notifier.channels:
            yield
            return
        watch = self.notifier.watching(thread_id, position)

        run_blocking(lambda _: watch.__aenter__())
        try:
            yield
        finally:
            if seen:
                self.saw(thread_id, position + len(self.agent.threads.events(thread_id, position)))
            run_blocking(lambda _: watch.__aexit__(None, None, None))

    def saw(self, thread_id: str, length: int) -> None:
        """Note that the user has been shown that many events, whose answers need no notice."""

        async def note() -> None:
            await self.notifier.saw(thread_id, length)

        if self.notifier.channels:
            run_blocking(lambda _: note())


class _Fence:
    """An executor that finds busy every thread in which the command has no business."""

    def __init__(self, runner: Runner[Any], options: Options, thread_id: str) -> None:
        self.stopping = False
        self.rung: dict[str, int] = {}
        """The other threads in which it has started a reminder's turn, and where that begins."""
        self._runner = runner
        self._thread_id = thread_id
        self._user = options.user
        self._reach = _reach(saved_options.record_of(options))

    async def start(self, asked: Submission, position: int) -> object:
        if asked.thread_id == self._thread_id:
            return await self._runner.local.start(asked, position)
        if not (asked.is_timer and self._is_alike(await self._runner.aread(asked.thread_id))):
            raise busy(asked.thread_id)
        live = await self._runner.local.start(asked, position)
        self.rung.setdefault(asked.thread_id, position)
        return live

    def _is_alike(self, thread: Thread) -> bool:
        with suppress(StorageError):
            if thread.user == self._user and (record := saved_options.recall(thread)):
                return _reach(record) == self._reach
        return False

    def open(self) -> None:
        self._runner.local.open()

    async def stop(self) -> None:
        self.stopping = True


def _reach(record: saved_options.Record) -> list[object]:
    """What decides a thread's tools. An agent or an MCP file finds its own from the folder."""
    given = record["options"]
    folder = record["folder"] if given.keys() & {"agent", "mcp"} else None
    return [folder, *(given.get(name) for name in _SAME_REACH)]
