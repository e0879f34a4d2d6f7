"""Builds the agent that the shared options describe, with what its workspace adds.

This module loads the library, so commands import it inside their functions.
"""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thinkact import Agent, Limits, Model, Price, ToolError, Toolset, UsageError, connect
from thinkact.cli.options import UNNAMED_MODEL, Options, default_journal, named_model
from thinkact.core.importing import Imported, import_reference
from thinkact.core.model import profile_of
from thinkact.engine.arguments import open_store
from thinkact.engine.threads import Threads
from thinkact.toolsets import Files, Shell
from thinkact.toolsets.reading import open_text
from thinkact.toolsets.workspace import KnownKeys, Workspace

if TYPE_CHECKING:
    from thinkact.toolsets.mcp.elicitation import Elicit


NOTES = "AGENTS.md"
SKILLS = ".agents/skills"
MAX_NOTES = 16_000  # characters

logger = logging.getLogger("thinkact")


def build_agent(
    options: Options,
    elicit: Elicit | None = None,
    *,
    sign_in: bool = False,
    spare_journal: Path | None = None,
    model: Model | None = None,
) -> Agent[Any]:
    """Build the agent that `--agent` names, or the default one, and apply the other options.

    `spare_journal` is used in place of the default journal, if the agent has none of its own.
    `model` replaces those of the default agent or an agent file, which are then not connected.
    """
    is_imported = options.agent is not None and not _uses_agent_file(options)
    given = _agent_arguments(options, None if is_imported else model)
    if options.agent is None:
        root = options.workspace or "."
        agent: Agent[Any] = Agent(tools=[Files(root), Shell(root)], **given)
    elif _uses_agent_file(options):
        agent = _from_agent_file(options, **given, elicit=elicit, sign_in=sign_in)
    else:
        agent = _import_agent(options.agent)
        if options.model is not None or options.base_url is not None:
            given["model"] = _reconnected(agent.model, options)
        agent = agent.replace(**given)

    tools = list(agent.tools)
    changes: dict[str, Any] = {
        "tools": [*tools, *_added_tools(tools, options, elicit, sign_in)],
        "limits": _limits(agent.limits, options),
    }
    if agent.journal is None:
        changes["journal"] = spare_journal or default_journal()
    return _with_reach(agent.replace(**changes), options)


def open_threads(options: Options) -> Threads:
    """Open the threads in `--journal`, else in the agent's own journal, else in the default."""
    journal = options.journal
    if journal is None and options.agent is not None:
        if not _uses_agent_file(options):
            return build_agent(options).threads
        from thinkact.config.agent_file import read_journal

        journal = read_journal(options.agent)
    return Threads(open_store(default_journal() if journal is None else journal))


def notify_arguments(options: Options) -> dict[str, Any]:
    """The agent file's `notify` and `link`, for a `Runner`, `create_app` or `work`."""
    if not (options.agent and _uses_agent_file(options)):
        return {}
    from thinkact.config import load_notify

    with redirect_stdout(sys.stderr):  # a function's module may print
        return load_notify(options.agent)


def import_deps(reference: str) -> Callable[..., Any]:
    usage = "--deps takes module:function or file.py:function"
    if not callable(function := _import(reference, usage).value):
        raise UsageError(f"{usage}, not {reference!r}.")
    return function


def import_model(reference: str) -> Model:
    if not isinstance(model := _import(reference, "Give file.py:name").value, Model):
        raise UsageError(f"{reference} is not a model, such as connect(...) gives.")
    return model


def describe_sandbox(agent: Agent[Any]) -> str | None:
    """Say which sandbox confines the agent's commands, and what it does not cover."""
    for tool in agent.tools:
        if isinstance(tool, Shell):
            box = tool.sandbox
            asks = ", so each command needs approval" if box.needs_approval else ""
            return f"Sandbox: {box.name}{asks}. Not covered: {'; '.join(box.gaps)}."
    return None


def workspace_of(tools: Iterable[object]) -> Path | None:
    """The folder of the first file or shell toolset among the tools."""
    return next((tool.root for tool in tools if isinstance(tool, Files | Shell)), None)


def _uses_agent_file(options: Options) -> bool:
    return (options.agent or "").lower().endswith(".toml")


def _from_agent_file(options: Options, **overrides: Any) -> Agent[Any]:
    from thinkact.config import load_agent

    assert options.agent
    with redirect_stdout(sys.stderr):  # a module of tools may print, and stdout is for the answer
        return load_agent(options.agent, workspace=options.workspace, cautious=True, **overrides)


def _import_agent(reference: str) -> Agent[Any]:
    usage = "--agent takes FILE.toml, module:attribute or file.py:attribute"
    where, name, module, found = _import(reference, usage)
    if isinstance(found, Agent):
        return found
    problem = f"has no {name!r}" if found is None else f"has {name!r}, but it is not an Agent"
    agents = [key for key, value in vars(module).items() if isinstance(value, Agent)]
    raise UsageError(f"{where} {problem}. Its agents: {', '.join(agents) or 'none'}.")


def _import(reference: str, usage: str) -> Imported:
    with redirect_stdout(sys.stderr):  # the module may print, and stdout is for the answer
        return import_reference(reference, Path.cwd(), usage=usage, first=True)


