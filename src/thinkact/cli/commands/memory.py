"""`thinkact memory`."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from thinkact import UsageError
from thinkact.cli.options import Options, shared
from thinkact.cli.text import inform, one_line, write_json

if TYPE_CHECKING:
    from thinkact.memory import Entry, Memory

app = typer.Typer(name="memory")

_SHARED = ("memory", "user", "json")
_SHOWN_CHARACTERS = 300
Count = Annotated[int, typer.Option("--limit", "-n", metavar="N", min=0, help="How many entries.")]
Embed = Annotated[
    str | None,
    typer.Option(metavar="PROVIDER:NAME", help="An embedding model, or local.", show_default=False),
]


@app.callback()
@shared(*_SHARED)
def memory(context: typer.Context, options: Options) -> None:
    """Look into, import, export or erase a user's long-term memory."""
    context.obj = options


@app.command()
@shared(*_SHARED)
def recent(context: typer.Context, options: Options, limit: Count = 10) -> None:
    """Show the latest entries, oldest first."""
    with _opened(context, options) as (memory, options):
        _show(memory.recent(limit, user=options.user), options)


@app.command()
@shared(*_SHARED)
def search(
    context: typer.Context,
    options: Options,
    query: Annotated[list[str], typer.Argument(metavar="QUERY")],
    limit: Count = 5,
    embed: Embed = None,
) -> None:
    """Show the entries that fit a query best."""
    with _opened(context, options, embed) as (memory, options):
        _show(memory.search(" ".join(query), limit, user=options.user), options)


@app.command()
@shared(*_SHARED)
def facts(
    context: typer.Context,
    options: Options,
    history: Annotated[bool, typer.Option("--history", help="Show former facts too.")] = False,
) -> None:
    """Show the facts that hold now, oldest first."""
    with _opened(context, options) as (memory, options):
        current = memory.facts(user=options.user)
        _show([*(memory.history(user=options.user) if history else ()), *current], options)


@app.command()
@shared(*_SHARED)
def stats(context: typer.Context, options: Options) -> None:
    """Count the entries, by role and by tool."""
    from thinkact.memory.store import local_time

    with _opened(context, options) as (memory, options):
        figures = memory.stats(user=options.user)
    if options.json:
        write_json(asdict(figures))
        return
    print(f"Entries: {figures.entries:,}")
    if figures.first is not None and figures.last is not None:
        print(f"From {local_time(figures.first)} to {local_time(figures.last)}")
    for label, counts in (("Roles", figures.roles), ("Tools", figures.tools)):
        if counts:
            print(one_line(f"{label}: {', '.join(f'{k} {n:,}' for k, n in counts.items())}"))
    if figures.embedded:
        print(f"With a vector: {figures.embedded:,}")


@app.command()
@shared(*_SHARED)
def forget(
    context: typer.Context, options: Options, entry: Annotated[str, typer.Argument(metavar="ID")]
) -> None:
    """Delete an entry, or a fact with its history, by the id that is shown beside it."""
    with _opened(context, options) as (memory, options):
        if not memory.forget(entry.strip(), user=options.user):
            raise UsageError(
                f"There is no entry {entry!r} for {_whose(options)}. "
                "Find its id with: thinkact memory search"
            )
    _report("forgotten", 1, options)


@app.command()
@shared(*_SHARED, "yes")
def erase(context: typer.Context, options: Options) -> None:
    """Delete all of one user's entries."""
    with _opened(context, options) as (memory, options):
        if not options.yes and sys.stdin.isatty():
            typer.confirm(f"Erase the memory of {_whose(options)}?", abort=True, err=True)
        elif not options.yes and options.user is None:
            raise UsageError("Say whose memory with --user, or give --yes for the unnamed user's.")
        _report("erased", memory.erase(options.user), options)


@app.command("import")
@shared(*_SHARED)
def import_file(
    context: typer.Context,
    options: Options,
    file: Annotated[str, typer.Argument(metavar="FILE")],
    embed: Embed = None,
) -> None:
    """Add the entries of an agent_memory.json. Doing so twice adds nothing."""
    with _opened(context, options, embed, create=True) as (memory, options):
        _report("imported", memory.import_json(file, user=options.user), options)


@app.command()
@shared(*_SHARED)
def export(
    context: typer.Context,
    options: Options,
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="Default: stdout.")] = None,
) -> None:
    """Write the entries in the form that import reads."""
    with _opened(context, options) as (memory, options):
        text = memory.export_json(user=options.user)
    if file is None or str(file) == "-":
        write_json(json.loads(text))
        return
    if file.exists() and Path(options.memory or "").expanduser().resolve() == file.resolve():
        raise UsageError(f"{file} is the memory itself. Export to another file.")
    file.touch(mode=0o600)
    file.write_text(text, encoding="utf-8")
    _report("exported", len(json.loads(text)), options)


@contextmanager
def _opened(
    context: typer.Context, options: Options, embed: str | None = None, *, create: bool = False
) -> "Iterator[tuple[Memory, Options]]":
    """Open the memory, and merge the options given before and after the subcommand."""
    from thinkact.memory import Memory

    before: Options = context.obj
    path = before.memory if options.memory is None else options.memory
    user = before.user if options.user is None else options.user
    if path is None:
        raise UsageError("Say which memory with --memory PATH.")
    if not (create or "://" in path or Path(path).expanduser().exists()):
        raise UsageError(f"There is no memory at {path}. A run with --memory makes one.")
    with Memory(path, embed=embed) as memory:
        yield memory, replace(options, memory=path, user=user, json=options.json or before.json)


def _show(entries: "Sequence[Entry]", options: Options) -> None:
    from thinkact.core.wording import clip
    from thinkact.memory.store import local_time

    for entry in entries:
        if options.json:
            write_json(asdict(entry))
        else:
            said = one_line(clip(f"{entry.role}: {entry.text}", _SHOWN_CHARACTERS))
            print(f"{entry.id}  {local_time(entry.time)}  {said}")
    if not entries:
        inform(f"No entries found for {_whose(options)}.")


def _report(verb: str, number: int, options: Options) -> None:
    if options.json:
        write_json({verb: number})
    else:
        print(f"{verb.capitalize()}: {number:,} {'entry' if number == 1 else 'entries'}.")


def _whose(options: Options) -> str:
    return "the unnamed user" if options.user is None else f"user {options.user!r}"
