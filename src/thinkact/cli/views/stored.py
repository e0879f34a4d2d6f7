"""Stored threads, on stdout."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from thinkact import Usage
from thinkact.cli.text import one_line, price, when
from thinkact.cli.views import is_screen
from thinkact.cli.views.rows import Narrator, Row
from thinkact.core.bill import Paying, paid_for

if TYPE_CHECKING:
    from thinkact import Thread, ThreadInfo
    from thinkact.core.messages import Language

_COLOURS = {"answered": "green", "failed": "red"}


def print_list(infos: list[ThreadInfo]) -> None:
    """Print a table of threads. In a pipe it has no heading, and tabs between the columns."""
    rows = [
        (one_line(info.id), info.status, when(info.updated), one_line(info.title)) for info in infos
    ]
    if not rows:
        print("No threads.", file=sys.stderr)
    elif not is_screen(sys.stdout):
        print("\n".join("\t".join(row) for row in rows))
    else:
        _print_table(rows)


def _print_table(rows: Sequence[tuple[str, str, str, str]]) -> None:
    from rich.table import Table
    from rich.text import Text

    from thinkact.cli.views.layout import NARROW, new_console

    console, table = new_console(stderr=False), Table(box=None, pad_edge=False, expand=True)
    wide = console.width >= NARROW
    table.add_column("Thread", overflow="fold")
    table.add_column("Status", no_wrap=True)
    if wide:
        table.add_column("Updated", style="dim")
    table.add_column("Task", no_wrap=True, ratio=1)
    for name, status, updated, title in rows:
        coloured = Text(status, _COLOURS.get(status, "yellow"))
        table.add_row(Text(name), coloured, *([updated] if wide else []), Text(title))
    console.print(table)


def print_thread(thread: Thread) -> None:
    narrator = Narrator(thread.id, whole=True)
    paid = (paid_for(event) for event in thread.events if isinstance(event, Paying))
    facts = [f"thread {thread.id}", thread.status, thread.user and f"user {thread.user}"]
    facts += [thread.handed_to and f"with {thread.handed_to}", price(sum(paid, Usage()))]
    print(one_line(" · ".join(filter(None, facts))))
    for event in thread.events:
        if row := narrator.row(event):
            _print_row(row, narrator.language)
    if thread.pending:
        print("\nWaiting for:")
    for pending in thread.pending:
        print(" ", one_line(f"{pending.id} {pending.kind}: {pending.question}"))


def _print_row(row: Row, language: Language) -> None:
    if row.kind in ("user", "timer", "thought", "answer", "refused", "staff") and not row.depth:
        print()
    if not is_screen(sys.stdout):
        print(row.plain(language))
        return
    from thinkact.cli.views.layout import lay_out, new_console

    console = new_console(stderr=False)
    console.print(*lay_out(console, row, language), sep="\n", soft_wrap=True)
