"""A copy of an agent that can be run in a test, and leaves the real one's data alone."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from thinkact import Agent, Call, Context, Handoff, Memory, Tool, Toolset
from thinkact.engine.arguments import tools_of
from thinkact.engine.run import Proceed
from thinkact.journal import InMemoryJournal
from thinkact.journal.entries import Entries
from thinkact.runs.tenants import agents_within, with_workspaces
from thinkact.tools.toolset import overrides
from thinkact.toolsets import SQL, Shell

_FAR_AHEAD = 1e10  # seconds since the epoch

_current: ContextVar[tuple[Call, Context[Any]]] = ContextVar("thinkact_stand_in")


class StandIns(Toolset):
    """Keeps tools from running. Each keeps its schema and its approval rule.

    Args:
        runs: Whether a tool is left as it is.
        give: Returns or raises what a call of any other tool comes to.
    """

    def __init__(
        self, runs: Callable[[Tool], bool], give: Callable[[Call, Context[Any]], object]
    ) -> None:
        self._runs = runs
        self._give = give
        self._copies: dict[Tool, Tool] = {}

    async def tools_for(self, tools: Sequence[Tool], context: Context[Any]) -> Sequence[Tool]:
        for tool in tools:
            is_own_code = not (tool.external or tool.resumable or tool.moves_to is not None)
            if is_own_code and tool not in self._copies and not self._runs(tool):
                self._copies[tool] = twin = copy.copy(tool)
                twin.function, twin.is_async = self._stand_in, True
        return [self._copies.get(tool, tool) for tool in tools]

    async def intercept(self, call: Call, context: Context[Any], proceed: Proceed) -> Any:
        """Note the call as it was written, since a function gets only its converted arguments."""
        _current.set((call, context))
        return await proceed()

    async def _stand_in(self, /, **_: object) -> object:
        return self._give(*_current.get())


@asynccontextmanager
async def isolated(
    agent: Agent[Any], workspace: Path, stand_ins: StandIns | None = None, **changes: Any
) -> AsyncIterator[Agent[Any]]:
    """A copy of the agent and of every agent inside it, each with the `changes`.

    Its journal is new, and so are the budget and the reminders that are kept there. Its memory is
    an empty one beside the workspace. No listener or `after_turn` hook of the user's hears of it.
    """
    async with AsyncExitStack() as stack:
        journal, memories = InMemoryJournal(), list[Memory]()

        def move(toolset: Any) -> Any:
            is_there = toolset.root == workspace.resolve()
            moved = toolset if is_there else toolset.replace(root=workspace)
            stack.push_async_callback(moved.aclose)
            return moved

        def empty_memory() -> Memory:
            if not memories:
                memories.append(_OwnMemory(workspace.with_name("memory.db")))
                stack.push_async_callback(memories[0].aclose)
            return memories[0]

        def copy_tool(item: object) -> object:
            if isinstance(item, Handoff) and item.agent:
                return Handoff(copy_agent(item.agent), description=item.description)
            if isinstance(item, Agent):
                return copy_agent(item)
            return empty_memory() if isinstance(item, Memory) else item

        def copy_agent(each: Agent[Any]) -> Agent[Any]:
            own: dict[str, Any] = {"interceptors": each.settings.interceptors, **changes}
            own["tools"] = list(map(copy_tool, each.tools))
            if stand_ins:
                own["tools"].append(stand_ins)
                own["interceptors"] = [stand_ins.intercept, *own["interceptors"]]
            if any(memory not in each.tools for memory in memories_of(each)):
                own["memory"] = empty_memory()
            elif not stand_ins:  # one of the user's own making cannot be copied
                own["memory"] = None
            twin = each.replace(**own, journal=journal, listeners=())
            # The copy has a list of hooks of its own. Those that stay touch only the test's things.
            hooks = twin.settings.tools.having("after_turn")
            hooks[:] = [toolset for toolset in hooks if isinstance(toolset, Memory | SQL)]
            return twin

        # As if a runner were open, or each answer that sets a reminder would say that none is.
        Entries(journal, "runner").update("test", lambda _: {"agent": agent.name}, at=_FAR_AHEAD)
        yield copy_agent(with_workspaces(agent, move))


class _OwnMemory(Memory):
    """The memory of one test."""


def memories_of(agent: Agent[Any]) -> list[Memory]:
    return [each for each in agent.settings.tools.toolsets if isinstance(each, Memory)]


def is_harmless(tool: Tool) -> bool:
    """Whether an isolated agent's tool can change nothing outside the test."""
    owner = getattr(tool.function, "__self__", None)
    return tool.read_only or (tool.contained and not _is_real_memory(owner))


def _is_real_memory(owner: object) -> bool:
    return isinstance(owner, Memory) and not isinstance(owner, _OwnMemory)


def tools_that_act(agent: Agent[Any]) -> list[str]:
    """The names of the tools that would still reach outside a test, as far as no I/O tells."""
    names = []
    for item in (item for each in agents_within(agent) for item in each.tools):
        if isinstance(item, Agent | Memory | SQL):
            continue
        names += [t.name for t in tools_of(item) if not (t.external or is_harmless(t))]
        if (
            isinstance(item, Toolset)
            and overrides(item, "discover")
            and not isinstance(item, Shell)
        ):
            names.append(f"those of {item.name}")
    return list(dict.fromkeys(names))
