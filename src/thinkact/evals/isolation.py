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


class ToolsSeen(Toolset):
    """Notes the tools that runs have, since a toolset may add some as a run begins."""

    def __init__(self) -> None:
        self._seen: set[Tool] = set()

    async def tools_for(self, tools: Sequence[Tool], context: Context[Any]) -> Sequence[Tool]:
        self._seen.update(tools)
        return tools

    async def with_those_of(self, agent: Agent[Any]) -> set[Tool]:
        """Those, and the tools of the agents inside this one that never ran."""
        given = [await each.settings.tools.all() for each in agents_within(agent)]
        return self._seen.union(*given)


@asynccontextmanager
async def isolated(
    agent: Agent[Any],
    workspace: Path,
    stand_ins: StandIns | None = None,
    seen: ToolsSeen | None = None,
    **changes: Any,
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
            memory = _memory_of(each)
            # One of the user's own making cannot be copied. It stays only to offer its tools.
            kept = [memory] if isinstance(memory, Memory) or (memory and stand_ins) else []
            # The stand-ins come last, so that no toolset can add a tool behind them.
            tools = [*map(copy_tool, [*each.tools, *kept]), *filter(None, [seen, stand_ins])]
            if stand_ins:
                own["interceptors"] = [stand_ins.intercept, *own["interceptors"]]
            twin = each.replace(**own, tools=tools, memory=None, journal=journal, listeners=())
            # The copy has lists of hooks of its own. Those that stay touch only the test's things.
            hooks = twin.settings.tools.having("after_turn")
            hooks[:] = [toolset for toolset in hooks if isinstance(toolset, Memory | SQL)]
            hooks = twin.settings.tools.having("before_turn")
            hooks[:] = [toolset for toolset in hooks if toolset is not memory]
            return twin

        # As if a runner were open, or each answer that sets a reminder would say that none is.
        Entries(journal, "runner").update("test", lambda _: {"agent": agent.name}, at=_FAR_AHEAD)
        yield copy_agent(with_workspaces(agent, move))


class _OwnMemory(Memory):
    """The memory of one test."""


def _memory_of(agent: Agent[Any]) -> Toolset | None:
    """The toolset that was given as `memory`. It comes just after those among the tools."""
    toolsets = agent.settings.tools.toolsets
    if len(toolsets) == len(agent.replace(memory=None).settings.tools.toolsets):
        return None
    return toolsets[sum(isinstance(item, Toolset) for item in agent.tools)]


def memories_of(agent: Agent[Any]) -> list[Memory]:
    return [each for each in agent.settings.tools.toolsets if isinstance(each, Memory)]


def is_harmless(tool: Tool) -> bool:
    """Whether an isolated agent's tool can change nothing outside the test."""
    owner = getattr(tool.function, "__self__", None)
    return tool.read_only or (tool.contained and not _is_real_memory(owner))


def _is_real_memory(owner: object) -> bool:
    return isinstance(owner, Memory) and not isinstance(owner, _OwnMemory)


def warning_of_tools(agent: Agent[Any]) -> str:
    """Name the tools that would reach outside a test, as far as no I/O tells. Empty if none."""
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
    listed = ", ".join(dict.fromkeys(names))
    advice = "To stand in for one, give a case `results`."
    return listed and f"These tools really run, and may act: {listed}. {advice}"
