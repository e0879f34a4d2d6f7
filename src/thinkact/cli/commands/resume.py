"""`thinkact resume`."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thinkact import UsageError
from thinkact.cli.failures import AT_REST, EXIT_CODES
from thinkact.cli.options import Attachments, Options, OutputFolder, option, shared

if TYPE_CHECKING:
    from thinkact import Decision
    from thinkact.engine.admission import Content

app = typer.Typer()


@app.command()
@shared()
def resume(
    options: Options,
    name: Annotated[
        str | None,
        typer.Argument(metavar="THREAD", help="Default: the latest that is not finished."),
    ] = None,
    message: Annotated[
        str | None,
        typer.Argument(metavar="MESSAGE", help="The answer to its question, or a new task."),
    ] = None,
    approve: Annotated[list[str] | None, option(takes="ID", says="Let this call run.")] = None,
    edit: Annotated[
        list[str] | None, option(takes="ID=JSON", says="Run it with these arguments.")
    ] = None,
    deny: Annotated[list[str] | None, option(takes="ID", says="Refuse this call.")] = None,
    reason: Annotated[str, option(takes="TEXT", says="Why it is refused, for the model.")] = "",
    provide: Annotated[
        list[str] | None, option(takes="ID=TEXT", says="Give a result or an answer.")
    ] = None,
    file: Attachments = None,
    output: OutputFolder = None,
) -> None:
    """Carry on a thread that waits, or that was cut short."""
    from thinkact import Approve, Deny, Provide
    from thinkact.cli.attachments import read_files
    from thinkact.cli.opening import open_session

    if options.thread is not None:
        if message is not None:
            raise UsageError("Name the thread once: as the first argument, or with --thread.")
        name, message = options.thread, name
    if reason and not deny:
        raise UsageError("--reason goes with --deny ID.")
    by = options.user or "resume"
    decided: list[tuple[str, Decision]] = [
        *((key, Approve(by=by)) for key in approve or ()),
        *((key, Approve(_arguments(text), by=by)) for key, text in _pairs(edit, "--edit")),
        *((key, Deny(reason, by=by)) for key in deny or ()),
        *((key, Provide(text)) for key, text in _pairs(provide, "--provide")),
    ]
    decisions = dict(decided)
    if any(decisions[key] != decision for key, decision in decided):
        raise UsageError("One id has two different decisions. Give each id once.")

    options = replace(options, thread=_choose_thread(options, name, set(decisions)))
    files = read_files(file)
    content: Content | None = [message or "", *files] if files else message
    with open_session(options, output) as session:
        result = session.turn(content, decisions, wait_if_busy=True)
        session.advise()
    raise typer.Exit(EXIT_CODES[result.status])


def _choose_thread(options: Options, name: str | None, pending_ids: set[str]) -> str:
    from thinkact.cli.building import open_threads
    from thinkact.cli.commands.threads import find

    threads = open_threads(options)
    if name is not None:
        return find(threads, name).id
    for info in threads.list(user=options.user):
        waits_for_these = pending_ids <= {pending.id for pending in info.pending}
        if info.status not in AT_REST and waits_for_these:
            return info.id
    problem = "waits for that id" if pending_ids else "is unfinished"
    raise UsageError(f"No thread {problem}. See them all with: thinkact threads list")


def _pairs(values: list[str] | None, option: str) -> list[tuple[str, str]]:
    parts = [value.partition("=") for value in values or ()]
    if not all(equals for _, equals, _ in parts):
        raise UsageError(f"{option} takes an id, then = and the value, with no space between.")
    return [(key, value) for key, _, value in parts]


def _arguments(text: str) -> dict[str, Any]:
    try:
        if isinstance(arguments := json.loads(text), dict):
            return arguments
    except (ValueError, RecursionError):
        pass
    raise UsageError("""--edit takes all the arguments as JSON, as in ID='{"path": "a.txt"}'.""")
