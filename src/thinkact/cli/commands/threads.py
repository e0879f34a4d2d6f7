"""`thinkact threads`."""

from __future__ import annotations

import json
import re
import shlex
import sys
import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thinkact import StorageError, UsageError
from thinkact.cli.failures import EXIT_CODES, FAILED
from thinkact.cli.options import Options, OutputFolder, login, new_thread_id, shared
from thinkact.cli.text import count, inform, safe, write_json

if TYPE_CHECKING:
    from thinkact import Thread, ThreadInfo
    from thinkact.engine.threads import Threads

app = typer.Typer(name="threads", help="List, show, copy, reply to and delete threads.")

Name = Annotated[str, typer.Argument(metavar="THREAD")]
NewName = Annotated[
    str | None, typer.Option("--name", "--thread", metavar="NAME", help="The new thread's name.")
]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who you are. Default: your login.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")]
Sure = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]

_WHEN = "a date such as 2026-03-05, or an age such as 12h, 90d or 4w"
_SECONDS = {"h": 3600, "d": 86_400, "w": 604_800}


def _when_option(says: str) -> Any:
    return typer.Option(metavar="WHEN", help=f"{says}: {_WHEN}.")


@app.command("list")
@shared("journal", "agent", "user", "json")
def list_threads(
    options: Options,
    status: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="waiting, human, unfinished, failed, cancelled, answered, refused or limit.",
        ),
    ] = None,
    since: Annotated[str | None, _when_option("Only those updated since")] = None,
    before: Annotated[str | None, _when_option("Only those last updated before")] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Only the latest N.")
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="THREAD", help="The page that follows this thread.")
    ] = None,
) -> None:
    """List threads, the latest first."""
    threads = _open(options)
    end: Any = before and _time_of(before, "--before")
    if older_than is not None:
        if (last := threads.info(older_than)) is None:
            raise _missing(older_than)
        end = last if end is None or last.updated < end else end
    start = _time_of(since, "--since") if since else None
    matching = partial(threads.list, user=options.user, since=start, before=end or None)
    found = matching(status=status, limit=limit and limit + 1)  # type: ignore[arg-type]
    if status == "human" and limit != 0:  # one in which a call waits too has that status
        found += [info for info in matching(status="waiting") if info.human]
        found.sort(key=lambda info: (info.updated, info.id), reverse=True)
    infos = found[:limit]
    _print_list(infos, options)
    if len(found) > len(infos):
        inform(f"For the next page, add --older-than={shlex.quote(infos[-1].id)}")


@app.command()
@shared("journal", "agent", "json")
def show(options: Options, name: Name) -> None:
    """Show all that happened in a thread, and what it waits for."""
    from thinkact.cli.views.stored import print_thread
    from thinkact.core.public_json import event_json

    thread = find(_open(options), name)
    if options.json:
        for event in thread.events:
            write_json(event_json(event))
    else:
        print_thread(thread)


@app.command()
@shared("journal", "agent", "json")
def export(
    options: Options,
    name: Name,
    messages: Annotated[
        bool, typer.Option("--messages", help="Only the transcript, in OpenAI's form.")
    ] = False,
) -> None:
    """Write a thread to stdout, as JSON."""
    thread = find(_open(options), name)
    write_json(thread.messages if messages else json.loads(thread.to_json()))


@app.command("import")
@shared("journal", "agent", "user", "json")
def import_thread(
    options: Options,
    file: Annotated[typer.FileBinaryRead, typer.Argument(metavar="FILE", help="- for stdin.")],
    name: NewName = None,
) -> None:
    """Add an exported thread, or a list of OpenAI messages.

    Nothing runs. Prints the thread's name.
    """
    from thinkact import StaleThread

    thread = _parse(file.read(), getattr(file, "name", "The input"), name, options.user)
    if not thread.events:
        raise UsageError("There is no message to import.")
    try:
        _open(options).add(thread)
    except StaleThread:
        raise _taken(thread.id) from None
    _print_name(thread, options)


@app.command()
@shared("journal", "agent", "json")
def fork(
    options: Options,
    source: Name,
    step: Annotated[
        int | None, typer.Option(metavar="N", help="Keep only the first N steps. Default: all.")
    ] = None,
    name: NewName = None,
) -> None:
    """Branch a thread. The copy inherits no approval.

    Prints the new thread's name.
    """
    from thinkact.cli import saved_options

    threads = _open(options)
    thread = find(threads, source)
    branch = thread.fork(step, id=new_thread_id() if name is None else name)
    if threads.get(branch.id):
        raise _taken(branch.id)
    threads.add(branch)
    if record := saved_options.recall(thread):
        saved_options.remember(branch.id, branch.began, record)
    _print_name(branch, options)


@app.command()
@shared("journal", "agent", "json")
def delete(options: Options, names: Annotated[list[str], typer.Argument(metavar="THREAD")]) -> None:
    """Delete threads for good."""
    threads = _open(options)
    for name in names:  # all are looked up first, so that a slip deletes none
        with suppress(StorageError):  # a damaged one can be deleted too
            find(threads, name)
    for name in dict.fromkeys(names):
        threads.delete(name)
        _report(options, f"Deleted {name}.", id=name, deleted=True)


@app.command()
@shared("journal", "agent", "json")
def prune(
    options: Options,
    before: Annotated[str, _when_option("Those last updated before")],
    dry_run: DryRun = False,
    yes: Sure = False,
) -> None:
    """Delete old threads, with their files.

    One stays if it waits, has work to do, is with a person, or has a reminder to come.
    """
    threads, end = _open(options), _time_of(before, "--before")
    infos = threads.prune(end, dry_run=True)
    _print_list(infos, options)
    number = len(infos)
    if number and _confirmed(f"Delete {count(number, 'thread')} for good?", dry_run, yes, options):
        number = len(threads.prune(end))
        _report(options, f"Deleted {count(number, 'thread')}.", type="pruned", threads=number)


