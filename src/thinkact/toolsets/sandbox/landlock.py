"""A sandbox that needs no install: the command gives up its own rights, in confine.py."""

from __future__ import annotations

import os
import sys
from functools import cached_property
from pathlib import Path

from thinkact.toolsets.sandbox import toolchains
from thinkact.toolsets.sandbox.base import Sandbox, SandboxView, succeeds, supervised
from thinkact.toolsets.sandbox.survey import Findings

_DEVICES = [Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom")]


class Landlock(Sandbox):
    """Landlock grants whole folders, so it cannot hold back anything inside the workspace."""

    name = "landlock"

    def _forbidden(self) -> str | None:
        if not (databases := self._workspace.databases()):
            return None
        return (
            f"commands are refused, as they could destroy {self._workspace.show(databases[0])}, "
            "the agent's own journal or memory. Move it out of the workspace, or install bubblewrap"
        )

    @property
    def _always_exposed(self) -> str | None:
        holds_home = self._workspace.holds_home
        return "the workspace holds your home folder, with its keys" if holds_home else None

    def _exposed(self, found: Findings) -> str | None:
        for paths, danger in (
            (found.key_files, "can read {}, which may hold keys"),
            (self._private_inside, "can reach {}, which is not theirs"),
        ):
            if paths:
                return (
                    f"without bubblewrap, commands {danger.format(self._workspace.show(paths[0]))}"
                )
        return super()._exposed(found)

    def _lesser_gaps(self) -> dict[str, bool]:
        return {
            "commands can change the Python that runs thinkact, which lies in the workspace": bool(
                self._workspace.own_python
            ),
            "commands can list processes, and change modes and times of outside files": True,
            "on this kernel they can empty outside files that they can read": self._version < 3,
            "on this kernel they can signal your other processes": self._version < 6,
        }

    @cached_property
    def _version(self) -> int:
        from thinkact.toolsets.sandbox.confine import landlock_version  # loads ctypes

        return landlock_version()

    def _works(self) -> bool:
        if sys.platform != "linux" or self._version < 1:
            return False
        return succeeds(self._limited(["/bin/sh", "-c", ":"], toolchains.system(), []))

    def _confined(self, shell: list[str], view: SandboxView) -> list[str]:
        scratch = self._scratch
        read = [*self._real_readable, scratch.folder, self._workspace.root]
        return self._limited(shell, read, [*view.writable, scratch.temp])

    @cached_property
    def _real_readable(self) -> list[Path]:
        return [Path(os.path.realpath(path)) for path in self._readable]

    def _limited(self, shell: list[str], read: list[Path], write: list[Path]) -> list[str]:
        rules: dict[str, object] = {
            "read": [*map(str, read), "/proc"],
            "write": [*map(str, write + _DEVICES)],
            "network": self._network,
        }
        return supervised(shell, rules)
