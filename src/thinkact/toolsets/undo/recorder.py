"""Recording a tool's changes so that they can be undone, and telling the model of an undo."""

from __future__ import annotations

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from thinkact.core.concurrency import ThreadJob
from thinkact.core.errors import StorageError, ToolError
from thinkact.core.thread import Thread
from thinkact.tools.context import Context
from thinkact.toolsets.undo.diffs import preview
from thinkact.toolsets.undo.scan import Scan
from thinkact.toolsets.undo.store import OpenCall, TurnKey, UndoRecord, UndoStore, is_cache
from thinkact.toolsets.undo.watcher import PULSE_SECONDS, lock_file, pulse_file, watching
from thinkact.toolsets.workspace import Workspace

logger = logging.getLogger("thinkact")

_TOLD = "undo_told"  # the note that a call sets when its result told the model of an undo
_NAMES_TOLD = 30


class ChangeRecorder:
    """Copies files before a tool changes them, and records what it changed.

    `paths` are the real paths that a file tool writes. A command gives none, and may change any.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def gap(self, paths: Iterable[Path] | None = None) -> str | None:
        """Why a change could not be undone, or `None` if it could. This makes the first copy."""
        try:
            with watching(self._workspace) as watcher:
                scan = Scan(self._workspace, self._relative(paths), quick=True)
                if not scan.gap:
                    watcher.observe(scan)
        except StorageError as error:
            return f"This cannot be undone. {error}"
        return f"This cannot be undone in full, as {scan.gap}." if scan.gap else None

    def left_out(self) -> list[str]:
        """The large folders of caches or packages, of which there is no copy."""
        folders = Scan(self._workspace, None, quick=True).left_out
        return [folder for folder in folders if not is_cache(folder)]

    @contextmanager
    def recording(
        self, context: Context[Any] | None, paths: Iterable[Path] | None = None
    ) -> Iterator[Callable[[], None]]:
        """Copy before the block, and note the changes after it, however it ends.

        A block that takes long calls what it is given every `PULSE_SECONDS`. After a crash, that
        tells the block's changes from those that the user made later.
        """
        call = OpenCall(os.urandom(8).hex(), _turn_of(context), self._relative(paths))
        must_cover = context is not None and context.thread is not None and not context.approved
        with ExitStack() as stack:
            try:
                pulse = self._start(call, context, stack, must_cover)
            except StorageError as error:
                if must_cover:
                    raise ToolError(f"Nothing was done, as no copy was made. {error}") from error
                logger.warning("This change cannot be undone. %s", error)
                pulse = None
            else:
                stack.callback(self._end, call, context)

            def beat() -> None:
                if pulse:
                    with suppress(OSError):
                        os.utime(pulse)

            try:
                yield beat
            finally:
                beat()

    @asynccontextmanager
    async def arecording(self, context: Context[Any] | None) -> AsyncIterator[None]:
        """`recording` for a command, on a thread of its own so that it ends even after a cancel."""
        started, over = ThreadJob(lambda: None), threading.Event()

        def record() -> None:
            with self.recording(context) as beat:
                started.run()
                while not over.wait(PULSE_SECONDS):
                    beat()

        job = ThreadJob(record)
        threading.Thread(target=job.run, name="thinkact-undo", daemon=True).start()
        ready, ended = asyncio.wrap_future(started.future), asyncio.wrap_future(job.future)
        try:
            await asyncio.wait([ready, ended], return_when=asyncio.FIRST_COMPLETED)
            if ended.done():
                ended.result()
            try:
                yield
            finally:
                over.set()
                await ended
        finally:
            over.set()
            ended.cancel()

    def _start(
        self, call: OpenCall, context: Context[Any] | None, stack: ExitStack, must_cover: bool
    ) -> Path:
        """Make the copies and note that the call has begun. Gives its pulse file."""
        from filelock import FileLock

        with watching(self._workspace) as watcher:
            thread = context.thread if context else None
            if (
                context
                and thread
                and (undone := undo_notice(self._workspace, watcher.store, thread))
            ):
                context.notes[_TOLD] = True  # the call was planned on files that are gone
                raise ToolError(f"{undone} This call was not run. Make it again if it still fits.")
            scan = Scan(self._workspace, call.paths)
            watcher.observe(scan)
            if scan.gap and must_cover:  # the workspace has changed since `gap` was asked
                raise ToolError(
                    f"Nothing was done: this cannot be undone, as {scan.gap}. "
                    "Call again to ask for approval."
                )
            lock = lock_file(watcher.store.folder, call)
            stack.callback(lock.unlink, missing_ok=True)
            stack.enter_context(FileLock(lock, mode=0o600))
            watcher.store.start_call(call)
            watcher.store.commit()
            pulse = pulse_file(watcher.store.folder, call)
            pulse.touch(mode=0o600)
            return pulse

    def _end(self, call: OpenCall, context: Context[Any] | None) -> None:
        """Record what changed. A failure is only logged, since the tool itself has succeeded."""
        try:
            with watching(self._workspace) as watcher:
                text = preview(self._workspace, watcher.store, watcher.end(call))
                watcher.store.prune()  # last, as the diff reads versions that undo does not need
        except StorageError as error:
            logger.warning("A change could not be recorded yet. %s", error)
            return
        if text and context:
            context.notes["diff"] = text

    def _relative(self, paths: Iterable[Path] | None) -> list[str] | None:
        root = self._workspace.root
        if paths is None:
            return None
        return [path.relative_to(root).as_posix() for path in paths if path != root]


def _turn_of(context: Context[Any] | None) -> TurnKey:
    if context is None or context.thread is None:  # a tool called by hand is a turn of its own
        return TurnKey("", time.time(), 0)
    return TurnKey(context.thread.id, context.thread.began or 0, context.turn)


def undo_notice(workspace: Workspace, store: UndoStore, thread: Thread) -> str:
    """What was undone or redone in the thread since its turn began, unless it has been told."""
    own = [r for r in reversed(store.records()) if r.source and r.turn.thread == thread.id]
    if not own:
        return ""
    since = _last_told(thread)
    told = (_describe(workspace, store, record) for record in own if record.time > since)
    return "\n".join(filter(None, told))


def _last_told(thread: Thread) -> float:
    """When the thread's turn began, or a call of that turn last told of an undo."""
    for event in reversed(thread.log):
        if event.type == "call_finished" and _TOLD in (event.notes or {}):
            return event.time
        if event.type == "message" and event.thread_id == thread.id and not event.answers:
            return event.time
    return math.inf


def _describe(workspace: Workspace, store: UndoStore, record: UndoRecord) -> str:
    names = [
        workspace.show(workspace.root / change.path) + ("" if change.after else " (now deleted)")
        for change in store.changes(record.id)
        if not is_cache(change.path)
    ]
    if not names:
        return ""
    listed = ", ".join(names[:_NAMES_TOLD]) + (" and more" if names[_NAMES_TOLD:] else "")
    if record.is_undo:
        return f"The user undid your changes to {listed}. Those changes are gone."
    return f"The user brought back your changes to {listed}."
