"""`thinkact chat`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import typer

from thinkact.cli import failures
from thinkact.cli.options import Options, shared
from thinkact.cli.process import Terminated

if TYPE_CHECKING:
    from thinkact import Result
    from thinkact.cli.conversation import Conversation

LEAVE = ("/exit", "/quit")

app = typer.Typer()


@app.command()
@shared()
def chat(options: Options) -> None:
    """Talk with the agent, turn after turn.

    Ctrl-C stops the turn, and Ctrl-D or /exit leaves. From a pipe, each line is a message.
    """
    from thinkact.cli.opening import open_conversation

    with open_conversation(options) as conversation:
        if conversation.interactive:
            _in_terminal(conversation)
        elif last := _from_lines(conversation):
            conversation.advise(last)
            raise typer.Exit(failures.EXIT_CODES[last.status])


def _in_terminal(conversation: Conversation) -> None:
    from thinkact.cli.prompts import Prompter, chat_history

    prompter = Prompter(chat_history())
    typer.secho("Ctrl-C stops a turn. Ctrl-D leaves.", dim=True, err=True)
    while True:
        try:
            typer.echo(err=True)
            if (message := prompter.reply()) in LEAVE:
                return
            conversation.advise(conversation.turn(message))
        except EOFError:
            return
        except Terminated:
            raise
        except KeyboardInterrupt:
            continue
        except failures.CutShort as stop:
            if isinstance(stop.__cause__, Terminated | OSError):
                raise
            stop.advice = ""  # the next message carries on
            failures.report(stop, as_json=False)


def _from_lines(conversation: Conversation) -> Result[Any] | None:
    result = None
    for line in sys.stdin.buffer:
        message = line.decode("utf-8-sig", errors="replace").strip()
        if message in LEAVE:
            break
        if message:
            result = conversation.turn(message)
            if any(pending.kind != "question" for pending in result.pending):
                break  # a message decides no approval, so the lines to come would only pile up
    return result
