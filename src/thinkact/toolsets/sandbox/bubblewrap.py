"""A sandbox from namespaces: the command sees only what is mounted for it."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from thinkact.toolsets.keys import is_key_file
from thinkact.toolsets.sandbox import toolchains
from thinkact.toolsets.sandbox.base import Sandbox, succeeds, supervised
from thinkact.toolsets.sandbox.scratch import Scratch

_ENTRIES_SCANNED = 20_000  # for key files, before each command


class Bubblewrap(Sandbox):
    name = "bubblewrap"

    @property
    def needs_approval(self) -> bool:
        return self._workspace.holds_home and self._workspace.root != self._workspace.home

    @property
    def gaps(self) -> tuple[str, ...]:
        gaps = {
            "the workspace holds your home folder, where commands can add start-up files": (
                self._workspace.holds_home
            ),
            "commands can reach this machine's own services": self._network,
            "memory, disk and process count are not limited": True,
        }
        return tuple(gap for gap, applies in gaps.items() if applies)

    @cached_property
    def _program(self) -> str | None:
        folders = toolchains.search_path(self._workspace)
        return shutil.which("bwrap", path=os.pathsep.join(map(str, folders)))

    def _works(self) -> bool:
        if sys.platform != "linux" or not self._program:
            return False
        return succeeds([*self._start(), *_read_only(toolchains.system()), "/bin/sh", "-c", ":"])

    def _start(self) -> list[str]:
        return [
            str(self._program),
            *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
            *(["--share-net"] if self._network else []),
            *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
        ]

    def _launch(self, shell: list[str], scratch: Scratch) -> list[str]:
        root = str(self._workspace.root)
        # Later mounts cover earlier ones.
        inside = [path for path in self._readable if path.is_relative_to(root)]
        return supervised(
            [
                *self._start(),
                *_read_only([path for path in self._readable if path not in inside]),
                *("--bind", root, root),
                *self._hide_home_settings(),
                *_read_only([*inside, scratch.folder]),
                *("--bind", str(scratch.temp), str(scratch.temp)),
                *self._protect(),
                *self._hide_key_files(),
                *("--remount-ro", "/", "--chdir", root, "--"),
                *shell,
            ]
        )

    def _hide_home_settings(self) -> Iterator[str]:
        if self._workspace.holds_home:
            for path in self._workspace.home.glob(".*"):
                yield from self._hide(path)

    @cached_property
    def _protected(self) -> list[Path]:
        """What runs outside the sandbox later, and so is read-only inside it.

        Fixed before the first command: a path that one makes could be swapped for a link just as
        the next one mounts it, bringing in whatever the link points at.
        """
        git = self._workspace.root / ".git"
        paths = [git / "hooks", git / "config"] if git.is_dir() else [git]
        paths += self._workspace.own_python
        return [
            path for path in paths if _is_real(path) and not self._workspace.is_home_setting(path)
        ]

    def _protect(self) -> Iterator[str]:
        root = self._workspace.root
        # A read-only folder could be moved aside with its parent, but not if that is a mount point.
        paths = list(filter(_is_real, self._protected))
        parents = {parent for path in paths for parent in path.parents}
        for parent in sorted(parent for parent in parents if root in parent.parents):
            yield from ("--bind", str(parent), str(parent))
        yield from _read_only(paths)

    def _hide_key_files(self) -> Iterator[str]:
        for entry in islice(self._workspace.walk(self._workspace.root), _ENTRIES_SCANNED):
            if is_key_file(entry.name) and os.path.isfile(entry):
                yield from self._hide(Path(entry))

    def _hide(self, path: Path) -> Iterator[str]:
        real = Path(os.path.realpath(path))
        if real.is_relative_to(self._workspace.root) and real != self._workspace.root:
            if real.is_dir():
                yield from ("--tmpfs", str(real))
            elif real.exists():
                yield from ("--ro-bind", os.devnull, str(real))


def _is_real(path: Path) -> bool:
    return os.path.exists(path) and os.path.realpath(path) == str(path)


def _read_only(paths: list[Path]) -> Iterator[str]:
    for path in paths:
        yield from ("--ro-bind-try", str(path), str(path))
