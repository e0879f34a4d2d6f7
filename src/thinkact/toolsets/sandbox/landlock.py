"""A sandbox that needs no install: the command gives up its own rights, in confine.py."""

from __future__ import annotations

import os
import sys
from functools import cached_property
from pathlib import Path

from thinkact.toolsets.sandbox import toolchains
from thinkact.toolsets.sandbox.base import Sandbox, succeeds, supervised
from thinkact.toolsets.sandbox.scratch import Scratch

_DEVICES = [Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom")]


class Landlock(Sandbox):
    name = "landlock"

    @property
    def needs_approval(self) -> bool:
        # Landlock only adds rights, so nothing inside the workspace can be held back.
        return self._workspace.holds_home

    @property
    def gaps(self) -> tuple[str, ...]:
        gaps = {
            "the workspace holds your home folder, with its keys": self._workspace.holds_home,
            "commands can read the workspace's .env files and change its git hooks": True,
            "they can change the Python that runs thinkact, which lies in the workspace": bool(
                self._workspace.own_python
            ),
            "they can list processes, and change modes and times of outside files": True,
            "on this kernel they can empty outside files": self._version < 3,
            "on this kernel they can signal your other processes": self._version < 6,
            "commands can reach this machine's own services": self._network,
            "memory, disk and process count are not limited": True,
        }
        return tuple(gap for gap, applies in gaps.items() if applies)

    @cached_property
    def _version(self) -> int:
        from thinkact.toolsets.sandbox.confine import landlock_version  # loads ctypes

        return landlock_version()

    def _works(self) -> bool:
        if sys.platform != "linux" or self._version < 1:
            return False
        return succeeds(self._confined(["/bin/sh", "-c", ":"], toolchains.system(), []))

    def _launch(self, shell: list[str], scratch: Scratch) -> list[str]:
        return self._confined(
            shell, [*self._real_readable, scratch.folder], [self._workspace.root, scratch.temp]
        )

    @cached_property
    def _real_readable(self) -> list[Path]:
        return [Path(os.path.realpath(path)) for path in self._readable]

    def _confined(self, shell: list[str], read: list[Path], write: list[Path]) -> list[str]:
        rules: dict[str, object] = {
            "read": [*map(str, read), "/proc"],
            "write": [*map(str, write + _DEVICES)],
            "network": self._network,
        }
        return supervised(shell, rules)
