"""The `run_command` tool."""

from __future__ import annotations

import asyncio
import copy
import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self, TypeVar

from thinkact.core.concurrency import PerProcess, in_new_thread
from thinkact.core.errors import OutcomeUnknown, ToolError, UsageError
from thinkact.core.messages import Call
from thinkact.core.thread import Thread
from thinkact.core.wording import say
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool, tool
from thinkact.toolsets.placeholders import Placeholders
from thinkact.toolsets.reading import MAX_RESULT
from thinkact.toolsets.sandbox import Sandbox, choose
from thinkact.toolsets.sandbox.base import Launch
from thinkact.toolsets.sandbox.folders import Scratch
from thinkact.toolsets.sandbox.process import MAX_OUTPUT, CommandOutput, Ending, run
from thinkact.toolsets.undo import Undoable
from thinkact.toolsets.workspace import KnownKeys, Workspace

T = TypeVar("T")

_LONGEST_COMMAND = 100_000  # bytes; Linux takes 131,072 in one argument
_NOTES_SHOWN = 4
_PATHS_SHOWN = 3
_LOCAL_STEP = re.compile(
    r"\s*(?:(?:cat|cd|chmod|cp|cut|date|df|diff|dir|du|echo|grep|head|ls|mkdir|mv|pwd|rm|rmdir|stat"
    r"|tail|touch|tr|true|uname|wc|which)(?:\s.*)?)?"
)
"""One program that cannot use the network or start another, with its arguments."""
_REACHES_FURTHER = re.compile(r"[$`(){}%!^\\]|//|/dev/(?!null\b)|<")
"""What a shell could turn into another command or a connection, whatever the program."""
_TAIL = 2000  # characters kept from the end, where errors usually are


