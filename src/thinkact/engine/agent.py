"""The agent."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import os
import time
from collections.abc import (
    AsyncGenerator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from copy import copy as shallow_copy
from typing import Any, Generic, Self, cast

from typing_extensions import TypeForm

from thinkact import protocols
from thinkact.core.clock import check_zone
from thinkact.core.errors import UsageError
from thinkact.core.events import Decision, Event
from thinkact.core.journal import Journal
from thinkact.core.messages import Json, Limits
from thinkact.core.model import Model, Request, profile_of
from thinkact.core.money import Budget
from thinkact.core.protocol import Protocol
from thinkact.core.thread import Output, Result, Thread, check_name, state_of
from thinkact.engine import arguments
from thinkact.engine.admission import Content, RunRequest
from thinkact.engine.arguments import F, OutputType, as_function
from thinkact.engine.callers import RunCaller, Start, run_blocking, stream_async, stream_blocking
from thinkact.engine.catalog import BUILT_IN_NAMES, AgentTools
from thinkact.engine.execution import accept, edit_as_run, execute, result_of
from thinkact.engine.guards import Guard
from thinkact.engine.handoff import Handoff, team_of
from thinkact.engine.history import Compact, History
from thinkact.engine.log import Listener
from thinkact.engine.prompt import prompt_before
from thinkact.engine.run import UNNAMED, Instructions, Interceptor, Role, Settings, bystander
from thinkact.engine.subagent import SubAgent
from thinkact.engine.threads import ThreadInfo, Threads
from thinkact.extensions.big_results import BigResults
from thinkact.extensions.strangers import Strangers
from thinkact.extensions.tool_search import ToolSearch
from thinkact.models import connecting
from thinkact.tools.tool import Tool
from thinkact.tools.toolset import Toolset

_TEXT: Any = str


class Agent(Generic[Output]):
    """A model, its tools and its rules. It holds no state of a run, so it serves many at once.

    Args:
        model: "provider:name", a `Model`, or a list of them to fall back through.
            By default `THINKACT_MODEL`, else the embedded model.
        tools: Functions, `Tool`s, objects with `@tool` methods, toolsets and other agents.
        instructions: Your part of the system prompt, or a function of the `Context` giving it.
        protocol: "native", "react", "xml", "json", "bracket", "code", "small", "auto" or an object.
        output: The answer's type: any that pydantic validates.
        journal: Where threads are kept: a SQLite path, a `postgresql://` or `redis://` URL, or a
            `Journal`. Without one, named threads stay in this process, and unnamed ones only in
            their `Result`.
        history: What the model sees of a long thread: `Compact()`, `Window(n)`, or a function
            from the messages to those to show.
        memory: A `Memory`, for recall across threads.
        limits: What one turn may spend.
        interceptors: `async def f(call, context, proceed)` round each call, first outermost.
        listeners: Functions, sync or async, that receive every event.
        ask_user: Whether the model may put a question to the user.
        name: What its threads know it by. Also for traces, and a sub-agent's name as a tool.
        description: What other agents are told about this one. By default, the first line of
            its instructions.
        budget: What each user may spend, over all threads and processes.
        guards: Checks on messages, results and answers, in order.
        timezone: The IANA zone in which the model is told the time. By default, the machine's.
        clock: Gives that time, in seconds since the epoch. Tests can fix it.
        check_values: Whether calls on invented values are refused, and answers with a slip are
            asked for again. By default, only for a small model.
    """

    def __init__(
        self,
        model: str | Model | Sequence[str | Model] | None = None,
        *,
        tools: Iterable[object] = (),
        instructions: Instructions = "",
        protocol: str | Protocol = "auto",
        output: TypeForm[Output] = _TEXT,
        journal: str | os.PathLike[str] | Journal | None = None,
        history: History | None = None,
        memory: Toolset | None = None,
        limits: Limits | None = None,
        interceptors: Iterable[Interceptor] = (),
        listeners: Iterable[Listener] = (),
        ask_user: bool = True,
        name: str = UNNAMED,
        description: str = "",
        budget: Budget | None = None,
        guards: Iterable[Guard] = (),
        timezone: str | None = None,
        clock: Callable[[], float] = time.time,
        check_values: bool | None = None,
    ) -> None:
        check_zone(timezone)
        guards = arguments.listed(guards, "guards")
        if not all(isinstance(guard, Guard) for guard in guards):
            raise UsageError("`guards` takes Guards, as in guards=[Guard(input=f)].")
        check_name(name, "name for an agent")
        if not (isinstance(instructions, str) or callable(instructions)):
            raise UsageError("`instructions` is a string, or a function of the Context.")
        if not isinstance(limits, Limits | None):
            raise UsageError(f"`limits` takes Limits(steps=...), not {limits!r}.")
        if not isinstance(budget, Budget | None):
            raise UsageError(f'`budget` takes Budget(cost=..., per="day"), not {budget!r}.')
        if not (isinstance(history, Compact | None) or callable(history)):
            raise UsageError(f"`history` is Compact(), Window(n) or a function, not {history!r}.")
        if not isinstance(memory, Toolset | None):
            raise UsageError(f"`memory` takes Memory(path), not {memory!r}.")
        resolved = connecting.resolve(model)
        first_line = (
            instructions.strip().partition("\n")[0] if isinstance(instructions, str) else ""
        )
        self._description = description or first_line or f"Give a task to the agent {name}."
        self._tools = arguments.listed(tools, "tools")
        self._parts = [*self._tools, memory] if memory else self._tools
        self._store = arguments.open_store(journal)
        self._threads = Threads(self._store)
        choice = arguments.choose_protocol(protocol, resolved)
        typed = None if output is str else OutputType(output)
        tools_given = [tool for item in self._parts for tool in _tools_of(item)]
        toolsets = [item for item in self._parts if isinstance(item, Toolset)]
        if profile_of(resolved).small if check_values is None else check_values:
            # Imported here, so that other agents start without them.
            from thinkact.extensions.answers import AnswerCheck
            from thinkact.extensions.values import ValueCheck

            toolsets += [ValueCheck(), AnswerCheck()]
        if budget or self._store.user_configured:
            from thinkact.extensions.budget import Meter

            toolsets.append(Meter(budget))
        self._settings = Settings(
            name=name,
            model=resolved,
            protocol=choice,
            tools=AgentTools(tools_given, [*toolsets, Strangers(), ToolSearch(), BigResults()]),
            code_block=arguments.code_block(choice.current),
            instructions=instructions,
            output_schema=typed.schema if typed else None,
            read_output=typed.read if typed else None,
            history=Compact() if history is None else history,
            limits=limits or Limits(),
            interceptors=arguments.callables(interceptors, "interceptors"),
            listeners=arguments.callables(listeners, "listeners"),
            ask_user=ask_user,
            guards=guards,
            timezone=timezone,
            clock=clock,
        )
        if team := team_of(self._settings):
            self._settings = dataclasses.replace(self._settings, team=team)
        members = [self._settings, *(member.settings for member in team.values())]
        if budget or any(member.limits.cost for member in members):
            limit = "A budget" if budget else "A cost limit"
            connecting.check_prices((each.model for each in _within(self._settings)), limit)
        self._arguments: dict[str, Any] = {
            "model": resolved,
            "tools": self._tools,
            "instructions": instructions,
            "protocol": protocol,
            "output": output,
            "journal": self._store,
            "history": history,
            "memory": memory,
            "limits": limits,
            "interceptors": self._settings.interceptors,
            "listeners": self._settings.listeners,
            "ask_user": ask_user,
            "name": name,
            "description": description,
            "budget": budget,
            "guards": guards,
            "timezone": timezone,
            "clock": clock,
            "check_values": check_values,
        }

    def __repr__(self) -> str:
        return f"<Agent {self.name!r}>"

    # Read-only, since a run would not see an assignment: `replace` makes the change.

    @property
    def name(self) -> str:
        return self._settings.name

    @property
    def description(self) -> str:
        return self._description

    @property
    def model(self) -> Model:
        return self._settings.model

    @property
    def tools(self) -> Sequence[Any]:
        """Its tools, as they were given."""
        return self._tools

    @property
    def instructions(self) -> Instructions:
        return self._settings.instructions

    @property
    def limits(self) -> Limits:
        return self._settings.limits

    @property
    def budget(self) -> Budget | None:
        return cast("Budget | None", self._arguments["budget"])

    @property
    def threads(self) -> Threads:
        return self._threads

    @property
    def journal(self) -> Journal | None:
        """The journal that it was given, opened."""
        return self._store.journal if self._store.user_configured else None

    @property
    def settings(self) -> Settings:
        """Its arguments as they were resolved, to read."""
        return self._settings

    def replace(self, **changes: Any) -> Agent[Any]:
        """A changed copy, which shares this one's connections and threads."""
        copy: Agent[Any] = Agent(**self._arguments | changes)
        if not changes.keys() & {"model", "protocol"}:
            copy._settings.protocol.current = self._settings.protocol.current
            copy._settings.protocol.fallback = self._settings.protocol.fallback
        copy._settings = dataclasses.replace(copy._settings, role=self._settings.role)
        return copy

    def unattended(self) -> Agent[Output]:
        """A copy for servers and workers, which carry threads on that nobody has chosen for them.

        It refuses another agent's turn, and gives a turn of its own no more tools than that had.
        """
        return self.in_role("unattended")

    def in_role(self, role: Role) -> Agent[Output]:
        """A copy that plays another part: see `Settings.role`."""
        twin = shallow_copy(self)
        twin._settings = dataclasses.replace(self._settings, role=role)
        return twin

    def owns(self, thread: Thread | ThreadInfo) -> bool:
        """Whether the thread's latest turn is this agent's, or is not known to be another's."""
        if isinstance(thread, Thread):
            return self._settings.owns(state_of(thread).agent)
        return thread.agent in (None, self.name)

    def function(self, stub: F) -> F:
        """Decorate a function that has only a docstring and type hints: calling it runs this agent.

        The docstring and the arguments are the task, and the return type is the output.
        """
        return as_function(self, stub)

    def run(
        self,
        message: Content | None = None,
        *,
        thread: str | Thread | None = None,
        decisions: Mapping[str, Decision] | None = None,
        user: str | None = None,
        deps: Any = None,
        request_id: str | None = None,
        timezone: str | None = None,
    ) -> Result[Output]:
        """Run until the model answers, the run has to wait, or it reaches a limit.

        Args:
            message: Starts a turn, or answers a pending question. Without one the thread
                carries on from where it stopped. Or a list of strings, `Image`s and `File`s.
            thread: A name or a `Thread`. By default, a new one.
            decisions: What to do about pending calls, by their ids.
            user: Whose thread this is. It is fixed when the thread is made.
            deps: Anything, for tools to find in their `Context`. It is never stored.
            request_id: A message sent again with the same one starts no second turn.
            timezone: The user's IANA zone, sent with a message. The thread keeps it.
        """
        request = RunRequest(message, thread, decisions, user, deps, request_id, timezone)
        return cast("Result[Output]", run_blocking(self._start(request)))

    async def arun(
        self,
        message: Content | None = None,
        *,
        thread: str | Thread | None = None,
        decisions: Mapping[str, Decision] | None = None,
        user: str | None = None,
        deps: Any = None,
        request_id: str | None = None,
        timezone: str | None = None,
    ) -> Result[Output]:
        """`run`, for async code."""
        request = RunRequest(message, thread, decisions, user, deps, request_id, timezone)
        return await execute(self._settings, self._store, request, RunCaller())

    def stream(
        self,
        message: Content | None = None,
        *,
        thread: str | Thread | None = None,
        decisions: Mapping[str, Decision] | None = None,
        user: str | None = None,
        deps: Any = None,
        request_id: str | None = None,
        timezone: str | None = None,
    ) -> Generator[Event, None, None]:
        """`run`, event by event. The last has the `result`. Closing the stream cancels the run."""
        request = RunRequest(message, thread, decisions, user, deps, request_id, timezone)
        return stream_blocking(self._start(request))

    def astream(
        self,
        message: Content | None = None,
        *,
        thread: str | Thread | None = None,
        decisions: Mapping[str, Decision] | None = None,
        user: str | None = None,
        deps: Any = None,
        request_id: str | None = None,
        timezone: str | None = None,
    ) -> AsyncGenerator[Event, None]:
        """`stream`, for async code."""
        request = RunRequest(message, thread, decisions, user, deps, request_id, timezone)
        return stream_async(self._start(request))

    async def aaccept(
        self,
        message: Content | None = None,
        *,
        thread: str | Thread | None = None,
        decisions: Mapping[str, Decision] | None = None,
        user: str | None = None,
        deps: Any = None,
        request_id: str | None = None,
        timezone: str | None = None,
    ) -> Thread:
        """Record a message or decisions and run nothing: `arun(thread=...)` does that, anywhere."""
        request = RunRequest(message, thread, decisions, user, deps, request_id, timezone)
        return await accept(self._settings, self._store, request)

    async def aprompt(self, thread: Thread, position: int, *, deps: Any = None) -> Request:
        """What the model was sent for the reply or failure at that position in `thread.events`."""
        return await prompt_before(
            self._settings, self._store, thread, position, deps, protocols.resolve
        )

    async def atool_names(self) -> frozenset[str]:
        """The name of every tool that the model can call, discovered ones and the engine's too."""
        return BUILT_IN_NAMES | {tool.name for tool in await self._settings.tools.all()}

    async def aedited(self, thread: Thread, pending_id: str, arguments: Json) -> Json:
        """An edit of a waiting call as it would run, for a rule that judges such edits."""
        return await edit_as_run(
            bystander(self._settings, self._store, thread), pending_id, arguments
        )

    async def aresult(self, thread: Thread) -> Result[Output]:
        """What a thread's latest turn came to, wherever it ran. Its failure is raised."""
        return await result_of(bystander(self._settings, self._store, thread))

    async def aerase(self, user: str) -> int:
        """Remove a user's threads, files and memory. Returns how many threads they had."""
        count = await self._store.call(lambda: self._threads.erase(user))
        for settings in _within(self._settings):
            # A toolset may have been given only as some of its methods.
            owners = (getattr(tool.function, "__self__", None) for tool in settings.tools.given)
            parts = {id(each): each for each in (*settings.tools.toolsets, *owners)}
            for toolset in parts.values():
                if isinstance(toolset, Toolset):
                    await toolset.on_erase(user)
        return count

    def erase(self, user: str) -> int:
        """`aerase`, for sync code."""
        return cast(int, run_blocking(lambda _: self.aerase(user)))

    def _start(self, request: RunRequest) -> Start:
        return functools.partial(execute, self._settings, self._store, request)

    async def aclose(self) -> None:
        """End connections and child processes. A later run opens them again."""
        items = (item.agent if isinstance(item, Handoff) else item for item in self._parts)
        parts = [self.model, *(item for item in items if isinstance(item, Agent | Toolset))]
        closing = [part.aclose() for part in parts if hasattr(part, "aclose")]
        await asyncio.gather(*closing, self._store.call(self._store.close))

    def close(self) -> None:
        """`aclose`, for sync code."""
        run_blocking(lambda _: self.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _within(first: Settings) -> Iterator[Settings]:
    """The settings of every agent that can take part in this one's turns."""
    for settings in (first, *(member.settings for member in first.team.values())):
        yield settings
        for tool in settings.tools.given:
            if isinstance(tool, SubAgent):
                yield from _within(tool.settings_inside(settings))


def _tools_of(item: object) -> Sequence[Tool]:
    if isinstance(item, Agent):
        return [SubAgent(item.name, item.description, item._settings)]
    return arguments.tools_of(item)