def _added_tools(
    own: list[object], options: Options, elicit: Elicit | None, sign_in: bool
) -> list[object]:
    """What `--toolset`, `--mcp` and the workspace add to the agent's own tools."""
    added = _named_toolsets(options) if options.toolset else []
    own = [*own, *added]
    if options.mcp is not None:
        from thinkact.config import load_mcp

        added += load_mcp(options.mcp, cautious=True, elicit=elicit, sign_in=sign_in)
    if root := options.workspace or workspace_of(own):
        workspace = Workspace(root)
        added += _workspace_notes(workspace) + _workspace_skills(workspace, own)
    return added


def _named_toolsets(options: Options) -> list[object]:
    """The toolsets of `--toolset`, each of which is an agent file's entry in its short form."""
    from thinkact.config.parts import make_toolsets
    from thinkact.config.schema import NEEDS, Toolsets
    from thinkact.config.source import Source, nearest

    made = []
    for entry in options.toolset or ():
        name, equals, value = entry.partition("=")
        if name not in Toolsets.model_fields:
            advice = nearest(name, Toolsets.model_fields).replace("The keys are", "It takes")
            raise UsageError(f"--toolset has none of that name. {advice}")
        if not value and (equals or name in NEEDS):
            raise UsageError(f"Say which, as in --toolset {name}={NEEDS.get(name, 'PATH')}.")
        try:
            table = Toolsets.read({name: value or True})
        except UsageError:
            if name == "sql":
                raise
            raise UsageError(
                f"--toolset {name} takes no value. An agent file has its keys."
            ) from None
        made += make_toolsets(table, Source("--toolset"), options.workspace)
    return made


def _agent_arguments(options: Options, model: Model | None) -> dict[str, Any]:
    """The arguments of `Agent` that the command line sets outright."""
    if options.workspace is not None and not os.path.isdir(os.path.expanduser(options.workspace)):
        raise UsageError(f"The workspace {options.workspace!r} is not a folder. Create it first.")
    given = {name: getattr(options, name) for name in ("protocol", "journal", "timezone")}
    name = named_model(options) if options.agent is None else options.model
    if model:
        given["model"] = model
    elif _uses_agent_file(options):  # it is connected there, with the file's own settings
        given |= {"model": name, "base_url": options.base_url}
    elif options.agent is None and name is not None:
        given["model"] = connect(name, base_url=options.base_url)
    if options.memory is not None:
        from thinkact.memory import Memory

        given["memory"] = Memory(options.memory)
    return {key: value for key, value in given.items() if value is not None}


def _reconnected(own: Model, options: Options) -> Model:
    """The model that the options give an imported agent. The same model keeps its price."""
    name, profile = _name_of(own) if options.model is None else options.model, profile_of(own)
    price = profile.price if name == profile.name and isinstance(profile.price, Price) else None
    return connect(name, base_url=options.base_url, price=price)


def _name_of(model: Model) -> str:
    name = profile_of(model).name
    if ":" not in name or name.startswith("local:"):
        raise UsageError(UNNAMED_MODEL)
    return name


def _with_reach(agent: Agent[Any], options: Options) -> Agent[Any]:
    """Apply the options for files and commands to all such tools, sub-agents' included."""
    if not options.workspace and options.network is None and options.trust_commands is None:
        return agent
    from thinkact.runs.tenants import with_workspaces

    def change(toolset: Toolset) -> Toolset:
        if isinstance(toolset, Shell):
            return toolset.replace(
                root=options.workspace, network=options.network, trusted=options.trust_commands
            )
        return toolset.replace(root=options.workspace) if isinstance(toolset, Files) else toolset

    return with_workspaces(agent, change)


def _limits(own: Limits, options: Options) -> Limits:
    given: dict[str, Any] = {
        "steps": options.max_steps,
        "tokens": options.max_tokens,
        "seconds": options.max_seconds,
        "cost": options.max_cost,
    }
    return replace(own, **{name: value for name, value in given.items() if value is not None})


# A workspace's AGENTS.md and skills. They are loaded unasked, as neither starts a program.


class _WorkspaceNotes(Toolset):
    def __init__(self, text: str) -> None:
        self._text = text

    @property
    def instructions(self) -> str:
        return f"From the workspace's {NOTES}:\n{self._text}"


def _workspace_notes(workspace: Workspace) -> list[Toolset]:
    if not os.path.lexists(workspace.root / NOTES):
        return []
    try:
        path = workspace.locate(NOTES)
        with workspace.explaining(path), open_text(workspace, path) as file:
            text = KnownKeys(workspace.root).hide(file.read(2 * MAX_NOTES)).strip()
    except ToolError:
        logger.warning("%s was left out: it is not a text file inside the workspace.", NOTES)
        return []
    if "\ufffd" in text:
        logger.warning("Parts of %s cannot be read. Save it as UTF-8.", NOTES)
    if len(text) > MAX_NOTES:
        logger.warning("Only the first %d characters of %s are used.", MAX_NOTES, NOTES)
        text = f"{text[:MAX_NOTES]}\n[Cut. The rest is in {NOTES}.]"
    return [_WorkspaceNotes(text)] if text else []


def _workspace_skills(workspace: Workspace, tools: list[object]) -> list[Toolset]:
    if not os.path.isdir(workspace.root / SKILLS):
        return []
    from thinkact.toolsets.skills import Skills, skill_files

    if any(isinstance(tool, Skills) for tool in tools):
        return []
    usable = []
    for file in skill_files(workspace.root / SKILLS):
        try:  # nobody asked for these, so a broken one must not stop the command
            Skills(file.parent)
            usable.append(file.parent)
        except UsageError as error:
            logger.warning("A skill was left out. %s", error)
    return [Skills(*usable)] if usable else []
