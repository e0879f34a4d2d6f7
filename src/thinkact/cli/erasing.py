"""Finds all that `threads erase` is to remove, and removes it."""

from __future__ import annotations

import logging
import os
from collections.abc import AsyncGenerator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from thinkact import Price, StorageError, ThreadInfo, UsageError
from thinkact.cli import saved_options
from thinkact.cli.building import build_agent
from thinkact.cli.options import Options, served_journal
from thinkact.cli.text import inform
from thinkact.core.model import Profile, Request
from thinkact.engine.arguments import open_store
from thinkact.engine.threads import Threads
from thinkact.memory import Memory
from thinkact.runs.tenants import agents_within
from thinkact.toolsets.support import user_folder
from thinkact.toolsets.undo import Undoable

logger = logging.getLogger("thinkact")


class _NoModel:
    """Takes the place of an agent's model, so that erasing needs no key."""

    profile = Profile(price=Price(input=0, output=0))

    def stream(self, request: Request) -> AsyncGenerator[Any, None]:
        raise UsageError("No model is asked while a user is erased.")


class Erasure(ExitStack):
    """All that is kept of a user by the agent that the options describe."""

    def __init__(self, options: Options, user: str) -> None:
        super().__init__()
        self._options, self._user = saved_options.anchored(options), user

    def __enter__(self) -> Self:
        options, user = self._options, self._user
        self._agent = self.enter_context(build_agent(options, model=_NoModel()))
        self._journals = [self._agent.threads]
        if not options.journal and (served := served_journal(options)).exists():
            self._journals.append(Threads(open_store(served)))
        self.infos: list[ThreadInfo] = []
        saved = []
        for threads in self._journals:
            for info in threads.list(user=user):
                self.infos.append(info)
                with suppress(StorageError):  # a damaged one can be removed too
                    if (thread := threads.get(info.id)) and (
                        record := saved_options.recall(thread)
                    ):
                        saved.append(record["options"])
        self._memories = {each["memory"] for each in saved if "memory" in each} - {options.memory}
        if saved_options.WITHHELD in self._memories and not options.memory:
            raise UsageError("Their threads used a memory whose URL was not saved. Give --memory.")
        self._memories = {each for each in self._memories if "://" in each or os.path.exists(each)}
        agents = {each.get("agent") for each in saved} - {None} if options.agent is None else set()
        agents |= {info.agent for info in self.infos} - {None, self._agent.name}
        for name in sorted(map(str, agents)):
            logger.warning("For the memory and workspace of %s, erase again with --agent.", name)
        return self

    def describe(self) -> None:
        """Say what goes besides the threads."""
        agents = list(agents_within(self._agent))
        toolsets = [toolset for each in agents for toolset in each.settings.tools.toolsets]
        memories = len(self._memories) + sum(isinstance(each, Memory) for each in toolsets)
        inform(
            f"With the threads go their files and reminders{', and the memory' * bool(memories)}."
        )
        folders = {user_folder(t.root, self._user) for t in toolsets if isinstance(t, Undoable)}
        for folder in sorted(filter(Path.exists, folders)):
            inform(f"So does {folder}, with its copies for undo.")

    def carry_out(self) -> int:
        """Erase the user, and return how many threads there were."""
        user = self._user
        for place in self._memories:  # first, as only the saved options say where these are
            Memory(place).erase(user)
        return sum(each.erase(user) for each in self._journals[1:]) + self._agent.erase(user)
