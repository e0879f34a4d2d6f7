"""A line of a cases file, and how it is played."""

# ruff: noqa: RUF012 (pydantic copies the defaults)

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    PositiveInt,
    Tag,
    field_validator,
    model_validator,
)

from thinkact import Agent, Approve, Deny, Pending, Provide, UsageError
from thinkact.core.pauses import Decision
from thinkact.core.protocol import ASK_USER, RUN_PYTHON
from thinkact.evals import equipment
from thinkact.evals.canned import Canned
from thinkact.evals.checks import Expect, Relative, asked
from thinkact.evals.equipment import FILE_TOOLS, SHELL_TOOL, SQL_TOOLS
from thinkact.evals.matching import Part, Several, Words, brief, nearest
from thinkact.evals.trial import Trial
from thinkact.toolsets import Files, Shell

FORMAT = 1


def _workspace_tool(name: str) -> str:
    if name not in (known := [*FILE_TOOLS, SHELL_TOOL]):
        raise ValueError(f"{name!r} is not a workspace tool. {nearest(name, known)}")
    return name


CaseTool = Annotated[
    Annotated[str, AfterValidator(_workspace_tool), Tag("[name]")]
    | Annotated[Canned, Tag("[canned]")],
    Discriminator(lambda value: "[name]" if isinstance(value, str) else "[canned]"),
]


class Ruling(Part):
    """What the scripted user does about a tool's pending calls."""

    approve: Literal[True] | None = None
    deny: str | None = None
    provide: Any = None

    @classmethod
    def from_short(cls, value: object) -> dict[str, object]:
        if value not in ("approve", "deny"):
            raise ValueError('give "approve", "deny", {"deny": REASON} or {"provide": RESULT}')
        return {"approve": True} if value == "approve" else {"deny": ""}

    def on(self, pending: Pending) -> Decision | None:
        if self.deny is not None:
            return Deny(self.deny)
        if pending.kind == "external":
            return Provide(self.provide) if "provide" in self.model_fields_set else None
        return Approve() if self.approve else None


class Case(Part):
    v: Literal[1] = 1
    id: Annotated[str, Field(min_length=1, max_length=100)]
    task: Annotated[str, Field(pattern=r"\S")]
    tags: Several[Words] = []
    files: dict[Relative, str] = {}
    database: Words | None = None
    tools: Several[CaseTool] | None = None
    replies: Several[Annotated[str, Field(pattern=r"\S")]] = []
    decisions: dict[str, Ruling] = {}
    steps: PositiveInt | None = None
    expect: Expect

    @field_validator("files")
    @classmethod
    def _can_be_written(cls, files: dict[str, str]) -> dict[str, str]:
        for folder in {str(up) for name in files for up in PurePosixPath(name).parents}:
            if folder in files:
                raise ValueError(f"{folder!r} is both a file and a folder")
        return files

    @field_validator("tools")
    @classmethod
    def _named_apart(cls, tools: list[str | Canned] | None) -> list[str | Canned] | None:
        names = Counter(map(_name_of, tools or ()))
        for name, times in names.items():
            if times > 1:
                raise ValueError(f"{name!r} is given twice")
        return tools

    @field_validator("database")
    @classmethod
    def _runs(cls, script: str | None) -> str | None:
        try:
            equipment.fill_database(":memory:", script or "")
        except sqlite3.Error as error:
            raise ValueError(f"give SQL that builds the tables; SQLite says: {error}") from None
        return script

    @model_validator(mode="after")
    def _checks_name_its_tools(self) -> Self:
        """Forbidding a misspelt tool would be a check that cannot fail."""
        if self.tools is not None:
            known = [*map(_name_of, self.tools), ASK_USER, RUN_PYTHON]
            known += SQL_TOOLS if self.database else ()
            for name in (each.name for each in [*self.expect.calls, *self.expect.forbidden]):
                if name not in known:
                    raise ValueError(f"expect: {name!r} is not in `tools`. {nearest(name, known)}")
        return self

    @property
    def content(self) -> object:
        return self.model_dump(mode="json", exclude_unset=True, exclude={"v", "tags"})

    def attempt(self, trial: Trial) -> list[str]:
        workspace = trial.folder / "work"
        equipment.write_workspace(workspace, self.files)
        with self._equipped(trial, workspace) as agent:
            replies = list(reversed(self.replies))
            result = agent.run(self.task, thread=trial.thread)
            while result.status != "limit":
                if result.status == "waiting":
                    pending = result.pending[0]
                    if (decision := self._decide(pending, replies, trial)) is None:
                        return [_unscripted(pending)]
                    result = agent.run(thread=trial.thread, decisions={pending.id: decision})
                elif replies and (not self.expect.asks or asked(trial.thread)):
                    result = agent.run(replies.pop(), thread=trial.thread)
                else:
                    break
        limit = [f"limit: the run ended at a limit ({result.reason})"] if result.reason else []
        return [*limit, *self.expect.misses(result.answer, trial.thread, workspace)]

    def _decide(self, pending: Pending, replies: list[str], trial: Trial) -> Decision | None:
        if pending.kind == "question":
            return Provide(replies.pop()) if replies else None
        if ruling := self.decisions.get(pending.call.name):
            return ruling.on(pending)
        return Approve() if trial.approve and pending.kind == "approval" else None

    @contextmanager
    def _equipped(self, trial: Trial, workspace: Path) -> Iterator[Agent[Any]]:
        """The agent, with nothing that reaches the folder where it usually works."""
        own = trial.agent.tools
        if self.tools is None:
            tools = [tool for tool in own if not isinstance(tool, Files | Shell)]
            names = [*FILE_TOOLS] if any(isinstance(tool, Files) for tool in own) else []
            names += [SHELL_TOOL] if any(isinstance(tool, Shell) for tool in own) else []
            if not names and (self.files or self.expect.files):
                names = [*FILE_TOOLS, SHELL_TOOL]
        else:
            tools = [tool.tool() for tool in self.tools if isinstance(tool, Canned)]
            names = [tool for tool in self.tools if isinstance(tool, str)]
        if self.database:
            tools.append(equipment.database_tools(trial.folder, self.database))
        limits = trial.agent.limits
        limits = replace(limits, steps=trial.steps or self.steps or limits.steps)
        with equipment.workspace_tools(workspace, names, own) as toolsets:
            unconfined = any(isinstance(t, Shell) and t.sandbox.needs_approval for t in toolsets)
            if unconfined and not trial.approve:
                raise UsageError(
                    "No sandbox confines commands here, so each needs approval. Install "
                    "bubblewrap, or give --yes to let the model's commands run as you."
                )
            yield trial.agent.replace(tools=[*toolsets, *tools], limits=limits)


def _name_of(tool: str | Canned) -> str:
    return tool if isinstance(tool, str) else tool.name


def _unscripted(pending: Pending) -> str:
    if pending.kind == "question":
        return f"replies: there is none left for the question {brief(pending.question)}"
    wanted = "a result" if pending.kind == "external" else "approval"
    call = pending.call
    return f"decisions: {call.name} {brief(call.arguments)} waits for {wanted}, and none is given"
