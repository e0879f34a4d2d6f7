"""Undoing what a turn did to a workspace. docs/undo.md says what is covered."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from thinkact.core.concurrency import in_new_thread
from thinkact.core.errors import StorageError, UsageError
from thinkact.core.thread import Thread, state_of
from thinkact.tools.context import Context
from thinkact.tools.toolset import Toolset
from thinkact.toolsets.support import remove_tree, shell_folder, short_hash, user_folder
from thinkact.toolsets.undo.diffs import render
from thinkact.toolsets.undo.recorder import ChangeRecorder, undo_notice
from thinkact.toolsets.undo.reversal import Reversal, Undone
from thinkact.toolsets.undo.store import (
    UndoRecord,
    UndoStore,
    is_cache,
    open_store,
    store_folder,
)
from thinkact.toolsets.undo.watcher import watching
from thinkact.toolsets.workspace import Workspace

__all__ = ["Undoable", "Undone"]

_DOWNLOADS = "downloads "


class Undoable(Toolset):
    """A toolset whose changes to its workspace can be undone.

    The history belongs to the folder, so `Files` and `Shell` on one folder share it. Each method
    takes the latest turn that changed a file: in the workspace, or in `thread`, or numbered `turn`.
    """

    _workspace: Workspace

    @property
    def root(self) -> Path:
        """The workspace's real path."""
        return self._workspace.root

    @property
    def instructions(self) -> str:
        return self._workspace.instructions

    @property
    def _recorder(self) -> ChangeRecorder:
        return ChangeRecorder(self._workspace)

    @property
    def _downloads_note(self) -> str:
        """The name of the thread's note that a command with the network has run here."""
        return f"{_DOWNLOADS}{self.root.as_uri()}"

    def _mark_downloads(self, context: Context[Any] | None) -> None:
        """Mark a call's result as a stranger's text, if a command may have downloaded its files."""
        if context and self._downloads_note in context.notes:
            context.mark_untrusted()

    def diff(self, thread: Thread | str | None = None, *, turn: int | None = None) -> str:
        """What the turn changed, as a unified diff. Empty if there is nothing to undo."""
        if not store_folder(self._workspace.root).exists():
            return ""
        with watching(self._workspace) as watcher:
            store = watcher.store
            record = _latest(store, thread, turn, is_undo=False)
            return "".join(
                render(self._workspace, store, store.changes(record.id) if record else [])
            )

    def undo(
        self, thread: Thread | str | None = None, *, turn: int | None = None, force: bool = False
    ) -> Undone | None:
        """Put the turn's files back as they were, or return `None` if there is nothing to undo.

        A file that has changed since is kept, unless `force` is true.
        """
        return self._reverse(thread, turn, force, is_undo=False)

    def redo(
        self, thread: Thread | str | None = None, *, turn: int | None = None, force: bool = False
    ) -> Undone | None:
        """Take back the latest undo, or return `None` if there is none."""
        return self._reverse(thread, turn, force, is_undo=True)

    async def before_turn(self, context: Context[Any]) -> str | None:
        """Tell the model what was undone or redone since its last turn began."""
        thread = context.thread
        if not (thread and thread.log and store_folder(self._workspace.root).exists()):
            return None

        def read() -> str:
            with open_store(self._workspace.root) as store:
                return undo_notice(self._workspace, store, thread)

        try:
            return await in_new_thread(read) or None
        except StorageError:  # the tools report it, when they need the store
            return None

    async def on_erase(self, user: str) -> None:
        """Remove the workspace that a server gave the user, and every copy of it."""
        await in_new_thread(lambda: _erase(user_folder(self.root, user)))

    def _reverse(
        self, thread: Thread | str | None, turn: int | None, force: bool, *, is_undo: bool
    ) -> Undone | None:
        from thinkact.toolsets.sandbox import recover_history  # here, so `Files` starts without it

        if not store_folder(self._workspace.root).exists():
            return None
        with watching(self._workspace) as watcher:
            record = _latest(watcher.store, thread, turn, is_undo=is_undo)
            name = record.turn.thread if record else None
            for call in watcher.store.calls():
                if thread is None or call.turn.thread == name:
                    raise UsageError(
                        f"Thread {call.turn.thread!r} is changing files now. "
                        "Wait for it or stop it, then try again."
                    )
            done = Reversal(watcher, record, force).run() if record else None
        recover_history(self._workspace)  # last, or the folders it makes would look like the user's
        return done


def has_downloads(thread: Thread) -> bool:
    """Whether the output of any command in the thread has been marked as a stranger's text."""
    return any(name.startswith(_DOWNLOADS) for name in state_of(thread).notes)


def _erase(folder: Path) -> None:
    real = Path(os.path.realpath(folder.parent), folder.name)
    for each in (real, store_folder(real), shell_folder() / short_hash(str(real))):
        try:
            remove_tree(each)
        except OSError as error:
            raise StorageError(
                f"Cannot remove {each}: {error.strerror}. Check its rights, and erase again."
            ) from error


def _latest(
    store: UndoStore, thread: Thread | str | None, turn: int | None, *, is_undo: bool
) -> UndoRecord | None:
    """The newest matching record that changed more than caches."""
    if not isinstance(thread, Thread | str | None):
        raise UsageError(f"Give a thread or its id, such as result.thread, not {thread!r:.60}.")
    name = thread.id if isinstance(thread, Thread) else thread
    if name is None and turn is not None:  # each thread numbers its own turns
        name = next((record.turn.thread for record in store.records()), None)
    for record in store.records():
        if (
            record.is_undo == is_undo
            and name in (None, record.turn.thread)
            and turn in (None, record.turn.number)
            and not all(is_cache(change.path) for change in store.changes(record.id))
        ):
            return record
    return None
