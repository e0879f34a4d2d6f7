"""The folder that a model may work in, and the keys that must not leave it.

`Workspace` is the only way from a model's paths to real files.
"""

from __future__ import annotations

import difflib
import os
import platform
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, BufferedWriter
from itertools import islice
from pathlib import Path

from thinkact.core.decoding import decode
from thinkact.core.errors import ToolError, UsageError
from thinkact.core.secrets import (
    Secrets,
    Span,
    known_secrets,
    merged,
    secrets_in_file,
    secrets_read_under,
)
from thinkact.storage.sqlite import is_live, live_files
from thinkact.toolsets.key_files import (
    LARGEST_KEY_FILE,
    holds_keys,
    is_env_file,
    may_hold_keys,
    private_keys_in,
    settings_in,
)
from thinkact.toolsets.support import USERS_FOLDER, walk

_BULKY = re.compile(r"\.(git|hg|svn|venv|tox|gradle|\w+_cache)|node_modules|__pycache__")
_SQLITE_LOGS = ("-wal", "-shm", "-journal")
_LONGEST_PATH = 1024
_NAMES_COMPARED = 2000
_NO_LINK = getattr(os, "O_NOFOLLOW", 0)
# Without O_NONBLOCK, opening a named pipe would wait for ever.
READ_FLAGS = os.O_RDONLY | _NO_LINK | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)

_LARGEST_SETTINGS_FILE = 1 << 20


