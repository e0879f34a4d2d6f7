"""Listing the paths that undo covers, and reading them without disturbing a database in use."""

from __future__ import annotations

import hashlib
import os
import re
import stat
import subprocess
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO

from thinkact.core.concurrency import isolated_python
from thinkact.storage.sqlite import live_files
from thinkact.toolsets.support import undo_folder, walk
from thinkact.toolsets.undo.store import parents
from thinkact.toolsets.workspace import READ_FLAGS, Workspace

MB = 1_000_000
MAX_FILE = 250 * MB
MAX_TOTAL = 1000 * MB
MAX_ENTRIES = 100_000
# A build tool's cache holds nobody's work, and is copied only up to this size.
MAX_CACHE_TOTAL = 50 * MB
MAX_CACHE_ENTRIES = 5000

PACKAGES = {"node_modules", "site-packages"}
_CACHES = {".pnpm-store", ".gradle", ".next", ".tox", ".nox"}
_IN_A_VENV = re.compile(
    r"bin|scripts|include|lib(64)?|share|etc|man|pyvenv\.cfg|cachedir\.tag|\..*", re.I
)
DRAFT = re.compile(r"\.thinkact-\w+\.tmp")
_PRINT_FILE = "import shutil, sys; shutil.copyfileobj(open(sys.argv[1], 'rb'), sys.stdout.buffer)"
_SQLITE_SUFFIX = re.compile(r"-(wal|shm|journal)$")
_SCHEMA_BYTES = 256_000


def stamp_of(status: os.stat_result) -> str:
    """A text that differs after any change to a file, as no program can set a file's ctime."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


class Scan:
    """The status of the given paths and their parents, or of the whole workspace.

    No file is opened and no link is followed. Paths are relative, with forward slashes.
    A `quick` scan does not look into the folders that are left out.
    """

    def __init__(
        self, workspace: Workspace, paths: Iterable[str] | None, *, quick: bool = False
    ) -> None:
        self.found: dict[str, os.stat_result] = {}
        self.uncopied: dict[str, str | None] = {}
        """The stamp, if taken, of each path in `found` that is too large or cannot be read."""
        self.left_out: list[str] = []
        """The large caches, and the folders of packages that are past the limits."""
        self.gap: str | None = None
        """Why a change here could not be undone."""
        self.cut = False
        """Whether there were too many paths to list."""
        self.asked = None if paths is None else {p for one in paths for p in (one, *parents(one))}
        self._workspace = workspace
        self._quick = quick
        self._packages: list[str] = []
        self._top = os.path.join(workspace.root, "")
        copies = undo_folder()
        self._off_limits = set(map(os.fspath, (copies, *workspace.own_python, *live_files())))
        if self.asked is None:
            self._look_up({"."})
            self._walk("")
            self._leave_out_largest()
            self._walk_packages()
            if copies.is_relative_to(workspace.root) and not workspace.is_home_setting(copies):
                self.gap = f"the workspace holds undo's own copies, in {copies}"
        else:
            self._look_up(self.asked)
            self._leave_out_largest()

    def is_off_limits(self, path: str) -> bool:
        full = self._top + path
        if full in self._off_limits:
            return True
        if "/" not in path and self._workspace.is_another_users(Path(full)):
            return True
        return self._workspace.holds_home and self._workspace.is_home_setting(Path(full))

    def _look_up(self, paths: set[str]) -> None:
        for path in sorted(paths):  # a folder sorts before what it holds
            parent = path.rpartition("/")[0]
            if parent and not (parent in self.found and stat.S_ISDIR(self.found[parent].st_mode)):
                continue
            if not self.is_off_limits(path):
                with suppress(OSError):
                    self.found[path] = os.lstat(self._top + path)

    def _walk_packages(self) -> None:
        """Add the folders of packages. They have limits of their own, so crowd out no work."""
        found, uncopied, cut = self.found, self.uncopied, self.cut
        entries, size = MAX_ENTRIES, MAX_TOTAL
        for top in sorted(self._packages):
            self.found, self.uncopied, self.cut = {top: found[top]}, {}, False
            left_out = len(self.left_out)
            self._walk(top, entries)
            sizes = [s.st_size for s in self.found.values() if stat.S_ISREG(s.st_mode)]
            if self.cut or sum(sizes) > size or max(sizes, default=0) > MAX_FILE:
                self.gap = f"the packages in {top} are too many or too large to copy"
                self.found, self.uncopied = {}, {}
                del self.left_out[left_out:]
                self._leave_out(top)
            else:
                entries, size = entries - len(self.found), size - sum(sizes)
            found |= self.found
            uncopied |= self.uncopied
        self.found, self.uncopied, self.cut = found, uncopied, cut

    def _leave_out(self, folder: str) -> None:
        self.left_out.append(folder)
        self.uncopied[folder] = None if self._quick else _stamp_of_folder(self._top + folder)

    def _walk(self, top: str, most: int | None = None) -> None:
        """List a folder of packages, up to `most` paths, or else the workspace without those."""
        own_output = _own_output()
        folders = deque([top])
        while folders:
            folder = folders.popleft()
            for name, status in self._list(folder, most):
                path = f"{folder}/{name}" if folder else name
                if self.is_off_limits(path):
                    continue
                if stat.S_ISDIR(status.st_mode):
                    if name == ".git":
                        continue
                    folders.append(path)
                elif (status.st_dev, status.st_ino) in own_output or DRAFT.fullmatch(name):
                    continue
                self.found[path] = status

    def _list(self, folder: str, most: int | None) -> list[tuple[str, os.stat_result]]:
        """What a folder holds, or nothing if the folder is left out."""
        limit = MAX_ENTRIES if most is None else most
        full, room = self._top + folder, 0 if self.cut else max(limit - len(self.found), 0)
        try:
            with os.scandir(full) as listing:
                entries = list(islice(listing, room + 1))
            names = {entry.name for entry in entries}
            if folder and most is None and _holds_packages(folder, names):
                self._packages.append(folder)
                return []
            if folder and _is_build_cache(folder, names) and not _is_small(full):
                self._leave_out(folder)
                return []
            if len(entries) <= room:
                return _statuses(entries)
            self.cut = True
            self.gap = f"the workspace has over {MAX_ENTRIES:,} files and folders"
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            # Commands cannot enter another account's closed folder either.
            if not folder or os.name != "posix" or self.found[folder].st_uid == os.getuid():
                self.gap = f"{folder or 'the workspace'} cannot be read ({error.strerror})"
        self.uncopied[folder] = ""
        return []

    def _leave_out_largest(self) -> None:
        sizes = {p: s.st_size for p, s in self.found.items() if stat.S_ISREG(s.st_mode)}
        total = 0
        for path in sorted(sizes, key=sizes.__getitem__):
            total += sizes[path]
            if sizes[path] > MAX_FILE:
                self.gap = f"{path} is over {MAX_FILE // MB} MB"
            elif total > MAX_TOTAL:
                self.gap = f"the files come to over {MAX_TOTAL // MB:,} MB"
            else:
                continue
            self.uncopied[path] = stamp_of(self.found[path])


def _statuses(entries: Iterable[os.DirEntry[str]]) -> list[tuple[str, os.stat_result]]:
    found = []
    for entry in entries:
        try:
            found.append((entry.name, entry.stat(follow_symlinks=False)))
        except FileNotFoundError:
            continue
    return found


def _own_output() -> set[tuple[int, int]]:
    """The files that stdout and stderr go to. Undo must leave the log of `thinkact run > log`."""
    found = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            status = os.fstat(descriptor)
            found.add((status.st_dev, status.st_ino))
    return found


def _is_build_cache(folder: str, names: set[str]) -> bool:
    is_tagged = "CACHEDIR.TAG" in names and "pyvenv.cfg" not in names  # uv tags environments too
    return is_tagged or folder.rpartition("/")[2] in _CACHES


def _holds_packages(folder: str, names: set[str]) -> bool:
    if folder.rpartition("/")[2] in PACKAGES or "conda-meta" in names:
        return True
    # After `python -m venv .` the user's own files lie beside the environment's.
    return "pyvenv.cfg" in names and all(map(_IN_A_VENV.fullmatch, names))


def _is_small(top: str) -> bool:
    total = 0
    for count, entry in enumerate(walk(top), 1):
        with suppress(OSError):
            if not entry.is_dir(follow_symlinks=False):
                total += entry.stat(follow_symlinks=False).st_size
        if count > MAX_CACHE_ENTRIES or total > MAX_CACHE_TOTAL:
            return False
    return True


def _stamp_of_folder(top: str) -> str:
    """A text that differs after any change to a file in the folder, other than Python's caches."""
    digest = hashlib.sha256()
    for entry in walk(top, lambda folder: folder.name != "__pycache__"):
        with suppress(OSError):
            if not entry.is_dir(follow_symlinks=False):
                stamp = stamp_of(entry.stat(follow_symlinks=False))
                digest.update(os.fsencode(f"{entry.path} {stamp}\n"))
    return digest.hexdigest()


