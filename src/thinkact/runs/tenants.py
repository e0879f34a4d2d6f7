"""One agent for many users: each works in a folder of their own."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from thinkact.core.errors import StorageError, UsageError
from thinkact.core.events import Noted
from thinkact.core.past import at_hand
from thinkact.core.thread import Thread
from thinkact.engine import arguments
from thinkact.engine.agent import Agent
from thinkact.engine.handoff import Handoff
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool
from thinkact.tools.toolset import Toolset
from thinkact.toolsets.support import user_folder

NO_MEMORY = "(This conversation has no long-term memory.)"
MAX_KEPT = 256
"""Users whose agents are kept ready. Another's is built again, which takes milliseconds."""


class Tenants:
    """The agent as a server or a worker runs it for each user.

    Args:
        anonymous_memory: Whether runs with no user share a long-term memory, or have none.
        workspaces: Whether each user has a folder of their own, or all share the agent's.
    """

    def __init__(
        self, agent: Agent[Any], *, anonymous_memory: bool = True, workspaces: bool = True
    ) -> None:
        if not isinstance(agent, Agent):
            raise UsageError(f"The first argument is an Agent, not {agent!r:.60}.")
        self.agent = agent
        self.anonymous_memory = anonymous_memory
        self._moved = lru_cache(MAX_KEPT)(self._move)
        self._has_workspace = workspaces and any(_workspaces_within(agent))

    async def agent_for(self, user: str | None) -> Agent[Any]:
        if user is None:
            return self.agent if self.anonymous_memory else self.forgetful
        if not self._has_workspace:
            return self.agent
        return await asyncio.to_thread(self._ready, user)  # a shell tries out its sandbox

    async def agent_of(self, thread: Thread) -> Agent[Any]:
        """The agent for a thread on a worker. The thread says whether it may have a memory."""
        return self.marking if _is_marked(thread) else await self.agent_for(thread.user)

    def is_anonymous(self, thread: Thread) -> bool:
        """Whether the thread has no user, and may be anyone's and not just the owner's."""
        return thread.user is None and (not self.anonymous_memory or _is_marked(thread))

    @cached_property
    def marking(self) -> Agent[Any]:
        """`forgetful`, which says so in every turn. So a thread's latest turns tell a worker."""
        return _marking(self.forgetful)

    @cached_property
    def forgetful(self) -> Agent[Any]:
        """The agent and its sub-agents with no long-term memory."""
        from thinkact.memory import Memory

        def unless_memory(item: object) -> object:
            return None if isinstance(_owner_of(item), Memory) else item

        return _rebuilt(self.agent, unless_memory, memory=None)

    def _ready(self, user: str) -> Agent[Any]:
        agent = self._moved(user)
        if not all(toolset.root.is_dir() for toolset in _workspaces_within(agent)):
            self._moved.cache_clear()  # the user was erased, perhaps by another process
            agent = self._moved(user)
        return agent

    def _move(self, user: str) -> Agent[Any]:
        return with_workspaces(self.agent, lambda t: t.replace(root=_folder_of(user, t.root)))


class _NoMemoryMark(Toolset):
    async def before_turn(self, context: Context[Any]) -> str:
        return NO_MEMORY


def _is_marked(thread: Thread) -> bool:
    notes = (event.text for event in at_hand(thread.log) if isinstance(event, Noted))
    return thread.user is None and NO_MEMORY in notes


def _marking(agent: Agent[Any]) -> Agent[Any]:
    """The agent and those that it can hand off to, each with that mark."""
    tools = [
        Handoff(_marking(t.agent), description=t.description)
        if isinstance(t, Handoff) and t.agent
        else t
        for t in agent.tools
    ]
    return agent.replace(tools=[*tools, _NoMemoryMark()])


def with_workspaces(agent: Agent[Any], change: Callable[[Any], Toolset]) -> Agent[Any]:
    """The agent and its sub-agents, with each toolset that works in a folder changed."""
    changed: dict[int, Toolset] = {}

    def move(item: Any) -> object:
        if (toolset := _workspace_of(item)) is None:
            return item
        if id(toolset) not in changed:
            changed[id(toolset)] = change(toolset)
        return _rebound(item, changed[id(toolset)])

    return _rebuilt(agent, move)


def _rebuilt(agent: Agent[Any], change: Callable[[Any], object], **changes: Any) -> Agent[Any]:
    """The agent and its sub-agents, with each tool changed, or left out if changed to `None`."""

    def changed(item: object) -> object:
        if isinstance(item, Handoff) and item.agent:
            return Handoff(_rebuilt(item.agent, change, **changes), description=item.description)
        return _rebuilt(item, change, **changes) if isinstance(item, Agent) else change(item)

    tools = map(changed, agent.tools)
    return agent.replace(tools=[tool for tool in tools if tool is not None], **changes)


def _owner_of(item: object) -> object:
    """The toolset behind an item of `tools`, which may be just one of its methods."""
    function = item.function if isinstance(item, Tool) else item
    return getattr(function, "__self__", function)


def _workspace_of(item: object) -> Any:
    """The toolset behind the item, if it works in a folder and can be moved to another."""
    owner = _owner_of(item)
    movable = isinstance(owner, Toolset) and hasattr(owner, "root") and hasattr(owner, "replace")
    return owner if movable else None


def _workspaces_within(agent: Agent[Any]) -> Iterator[Any]:
    items = (item for each in agents_within(agent) for item in each.tools)
    return filter(None, map(_workspace_of, items))


def _rebound(item: Any, toolset: Toolset) -> object:
    """The same part of `toolset` as `item` is of its own."""
    if isinstance(item, Toolset):
        return toolset
    if not isinstance(item, Tool):
        return getattr(toolset, item.__name__)
    method = getattr(toolset, getattr(item.function, "__name__", ""))
    tool = copy.copy(item)
    tool.function = method
    if _owner_of(item.approval) is _owner_of(item):
        tool.approval = getattr(toolset, item.approval.__name__)  # type: ignore[union-attr]
    return tool


def _folder_of(user: str, root: Path) -> Path:
    folder = user_folder(root, user)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder.parent / ".gitignore").write_text("*\n")  # the workspace may be a repository
    except OSError as error:
        raise StorageError(
            f"Cannot make a user's workspace in {folder.parent}: {error.strerror}. "
            "Give the agent a workspace that the server may write in."
        ) from error
    return folder


def agents_within(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    """The agent, its sub-agents and those that it can hand off to, at any depth."""
    yield agent
    for item in agent.tools:
        if isinstance(inner := item.agent if isinstance(item, Handoff) else item, Agent):
            yield from agents_within(inner)


def tools_that_wait(agent: Agent[Any]) -> list[str]:
    """The names of the tools that may need approval or are external, as far as no I/O tells."""
    names = []
    for item in (item for each in agents_within(agent) for item in each.tools):
        if isinstance(item, Toolset) and getattr(item, "cautious", False):  # an MCP server's
            names.append(item.name)
        elif not isinstance(item, Agent):
            names += [t.name for t in arguments.tools_of(item) if t.approval or t.function is None]
    return names


def starts_programs(agent: Agent[Any]) -> bool:
    """Whether it has a shell, or an MCP server."""
    owners = (_owner_of(item) for each in agents_within(agent) for item in each.tools)
    return any(hasattr(type(owner), "sandbox") or hasattr(owner, "cautious") for owner in owners)


async def names_taken(agent: Agent[Any]) -> set[str]:
    """The names of all its tools, with those that toolsets discover and the engine may add."""
    return {name for each in agents_within(agent) for name in await each.atool_names()}
