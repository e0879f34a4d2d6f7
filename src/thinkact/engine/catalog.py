"""The tools of a run, by name."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from thinkact.core.errors import UsageError
from thinkact.core.messages import Json
from thinkact.core.moves import Traits
from thinkact.core.protocol import ASK_USER
from thinkact.tools.tool import Tool
from thinkact.tools.toolset import Toolset

if TYPE_CHECKING:
    from thinkact.core.state import Job
    from thinkact.engine.run import Run, Setup

READ_RESULT = "read_result"
RESERVED = (ASK_USER, READ_RESULT)


class Parked(BaseException):
    """Raised by a `RunTool` whose inner thread waits. It passes interceptors' handlers."""


class RunTool(Tool):
    """One of the engine's own tools, which work on the run itself."""

    inner: Setup | None = None
    """Set if a call has a thread inside it, and so can carry on from where it stopped."""

    async def enter(self, run: Run, job: Job, arguments: Json) -> Any:
        raise NotImplementedError


def _traits(tool: Tool) -> Traits:
    properties = tool.parameters["properties"].items()
    return Traits(
        {name: s["default"] for name, s in properties if isinstance(s, dict) and "default" in s},
        idempotent=tool.idempotent,
        exclusive=tool.exclusive,
        external=tool.function is None and not isinstance(tool, RunTool),
        resumable=isinstance(tool, RunTool) and tool.inner is not None,
    )


class Catalog:
    def __init__(self, tools: Sequence[Tool], extras: Sequence[Tool]) -> None:
        self.tools = {tool.name: tool for tool in (*tools, *extras)}
        self.traits = {name: _traits(tool) for name, tool in self.tools.items()}
        self.specs = tuple(tool.spec for tool in tools)
        self.extra_specs = tuple(tool.spec for tool in extras)
        self.all_specs = self.specs + self.extra_specs


class Toolbox:
    """An agent's tools: those known from the start, and those that toolsets discover."""

    def __init__(
        self, tools: Sequence[Tool], toolsets: Sequence[Toolset], extras: Sequence[Tool]
    ) -> None:
        """`extras` are the engine's, which an agent with no tools has no use for."""
        names: set[str] = set()
        for tool in tools:
            tool._check_definition()
            if tool.name in RESERVED:
                raise UsageError(
                    f"The tool name {tool.name!r} is the engine's own. "
                    "Give yours another with @tool(name=...)."
                )
            if tool.name in names:
                raise UsageError(
                    f"Two tools are named {tool.name!r}. Rename one with @tool(name=...), "
                    "or with Agent(name=...) for a sub-agent."
                )
            names.add(tool.name)
        self.toolsets = toolsets
        self._tools = tools
        self._extras = extras
        self._known: tuple[list[list[Tool]], Catalog] | None = None

    @property
    def instructions(self) -> Iterable[str]:
        return dict.fromkeys(toolset.instructions for toolset in self.toolsets)

    async def catalog(self) -> Catalog:
        found = [list(await toolset.discover()) for toolset in self.toolsets]
        if self._known is None or self._known[0] != found:
            tools = [*self._tools, *self._named_apart(found)]
            self._known = (found, Catalog(tools, self._extras if tools else ()))
        return self._known[1]

    def _named_apart(self, found: list[list[Tool]]) -> Iterable[Tool]:
        """A discovered tool keeps its name unless another has it too."""
        names = [*RESERVED, *(tool.name for group in (self._tools, *found) for tool in group)]
        taken = set(names)
        for toolset, tools in zip(self.toolsets, found, strict=True):
            for tool in tools:
                if names.count(tool.name) > 1:
                    tool = copy.copy(tool)
                    tool.name = f"{toolset.name}_{tool.name}"
                    while tool.name in taken:
                        tool.name += "_2"
                    taken.add(tool.name)
                yield tool
