"""What a run works with: its agent's settings, its thread's state and the log that it writes."""

from __future__ import annotations

import asyncio
import copy
import functools
import hashlib
import logging
import time
from collections import ChainMap
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from thinkact.core.bill import Bill, current_bill
from thinkact.core.errors import ModelError, ThinkactError, UsageError
from thinkact.core.events import AgentRecord, Paused
from thinkact.core.messages import Call, Json, Limits, Message, Reason
from thinkact.core.model import Completion, Model, Pieces, Request, Send, profile_of
from thinkact.core.moves import Blocked, used_up
from thinkact.core.observation import as_stored
from thinkact.core.protocol import Protocol, runs_code
from thinkact.core.secrets import hide_secrets
from thinkact.core.state import Job, State
from thinkact.core.thread import Thread, state_of
from thinkact.engine.callers import RunCaller
from thinkact.engine.catalog import AgentTools, Catalog, withdraw_tool
from thinkact.engine.guards import Guard
from thinkact.engine.history import Compact, History, Window
from thinkact.engine.log import Listener, Log, ThreadStore, log_failure
from thinkact.tools.context import Context
from thinkact.tools.signature import signature_of
from thinkact.tools.tool import Tool
from thinkact.tools.toolset import Toolset

Proceed = Callable[..., Awaitable[Any]]
Interceptor = Callable[[Call, Context[Any], Proceed], Awaitable[Any]]
Instructions = str | Callable[[Context[Any]], str | Awaitable[str]]
Role = Literal["attended", "unattended", "client"]

UNNAMED = "agent"
_NO_WRITES: Json = {}

logger = logging.getLogger("thinkact")


MAX_DEPTH = 8

_outer: ContextVar[tuple[list[bool], ...]] = ContextVar("thinkact_outer", default=())
"""For each enclosing run, whether it is still going: a task may outlive the run that made it."""


@dataclass(slots=True)
class ProtocolChoice:
    """The protocol in use, and under "auto" the one to move to if the server has no tools."""

    current: Protocol
    fallback: Protocol | None = None

    def give_up(self, failed: Protocol, model: Model) -> bool:
        """Move on from a protocol that the server refused. Returns whether there is another."""
        if self.fallback and failed is self.current:
            self.current, self.fallback = self.fallback, None
            logger.warning(
                "%s has no native tool calling, so the %r protocol is used. "
                "Choose it with protocol=%r to skip this warning.",
                profile_of(model).name,
                self.current.name,
                self.current.name,
            )
        return failed is not self.current


class Member(NamedTuple):
    """An agent that a conversation can be handed to."""

    settings: Settings
    path: str
    """What the names of its tools begin with, in a thread's record of its agent."""


@dataclass(frozen=True, slots=True)
class Settings:
    """An agent's arguments, checked and resolved."""

    name: str
    model: Model
    protocol: ProtocolChoice
    tools: AgentTools
    code_block: Tool | None
    """What runs a block, under a protocol in which the model writes code."""
    instructions: Instructions
    output_schema: Json | None
    read_output: Callable[[str, Context[Any]], Any] | None
    """Validates a typed answer, or raises `ValueError`."""
    history: History
    limits: Limits
    interceptors: Sequence[Interceptor]
    listeners: Sequence[Listener]
    ask_user: bool
    guards: Sequence[Guard] = ()
    timezone: str | None = None
    clock: Callable[[], float] = time.time
    team: Mapping[str, Member] = field(default_factory=dict)
    role: Role = "attended"
    """Unattended, it carries a turn on with only the tools that the turn had. A client only hands
    turns to workers, which have tools of their own."""

    def record_for(self, state: State) -> AgentRecord | None:
        """This agent, unless the thread has it on record already."""
        record = AgentRecord(self.name, None if self.role == "client" else self.tools.names)
        return None if record == state.agent else record

    def owns(self, record: AgentRecord | None) -> bool:
        """Whether this is the agent on record. Two with no name differ if they share no tool."""
        if record is None or record.name != self.name:
            return record is None
        mine, theirs = set(self.tools.names), record.tools
        return not (self.name == UNNAMED and mine and theirs and mine.isdisjoint(theirs))