class Shell(Undoable):
    """Run shell commands in `root`, confined by the best sandbox that works here.

    Args:
        network: Whether commands may use the network.
        trusted: Whether the output of commands that can reach the network is no stranger's text.
        timeout: Seconds after which a command is killed.
        sandbox: "bubblewrap", "landlock" or "none", to insist on one. By default
            `THINKACT_SANDBOX`, else the first that works.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] = ".",
        *,
        network: bool = False,
        trusted: bool = False,
        timeout: float = 120,
        sandbox: str | None = None,
    ) -> None:
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise UsageError(f"The shell's timeout must be above 0 seconds, not {timeout!r}.")
        self._timeout = timeout
        self._trusted = trusted
        self._wanted = sandbox or os.environ.get("THINKACT_SANDBOX")
        self._set_up(root, network)

    def _set_up(self, root: str | os.PathLike[str], network: bool) -> None:
        self._workspace = Workspace(root)
        self._network = network
        self._sandbox = PerProcess(
            partial(choose, self._wanted, self._workspace, network), Sandbox._close
        )
        self._has_run = False
        self._unasked: set[str] = set()  # keys of the calls that were found to need no approval

    def replace(
        self,
        *,
        root: str | os.PathLike[str] | None = None,
        network: bool | None = None,
        trusted: bool | None = None,
    ) -> Self:
        """A new shell with the same settings, except for those that are given."""
        new = copy.copy(self)
        new._trusted = self._trusted if trusted is None else trusted
        new._set_up(
            self.root if root is None else root, self._network if network is None else network
        )
        return new

    @property
    def sandbox(self) -> Sandbox:
        """What confines commands: its `name`, its `gaps`, and whether it `needs_approval`."""
        return self._sandbox.get()

    def tools(self) -> Sequence[Tool]:
        tools = super().tools()
        for found in tools:
            if found.name == "run_command":
                found.approval = self._reason_to_ask
                # What undo would miss has its own approval.
                found.independent = found.contained = self._is_offline
                found.untrusted = found.untrusted or (self._network and not self._trusted)
        return tools

    @property
    def _is_offline(self) -> bool:
        return self.sandbox.name != "none" and not self._network

    async def discover(self) -> Sequence[Tool]:
        """Before a run, put back git history that was lost when an agent died in mid-command."""
        await in_new_thread(self.sandbox._recover)
        return ()

    async def _reason_to_ask(self, call: Call, context: Context[Any]) -> str | bool:
        self._has_run = True
        reason = await in_new_thread(lambda: self.sandbox._reason_to_ask(self._recorder.gap))
        if not reason:
            self._unasked.add(context.key)
        return reason or False

    def screens(self, thread: Thread) -> bool:
        return thread.untrusted

    async def before_call(self, call: Call, tool: Tool, context: Context[Any]) -> str | None:
        """After a stranger's text, a command waits if it could change what undo does not cover."""
        is_own = tool.function == self.run_command and tool.contained
        if not (is_own and context.thread and context.thread.untrusted):
            return None

        def uncovered() -> list[str]:
            exposed = map(self._workspace.show, self.sandbox._beyond_undo())
            return [*self._recorder.left_out(), *exposed]

        paths = ", ".join((await in_new_thread(uncovered))[:_PATHS_SHOWN])
        return say(context.language, "strangers.beyond_undo", paths=paths) if paths else None

    def _may_download(self, command: str) -> bool:
        """With no sandbox any command could, unless it plainly runs only local programs."""
        if self._network or self._is_offline:
            return self._network
        steps = re.split(r"[;&|\r\n]", command.replace("2>&1", ""))
        return bool(_REACHES_FURTHER.search(command)) or not all(map(_LOCAL_STEP.fullmatch, steps))

    # `tools` relaxes this approval. If the method is given to an agent alone, every call waits.
    @tool(exclusive=True, approval=True)
    async def run_command(self, command: str, context: Context[Any] | None = None) -> str:
        """Run a shell command."""
        unasked = context is not None and context.key in self._unasked and not context.approved
        self._unasked.discard(context.key if context else "")
        size = len(command.encode(errors="replace"))
        if not command.strip() or "\0" in command or size > _LONGEST_COMMAND:
            raise ToolError("Give a command of plain text, under 100 kB. Put long code in a file.")
        _refuse_placeholders(command, context)
        self._mark_downloads(context)
        if forbidden := await in_new_thread(lambda: self.sandbox._forbidden()):
            raise ToolError(f"The command was not run. Tell the user: {forbidden}.")
        self._has_run = True
        if context and not self._trusted and self._may_download(command):
            context.mark_untrusted()
            context.notes[self._downloads_note] = True
        async with self._recorder.arecording(context):
            ended, output, notes = await self._run(command, context, unasked)
        headline = {
            "time": f"Killed after {self._timeout:g} s, the time limit.",
            "output": f"Killed for printing over {MAX_OUTPUT // 1_000_000} MB.",
        }.get(str(ended), f"Exit code {ended}.")
        result = f"{headline} Output:\n{output}" if output else f"{headline} No output."
        result += "".join(f"\n[{note}]" for note in notes[:_NOTES_SHOWN])
        if isinstance(ended, str):
            raise OutcomeUnknown(f"{result}\n")
        if ended != 0:
            raise ToolError(result + self.sandbox._failure_hint(output))
        return result

    async def _run(
        self, command: str, context: Context[Any] | None, unasked: bool
    ) -> tuple[Ending, str, list[str]]:
        """Run it in the sandbox. Gives how it ended, its output, and notes for the model."""
        guards = ExitStack()

        def prepare() -> tuple[Launch, CommandOutput]:
            launch = guards.enter_context(self.sandbox._running(command, unasked=unasked))
            keys = KnownKeys(self.root, [*launch.found.key_files, *launch.found.repositories])
            return launch, CommandOutput(keys, context.show if context else None)

        try:
            launch, output = await _uninterrupted(prepare)
            ended, raw = await run(
                launch.arguments, launch.environment, self.root, self._timeout, output.add
            )
            output.end()
        except (OSError, UnicodeEncodeError) as error:
            raise ToolError(f"The command could not start: {error}") from error
        finally:
            await _uninterrupted(guards.close)
        text = await in_new_thread(lambda: _fit(output.text(raw), self.sandbox._scratch))
        return ended, text, launch.notes

    async def aclose(self) -> None:
        if self._has_run:
            self.sandbox._close()


async def _uninterrupted(function: Callable[[], T]) -> T:
    """Run `function` on another thread, and wait for it to end even if we are cancelled."""
    work = asyncio.ensure_future(in_new_thread(function))
    try:
        return await asyncio.shield(work)
    finally:
        await asyncio.wait([work])


def _refuse_placeholders(command: str, context: Context[Any] | None) -> None:
    """Raise if the command holds a placeholder, such as `[hidden key]`.

    We cannot tell where a command would write it, so we cannot put the true text in its place.
    """
    with suppress(ToolError):
        if Placeholders(context).restore(command, "", (), (0, 0)) == command:
            return
    raise ToolError(
        "The command was not run: it holds something that you were only shown in place of real "
        "text, such as [hidden key], \ufffd, &lt; for < or a note of a cut. Leave that out, or "
        "use edit_file."
    )


def _fit(output: str, scratch: Scratch) -> str:
    """Cut the middle out of long output, and save it in a file that a command can print."""
    if len(output) <= MAX_RESULT:
        return output
    head = MAX_RESULT - _TAIL
    middle = output[head:-_TAIL]
    show = "type" if os.name == "nt" else "cat"
    note = f"[{len(middle)} characters cut. To see them, run: {show} {scratch.save(middle)}]"
    return f"{output[:head]}\n{note}\n{output[-_TAIL:]}"
