"""A case, which is a line of a cases file: what it may hold, and how it is run."""

# ruff: noqa: RUF012 (pydantic copies the defaults)

from __future__ import annotations

import base64
import logging
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self, cast
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    StrictBool,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from thinkact import (
    Agent,
    Approve,
    Call,
    Decision,
    Deny,
    File,
    Image,
    OutcomeUnknown,
    Pending,
    Provide,
    Result,
    Tool,
    ToolError,
    UsageError,
)
from thinkact.core.clock import check_zone
from thinkact.core.protocol import ASK_USER, RUN_PYTHON
from thinkact.core.thread import check_name
from thinkact.engine.admission import RunRequest
from thinkact.engine.attachments import MAX_FILES, picture_of
from thinkact.engine.callers import RunCaller, run_blocking
from thinkact.engine.catalog import BUILT_IN_NAMES
from thinkact.engine.execution import execute
from thinkact.evals.checks import (
    CasePart,
    CaseRun,
    Expect,
    Match,
    NonEmpty,
    OneOrMore,
    RelativePath,
    all_accept,
    asked,
    brief,
    calls_in,
    folder_of,
    nearest,
    python_miss,
)
from thinkact.evals.isolation import StandIns, ToolsSeen, is_harmless, isolated, memories_of
from thinkact.evals.judging import require_judge, verdict_on
from thinkact.evals.trial import NoVerdict, Trial, make_deps
from thinkact.runs.tenants import agents_within, names_taken
from thinkact.toolsets import SQL, Files, Shell

FORMAT = 2
FILE_TOOLS = ("read_file", "write_file", "write_files", "edit_file", "list_files", "search_files")
SHELL_TOOL = "run_command"
SQL_TOOLS = ("list_tables", "describe_table", "run_query")
_HELD = (
    "{} may act, and so did not run. Give the case `results` to stand in for a tool, or name it in "
    "`real`. One that changes nothing runs if it has @tool(read_only=True)."
)

logger = logging.getLogger("thinkact")


class CannedRow(CasePart):
    """What a canned tool gives when its arguments match `when`."""

    when: dict[str, Match] = {}
    result: Any = None
    error: NonEmpty | None = None
    unknown: NonEmpty | None = None
    """Why the call may or may not have taken effect."""
    times: PositiveInt | None = None

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if sum(["result" in self.model_fields_set, bool(self.error), bool(self.unknown)]) != 1:
            raise ValueError("give either a result or an error, or `unknown` with its cause")
        return self


def _look_up_in(rows: Sequence[CannedRow]) -> Callable[[Mapping[str, object]], object]:
    """A function from a call's arguments to its result, with none of the rows used up yet."""
    used: Counter[int] = Counter()

    def look_up(arguments: Mapping[str, object]) -> object:
        for index, row in enumerate(rows):
            if used[index] != row.times and all_accept(row.when, arguments):
                used[index] += 1
                if row.error:
                    raise ToolError(row.error)
                if row.unknown:
                    raise OutcomeUnknown(row.unknown)
                return row.result
        raise ToolError("Nothing was found.")

    return look_up


class CannedTool(CasePart):
    """A tool that a case describes in full, with its results."""

    name: NonEmpty
    description: str
    parameters: dict[str, Any] = {}
    results: OneOrMore[CannedRow]
    acts: bool | None = None
    """True: a call that the case does not expect fails it. False: the tool is read-only."""

    @model_validator(mode="after")
    def _is_a_tool(self) -> Self:
        tool = self.tool()
        tool.check()
        for name in {name for row in self.results for name in row.when}:
            if name not in tool.parameters["properties"]:
                raise ValueError(f"`when` names {name!r}, which is not in parameters.properties")
        return self

    def tool(self) -> Tool:
        """Make the tool afresh, with none of its rows used up."""
        result_for = _look_up_in(self.results)

        async def look_up(**arguments: object) -> object:
            return result_for(arguments)

        spec = self.name, self.description, self.parameters
        return Tool(*spec, look_up, idempotent=True, read_only=self.acts is False)


