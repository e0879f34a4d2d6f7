"""Copies of git's own files, kept outside the sandbox so that what a command loses can come back.

A file is copied once and shared by later commands. Each running command has a record of the files
as they were before it, and holds a lock on that record. So a record that nobody has locked belongs
to a process that was killed before it could check.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import stat
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from thinkact.core.errors import StorageError, ToolError, check_version
from thinkact.storage.sqlite import live_files
from thinkact.toolsets.sandbox.folders import workspace_data
from thinkact.toolsets.support import shell_folder, short_hash, walk
from thinkact.toolsets.workspace import Workspace

MAX_BYTES = 2_000_000_000
MAX_FILES = 200_000
_VERSION = 1
_TOP = re.compile(
    r"objects|refs|reftable|logs|lfs|worktrees|info|hooks|HEAD|packed-refs|shallow|index"
    r"|sharedindex\.\w+|config|config\.worktree"
)
# Locks, files half written, and indexes that git makes again by itself.
_NOT_KEPT = re.compile(
    r".*\.lock|objects/(info/(?!alternates$).*|pack/multi-pack-index.*|(.*/)?\.?tmp.*)"
    r"|lfs/(?!objects).*|info/refs"
)
_OBJECT = re.compile(r"(lfs/)?objects/(?!info/)")
_CHUNK = 1 << 20


class Stamp(NamedTuple):
    """Identifies a version of a file. Any write moves `changed`, which no program can set back."""

    size: int
    mode: int
    inode: int
    changed: int

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        return cls(status.st_size, stat.S_IMODE(status.st_mode), status.st_ino, status.st_ctime_ns)


Stamps = dict[str, Stamp]


def is_object(name: str) -> bool:
    """Whether a file of a repository is named after its content, and so should never change."""
    return _OBJECT.match(name) is not None


def stamps_in(repository: Path) -> Stamps:
    """The files that make up a repository, by their path inside it. No link is followed."""
    found: Stamps = {}
    if os.path.realpath(repository) != str(repository):
        return found
    live, start = set(map(str, live_files())), len(f"{repository}/")

    def is_kept(entry: os.DirEntry[str]) -> bool:
        name = entry.path[start:]
        return not _NOT_KEPT.fullmatch(name) and bool("/" in name or _TOP.fullmatch(name))

    for entry in walk(repository, is_kept):
        with suppress(OSError):
            if entry.is_file(follow_symlinks=False) and is_kept(entry) and entry.path not in live:
                found[entry.path[start:]] = Stamp.of(entry.stat(follow_symlinks=False))
    return found


class GitCopies:
    """One workspace's copies and records. A copy is named by the file's path and its stamp."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._folder = shell_folder() / short_hash(str(workspace.root)) / "git"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out other threads and processes. All the methods below need it but `any_record`."""
        workspace_data(self._workspace.root)
        (self._folder / "files").mkdir(parents=True, exist_ok=True)
        with (self._folder / "lock").open("a") as file:
            _lock(file, wait=True)
            try:
                yield
            finally:
                unlock(file)

    def copy(self, files: Stamps) -> None:
        """Copy those that are new, and drop the copies that nothing needs any more."""
        if len(files) > MAX_FILES or sum(stamp.size for stamp in files.values()) > MAX_BYTES:
            raise StorageError(f"it is over {MAX_BYTES // 10**9} GB or {MAX_FILES:,} files")
        wanted = {_copy_name(path, stamp): path for path, stamp in files.items()}
        present = set(os.listdir(self._folder / "files"))
        if not self.any_record():
            for name in present - wanted.keys():
                (self._folder / "files" / name).unlink()
        partial = self._folder / "partial"
        for name in wanted.keys() - present:
            with suppress(FileNotFoundError):  # the user's own git may be at work
                path = self._workspace.root / wanted[name]
                with self._workspace.open(path) as source, partial.open("wb") as target:
                    shutil.copyfileobj(source, target, _CHUNK)
                partial.replace(self._folder / "files" / name)

    def has(self, path: str, stamp: Stamp) -> bool:
        return self._copy_of(path, stamp).exists()

    def read(self, path: str, stamp: Stamp) -> bytes:
        return self._copy_of(path, stamp).read_bytes()

    def matches(self, path: str, stamp: Stamp, place: Path) -> bool:
        """Whether the file at `place` has the content of the copy."""
        with (
            suppress(OSError, ToolError),
            self._workspace.open(place) as now,
            self._copy_of(path, stamp).open("rb") as then,
        ):
            while (chunk := then.read(_CHUNK)) == now.read(_CHUNK):
                if not chunk:
                    return True
        return False

    def put_back(self, path: str, stamp: Stamp, place: Path, more: bytes = b"") -> None:
        """Write the copy, followed by `more`, at `place`."""
        self.make_folder(place.parent)
        partial = place.with_name(f".tmp-{uuid.uuid4().hex}")
        with (
            self._workspace.create(partial, stamp.mode) as target,
            self._copy_of(path, stamp).open("rb") as source,
        ):
            shutil.copyfileobj(source, target, _CHUNK)
            target.write(more)
        try:
            self._workspace.rename(partial, place)
        except IsADirectoryError:
            self._move_aside(place)
            self._workspace.rename(partial, place)

    def make_folder(self, place: Path) -> None:
        """Make it a real folder that we can write in, whatever a command has left on the way."""
        if place == self._workspace.root:
            return
        self.make_folder(place.parent)
        with self._workspace.open_parent(place) as (folder, name):
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            mode = os.lstat(name, dir_fd=folder).st_mode
            if not stat.S_ISDIR(mode):
                self._move_aside(place)
                os.mkdir(name, dir_fd=folder)
            elif ~mode & stat.S_IRWXU:
                os.chmod(name, mode | stat.S_IRWXU, dir_fd=folder)

    def write_record(self, content: dict[str, Any]) -> IO[str]:
        """Store a running command's record. It is locked until the file returned is closed."""
        partial, path = self._folder / "partial", self._folder / f"{uuid.uuid4().hex}.json"
        partial.write_text(json.dumps({"version": _VERSION, **content}), "utf-8")
        file = partial.replace(path).open(encoding="utf-8")
        _lock(file, wait=True)
        return file

    def any_record(self) -> bool:
        return any(self._folder.glob("*.json"))

    def oldest_record(self) -> dict[str, Any] | None:
        path = min(self._folder.glob("*.json"), key=os.path.getmtime, default=None)
        return _read_record(path) if path else None

    def abandoned_records(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The records of killed processes, newest first so that a file's latest version wins."""
        for path in sorted(self._folder.glob("*.json"), key=os.path.getmtime, reverse=True):
            with path.open(encoding="utf-8") as file:
                if not _lock(file, wait=False):
                    continue
            yield path, _read_record(path)

    def _move_aside(self, place: Path) -> None:
        """Rename what is in the way to a name that git ignores."""
        self._workspace.rename(place, Path(f"{place}.{uuid.uuid4().hex[:8]}.lock"))

    def _copy_of(self, path: str, stamp: Stamp) -> Path:
        return self._folder / "files" / _copy_name(path, stamp)


def biggest_objects(repositories: Collection[Path], least: int, most: int) -> list[Path]:
    """Git's biggest object files: at most `most`, each of `least` bytes or more."""
    sizes = {
        repository / name: stamp.size
        for repository in repositories
        for name, stamp in stamps_in(repository).items()
        if stamp.size >= least and is_object(name)
    }
    return sorted(sizes, key=sizes.__getitem__, reverse=True)[:most]


def _read_record(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise StorageError(f"{path} is damaged, and should be deleted") from error
    check_version(f"The record {path}", content["version"], _VERSION)
    return content


def _copy_name(path: str, stamp: Stamp) -> str:
    """The copy's file name. An object's leaves out its time, as git touches unchanged objects."""
    by_content = re.search(r"(^|/)objects/.*[0-9a-f]{38}(\.\w+)?$", path)
    return short_hash(f"{path}\n{stamp.size if by_content else tuple(stamp)}")


def _lock(file: IO[str], *, wait: bool) -> bool:
    import fcntl  # not on Windows, where no sandbox works and so nothing is copied

    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        return True
    return False


def unlock(file: IO[str]) -> None:
    """Release the lock. Closing the file would not, if a forked child still has it open."""
    import fcntl

    fcntl.flock(file, fcntl.LOCK_UN)