@app.command()
@shared("journal", "agent", "workspace", "memory", "user", "json")
def erase(
    options: Options,
    name: Annotated[str | None, typer.Argument(metavar="USER", show_default=False)] = None,
    dry_run: DryRun = False,
    yes: Sure = False,
) -> None:
    """Remove a user's threads, files, reminders, memory and workspace on a server.

    Give the options that the agent runs with, in the folder where it runs.
    """
    from thinkact.cli.erasing import Erasure

    if not (user := name or options.user) or options.user not in (None, user):
        raise UsageError("Name one user, as in: thinkact threads erase ann")
    with Erasure(options, user) as erasure:
        _print_list(erasure.infos, options)
        erasure.describe()
        if _confirmed(f"Erase {user} for good?", dry_run, yes, options):
            number = erasure.carry_out()
            done = f"Erased {user}, with {count(number, 'thread')}."
            _report(options, done, type="erased", user=user, threads=number)


@app.command()
@shared(without=("user",))
def reply(
    options: Options,
    words: Annotated[list[str], typer.Argument(metavar="THREAD TEXT")],
    by: By = None,
) -> None:
    """Write to the user of a conversation that a person has."""
    from thinkact.cli.opening import open_session
    from thinkact.engine.admission import Post

    options, text = _held_by_staff(options, words)
    with open_session(options) as session:
        thread = session.post(text, Post("staff_reply", by or login()))
    _report(options, "Sent.", id=thread.id, status=thread.status)


@app.command("hand-back")
@shared(without=("user",))
def hand_back(
    options: Options,
    words: Annotated[list[str] | None, typer.Argument(metavar="THREAD [NOTE]")] = None,
    by: By = None,
    output: OutputFolder = None,
) -> None:
    """Give a conversation back to its agent, which reads the note."""
    from thinkact.cli import saved_options
    from thinkact.cli.opening import open_session
    from thinkact.engine.admission import Post

    options, note = _held_by_staff(options, words or [])
    with open_session(options, output) as session:
        thread = session.post(note, Post("hand_back", by or login()))
        # A server's thread is left to the server, which has its user's workspace and deps.
        if thread.under_way and saved_options.recall(thread):
            result = session.turn(None)
            session.advise()
            raise typer.Exit(EXIT_CODES[result.status])
    to_come = " Its server will answer the last message." * thread.under_way
    _report(options, f"Handed back.{to_come}", id=thread.id, status=thread.status)


def _held_by_staff(options: Options, words: list[str]) -> tuple[Options, str]:
    """The options with the thread that the words name, and the text that follows its name."""
    given = words if options.thread is None else [options.thread, *words]
    if len(given) not in (1, 2):
        raise UsageError("Give the thread, and then the text in quotes.")
    return replace(options, thread=find(_open(options), given[0]).id), "".join(given[1:])


def _time_of(text: str, option: str) -> float:
    with suppress(ValueError, OverflowError, OSError):
        if age := re.fullmatch(r"([0-9]{1,5})([hdw])", text.strip().lower()):
            return time.time() - int(age[1]) * _SECONDS[age[2]]
        return datetime.fromisoformat(text.strip()).timestamp()
    raise UsageError(f"{option} takes {_WHEN}; not {text!r:.60}.")


def _confirmed(question: str, dry_run: bool, yes: bool, options: Options) -> bool:
    if dry_run or yes:
        return not dry_run
    if options.json or not sys.stdin.isatty():
        raise UsageError("Nothing was removed, as there is nobody to ask. Add --yes to go ahead.")
    if not typer.confirm(safe(question), err=True):
        raise typer.Exit(FAILED)
    return True


def _report(options: Options, words: str, **fields: object) -> None:
    if options.json:
        write_json(fields)
    else:
        inform(words)


def find(threads: Threads, name: str) -> Thread:
    if thread := threads.get(name):
        return thread
    raise _missing(name)


def _missing(name: str) -> UsageError:
    return UsageError(
        f"There is no thread {name!r} in this journal. See them with: thinkact threads list"
    )


def _open(options: Options) -> Threads:
    from thinkact.cli.building import open_threads

    return open_threads(options)


def _parse(content: bytes, source: str, name: str | None, user: str | None) -> Thread:
    from thinkact import Thread

    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise StorageError(f"{source} is not JSON, or is cut short: {error}.") from error
    if isinstance(data, dict) and "messages" in data:  # the body of a request
        data = data["messages"]
    if isinstance(data, list):
        return Thread.from_messages(data, id=name or new_thread_id(), user=user)
    thread = Thread.from_json(content)
    if user is not None and user != thread.user:
        raise UsageError("An exported thread keeps its own user. Leave out --user.")
    return thread if name in (None, thread.id) else thread.fork(id=name)


def _taken(name: str) -> UsageError:
    return UsageError(f"A different thread is named {name!r} already. Give another --name.")


def _print_list(infos: list[ThreadInfo], options: Options) -> None:
    from thinkact.cli.views.stored import print_list
    from thinkact.core.public_json import to_json

    if options.json:
        for info in infos:
            write_json(to_json(info))
    else:
        print_list(infos)


def _print_name(thread: Thread, options: Options) -> None:
    if options.json:
        write_json({"id": thread.id, "status": thread.status})
    else:
        print(safe(thread.id))