def _workspace_tool(name: str) -> str:
    if name not in (known := [*FILE_TOOLS, SHELL_TOOL]):
        raise ValueError(f"{name!r} is not a workspace tool. {nearest(name, known)}")
    return name


CaseTool = Annotated[
    Annotated[str, AfterValidator(_workspace_tool), Tag("[name]")]
    | Annotated[CannedTool, Tag("[canned]")],
    Discriminator(lambda value: "[name]" if isinstance(value, str) else "[canned]"),
]


class ScriptedDecision(CasePart):
    """What the scripted user does about a tool's pending calls."""

    approve: Literal[True] | dict[str, Any] | None = None
    """Arguments here replace the model's."""
    deny: str | None = None
    provide: Any = None

    @classmethod
    def from_short(cls, value: object) -> dict[str, object]:
        if value not in ("approve", "deny"):
            raise ValueError(
                'give "approve", "deny", {"approve": ARGUMENTS}, {"deny": REASON} '
                'or {"provide": RESULT}'
            )
        return {"approve": True} if value == "approve" else {"deny": ""}

    def on(self, pending: Pending) -> Decision | None:
        if self.deny is not None:
            return Deny(self.deny)
        if pending.kind == "external":
            return Provide(self.provide) if "provide" in self.model_fields_set else None
        if isinstance(self.approve, dict):
            return Approve(self.approve)
        return Approve() if self.approve else None


def _attachment(given: object, info: ValidationInfo) -> File | Image:
    match given:
        case File() | Image():
            return given
        case str() if given.startswith(("http://", "https://")):
            return Image(given)
        case str() | Path():
            path = folder_of(info) / Path(str(given).replace("\\", "/")).expanduser()
            if not path.is_file():
                raise ValueError(f"there is no file {path}")
            file = File.from_path(path)
        case {"name": str(name), "base64": str(data), **rest} if not rest:
            file = File.from_bytes(base64.b64decode(data, validate=True), name)
        case _:
            raise ValueError('give a path, a picture\'s URL or {"name": NAME, "base64": DATA}')
    if file.is_picture:
        picture_of(file)  # refuses a damaged one now, and not in the middle of the run
    return file


Attachment = Annotated[File | Image, PlainValidator(_attachment), PlainSerializer(repr)]
Attachments = Annotated[OneOrMore[Attachment], Field(max_length=MAX_FILES)]


class ScriptedReply(CasePart):
    """What the scripted user says next."""

    text: str = ""
    attachments: Attachments = []

    @classmethod
    def from_short(cls, value: object) -> dict[str, object]:
        return {"text": value}

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.text.strip() or self.attachments):
            raise ValueError("give some text")
        return self


