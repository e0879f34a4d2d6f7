"""Finding the key files and git repositories of a workspace, at any depth, before each command."""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from thinkact.core.errors import ToolError
from thinkact.toolsets.key_files import is_env_file, may_hold_keys
from thinkact.toolsets.workspace import Workspace, is_key_file

MAX_FOLDERS = 200_000
_SETTLED = 2_000_000_000  # nanoseconds; some file systems' clocks tick this slowly
_HISTORY = re.compile(r"/(objects|refs|packed-refs|reftable)(?=/|$)")
_PACKAGES = re.compile(r"/(node_modules|site-packages|lib/python3[.\d]*)(/|$)")
_GIT_REF = re.compile(rb"[0-9a-f]{40}|ref: refs/")


@dataclass
class Findings:
    """What a survey found. All paths are real, and inside the workspace."""

    databases: list[Path]
    """The files of live journals and memories, whether they exist yet or not."""
    key_files: list[Path] = field(default_factory=list)
    repositories: list[Path] = field(default_factory=list)
    """Git's own folders: `.git`, bare repositories, and those of submodules."""
    pointers: list[Path] = field(default_factory=list)
    """The `.git` files of submodules and worktrees, which say where the repository is."""
    git_places: list[Path] = field(default_factory=list)
    """Every folder that git would take settings from, and every `.git` that is not a folder."""
    history_links: list[Path] = field(default_factory=list)
    """Symbolic links among a repository's objects or refs. What they lead to is not copied."""
    incomplete: str | None = None
    """Why the search may have missed something."""


class _Listing(NamedTuple):
    folders: list[str]
    key_names: list[str]
    links: list[str]
    """Only those whose path looks like part of a repository's history."""
    has_head: bool
    is_repository: bool
    has_pointer: bool
    git_places: list[str]


class Survey:
    """Searches a workspace. It keeps the listings, so a second search costs a `stat` a folder."""

    def __init__(self, workspace: Workspace, skipped: Collection[Path]) -> None:
        self._workspace = workspace
        self._skipped = set(map(str, skipped))
        self._known: dict[str, tuple[tuple[int, int], _Listing]] = {}
        self.latest = Findings([])

    def take(self) -> Findings:
        found = Findings(self._workspace.databases())
        named: set[Path] = set()
        heads: set[str] = set()
        known, folders = {}, [str(self._workspace.root)]
        settled = time.time_ns() - _SETTLED
        for count, folder in enumerate(folders):
            if count == MAX_FOLDERS:
                found.incomplete = f"the workspace has over {MAX_FOLDERS:,} folders to search"
                break
            try:
                status = os.lstat(folder)
                stamp = status.st_ino, status.st_ctime_ns
                earlier = self._known.get(folder)
                listing = earlier[1] if earlier and earlier[0] == stamp else self._list(folder)
            except OSError:
                if _could_be_entered(folder):
                    found.incomplete = f"{self._workspace.show(Path(folder))} cannot be searched"
                continue
            if status.st_ctime_ns < settled:
                known[folder] = stamp, listing
            folders += listing.folders
            for path in (Path(folder, name) for name in listing.key_names):
                if is_key_file(path):
                    named.add(Path(os.path.realpath(path)))
            found.git_places += map(Path, listing.git_places)
            if listing.has_head:
                heads.add(folder)
            found.history_links += [
                Path(link) for link in listing.links if _in_history(link, heads)
            ]
            if listing.is_repository:
                found.repositories.append(Path(folder))
            if listing.has_pointer:
                found.pointers.append(Path(folder, ".git"))
        self._known = known
        named.difference_update(found.databases)
        found.key_files = [path for path in sorted(named) if self._holds_keys(path, found)]
        self.latest = found
        return found

    def _list(self, folder: str) -> _Listing:
        with os.scandir(folder) as listed:
            entries = {entry.name: entry for entry in listed}
        if folder == str(self._workspace.home):  # its settings are hidden whole, or need approval
            entries = {name: entry for name, entry in entries.items() if name[0] != "."}
        inner = {name for name, entry in entries.items() if entry.is_dir(follow_symlinks=False)}
        # The private keys that come with a package are its published test data.
        is_packaged = _PACKAGES.search(folder, len(str(self._workspace.root)))
        is_named = is_env_file if is_packaged else may_hold_keys
        is_git = "HEAD" in entries and ("commondir" in entries or {"objects", "refs"} <= {*entries})
        return _Listing(
            [entries[name].path for name in inner if entries[name].path not in self._skipped],
            [name for name in entries if name not in inner and is_named(name)],
            [e.path for e in entries.values() if e.is_symlink() and _HISTORY.search(e.path)],
            "HEAD" in entries,
            "HEAD" in entries and {"objects", "refs"} <= inner,
            ".git" in entries and entries[".git"].is_file(follow_symlinks=False),
            [folder] * is_git + [f"{folder}/.git"] * (".git" in entries and ".git" not in inner),
        )

    def _holds_keys(self, path: Path, found: Findings) -> bool:
        """Whether a file with a key file's name is one: not empty, nor a git branch `prod.env`."""
        if not path.is_relative_to(self._workspace.root):
            return False
        try:
            status = path.lstat()
        except OSError:
            return False
        if any(map(path.is_relative_to, found.repositories)):
            with suppress(OSError, ToolError):
                if _GIT_REF.match(self._workspace.read(path, 40)):
                    return False
        is_pipe = stat.S_ISFIFO(status.st_mode)  # which is how password managers supply one
        return is_pipe or (stat.S_ISREG(status.st_mode) and status.st_size > 0)


def _in_history(path: str, heads: set[str]) -> bool:
    """Whether the path is in the objects or refs of one of `heads`, the folders with a HEAD."""
    return any(path[: part.start()] in heads for part in _HISTORY.finditer(path))


def _could_be_entered(folder: str) -> bool:
    """Whether a command could enter it. It could first `chmod` a folder that the user owns."""
    try:
        return os.access(folder, os.X_OK) or os.lstat(folder).st_uid == os.getuid()
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
