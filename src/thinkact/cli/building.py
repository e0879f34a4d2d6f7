"""From the shared options to an agent. This loads the library, so commands import it late."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from thinkact import Agent, Limits, Model, UsageError, connect
from thinkact.agent.settings import open_store
from thinkact.agent.threads import Threads
from thinkact.cli.importing import import_agent
from thinkact.cli.options import Options
from thinkact.cli.places import default_journal
from thinkact.core.model import profile_of
from thinkact.toolsets import Files, Shell


def build_agent(options: Options) -> Agent[Any]:
    """The agent that `--agent` names, or else the default one, with the options laid over it."""
    given = _given(options)
    if options.agent is None:
        root = options.workspace or "."
        agent: Agent[Any] = Agent(tools=[Files(root), Shell(root)], **given)
    elif options.agent.lower().endswith(".toml"):
        agent = _from_agent_file(options.agent, options, given)
    else:
        agent = import_agent(options.agent).replace(**given)

    changes: dict[str, Any] = {
        "tools": [*(_moved(tool, options) for tool in agent.tools), *_added_tools(options)],
        "limits": _limits(agent._setup.limits, options),
    }
    if options.base_url is not None and "model" not in given:
        changes["model"] = connect(_name_of(agent.model), base_url=options.base_url)
    if not agent._store.chosen:
        changes["journal"] = default_journal()
    return agent.replace(**changes)


def open_threads(options: Options) -> Threads:
    """The journal's threads. No model is needed, unless the journal may be an agent's own."""
    if options.agent is not None and options.journal is None:
        return build_agent(options).threads
    return Threads(open_store(default_journal() if options.journal is None else options.journal))


def describe_sandbox(agent: Agent[Any]) -> str | None:
    """Which sandbox confines the agent's commands, and what it does not cover."""
    for tool in agent.tools:
        if isinstance(tool, Shell):
            box = tool.sandbox
            asks = ", so each command needs approval" if box.needs_approval else ""
            return f"Sandbox: {box.name}{asks}. Not covered: {'; '.join(box.gaps)}."
    return None


def _from_agent_file(path: str, options: Options, given: dict[str, Any]) -> Agent[Any]:
    raise UsageError("Agent files are not available yet. Use --agent module:attribute.")


def _added_tools(options: Options) -> list[object]:
    """What `--mcp` and the workspace add to the agent's own tools."""
    if options.mcp is not None:
        raise UsageError("--mcp is not available yet.")
    return []


def _given(options: Options) -> dict[str, Any]:
    """The arguments of `Agent` that the command line sets outright."""
    if options.workspace is not None and not os.path.isdir(os.path.expanduser(options.workspace)):
        raise UsageError(f"The workspace {options.workspace!r} is not a folder. Create it first.")
    given: dict[str, Any] = {"protocol": options.protocol, "journal": options.journal}
    name = options.model
    if name is None and options.agent is None:
        name = os.environ.get("THINKACT_MODEL", "").strip() or None
        if name is None and options.base_url is not None:
            raise _unnamed_model()
    if name is not None:
        given["model"] = connect(name, base_url=options.base_url)
    if options.memory is not None:
        from thinkact.memory import Memory

        given["memory"] = Memory(options.memory)
    return {key: value for key, value in given.items() if value is not None}


def _name_of(model: Model) -> str:
    name = profile_of(model).name
    if ":" not in name or name.startswith("local:"):
        raise _unnamed_model()
    return name


def _unnamed_model() -> UsageError:
    return UsageError("--base-url needs the model's name too, as in --model compatible:NAME.")


def _moved(tool: object, options: Options) -> object:
    """`--workspace` and `--network` reach the agent's own workspace tools too."""
    if type(tool) is Files and options.workspace:
        return Files(options.workspace)
    if type(tool) is Shell and (options.workspace or options.network is not None):
        return Shell(
            options.workspace or tool._workspace.root,
            network=tool._network if options.network is None else options.network,
            timeout=tool._timeout,
            sandbox=tool._wanted,
        )
    return tool


def _limits(own: Limits, options: Options) -> Limits:
    given: dict[str, Any] = {
        "steps": options.max_steps,
        "tokens": options.max_tokens,
        "seconds": options.max_seconds,
    }
    return replace(own, **{name: value for name, value in given.items() if value is not None})
