"""`thinkact replay`."""

from __future__ import annotations

from typing import Annotated

import typer

from thinkact.cli.commands.threads import Name, find
from thinkact.cli.failures import FAILED
from thinkact.cli.options import Deps, Options, shared
from thinkact.cli.text import inform, safe

app = typer.Typer()


@app.command("replay")
@shared("agent", "journal", "model", "base_url", "protocol")
def replay_thread(
    options: Options,
    name: Name,
    live: Annotated[
        bool, typer.Option("--live", help="Ask the model. Default: its recorded replies.")
    ] = False,
    deps: Deps = None,
) -> None:
    """Run an agent through a stored thread again, with the recorded results. No tool runs."""
    from thinkact.cli.building import build_agent, import_deps
    from thinkact.evals import replay

    with build_agent(options) as agent:
        thread = find(agent.threads, name)
        try:
            answers = replay(agent, thread, live=live, deps=import_deps(deps) if deps else None)
        except AssertionError as departure:
            inform(str(departure))
            raise typer.Exit(FAILED) from None
    for answer in answers:
        print(safe(answer))
    inform("The replay follows the recording.")