class Workspace:
    """Checks the paths that a model gives, and works on files without following links.

    Every method but `locate` takes real paths inside `root`, such as `locate` returns.
    """

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(os.path.realpath(os.path.expanduser(root)))
        if not self.root.is_dir():
            raise UsageError(f"The workspace {self.root} is not a folder. Create it first.")
        self.home = Path(os.path.realpath(os.path.expanduser("~")))
        self.holds_home = self.home.is_relative_to(self.root)
        # The agent's Python may be the project's .venv. Code put there would run unsandboxed.
        prefixes = {Path(os.path.realpath(prefix)) for prefix in (sys.prefix, sys.base_prefix)}
        self.own_python = [prefix for prefix in prefixes if self.root in prefix.parents]

    @property
    def instructions(self) -> str:
        system = platform.system().replace("Darwin", "macOS")
        # Told only to use relative paths, a small model still makes up absolute ones.
        return (
            f"You work on {system}, in the folder {self.root}. "
            "Name files without the folder, and as their language requires."
        )

    def show(self, path: Path) -> str:
        """The path as the model should write it."""
        return os.fsencode(path.relative_to(self.root).as_posix()).decode(errors="replace")

    def is_home_setting(self, path: Path) -> bool:
        """Whether this is in ~/.ssh, ~/.bashrc or the like, in a workspace that reaches them."""
        if not self.holds_home or path == self.home or not path.is_relative_to(self.home):
            return False
        top = path.relative_to(self.home).parts[0].lower()
        return top.startswith(".") or top in ("library", "appdata")

    def is_private(self, path: Path) -> bool:
        """Whether the path may hold keys, or another user's files."""
        return (
            is_key_file(path)
            or (path.parent.name.lower(), path.name.lower()) == (".git", "config")
            or self.is_home_setting(path)
            or self.is_another_users(path)
        )

    def is_another_users(self, path: Path) -> bool:
        depth = len(self.root.parts)
        named = len(path.parts) > depth and path.parts[depth].lower() == USERS_FOLDER
        return named and path.is_relative_to(self.root)

    def databases(self) -> list[Path]:
        """The files of this process's journals and memories that lie here, or soon will."""
        return sorted(path for path in live_files() if path.is_relative_to(self.root))

    def refuse_database(self, path: Path) -> None:
        """Raise if this is a SQLite database that any process is using, or one of its logs.

        This looks only at the names beside it, as even opening it could break its locks.
        """
        name = os.fspath(path)
        if not os.path.isdir(name) and any(
            os.path.isfile(name.removesuffix(end) if name.endswith(end) else name + end)
            for end in _SQLITE_LOGS
        ):
            raise ToolError(
                f"{self.show(path)} belongs to a SQLite database that may be in use, "
                "so it is off limits."
            )

    def _refuse_live(self, path: Path, status: os.stat_result | None = None) -> None:
        """Raise if this is one of our own journals or memories, under any name."""
        for live in live_files():
            with suppress(OSError):
                if os.path.samestat(status, live.stat()) if status else path.is_relative_to(live):
                    raise ToolError(
                        f"{self.show(path)} is the agent's own journal or memory, "
                        "so it is off limits."
                    )

    def _belongs_to_git(self, path: Path) -> bool:
        """Whether the path is among git's own files, whose folder need not be named `.git`."""
        return any(
            folder.name.lower() == ".git"
            or all(os.path.exists(folder / name) for name in ("HEAD", "objects", "refs"))
            for folder in (path, *path.parents)
            if folder.is_relative_to(self.root)
        )

    def locate(self, path: str, *, writing: bool = False) -> Path:
        """The real place that `path` names. Raises `ToolError` if the model may not go there."""
        if len(path) > _LONGEST_PATH or any(c < " " or "\ud800" <= c <= "\udfff" for c in path):
            raise ToolError("That is not a valid path. Give one like notes/a.txt.")
        given = self.root / (os.path.expanduser(path) if path.startswith("~/") else path)
        real = Path(os.path.realpath(given))
        if not real.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the workspace. Use a relative path inside it.")
        if self.is_private(given) or self.is_private(real):
            raise ToolError(f"{path} may hold keys or private settings, so it is off limits.")
        self._refuse_live(real)
        self.refuse_database(real)
        if writing and (self._belongs_to_git(real) or given.name.lower() == ".git"):
            raise ToolError(f"{path} belongs to git and cannot be written. Use git commands.")
        if writing and any(map(real.is_relative_to, self.own_python)):
            raise ToolError(f"{path} is part of the Python that runs you and cannot be written.")
        return real

    @contextmanager
    def open_parent(self, path: Path) -> Iterator[tuple[int | None, Path]]:
        """Open the folder that holds `path`. Gives its `dir_fd`, and the name to use with that.

        A command in another run could swap a folder for a link after `locate`, so the way down
        is walked again, following no link.
        """
        if os.open not in os.supports_dir_fd:
            yield None, path
            return
        *folders, name = path.relative_to(self.root).parts or (".",)
        folder = os.open(self.root, os.O_RDONLY)
        try:
            for part in folders:
                inner = os.open(part, os.O_RDONLY | os.O_DIRECTORY | _NO_LINK, dir_fd=folder)
                os.close(folder)
                folder = inner
            yield folder, Path(name)
        finally:
            os.close(folder)

    def open(self, path: Path) -> BufferedReader:
        """Open an ordinary file for reading."""
        with self.open_parent(path) as (folder, name):
            self.require_file(path, os.lstat(name, dir_fd=folder))
            return open(os.open(name, READ_FLAGS, dir_fd=folder), "rb")

    def read(self, path: Path, limit: int) -> bytes:
        """The first `limit` bytes of an ordinary file."""
        with self.open(path) as file:
            return file.read(limit)

    def create(self, path: Path, mode: int) -> BufferedWriter:
        """Open a new file for writing. Fails if anything is there already."""
        with self.open_parent(path) as (folder, name):
            return open(os.open(name, _CREATE_FLAGS, mode, dir_fd=folder), "wb")

    def lstat(self, path: Path) -> os.stat_result:
        with self.open_parent(path) as (folder, name):
            return os.lstat(name, dir_fd=folder)

    def mkdir(self, path: Path, mode: int = 0o777) -> None:
        with self.open_parent(path) as (folder, name):
            os.mkdir(name, mode, dir_fd=folder)

    def rmdir(self, path: Path) -> None:
        with self.open_parent(path) as (folder, name):
            os.rmdir(name, dir_fd=folder)

    def unlink(self, path: Path) -> None:
        with self.open_parent(path) as (folder, name):
            os.unlink(name, dir_fd=folder)

    def rename(self, path: Path, target: Path) -> None:
        """Move `path` to `target`, replacing any file that is there."""
        with (
            self.open_parent(path) as (source, name),
            self.open_parent(target) as (folder, new_name),
        ):
            os.replace(name, new_name, src_dir_fd=source, dst_dir_fd=folder)

    def require_file(self, path: Path, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode):
            raise ToolError(f"{self.show(path)} is a folder. Name a file, or use list_files.")
        if not stat.S_ISREG(status.st_mode):
            raise ToolError(f"{self.show(path)} is not an ordinary file.")
        self._refuse_live(path, status)

    def walk(self, top: Path) -> Iterator[os.DirEntry[str]]:
        """Everything under `top`, shallowest first. Links and bulky folders are not entered."""

        def is_listed(entry: os.DirEntry[str]) -> bool:
            return entry.name.lower() != USERS_FOLDER or not self.is_another_users(Path(entry))

        def enter(folder: os.DirEntry[str]) -> bool:
            return is_listed(folder) and not (
                _BULKY.fullmatch(folder.name)
                or self.is_home_setting(Path(folder))
                or os.path.exists(os.path.join(folder, "pyvenv.cfg"))
            )

        return filter(is_listed, walk(top, enter))

    def not_found(self, path: Path) -> ToolError:
        """The error for a missing path, which suggests names like it."""
        known: dict[str, str] = {}
        for entry in islice(self.walk(self.root), _NAMES_COMPARED):
            known.setdefault(entry.name.lower(), entry.path)
        near = difflib.get_close_matches(path.name.lower(), known, cutoff=0.7)
        names = " or ".join(self.show(Path(known[name])) for name in near)
        advice = f"Did you mean {names}?" if near else "Use list_files to see what does."
        return ToolError(f"{self.show(path)} does not exist. {advice}")

    @contextmanager
    def explaining(self, path: Path) -> Iterator[None]:
        """Turn the system's errors about a path into words for the model."""
        try:
            yield
        except FileNotFoundError:
            raise self.not_found(path) from None
        except NotADirectoryError:
            raise ToolError(f"A part of {self.show(path)} is a file, not a folder.") from None
        except OSError as error:
            raise ToolError(f"{self.show(path)}: {error.strerror}.") from None