@dataclass(slots=True)
class Run:
    """One agent at work on one thread. A sub-agent has a run of its own, with the same log."""

    settings: Settings
    """Of the agent that is at work, which a hand-off changes."""
    state: State
    log: Log
    deps: Any
    parent: Run | None = None
    first: Settings = field(init=False)
    """Of the agent that the run was begun with."""
    agent: str = ""
    """The name under which `settings` were taken up. "" is the first's."""
    base: str = ""
    """The path of the first agent's tools, in the thread's record of its agent."""
    catalog: Catalog = field(init=False)
    deadline: float | None = None
    """On the event loop's clock."""
    screened: dict[str, bool | str | Blocked] = field(default_factory=dict)
    """What the approval rule and the toolsets have said of each call, by the call's id."""
    suspect: set[str] = field(default_factory=set)
    """The ids of the calls that a toolset has held, or failed to check, after a stranger's text."""
    parked: set[str] = field(default_factory=set)
    """Ids of calls, at any depth, whose sub-agent has gone as far as it can."""
    running: dict[str, asyncio.Event] = field(default_factory=dict)
    """Set as each call ends, by its id, for the calls at any depth that run beside others."""
    allowed: frozenset[str] | None = None
    """The tools that the turn had, if it may not be given more."""
    performing: bool = False
    """Whether tools are running, so that a decision recorded now will be seen by the next move."""
    sent: Request | None = None
    """The latest request, as it reached the model."""
    instructions: str = ""
    """Those of that request, without the protocol's words."""
    output: tuple[Any, ...] = ()
    """The validated answer, if this run came by one."""

    def __post_init__(self) -> None:
        self.first = self.settings
        self.become(self.state.active)
        self.log.listen(self.state.id, self.first.listeners)
        deadlines = [self.parent.deadline] if self.parent and self.parent.deadline else []
        if seconds := self.settings.limits.seconds:
            deadlines.append(asyncio.get_running_loop().time() + seconds)
        self.deadline = min(deadlines, default=None)

    def become(self, agent: str) -> None:
        """Go on as that agent of the team. One that a deploy has removed leaves it to the first."""
        member = self.first.team.get(agent)
        self.agent, self.settings = agent, member.settings if member else self.first

    @property
    def path(self) -> str:
        member = self.first.team.get(self.agent)
        return self.base + member.path if member else self.base

    @property
    def top(self) -> Run:
        return self.parent.top if self.parent else self

    @property
    def timezone(self) -> str | None:
        return self.state.top.timezone or self.top.first.timezone

    def having(self, hook: str) -> list[Toolset]:
        """The toolsets with that hook: those inherited from other agents, and this one's own."""
        own = self.settings.tools.having(hook)
        if self.parent is None and self.settings is self.first:
            return own
        outer = [*(self.parent.having(hook) if self.parent else ()), *self.first.tools.having(hook)]
        found: list[Toolset] = []
        for toolset in (*(each for each in outer if each.inherited), *own):
            if toolset not in found:
                found.append(toolset)
        return found

    @property
    def answer_hooks(self) -> list[Toolset]:
        """The toolsets that see an answer, which after a hand-off may cite what another found."""
        own = self.settings.tools.having("on_answer")
        if not self.state.active:
            return own
        team = (self.first, *(member.settings for member in self.first.team.values()))
        others = {
            t.name: t for each in team for t in each.tools.having("on_answer") if t.rewrites_from
        }
        return own + [t for name, t in others.items() if all(name != mine.name for mine in own)]

    def expiring(self, pause: Paused) -> Paused:
        """The pause, with when an approval is no longer waited for, and whether it is suspect."""
        if pause.pending.kind == "approval" and pause.pending.call.id in self.suspect:
            pause = replace(pause, pending=replace(pause.pending, suspect=True))
        limits, run = self.settings.limits, self
        while run.parent:
            run = run.parent
            limits &= run.settings.limits
        if limits.approval_seconds is None or pause.pending.kind != "approval":
            return pause
        expires = round(run.first.clock() + limits.approval_seconds, 3)
        return replace(pause, pending=replace(pause.pending, expires=expires))

    @property
    def ask_user(self) -> bool:
        return self.settings.ask_user and (self.parent is None or self.parent.ask_user)

    @property
    def spent(self) -> Reason | None:
        """A budget that has run out, among those that the state does not show."""
        if self.deadline is not None and asyncio.get_running_loop().time() >= self.deadline:
            return "seconds"
        run = self
        while run.parent:
            run = run.parent
            if reason := used_up(run.state, run.settings.limits):
                return reason
        return None

    def context(self, job: Job | None = None, **more: Any) -> Context[Any]:
        """What a hook, or a call of a tool, is told.

        A retry has the first try's key, and a fork has keys of its own.
        """
        state, protocol, thread = self.state, self.settings.protocol.current, self.log.thread
        if job:
            attempt = f"{thread.id}\n{job.repeats or job.call.id}"
            more["key"] = hashlib.sha256(attempt.encode()).hexdigest()[:32]
            more["approved"] = job.approved
        if "task" not in more and (task := state.turn.task):
            more["task"], more["attached"] = task.content, task.files
        more.setdefault("timezone", self.timezone)
        return Context(
            self.deps,
            state.top.user,
            state.id,
            thread=thread,
            turn=state.top.turn.number,
            language=more.pop("language", state.language),
            transcript=state.messages,
            in_view=self._in_view,
            profile=profile_of(self.settings.model),
            protocol=protocol,
            instructions=self.instructions,
            notes=Notes({} if job else _NO_WRITES, state.notes),
            clock=self.top.first.clock,
            journal=self.log.store.journal,
            **more,
        )

    def _in_view(self) -> Sequence[Message]:
        state, history = self.state, self.settings.history
        messages: Sequence[Message] = state.messages[state.summarised :]
        if isinstance(history, Window):
            messages = history(messages)
        elif not isinstance(history, Compact):  # a user's own function may show anything
            return ()
        if getattr(self.settings.protocol.current, "places_memory", False):
            return [message for message in messages if message.kind != "memory"]
        return messages

    async def choose_tools(self) -> None:
        """Set `catalog`: the agent's tools that are allowed and enabled, as the hooks have them."""
        given, context = self.settings.tools, self.context()
        verdicts: dict[int, bool] = {}
        tools: Sequence[Tool] = [
            tool
            for tool in await given.all(self.allowed, self.path)
            if (tool.enabled is None or await self._is_enabled(tool, context, verdicts))
            and (tool.moves_to is None or self._can_move_to(tool.moves_to))
        ]
        for toolset in given.having("tools_for"):
            tools = await toolset.tools_for(tools, context)
        if self.state.has_deferred:
            tools = [*tools, withdraw_tool()]
        block = self.settings.code_block if runs_code(context.protocol) else None
        self.catalog = given.catalog_of((*tools, block) if block else tuple(tools))

    def _can_move_to(self, name: str) -> bool:
        """Whether that agent is in the team. Only a whole conversation can go to a person."""
        return name in self.first.team or name == self.first.name if name else self.parent is None

    async def _is_enabled(self, tool: Tool, context: Context[Any], known: dict[int, bool]) -> bool:
        """Ask a tool's rule. `known` keeps the answers, as many tools may share one rule."""
        assert tool.enabled
        if (rule := id(tool.enabled)) not in known:
            try:
                known[rule] = bool(await self.log.caller.consult(tool.enabled, context))
            except Exception as error:
                log_failure(logging.ERROR, f"`enabled` failed, so {tool.name!r} is left out", error)
                known[rule] = False
        return known[rule]

    def call_model(self, request: Request, bill: Bill) -> Pieces:
        """The one way to the model: through each toolset's `around_model`, the first outermost."""
        self.log.bills.append((self.state.id, bill))
        send: Send = functools.partial(self._send, bill)
        for toolset in reversed(self.having("around_model")):
            send = functools.partial(self._through, toolset, bill, send)
        return send(request)

    def _through(self, toolset: Toolset, bill: Bill, proceed: Send, request: Request) -> Pieces:
        return _closing_inner(toolset, request, self.context(bill=bill), proceed)

    async def _send(self, bill: Bill, request: Request) -> Pieces:
        self.sent, model = request, self.settings.model
        bill.start(profile_of(model))
        outer = current_bill.get()
        current_bill.set(bill)
        try:
            async with aclosing(model.stream(request)) as pieces:
                async for piece in pieces:
                    if isinstance(piece, str):
                        bill.said.append(piece)
                        yield piece
                        continue
                    if isinstance(piece, Completion):
                        _check_calls(piece)
                    yield bill.note(piece)
        except ThinkactError:
            raise
        except TimeoutError as error:  # not the turn's own, which arrives here as a cancel
            raise ModelError(f"The model timed out. {error}".strip()) from error
        except Exception as error:
            problem = hide_secrets(f"{type(error).__name__}: {error}")
            raise ModelError(f"The model failed: {problem}") from error
        finally:
            current_bill.set(outer)  # not `reset`: another task may close this stream

    async def find(self, thread_id: str, agent: str | None = None) -> Run | None:
        """A copy of this run or a sub-agent's, at any depth; `None` if the agent has no such one.

        `agent` is the one to be at work there, if not the one that has the conversation.
        """
        run = copy.copy(self)
        for call_id in thread_id[len(self.state.id) :].split("/")[1:]:
            job = run.state.jobs[call_id]
            run.become(job.agent)
            await run.choose_tools()
            tool = run.catalog.tools.get(job.call.name)
            if not isinstance(tool, NestingTool):
                return None
            run = run.inside(job, tool.settings_inside(run.settings))
        run.become(run.state.active if agent is None else agent)
        await run.choose_tools()
        return run

    def inside(self, job: Job, settings: Settings) -> Run:
        """The run of the thread that lives in one of this run's calls."""
        state = self.state.inside(job)
        base = self.path + state.path.removeprefix(self.state.path)
        return Run(
            settings,
            state,
            self.log,
            self.deps,
            self,
            base=base,
            parked=self.parked,
            running=self.running,
            allowed=self.allowed,
        )


