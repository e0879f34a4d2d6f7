"""`thinkact run`."""

import sys
from typing import Annotated

import typer

from thinkact.cli.failures import EXIT_CODES
from thinkact.cli.options import Options, shared

app = typer.Typer()


@app.command()
@shared()
def run(options: Options, task: Annotated[str, typer.Argument(metavar="TASK")]) -> None:
    """Carry out one task, and print the answer."""
    from thinkact.cli.building import build_agent

    with build_agent(options) as agent:
        result = agent.run(task, thread=options.thread, user=options.user)
    print(result.answer, file=sys.stdout)
    raise typer.Exit(EXIT_CODES[result.status])
