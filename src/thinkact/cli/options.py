"""The options that commands share, and where the command keeps things by default."""

import functools
import getpass
import hashlib
import inspect
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import platformdirs
from typer import Option

from thinkact import UsageError


def option(*names: str, takes: str | None = None, says: str) -> Any:
    return Option(*names, metavar=takes, help=says, show_default=False)


@dataclass(frozen=True)
class Options:
    """The shared options. `None` means that one was not given."""

    model: Annotated[
        str | None,
        option(
            "--model",
            "-m",
            takes="PROVIDER:NAME",
            says="Such as qwen:qwen-plus. Default: THINKACT_MODEL, else the embedded model.",
        ),
    ] = None
    base_url: Annotated[
        str | None, option("--base-url", takes="URL", says="The model's server, with its /v1.")
    ] = None
    protocol: Annotated[
        str | None,
        option(
            "--protocol",
            takes="NAME",
            says="auto, native, react, xml, json, bracket, code or small.",
        ),
    ] = None
    agent: Annotated[
        str | None,
        option(
            "--agent",
            takes="FILE.toml|MODULE:NAME",
            says="Your own agent. Default: one with file tools and a sandboxed shell.",
        ),
    ] = None
    mcp: Annotated[
        str | None, option("--mcp", takes="FILE.json", says="Add the tools of these MCP servers.")
    ] = None
    toolset: Annotated[
        list[str] | None,
        option(
            "--toolset",
            takes="NAME[=VALUE]",
            says="Add a toolset, such as calculator, documents=FOLDER, sql=sales.xlsx, charts, "
            "reports, web, search=PROVIDER, openapi=SPEC or reminders. Repeatable.",
        ),
    ] = None
    workspace: Annotated[
        str | None,
        option("--workspace", takes="FOLDER", says="Where tools work. Default: this folder."),
    ] = None
    network: Annotated[
        bool | None,
        option("--network/--no-network", says="Let sandboxed commands use the network."),
    ] = None
    trust_commands: Annotated[
        bool | None,
        option(
            "--trust-commands/--no-trust-commands",
            says="Do not take what commands download for a stranger's text.",
        ),
    ] = None
    thread: Annotated[
        str | None,
        option("--thread", "-t", takes="NAME", says="The thread to start or to carry on."),
    ] = None
    journal: Annotated[
        str | None,
        option(
            "--journal",
            takes="PATH|URL",
            says="Where threads are kept. Default: THINKACT_JOURNAL, else your data folder.",
        ),
    ] = None
    memory: Annotated[
        str | None, option("--memory", takes="PATH|URL", says="Recall across threads, kept here.")
    ] = None
    user: Annotated[
        str | None, option("--user", takes="NAME", says="Whose threads and memory these are.")
    ] = None
    timezone: Annotated[
        str | None,
        option("--timezone", takes="ZONE", says="Such as Asia/Shanghai. Default: this machine's."),
    ] = None
    max_steps: Annotated[
        int | None, option("--max-steps", takes="N", says="Model replies in a turn. Default: 20.")
    ] = None
    max_tokens: Annotated[
        int | None, option("--max-tokens", takes="N", says="Tokens in a turn, in and out.")
    ] = None
    max_seconds: Annotated[
        float | None, option("--max-seconds", takes="N", says="Seconds for a turn.")
    ] = None
    max_cost: Annotated[
        float | None,
        option("--max-cost", takes="N", says="Money for a turn, as the price has it."),
    ] = None
    yes: Annotated[
        bool,
        option(
            "--yes",
            "-y",
            says="Approve calls, but no possible repeat, nor one from a stranger's text.",
        ),
    ] = False
    json: Annotated[bool, option("--json", says="Write JSON Lines to stdout.")] = False


Attachments = Annotated[
    list[str] | None, option("--file", "-f", takes="PATH", says="Attach a file. Repeatable.")
]

OutputFolder = Annotated[
    str | None,
    option("--output", takes="FOLDER", says="Where the files that it makes go. Default: here."),
]

Deps = Annotated[
    str | None,
    option("--deps", takes="MODULE:NAME", says="A function from a user to their runs' deps."),
]

UNNAMED_MODEL = "--base-url needs the model's name too, as in --model compatible:NAME."


def named_model(options: Options) -> str | None:
    """The model that `--model` or THINKACT_MODEL names, if either does."""
    name = (model_variable() or None) if options.model is None else options.model
    if name is None and options.base_url is not None:
        raise UsageError(UNNAMED_MODEL)
    return name


def model_variable() -> str:
    """The value of THINKACT_MODEL, which is the default for `--model`, or ""."""
    return os.environ.get("THINKACT_MODEL", "").strip()


def new_thread_id() -> str:
    """A name for a thread, short enough to type."""
    return os.urandom(6).hex()


def login() -> str:
    """Who is at the terminal, to record with a decision or a reply."""
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return "terminal"


Command = Callable[..., None]


def shared(*only: str, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command the shared options, or just those named, as its parameter `options`.

    @app.command()
    @shared("journal", "json")
    def count(options: Options, status: str = "waiting") -> None: ...
    """
    declared = {field.name: field for field in fields(Options)}
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=declared[name].default,
            annotation=declared[name].type,
        )
        for name in only or declared
        if name not in without
    ]

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def command(**given: Any) -> None:
            options = Options(**{option.name: given.pop(option.name) for option in added})
            function(options=options, **given)

        own = inspect.signature(function, eval_str=True).parameters.values()
        parameters = [*(parameter for parameter in own if parameter.name != "options"), *added]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def data_path(name: str) -> Path:
    """A place in the user's data folder, which only that user can enter."""
    folder = platformdirs.user_data_path("thinkact", appauthor=False)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / name


def served_journal(options: Options) -> Path:
    """A server's own journal, named by its agent's source and folder, as most are just "agent"."""
    folder = options.workspace or os.getcwd()
    source = options.agent and (options.agent, os.getcwd())
    digest = hashlib.sha256(repr((source, folder)).encode()).hexdigest()[:12]
    name = re.sub(r"\W+", "-", Path(options.agent or folder).name)[:40]
    return data_path("serve") / f"{name}-{digest}.db"


def default_journal() -> str:
    return os.environ.get("THINKACT_JOURNAL") or str(data_path("journal.db"))