def bystander(settings: Settings, store: ThreadStore, thread: Thread, deps: Any = None) -> Run:
    """A run that only reads its thread: it has no claim, and no listener hears of it."""
    return Run(
        replace(settings, listeners=()), state_of(thread), Log(thread, RunCaller(), store), deps
    )


def _check_calls(completion: Completion) -> None:
    """Calls that cannot be read are stored as they came, and a record holds only text there."""
    if not all(isinstance(call.arguments, str) for call in completion.calls):
        raise ModelError("Give a Completion its calls as WireCall(name, arguments_as_json, id).")


async def _closing_inner(
    toolset: Toolset, request: Request, context: Context[Any], proceed: Send
) -> Pieces:
    """Run one hook, and close the streams that it opened, so that a reply left early stops."""
    opened: list[Pieces] = []

    def send(request: Request) -> Pieces:
        opened.append(proceed(request))
        return opened[-1]

    try:
        async with aclosing(toolset.around_model(request, context, send)) as pieces:
            async for piece in pieces:
                yield piece
    finally:
        for stream in opened:
            await stream.aclose()


class Notes(ChainMap[str, Any]):
    """What one call has set, in front of the thread's notes."""

    def __setitem__(self, key: str, value: Any) -> None:
        if self.maps[0] is _NO_WRITES:
            raise UsageError("Only a tool can set `context.notes` (saved with its result).")
        super().__setitem__(key, as_stored(value))

    def __getitem__(self, key: str) -> Any:
        return copy.deepcopy(super().__getitem__(key))  # the log's own copy must not change


