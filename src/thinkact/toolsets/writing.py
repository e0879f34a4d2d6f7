"""Replacing files so that a reader sees the old or the new, and a failure changes nothing."""

from __future__ import annotations

import io
import os
import shutil
import stat
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from thinkact.core.errors import ToolError
from thinkact.toolsets.workspace import Workspace

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


def write_all(workspace: Workspace, contents: Mapping[Path, bytes]) -> None:
    """Write every file beside its place, then rename them all in. Undo it all on a failure."""
    with ExitStack() as undo, ExitStack() as drafts:
        batch = _Batch(workspace, undo, drafts)
        ready: list[tuple[Path, Path, Path | None]] = []
        for path, content in contents.items():
            with workspace.explaining(path):
                batch.make_parents(path)
                old = batch.existing(path)
                backup = None
                if old and len(contents) > 1:
                    with workspace.open(path) as file:
                        backup = batch.draft(path, file, old)
                ready.append((path, batch.draft(path, io.BytesIO(content), old), backup))
        with ExitStack() as restore:
            for path, draft, backup in ready:
                with workspace.explaining(path):
                    batch.rename(draft, path)
                if backup:
                    restore.callback(batch.rename, backup, path)
                else:
                    restore.callback(batch.remove, os.unlink, path)
            restore.pop_all()
        undo.pop_all()


class _Batch:
    def __init__(self, workspace: Workspace, undo: ExitStack, drafts: ExitStack) -> None:
        self._workspace = workspace
        self._undo = undo
        self._drafts = drafts

    def make_parents(self, path: Path) -> None:
        for parent in reversed(path.relative_to(self._workspace.root).parents[:-1]):
            made = self._workspace.root / parent
            with suppress(FileExistsError), self._workspace.beside(made) as (folder, name):
                os.mkdir(name, dir_fd=folder)
                self._undo.callback(self.remove, os.rmdir, made)

    def existing(self, path: Path) -> os.stat_result | None:
        try:
            with self._workspace.beside(path) as (folder, name):
                status = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            return None
        self._workspace.require_file(path, status)
        if not status.st_mode & 0o222:  # a rename would not notice
            raise ToolError(f"{self._workspace.show(path)} is read-only.")
        return status

    def draft(self, path: Path, content: BinaryIO, old: os.stat_result | None) -> Path:
        draft = path.with_name(f".thinkact-{os.urandom(6).hex()}.tmp")
        with self._workspace.beside(draft) as (folder, name):
            descriptor = os.open(name, _CREATE, 0o600 if old else 0o666, dir_fd=folder)
        self._drafts.callback(self.remove, os.unlink, draft)
        with open(descriptor, "wb") as file:
            shutil.copyfileobj(content, file)
            file.flush()
            if old and os.name == "posix":
                with suppress(PermissionError):
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode) & 0o777)
            os.fsync(descriptor)
        return draft

    def rename(self, draft: Path, path: Path) -> None:
        with self._workspace.beside(path) as (folder, name):
            os.replace(name.with_name(draft.name), name, src_dir_fd=folder, dst_dir_fd=folder)

    def remove(self, remover: Callable[..., None], path: Path) -> None:
        with suppress(OSError), self._workspace.beside(path) as (folder, name):
            remover(name, dir_fd=folder)
