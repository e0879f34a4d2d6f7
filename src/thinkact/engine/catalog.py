"""An agent's tools, and those that one run has."""

from __future__ import annotations

import copy
import functools
from collections import Counter
from collections.abc import Container, Iterable, Sequence

from thinkact.core.errors import UsageError
from thinkact.core.messages import Call
from thinkact.core.protocol import ASK_USER, RUN_PYTHON, WITHDRAW, python_name
from thinkact.tools.tool import FunctionTool, Tool
from thinkact.tools.toolset import Toolset, overrides

BUILT_IN_NAMES = frozenset(
    [ASK_USER, RUN_PYTHON, WITHDRAW, "read_result", "find_tools", "call_tool"]
)
"""The tools that the engine may add to a run."""


def withdraw_call(id: str) -> None:  # noqa: A002
    """Take back a call that still waits, if the user no longer wants it."""


@functools.cache
def withdraw_tool() -> Tool:
    """What the model is shown of it. `next_move` carries its calls out."""
    return FunctionTool(withdraw_call)


class Catalog:
    """The tools of one run, by name, and what the model is told of them."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.tools: dict[str, Tool] = {}
        for tool in tools:
            if tool.name == ASK_USER or (tool.name in self.tools and tool.name in BUILT_IN_NAMES):
                raise UsageError(
                    f"The tool name {tool.name!r} is the engine's own. "
                    "Give yours another with @tool(name=...)."
                )
            if tool.name in self.tools:
                raise UsageError(
                    f"Two tools are named {tool.name!r}. Rename one with @tool(name=...), "
                    "or with Agent(name=...) for a sub-agent."
                )
            self.tools[tool.name] = tool
        # A block of code is a call in the log, but the model does not write it as one.
        named = [t for t in self.tools.values() if not (t.name == RUN_PYTHON and t.resumable)]
        if len(named) < len(self.tools):
            _check_python_names([ASK_USER, *(tool.name for tool in named)])
        self.listed = tuple(tool.spec for tool in named if tool.listed)
        self.unlisted = tuple(tool.spec for tool in named if not tool.listed)

    def checked(self, call: Call) -> Call:
        """The call as it will run: one that stands for another tool's becomes that tool's."""
        tool = self.tools.get(call.name)
        return tool.resolve(call, self.tools) if tool else call


def _check_python_names(names: Iterable[str]) -> None:
    """Refuse two tools that code would call by one name, as it could reach only one of them."""
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(python_name(name), name)) != name:
            raise UsageError(
                f"The tools {other!r} and {name!r} would both be {python_name(name)} in code. "
                "Rename one with @tool(name=...), or leave it out."
            )


class AgentTools:
    """All that an agent was given: its tools, and the toolsets that may discover more."""

    def __init__(self, tools: Sequence[Tool], toolsets: Sequence[Toolset]) -> None:
        for tool in tools:
            tool.check()
        self.toolsets = toolsets
        self.catalog_of = functools.lru_cache(16)(Catalog)
        """The catalog of a tuple of tools. It is kept, as protocols cache prompts by its specs."""
        self.catalog_of(tuple(tools))  # raises now if two names clash
        self.given = tools
        self._hooks: dict[str, list[Toolset]] = {}
        self._found: list[list[Tool]] = []
        self._discovered: list[tuple[str, Tool]] = []
        names = [tool.name for tool in tools if not tool.external]
        names += [f"{tool.name}/{inner}" for tool in tools for inner in tool.inner_names]
        names += map(_wildcard, self.having("discover"))
        self.names = tuple(sorted(set(names)))
        """All that the agent itself can run, as a thread records it."""

    def instructions(self, *, guarded: bool) -> Iterable[str]:
        return dict.fromkeys(
            each.guarded_instructions if guarded else each.instructions for each in self.toolsets
        )

    def having(self, hook: str) -> list[Toolset]:
        """The toolsets that have their own form of a hook."""
        if hook not in self._hooks:
            self._hooks[hook] = [each for each in self.toolsets if overrides(each, hook)]
        return self._hooks[hook]

    async def all(self, allowed: Container[str] | None = None, path: str = "") -> list[Tool]:
        """Every tool, or those whose entry in `names`, after `path`, is among the allowed."""
        found = [list(await toolset.discover()) for toolset in self.having("discover")]
        if found != self._found:
            self._found, self._discovered = found, list(self._named_apart(found))
        entries = [*((tool.name, tool) for tool in self.given), *self._discovered]
        return [t for name, t in entries if allowed is None or t.external or path + name in allowed]

    def _named_apart(self, found: list[list[Tool]]) -> Iterable[tuple[str, Tool]]:
        """The discovered tools, each with its entry. One keeps its name unless another has it."""
        names = Counter(tool.name for group in (self.given, *found) for tool in group)
        names.update(BUILT_IN_NAMES)
        taken = set(names)
        for toolset, tools in zip(self.having("discover"), found, strict=True):
            for tool in map(copy.copy, tools):
                tool.discovered = True
                if names[tool.name] > 1:
                    tool.name = f"{toolset.name}_{tool.name}"
                    while tool.name in taken:
                        tool.name += "_2"
                    taken.add(tool.name)
                yield _wildcard(toolset), tool


def _wildcard(toolset: Toolset) -> str:
    return f"{toolset.name}:*"
