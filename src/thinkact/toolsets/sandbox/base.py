"""What every kind of sandbox does, which is all that the kind "none" does."""

from __future__ import annotations

import asyncio
import json
import os
import re
import subprocess
import sys
from functools import cache, cached_property
from pathlib import Path

from thinkact.toolsets.interpreter import isolated
from thinkact.toolsets.sandbox import toolchains
from thinkact.toolsets.sandbox.scratch import Scratch
from thinkact.toolsets.workspace import Workspace

_OFFLINE = re.compile(
    r"name resolution|resolve host|is unreachable|UnknownHost|EAI_AGAIN|service not known", re.I
)
_REFUSED = re.compile(r"Read-only file system|Permission denied")
_PROBE_SECONDS = 10


@cache
def _supervisor() -> list[str]:
    """Read once: thinkact may be installed in the workspace, where a command can rewrite it."""
    here = Path(__file__).parent
    sources = ((here / name).read_text("utf-8") for name in ("confine.py", "supervise.py"))
    return [*isolated("import sys; exec(sys.argv[1]); exec(sys.argv[2]); main(confine)"), *sources]


class Sandbox:
    """A clean environment and limits, with no confinement. Subclasses add that."""

    name = "none"

    def __init__(self, workspace: Workspace, network: bool) -> None:
        self._workspace = workspace
        self._network = network

    def __repr__(self) -> str:
        return f"Sandbox({self.name!r})"

    @property
    def needs_approval(self) -> bool:
        """Whether each command waits for a decision, because too little confines it."""
        return True

    @property
    def gaps(self) -> tuple[str, ...]:
        """What is not covered, as phrases to show the user, the gravest first."""
        return ("commands can read and change all your files and use the network",)

    def _works(self) -> bool:
        return True

    def _launch(self, shell: list[str], scratch: Scratch) -> list[str]:
        return supervised(shell) if sys.platform == "linux" else shell

    @cached_property
    def _readable(self) -> list[Path]:
        return toolchains.readable(self._workspace)

    async def _prepare(self, command: str, scratch: Scratch) -> tuple[list[str], dict[str, str]]:
        """The command line and the environment that run `command`."""
        shell = ["/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh", "-c", command]
        arguments = await asyncio.to_thread(self._launch, shell, scratch)
        return arguments, toolchains.environment(self._workspace, scratch, self._network)

    def _explain(self, output: str) -> str:
        """A hint for a failure that the sandbox may have caused, so the model stops retrying."""
        if self.name != "none":
            if not self._network and _OFFLINE.search(output):
                return "\n[Commands have no network.]"
            if _REFUSED.search(output):
                offline = "" if self._network else ", with no network"
                return f"\n[Commands can use only the workspace and $TMPDIR{offline}.]"
        return ""


def supervised(arguments: list[str], rules: dict[str, object] | None = None) -> list[str]:
    """The command line that runs `arguments` under the supervisor, and under Landlock `rules`."""
    return [*_supervisor(), str(os.getpid()), json.dumps(rules), *arguments]


def succeeds(arguments: list[str]) -> bool:
    try:
        done = subprocess.run(
            arguments, env={}, input=b"", capture_output=True, timeout=_PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
