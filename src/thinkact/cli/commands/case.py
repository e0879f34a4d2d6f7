"""`thinkact case`."""

from __future__ import annotations

import typer

from thinkact.cli.commands.threads import Name, find
from thinkact.cli.options import Options, shared
from thinkact.cli.text import inform, write_json

app = typer.Typer()


@app.command("case")
@shared("agent", "journal", "timezone")
def write_case(options: Options, name: Name) -> None:
    """Write a stored thread to stdout as a case for `thinkact eval`."""
    import tzlocal

    from thinkact.cli.building import open_threads
    from thinkact.core.clock import check_zone
    from thinkact.evals.from_thread import case_from, scriptable_part

    check_zone(options.timezone)
    thread = find(open_threads(options), name)
    part = scriptable_part(thread)
    write_json(case_from(part, options.timezone or tzlocal.get_localzone_name() or "UTC"))
    if part is not thread:
        inform("It ends before a reminder, a person's part or a message in mid-turn.")
    inform("It expects the calls that were made. Edit `expect` to say what should happen.")