class Case(CasePart):
    v: Literal[1, 2] = 2
    id: Annotated[str, Field(min_length=1, max_length=100)]
    attachments: Attachments = []
    task: str
    tags: OneOrMore[NonEmpty] = []
    user: str | None = None
    memory: OneOrMore[Annotated[str, Field(pattern=r"\S")]] = []
    files: dict[RelativePath, str] = {}
    database: NonEmpty | None = None
    tools: OneOrMore[CaseTool] | None = None
    results: dict[str, OneOrMore[CannedRow]] | None = None
    real: StrictBool | OneOrMore[NonEmpty] = False
    """The tools that run though they may act, or whether all do."""
    replies: OneOrMore[ScriptedReply] = []
    decisions: dict[str, Annotated[OneOrMore[ScriptedDecision], Field(min_length=1)]] = {}
    steps: PositiveInt | None = None
    now: datetime | None = None
    timezone: str | None = None
    expect: Expect

    def __str__(self) -> str:
        return self.id

    @field_validator("task")
    @classmethod
    def _says_something(cls, task: str, info: ValidationInfo) -> str:
        if not (task.strip() or info.data.get("attachments")):
            raise ValueError("give some text")
        return task

    @field_validator("now", mode="before")
    @classmethod
    def _is_a_time(cls, now: object) -> datetime | None:
        try:
            return None if now is None else datetime.fromisoformat(str(now).strip())
        except ValueError:
            raise ValueError('give a time such as "2026-03-11T10:20"') from None

    @field_validator("user")
    @classmethod
    def _is_a_name(cls, user: str | None) -> str | None:
        if user is not None:
            check_name(user, "user")
        return user

    @field_validator("files")
    @classmethod
    def _can_be_written(cls, files: dict[str, str]) -> dict[str, str]:
        for folder in {str(up) for name in files for up in PurePosixPath(name).parents}:
            if folder in files:
                raise ValueError(f"{folder!r} is both a file and a folder")
        return files

    @field_validator("tools")
    @classmethod
    def _names_differ(cls, tools: list[str | CannedTool] | None) -> list[str | CannedTool] | None:
        names = Counter(map(_name_of, tools or ()))
        for name, times in names.items():
            if times > 1:
                raise ValueError(f"{name!r} is given twice")
        return tools

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str | None) -> str | None:
        check_zone(name)
        return name

    @field_validator("database")
    @classmethod
    def _is_valid_sql(cls, script: str | None) -> str | None:
        try:
            _fill_database(":memory:", script or "")
        except sqlite3.Error as error:
            raise ValueError(f"give SQL that builds the tables; SQLite says: {error}") from None
        return script

    @model_validator(mode="after")
    def _checks_name_its_tools(self) -> Self:
        """Refuse a check on an unknown tool. Forbidding a misspelt one could never fail."""
        if self.tools is not None:
            known = [*map(_name_of, self.tools), ASK_USER, RUN_PYTHON]
            known += SQL_TOOLS if self.database else ()
            patterns = [*self.expect.calls, *self.expect.allowed, *self.expect.forbidden]
            for name in (each.name for each in patterns):
                if name not in known:
                    raise ValueError(f"expect: {name!r} is not in `tools`. {nearest(name, known)}")
        return self

    @property
    def runs_every_tool(self) -> bool:
        """Whether the agent's own tools run, but for those in `results`."""
        return self.tools is None and self.real is True

    @property
    def content(self) -> object:
        return self.model_dump(mode="json", exclude_unset=True, exclude={"v", "tags"})

    def attempt(self, trial: Trial) -> list[str]:
        return cast("list[str]", run_blocking(lambda caller: self.play(trial, caller))[1])

    async def play(self, trial: Trial, caller: RunCaller) -> tuple[CaseRun, list[str]]:
        """Run it on the trial's thread. Also gives the checks that failed."""
        if self.expect.judge:
            require_judge(self.id, trial.judge)
        workspace, user = trial.folder / "work", self.user or trial.user
        _write_workspace(workspace, self.files)
        deps = await make_deps(trial.deps, user, caller)
        equipped, seen, held = self._equipped(trial, workspace), ToolsSeen(), set[str]()
        async with isolated(equipped, workspace, self._stand_ins(trial, held), seen) as agent:
            trial = replace(trial, agent=agent)
            await self._prepare(trial, user)
            request = RunRequest(thread=trial.thread, user=user, deps=deps)
            result = await self._converse(trial, request, caller)
            needs_tools = {"forbidden", "allowed"} & self.expect.model_fields_set
            tools = await seen.with_those_of(agent) if needs_tools else set()
        self._check_forbidden(tools)
        run = CaseRun(result, [made.call for made in calls_in(trial.thread)], deps, workspace)
        if result.status == "waiting" and self.expect.status != "waiting":
            misses = [_unscripted(result.pending[0])]
        else:
            misses = await self._misses(run, self._acting(tools), trial, caller)
        if held and self.results is None:
            note = _HELD.format(", ".join(sorted(held)))
            if misses:
                misses.append(f"results: {note}")
            else:
                logger.warning("Case %r passed, but %s", self.id, note)
        return run, misses

    async def _converse(self, trial: Trial, request: RunRequest, caller: RunCaller) -> Result[Any]:
        """Send the task, and then the replies and decisions for as long as the script has any."""

        async def send(**parts: Any) -> Result[Any]:
            agent = trial.agent
            return await execute(
                agent.settings, agent.threads.store, request._replace(**parts), caller
            )

        replies, decided = list(reversed(self.replies)), Counter[str]()
        result = await send(message=[self.task, *self.attachments])
        while result.status != "limit":
            pending = result.pending[0] if result.status == "waiting" else None
            if pending and pending.kind != "question":
                if (decision := self._decide(pending, decided, trial)) is not None:
                    result = await send(decisions={pending.id: decision})
                    continue
                if self.expect.status != "waiting":  # or the user talks on while the call waits
                    break
            if replies and (not self.expect.asks or asked(trial.thread)):
                reply = replies.pop()
                result = await send(message=[reply.text, *reply.attachments])
            else:
                break
        return result

    def _decide(self, pending: Pending, decided: Counter[str], trial: Trial) -> Decision | None:
        """The case's next decision for that tool. Its last one holds from then on."""
        name = pending.call.name
        if scripted := self.decisions.get(name):
            decided[name] += 1
            return scripted[min(decided[name], len(scripted)) - 1].on(pending)
        is_routine = pending.kind == "approval" and not (pending.repeat or pending.suspect)
        return Approve() if trial.approve and is_routine else None

    def _check_forbidden(self, tools: Collection[Tool]) -> None:
        """Refuse to forbid an unknown tool or argument, since that check could never fail."""
        for pattern in self.expect.forbidden:
            opening = f"The case {self.id!r} forbids {pattern.name!r}"
            schemas = [tool.parameters for tool in tools if tool.name == pattern.name]
            if not schemas and pattern.name not in BUILT_IN_NAMES:
                advice = nearest(pattern.name, sorted({ASK_USER, *(t.name for t in tools)}))
                raise UsageError(f"{opening}, which the agent lacks. {advice}")
            known = sorted({name for schema in schemas for name in schema.get("properties", ())})
            takes_any = any(schema.get("additionalProperties") for schema in schemas)
            for name in pattern.arguments:
                if known and name not in known and not takes_any:
                    raise UsageError(f"{opening}, which takes no {name!r}. {nearest(name, known)}")

    def _acting(self, tools: Collection[Tool]) -> list[str]:
        """The tools whose calls fail the case unless it expects or allows them."""
        if self.tools is None and "allowed" in self.expect.model_fields_set:
            return [tool.name for tool in tools if not (is_harmless(tool) or tool.resumable)]
        return [t.name for t in self.tools or () if isinstance(t, CannedTool) and t.acts]

    async def _misses(
        self, run: CaseRun, acting: Collection[str], trial: Trial, caller: RunCaller
    ) -> list[str]:
        misses = list(self.expect.misses(run, acting))
        for function in self.expect.python:
            try:
                misses += filter(None, [await python_miss(function, run, caller)])
            except NoVerdict:
                if not misses:  # with one, the check probably counted on what is missing
                    raise
        for statement in self.expect.judge:
            if not misses and not (verdict := await verdict_on(statement, trial)).holds:
                misses.append(
                    f"judge: {brief(statement)} does not hold: {brief(verdict.reason, 400)}"
                )
        return misses

    def _equipped(self, trial: Trial, workspace: Path) -> Agent[Any]:
        """The agent with this case's tools, limits and time."""
        agent, changes = trial.agent, self._time()
        tools: list[object] = []
        if self.tools is not None:
            names = [tool for tool in self.tools if isinstance(tool, str)]
            if any(name in FILE_TOOLS for name in names):
                tools.append(_SomeFiles(workspace, names))
            if SHELL_TOOL in names:  # with the settings of the agent's own
                tools.append(
                    next((t for t in agent.tools if isinstance(t, Shell)), None) or Shell(workspace)
                )
            tools += [tool.tool() for tool in self.tools if isinstance(tool, CannedTool)]
            changes["memory"] = None
        else:
            needs_files = self.files or self.expect.files
            own = (tool for each in agents_within(agent) for tool in each.tools)
            if needs_files and not any(isinstance(tool, Files | Shell) for tool in own):
                tools += [Files(workspace), Shell(workspace)]
            tools += agent.tools
        if self.database:
            _fill_database(trial.folder / "data.db", self.database)
            tools.append(SQL(trial.folder / "data.db"))
        limits = replace(agent.limits, steps=trial.steps or self.steps or agent.limits.steps)
        return agent.replace(tools=tools, limits=limits, **changes)

    def _stand_ins(self, trial: Trial, held: set[str]) -> StandIns | None:
        """What keeps tools from acting. `held` gets those that are called and have no rows."""
        if self.results is None and (self.tools is not None or self.runs_every_tool):
            return None
        tables = {name: _look_up_in(rows) for name, rows in (self.results or {}).items()}

        def runs(tool: Tool) -> bool:
            is_command = isinstance(getattr(tool.function, "__self__", None), Shell)
            is_approved = is_command and trial.approve and self.results is None
            is_real = self.real is True or tool.name in (self.real or ())
            return tool.name not in tables and (is_harmless(tool) or is_real or is_approved)

        def give(call: Call, _: object) -> object:
            if call.name not in tables:
                held.add(call.name)
                raise ToolError(f"This case has no `results` for {call.name}, so it did not run.")
            return tables[call.name](call.arguments)

        return StandIns(runs, give)

    async def _prepare(self, trial: Trial, user: str | None) -> None:
        """Refuse what cannot run safely or as written, and give the memory its facts."""
        agents = list(agents_within(trial.agent))
        shells = [tool for each in agents for tool in each.tools if isinstance(tool, Shell)]
        may_run = self.results is None and not trial.approve
        if may_run and any(shell.sandbox.needs_approval for shell in shells):
            raise UsageError(
                "No sandbox confines commands here, so each needs approval. Install "
                "bubblewrap, or give --yes to let the model's commands run as you."
            )
        runs_commands = shells and trial.approve and self.results is None
        await self._check_names(trial.agent, may_act=bool(self.real or runs_commands))
        memories = [memory for each in agents for memory in memories_of(each)]
        if self.memory and not memories:
            raise UsageError(f"The case {self.id!r} has `memory`, and its agent has no Memory.")
        for fact in self.memory:
            await memories[0].aremember(fact, user=user)

    async def _check_names(self, agent: Agent[Any], may_act: bool) -> None:
        """Point out unknown tools. A misspelt stand-in or denial could let the real one act."""
        holding = {*(self.results or ()), *self.decisions}
        named = holding.union(self.real if isinstance(self.real, list) else ())
        known = await names_taken(agent) if named else set()
        for name in sorted(named - known):
            problem = f"The case {self.id!r} names {name!r}, which the agent lacks."
            problem += f" {nearest(name, sorted(known))}"
            if may_act and name in holding:
                raise UsageError(problem)
            logger.warning("%s", problem)

    def _time(self) -> dict[str, Any]:
        """The agent's settings for the case's zone, and for a clock that stands still at `now`."""
        zone = self.timezone or ("UTC" if self.now and not self.now.tzinfo else None)
        changes: dict[str, Any] = {"timezone": zone} if zone else {}
        if now := self.now:
            seconds = now.replace(tzinfo=now.tzinfo or ZoneInfo(str(zone))).timestamp()
            changes["clock"] = lambda: seconds
        return changes


def _name_of(tool: str | CannedTool) -> str:
    return tool if isinstance(tool, str) else tool.name


def _unscripted(pending: Pending) -> str:
    if pending.kind == "question":
        return f"replies: there is none left for the question {brief(pending.question)}"
    wanted = "a result" if pending.kind == "external" else "approval"
    call = pending.call
    return f"decisions: {call.name} {brief(call.arguments)} waits for {wanted}, and none is given"


def _write_workspace(workspace: Path, files: Mapping[str, str]) -> None:
    workspace.mkdir()
    for name, content in files.items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_bytes(content.encode())


def _fill_database(where: Path | str, script: str) -> None:
    with closing(sqlite3.connect(where)) as connection:
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # a case writes no other file
        connection.executescript(f"PRAGMA synchronous = OFF; {script}")


class _SomeFiles(Files):
    def __init__(self, root: Path, names: Collection[str]) -> None:
        super().__init__(root)
        self._names = names

    def tools(self) -> Sequence[Tool]:
        return [tool for tool in super().tools() if tool.name in self._names]
