"""Finding what has changed since the last look, copying it, and telling whose change it is."""

from __future__ import annotations

import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from thinkact.toolsets.undo.scan import DRAFT, SafeFileReader, Scan, stamp_of
from thinkact.toolsets.undo.store import (
    UNLISTED,
    Change,
    OpenCall,
    PathState,
    TurnKey,
    UndoStore,
    is_folder,
    kind_of,
    open_store,
    parents,
)
from thinkact.toolsets.workspace import Workspace

PULSE_SECONDS = 0.1
"""How often a running command notes that its process is alive."""


@contextmanager
def watching(workspace: Workspace) -> Iterator[Watcher]:
    """Lock the store, and first finish the records of calls whose process died."""
    with open_store(workspace.root) as store:
        watcher = Watcher(workspace, store)
        watcher.end_dead_calls()
        yield watcher


def pulse_file(folder: Path, call: OpenCall) -> Path:
    """A file whose time of change is when the call was last known to run."""
    return folder / f"{call.id}.pulse"


def lock_file(folder: Path, call: OpenCall) -> Path:
    """A file that is locked for as long as the call's process runs it."""
    return folder / f"{call.id}.lock"


class Watcher:
    """Keeps the store up to date with the workspace. Get one from `watching`."""

    def __init__(self, workspace: Workspace, store: UndoStore) -> None:
        self.workspace = workspace
        self.store = store
        self.reader = SafeFileReader(workspace)
        self._died: dict[str, float] = {}

    def end_dead_calls(self) -> None:
        """Record the changes of the calls whose process has died."""
        from filelock import FileLock, Timeout

        folder, dead = self.store.folder, []
        for call in self.store.calls():
            try:
                with FileLock(lock_file(folder, call), timeout=0):
                    pulse = pulse_file(folder, call)
                    self._died[call.id] = pulse.stat().st_mtime if pulse.exists() else 0
                    dead.append(call)
            except Timeout:
                continue
        for call in dead:
            self.end(call)
            self._remove_drafts(call)

    def _remove_drafts(self, dead: OpenCall) -> None:
        """Remove the temporary files that a killed file tool left beside those it was writing."""
        root = self.workspace.root
        in_use = {(root / path).parent for call in self.store.calls() for path in call.paths or ()}
        for folder in {(root / path).parent for path in dead.paths or ()} - in_use:
            with suppress(OSError):
                for draft in filter(DRAFT.fullmatch, os.listdir(folder)):
                    self.workspace.unlink(folder / draft)

    def end(self, call: OpenCall) -> list[Change]:
        """Record what a call changed, and return the changes that were not yet known."""
        scan = Scan(self.workspace, call.paths)
        changes = self.observe(scan).get(call.turn, [])
        if scan.cut:  # what happened in the unlisted part is not known, and the user must hear so
            unknown = Change(
                UNLISTED, PathState("uncopied folder"), PathState("uncopied folder", data="cut")
            )
            self._add(call.turn, [unknown])
        self.store.end_call(call)
        self.store.commit()
        pulse_file(self.store.folder, call).unlink(missing_ok=True)
        if call.id in self._died:
            lock_file(self.store.folder, call).unlink(missing_ok=True)
        return changes

    def observe(self, scan: Scan) -> dict[TurnKey, list[Change]]:
        """Copy what is new, and record it for the calls under way. With none, the user did it."""
        changes = self.copy(scan)
        calls = self.store.calls()
        named = {c.id: {p for one in c.paths or () for p in (one, *parents(one))} for c in calls}
        commands = [call for call in calls if call.paths is None]
        by_turn: dict[TurnKey, list[Change]] = defaultdict(list)
        for change in changes:
            makers = [call for call in calls if change.path in named[call.id]] or commands
            if not makers or self.reader.is_journal(change.path):
                continue
            turns = {call.turn for call in makers}
            shared = len(turns) > 1 or any(self._outlives(change.path, call) for call in makers)
            for turn in turns:
                by_turn[turn].append(change._replace(shared=shared))
        for turn, own in by_turn.items():
            self._add(turn, own)
        return by_turn

    def copy(self, scan: Scan) -> list[Change]:
        """Bring the store up to date with a scan, and return what differs from the last."""
        whole = scan.asked is None
        paths = self._unsettled(scan) if scan.asked is None else scan.asked
        seen, changes = self.store.seen(paths), []
        unknown = {p for p, (entry, _) in seen.items() if entry.kind == "uncopied folder"}
        for path in sorted(paths):
            old, old_stamp = seen.get(path, (None, ""))
            status = scan.found.get(path)
            new, stamp = self._entry(scan, path, status, old, old_stamp) if status else (None, "")
            if not whole and path in unknown and is_folder(new):
                continue  # only a walk can tell whether it is still left out
            if (new, stamp) != (old, old_stamp):
                self.store.see(path, new, stamp)
            if new == old or (stamp and stamp == old_stamp) or scan.is_off_limits(path):
                continue
            # What turns up in a folder that was left out may have been there all along.
            if not (whole and unknown and unknown.intersection(parents(path))):
                changes.append(Change(path, old, new))
        return changes

    def _unsettled(self, scan: Scan) -> set[str]:
        """The paths that are there or were, less the files that are just as they were copied."""
        stamps = self.store.stamps()
        gone = stamps.keys() - scan.found.keys()
        return gone | {p for p, status in scan.found.items() if stamps.get(p) != stamp_of(status)}

    def _entry(
        self, scan: Scan, path: str, status: os.stat_result, old: PathState | None, old_stamp: str
    ) -> tuple[PathState | None, str]:
        """What is at a path, and for a file the stamp under which that can be trusted."""
        mode, owner = stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid)
        if stat.S_ISDIR(status.st_mode):
            if path in scan.uncopied:
                if (inside := scan.uncopied[path]) is None:
                    inside = old.data if old else ""
                return PathState("uncopied folder", mode, inside, *owner), ""
            return PathState("folder", mode, "", *owner), ""
        stamp = stamp_of(status)
        if stamp == old_stamp and kind_of(old) != "uncopied file":
            return old, stamp
        try:
            if stat.S_ISLNK(status.st_mode):
                return PathState("link", 0, os.readlink(self.workspace.root / path), *owner), ""
            if not stat.S_ISREG(status.st_mode):
                return None, ""
            if path not in scan.uncopied:
                trusted = stamp if _is_settled(status) else ""
                with self.reader.open(path) as file:
                    return PathState("file", mode, self.store.keep(file), *owner), trusted
        except FileNotFoundError:
            return None, ""
        except OSError:
            if os.access((self.workspace.root / path).parent, os.W_OK):  # so it can be deleted
                scan.gap = f"{path} cannot be read"
        return PathState("uncopied file", mode, stamp, *owner), stamp

    def _outlives(self, path: str, call: OpenCall) -> bool:
        """Whether the path changed after the call's process had died."""
        if call.id not in self._died:
            return False
        for place in (path, *parents(path), "."):  # a deletion shows in the folder's time
            try:
                changed = os.lstat(self.workspace.root / place).st_ctime
            except OSError:
                continue
            return changed > self._died[call.id] + 2 * PULSE_SECONDS
        return True

    def _add(self, turn: TurnKey, changes: list[Change]) -> None:
        """Merge changes into a turn's record, which keeps each path's first and last state."""
        record = self.store.record_of(turn)
        earlier = {change.path: change for change in self.store.changes(record)}
        for change in changes:
            if first := earlier.get(change.path):
                edited_between = first.after != change.before
                shared = first.shared or change.shared or edited_between
                change = Change(change.path, first.before, change.after, shared)
            if change.before == change.after:
                self.store.drop_change(record, change.path)
            else:
                self.store.put_change(record, change)


def _is_settled(status: os.stat_result) -> bool:
    """Whether the next change to the file is sure to move its time, which goes in ticks."""
    tick = 0.05 if status.st_ctime_ns % 1_000_000 else 2
    return status.st_ctime < time.time() - tick
