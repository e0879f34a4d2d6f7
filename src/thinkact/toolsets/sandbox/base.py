"""The base of the sandboxes. Used alone it confines nothing, and is the kind named "none"."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from thinkact.core.concurrency import isolated_python
from thinkact.core.errors import ToolError
from thinkact.storage.sqlite import live_files
from thinkact.toolsets.sandbox import folders, toolchains
from thinkact.toolsets.sandbox.folders import Scratch
from thinkact.toolsets.sandbox.git_history import FAILURES, GitHistory
from thinkact.toolsets.sandbox.mirrors import Mirrors
from thinkact.toolsets.sandbox.survey import Findings, Survey
from thinkact.toolsets.support import (
    USERS_FOLDER,
    shell_folder,
    tokens_folder,
    undo_folder,
)
from thinkact.toolsets.workspace import Workspace

_OFFLINE = re.compile(
    r"name resolution|resolve host|is unreachable|UnknownHost|EAI_AGAIN|service not known", re.I
)
_REFUSED = re.compile(r"Read-only file system|Permission denied")
_PROBE_SECONDS = 10
_GIT_SECONDS = 120


@cache
def _supervisor() -> list[str]:
    """The command line of supervise.py.

    Its source is read once, as thinkact may be installed where a command can rewrite it.
    """
    here = Path(__file__).parent
    sources = ((here / name).read_text("utf-8") for name in ("confine.py", "supervise.py"))
    start = "import sys; exec(sys.argv[1]); exec(sys.argv[2]); main(confine)"
    return isolated_python("-c", start, *sources)


@dataclass
class SandboxView:
    """What one process in the sandbox may see and change."""

    found: Findings
    writable: list[Path]
    """The folders that it may write in, besides $TMPDIR. The workspace may be one or not."""
    substitutes: dict[Path, Path | None] = field(default_factory=dict)
    """For some files that would be hidden, a file to show in their place, or None to show them."""


@dataclass
class Launch:
    """How to start a command."""

    arguments: list[str]
    environment: dict[str, str]
    found: Findings
    notes: list[str] = field(default_factory=list)
    """What to tell the model. These are filled in when the command is over."""


class Sandbox:
    """A clean environment and limits, with no confinement. Subclasses add that.

    Users see `name`, `needs_approval` and `gaps`; the private methods are for `Shell`. Apart from
    `name`, all may wait for the disk and for other processes.
    """

    name = "none"

    def __init__(self, workspace: Workspace, network: bool) -> None:
        self._workspace = workspace
        self._network = network
        self._private = [
            undo_folder(),
            shell_folder(),
            tokens_folder(),
            workspace.root / USERS_FOLDER,
        ]
        self._survey = Survey(workspace, self._private)
        self._history = GitHistory(workspace, self._survey.take, self._run_script)
        self._made_scratch: Scratch | None = None
        self._scratch_lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Sandbox({self.name!r})"

    @property
    def needs_approval(self) -> bool:
        """Whether a command would wait for a decision, as the workspace is now."""
        return not self._forbidden() and bool(self._exposure())

    @property
    def gaps(self) -> tuple[str, ...]:
        """What is not covered now, as phrases to show the user, the gravest first."""
        grave = self._forbidden() or self._exposure()
        lesser = self._lesser_gaps()
        if self.name != "none":
            lesser["commands can reach this machine's own services"] = self._network
            lesser["memory, disk and process count are not limited"] = True
        return (*filter(None, [grave]), *(gap for gap, applies in lesser.items() if applies))

    def _forbidden(self) -> str | None:
        """Why no command may run now, even with approval, and how the user can mend that."""
        return None

    def _exposure(self) -> str | None:
        return self._always_exposed or self._exposed(self._survey.take())

    @property
    def _always_exposed(self) -> str | None:
        """Why every command needs approval, whatever is in the workspace."""
        return (
            "with no sandbox, commands can use the network, and read and change all your files, "
            "the agent's journal and memory included"
        )

    def _exposed(self, found: Findings) -> str | None:
        """What a command could reach in the workspace now, and must not without approval."""
        if found.history_links:
            link = self._workspace.show(found.history_links[0])
            return f"git's history could not be put back, as {link} is a symbolic link"
        return found.incomplete and f"key files may go unnoticed, as {found.incomplete}"

    def _lesser_gaps(self) -> dict[str, bool]:
        """Gaps that do not call for approval, each with whether it applies here."""
        return {}

    def _works(self) -> bool:
        return True

    def _confined(self, shell: list[str], view: SandboxView) -> list[str]:
        """The command line that runs `shell` in this sandbox."""
        return supervised(shell) if sys.platform == "linux" else shell

    @contextmanager
    def _hiding(self, view: SandboxView) -> Iterator[list[Path]]:
        """Get ready to hide files from a command. Gives those that git should pass over."""
        yield []

    @property
    def _read_only(self) -> list[Path]:
        """What commands cannot change in the workspace."""
        return []

    def _reason_to_ask(self, undo_gap: Callable[[], str | None]) -> str | None:
        """Why the next command needs approval. This makes the first copy of git's history.

        There is none for a command that will be refused: nobody should approve it in vain.
        """
        if self._forbidden():
            return None
        if self._always_exposed:
            return _sentence(self._always_exposed)
        try:
            self._history.recover()
            found = self._survey.take()
            if exposed := self._exposed(found):
                return _sentence(exposed)
            self._history.copy(found, self._read_only, record=False)
        except FAILURES as error:
            return _uncopied(error)
        return undo_gap()

    def _beyond_undo(self) -> list[Path]:
        """What a command can change and undo does not cover, though it later runs unconfined."""
        root, found = self._workspace.root, self._survey.take()
        gits = (each for each in found.repositories if ".git" in each.relative_to(root).parts)
        paths = [git / name for git in gits for name in ("hooks", "config")]
        paths += self._workspace.own_python
        return [path for path in paths if path not in self._read_only]

    def _recover(self) -> None:
        """Put back git history that was lost when an agent died in mid-command.

        Not with no sandbox: a command may have written settings that make git start a program.
        """
        if self.name != "none":
            with suppress(*FAILURES):  # `_reason_to_ask` reports it, before the next command
                self._history.recover()

    @contextmanager
    def _running(self, command: str, *, unasked: bool) -> Iterator[Launch]:
        """Guard the workspace while the block runs `command`.

        If `unasked`, nobody has approved it, and it is refused should a reason to ask have come up.
        """
        self._recover()
        found, python = self._survey.take(), self._python()
        if unasked and (exposed := self._always_exposed or self._exposed(found)):
            raise _refusal(_sentence(exposed))
        view = SandboxView(found, [self._workspace.root, python])
        with self._hiding(view) as ignored:
            shell = ["/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh", "-c", command]
            environment = self._environment(python, ignored)
            launch = Launch(self._confined(shell, view), environment, found)
            before = None
            try:
                if self.name != "none":
                    before = self._history.copy(found, self._read_only, record=True)
            except FAILURES as error:
                if unasked:
                    raise _refusal(_uncopied(error)) from error
            try:
                yield launch
            finally:
                try:
                    launch.notes += self._history.check(before) if before else []
                except FAILURES as error:
                    launch.notes.append(f"Git's history may be damaged. Tell the user: {error}")

    def _run_script(self, script: str, arguments: list[str], text: str, write: bool) -> str | None:
        """Run a script of our own in the sandbox, with `text` as input. None if it fails."""
        view = SandboxView(self._survey.latest, [self._workspace.root] if write else [])
        folders = toolchains.search_path(self._workspace)
        try:
            done = subprocess.run(
                self._confined(["/bin/sh", "-c", script, "sh", *arguments], view),
                input=os.fsencode(text),
                capture_output=True,
                cwd=self._workspace.root,
                env={"PATH": os.pathsep.join(map(str, folders))},
                timeout=_GIT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"git took over {_GIT_SECONDS} s") from None
        return None if done.returncode else os.fsdecode(done.stdout)

    def _python(self) -> Path:
        """The virtual environment that commands use."""
        try:
            return toolchains.python_in(folders.workspace_data(self._workspace.root))
        except OSError:  # the user has no data folder, as in many containers
            return toolchains.python_in(self._scratch.folder)

    def _environment(self, python: Path, ignored: list[Path]) -> dict[str, str]:
        # Git would fail on a hidden file, and packing by itself would look like a loss of objects.
        git = {"gc.auto": "0", "maintenance.auto": "false"} if self.name != "none" else {}
        if ignored:
            names = {re.sub(r"[\\*?\[!# ]", r"\\\g<0>", path.name) for path in ignored}
            patterns = os.fsencode("\n".join(sorted(names)))
            git["core.excludesFile"] = str(self._scratch.file_with(patterns))
        return {
            **toolchains.environment(self._workspace, self._scratch.temp, python, self._network),
            **self._mirrors.environment,
            **{f"GIT_CONFIG_KEY_{n}": name for n, name in enumerate(git)},
            **{f"GIT_CONFIG_VALUE_{n}": value for n, value in enumerate(git.values())},
            "GIT_CONFIG_COUNT": str(len(git)),
        }

    @cached_property
    def _mirrors(self) -> Mirrors:
        return Mirrors(self._workspace)

    @cached_property
    def _readable(self) -> list[Path]:
        private = [*self._private, *live_files()]
        return toolchains.readable(self._workspace, self._mirrors.paths, private)

    @property
    def _private_inside(self) -> list[Path]:
        """Our stores and other users' workspaces, where they lie in this workspace."""
        *stores, users = self._private
        inside = [path for path in stores if path.is_relative_to(self._workspace.root)]
        return inside + [users] * users.exists()

    @property
    def _scratch(self) -> Scratch:
        with self._scratch_lock:
            self._made_scratch = self._made_scratch or Scratch(self._mirrors.files)
            return self._made_scratch

    def _close(self) -> None:
        made, self._made_scratch = self._made_scratch, None
        if made:
            made.remove()

    def _failure_hint(self, output: str) -> str:
        """A hint for a failure that the sandbox may have caused, so the model stops retrying."""
        if self.name != "none":
            if not self._network and _OFFLINE.search(output):
                return "\n[Commands have no network.]"
            if _REFUSED.search(output):
                offline = "" if self._network else ", with no network"
                return f"\n[Commands can use only the workspace and $TMPDIR{offline}.]"
        return ""


def _sentence(phrase: str) -> str:
    return f"{phrase[0].upper()}{phrase[1:]}."


def _uncopied(error: Exception) -> str:
    return f"Git's history could not be put back, as it cannot be copied: {error}."


def _refusal(reason: str) -> ToolError:
    return ToolError(f"The command was not run. {reason} Call again to ask for approval.")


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
