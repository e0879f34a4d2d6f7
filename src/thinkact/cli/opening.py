"""Opens a `Session` from the command line, showing the header before the slow imports."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from thinkact import UsageError
from thinkact.cli import saved_options
from thinkact.cli.attachments import output_folder
from thinkact.cli.options import Options, model_variable, new_thread_id
from thinkact.cli.views import View, choose_view
from thinkact.core.decoding import decode

if TYPE_CHECKING:
    from thinkact import Thread
    from thinkact.cli.session import Session

MAX_INPUT = 50_000_000  # bytes


@contextmanager
def open_session(options: Options, output: str | None = None) -> Iterator[Session]:
    """`output` is the folder for the files that turns make."""
    view = choose_view(as_json=options.json)
    options = saved_options.anchored(options)
    folder = output_folder(output)  # now, as a thread's own folder may become the current one
    with view.working("Starting"):
        old = _stored_thread(options)
        if old:
            options = _options_to_carry_on(options, old, view)
        view.header(*_header_facts(options))

        from thinkact.cli.building import build_agent, describe_sandbox
        from thinkact.cli.server_questions import ServerQuestions
        from thinkact.cli.session import Session, is_interactive

        asks = is_interactive(options) and os.name == "posix"  # elsewhere no loop can watch stdin
        agent = build_agent(
            options, ServerQuestions() if asks else None, sign_in=is_interactive(options)
        )
        if sandbox := describe_sandbox(agent):
            view.note(sandbox)
    with agent:
        thread_id = new_thread_id() if options.thread is None else options.thread
        session = Session(agent, options, view, thread_id, old, folder)
        try:
            yield session
        finally:
            session.runner.close()


def read_input() -> str:
    data = sys.stdin.buffer.read(MAX_INPUT + 1)
    if len(data) > MAX_INPUT:
        raise UsageError("The input is over 50 MB. Put it in a file for the agent to read.")
    return decode(data).text.strip()


def _stored_thread(options: Options) -> Thread | None:
    if options.thread is None:
        return None
    from thinkact.cli.building import open_threads

    return open_threads(options).get(options.thread)


def _options_to_carry_on(options: Options, thread: Thread, view: View) -> Options:
    if record := saved_options.recall(thread):
        return saved_options.restore(options, record)
    if not (options.model or options.agent or model_variable()):
        raise UsageError(
            f"Thread {thread.id!r} was not started by this command, so its model is not known. "
            "Name it with --model (--model local for the embedded one), or give --agent."
        )
    if not (options.agent or options.workspace):
        view.note("This thread's workspace is not known, so the current folder is used.")
    return options


def _header_facts(options: Options) -> list[str]:
    default = None if options.agent else model_variable() or "local"
    folder, home = Path(options.workspace or os.getcwd()), Path.home()
    place = "~" / folder.relative_to(home) if folder.is_relative_to(home) else folder
    facts = [options.agent, options.model or default, str(place)]
    return [*filter(None, facts), *(["network allowed"] if options.network else [])]