def is_key_file(path: Path) -> bool:
    if is_env_file(path.name):
        return not os.path.isdir(path)
    return may_hold_keys(path.name) and holds_keys(path.name, _key_text(path) or "")


def _key_text(path: Path) -> str | None:
    """Only the start of a file that is named like a key, as a slide show's .key can be huge."""
    whole = is_env_file(path.name) or path.name == "config"
    return read_settings(path, _LARGEST_SETTINGS_FILE if whole else LARGEST_KEY_FILE)


class KnownKeys(Secrets):
    """The keys in our environment and our code, and in a workspace's key files and git settings.

    The files are read at the top of the workspace, and in each folder above one of `paths`. Keys
    that this process read there earlier still count, as a command may have moved their file.
    """

    def __init__(self, root: Path, paths: Iterable[Path] = ()) -> None:
        super().__init__(known_secrets() | secrets_read_under(str(root)) | _keys_in(root))
        self._root = root
        self._folders = {root}
        for path in paths:
            self.look_above(path)

    def spans(self, text: str) -> list[Span]:
        """A private key is hidden too, in a file of any name, as nothing else looks like one."""
        return merged([*super().spans(text), *private_keys_in(text)])

    def look_above(self, path: Path) -> None:
        """Add the keys of the folders that hold `path`."""
        for folder in path.parents:
            if folder in self._folders or not folder.is_relative_to(self._root):
                break
            self._folders.add(folder)
            if more := _keys_in(folder) - self.values:
                super().__init__(self.values | more)


def read_settings(path: Path, limit: int = _LARGEST_SETTINGS_FILE) -> str | None:
    """The text of a settings file anywhere on the machine, or None if it cannot be read.

    A link to a live journal or memory is not opened, as that would drop SQLite's locks.
    """
    with suppress(OSError):
        if path.is_file() and not is_live(path):
            with path.open("rb") as file:
                return decode(file.read(limit)).text
    return None


def _keys_in(folder: Path) -> set[str]:
    """The keys in a folder's key files, and in git's settings, where a remote may have a token."""
    keys: set[str] = set()
    names = []
    with suppress(OSError):
        names = list(filter(may_hold_keys, os.listdir(folder)))
    for path in (folder / name for name in (*names, ".git/config")):
        if (text := _key_text(path)) is not None:
            keys |= secrets_in_file(str(path), settings_in(path.name, text), ours=False)
    return keys
