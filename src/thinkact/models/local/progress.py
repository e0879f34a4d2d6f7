"""Shows a download's or conversion's progress on stderr: a bar in a terminal, lines in a pipe."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from thinkact.models.local.cache import Abandoned

Advance = Callable[[int], None]


@contextmanager
def progress(title: str, total: int, abandoned: threading.Event) -> Iterator[Advance]:
    """Give a function that counts bytes done, and that raises once the work is `abandoned`."""
    plain = not sys.stderr.isatty()
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        DownloadColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(title, total=total)
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        if abandoned.is_set():
            raise Abandoned
        before, done = done, done + count
        bar.update(task, completed=done)
        if plain and total and 5 * done // total > 5 * before // total:
            print(f"  {100 * done // total}% of {decimal(total)}", file=sys.stderr, flush=True)

    if plain:
        print(f"{title} ({decimal(total)}, needed once)", file=sys.stderr, flush=True)
        yield advance
    else:
        with bar:
            yield advance