def database_of(path: str) -> str:
    """The path itself, or the database that it belongs to if it is one of SQLite's side files."""
    return _SQLITE_SUFFIX.sub("", path)


class SafeFileReader:
    """Reads files without dropping this process's locks on them, as closing one would.

    Use it for one pass over the workspace: it notes only once which files the process has open.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        """Open a file. One that this process has open already is read by a child process."""
        real = self._workspace.root / path
        with self._workspace.open_parent(real) as (folder, name):
            status = os.lstat(name, dir_fd=folder)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(f"{path} is not an ordinary file")
            if (status.st_dev, status.st_ino) not in self._in_use:
                with open(os.open(name, READ_FLAGS, dir_fd=folder), "rb") as file:
                    yield file
                return
        command = isolated_python("-c", _PRINT_FILE, os.fspath(real))
        keep = {k: v for k, v in os.environ.items() if k in ("LD_LIBRARY_PATH", "SYSTEMROOT")}
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=keep
        ) as child:
            assert child.stdout
            yield child.stdout
            if not child.stdout.read(1) and child.wait():
                raise OSError(f"{path} could not be read")

    def is_journal(self, path: str) -> bool:
        """Whether this is part of a journal or memory, which another process may be writing."""
        database = database_of(path)
        if self._start(database, 16) != b"SQLite format 3\0":
            return False
        parts = (database, f"{database}-wal")  # a new database has its schema only in the second
        return any(b"thinkact_formats" in self._start(part, _SCHEMA_BYTES) for part in parts)

    def _start(self, path: str, size: int) -> bytes:
        with suppress(OSError), self.open(path) as file:
            return file.read(size)
        return b""

    @cached_property
    def _in_use(self) -> set[tuple[int, int]]:
        found = set()
        for name in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ():
            with suppress(OSError):
                status = os.fstat(int(name))
                found.add((status.st_dev, status.st_ino))
        return found
