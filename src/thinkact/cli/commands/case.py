"""`thinkact case`."""

from __future__ import annotations

import typer

from thinkact.cli.commands.threads import Name, find
from thinkact.cli.options import Options, shared
from thinkact.cli.text import inform, write_json

app = typer.Typer()


@app.command("case")
@shared("agent", "journal")
def write_case(options: Options, name: Name) -> None:
    """Write a stored thread to stdout as a case for `thinkact eval`."""
    from thinkact.cli.building import open_threads
    from thinkact.evals.from_thread import case_from, scriptable_part

    thread = find(open_threads(options), name)
    part = scriptable_part(thread)
    write_json(case_from(part))
    if part is not thread:
        inform("It has only the start of the thread, as a case cannot script what came next.")
    inform("It expects just the calls that were made. Edit `expect` to say what should happen.")