class Parked(BaseException):
    """Raised by a `NestingTool` whose inner thread waits. It passes interceptors' handlers."""


class NestingTool(Tool):
    """A tool whose call has a thread inside it: a sub-agent, or a block of code."""

    resumable = True
    external = False

    def __init__(self, name: str, parameters: Callable[..., None], **options: Any) -> None:
        """`parameters` lends its signature and its docstring."""
        self._signature = signature = signature_of(parameters)
        super().__init__(name, signature.description, signature.schema, None, **options)

    def check(self) -> None:
        """Pydantic made the schema, so it is sound."""

    def bind(self, arguments: Json, context: Context[Any]) -> Json:
        return self._signature.canonical(arguments, context)

    def settings_inside(self, outer: Settings) -> Settings:
        raise NotImplementedError

    async def enter(self, run: Run, job: Job, arguments: Json) -> Any:
        raise NotImplementedError


class TooDeep(UsageError):
    pass


@contextmanager
def one_deeper() -> Iterator[None]:
    """Count one more level of agents within agents, and refuse to go past the limit."""
    outer, going = _outer.get(), [True]
    alive = [run for run in outer if run[0]]
    if len(alive) >= MAX_DEPTH:
        raise TooDeep(f"Agents may be nested {MAX_DEPTH} deep at most. Do this without another.")
    _outer.set((*alive, going))
    try:
        yield
    finally:
        going[0] = False
        _outer.set(outer)
