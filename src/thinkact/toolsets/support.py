"""What several toolsets need: checks of numbers and text, folders, and a walk."""

from __future__ import annotations

import hashlib
import math
import os
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from thinkact.core.errors import UsageError

USERS_FOLDER = ".thinkact-users"  # where a server keeps each user's own workspace

_NOT_TEXT = re.compile(r"[\x00-\x06\x10-\x1a\x1c-\x1f\ufffd]")


def check_positive(**numbers: float) -> None:
    for name, value in numbers.items():
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise UsageError(f"`{name}` must be a number above 0, not {value!r}.")


def fits_a_header(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.isprintable()


def undo_folder() -> Path:
    """Where undo keeps its copies of every workspace. Commands must not reach it."""
    return _data_folder("undo")


def shell_folder() -> Path:
    """Where the shell keeps its copies of git's files, and the packages that commands install.

    Commands must reach nothing in it but those packages.
    """
    return _data_folder("shell")


def tokens_folder() -> Path:
    """Where the tokens of MCP servers are kept. Commands must not reach it."""
    return _data_folder("mcp")


def user_folder(root: Path, user: str) -> Path:
    """A user's workspace on a server. A digest keeps apart names that differ only in symbols."""
    digest = hashlib.sha256(user.encode()).hexdigest()[:24]
    return root / USERS_FOLDER / f"{re.sub(r'[^A-Za-z0-9]+', '_', user)[:32]}-{digest}"


def remove_tree(top: Path) -> None:
    """Remove a folder, if there is one, with its read-only folders too. No link is followed."""

    def unlock(folder: os.PathLike[str]) -> bool:
        with suppress(OSError):
            os.chmod(folder, 0o700)
        return True

    if top.is_symlink():
        top.unlink()
    elif top.exists():
        unlock(top)
        deque(walk(top, unlock), maxlen=0)
        shutil.rmtree(top)


def _data_folder(name: str) -> Path:
    """The real path of a folder among the user's data. It may not exist yet."""
    import platformdirs

    return Path(os.path.realpath(platformdirs.user_data_path("thinkact", appauthor=False) / name))


def is_binary(text: str) -> bool:
    """Whether this is binary data that was decoded as if it were text.

    Real text may have a few kinds of control character, as colours and separators.
    """
    odd = _NOT_TEXT.findall(start := text[:4096])
    return len(set(odd)) > 5 or len(odd) > max(len(start) // 3, 8)


def noting_damage(text: str) -> str:
    """The text, with a note if it has the marks that decoding leaves for bytes it cannot read."""
    note = "\n[Each \ufffd stands for bytes that could not be read as text.]"
    return text + note if "\ufffd" in text else text


def short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def walk(
    top: str | Path, enter: Callable[[os.DirEntry[str]], bool] = lambda folder: True
) -> Iterator[os.DirEntry[str]]:
    """Everything under `top`, shallowest first and then by name.

    It goes into the folders that `enter` accepts, never follows a link, and passes over a folder
    that cannot be listed.
    """
    folders = deque([os.fspath(top)])
    while folders:
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                yield entry
                if entry.is_dir(follow_symlinks=False) and enter(entry):
                    folders.append(entry.path)
