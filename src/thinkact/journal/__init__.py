"""Where threads are kept."""

from __future__ import annotations

import os

from thinkact.core.errors import UsageError
from thinkact.core.journal import Head, Journal
from thinkact.journal.in_memory import InMemoryJournal

__all__ = ["Head", "InMemoryJournal", "Journal", "open_journal"]


def open_journal(where: str | os.PathLike[str]) -> Journal:
    """The journal at a SQLite path. It connects on first use."""
    if not isinstance(where, str | os.PathLike) or not os.fspath(where):
        raise UsageError(f"A journal is a SQLite file's path or a Journal, not {where!r}.")
    if where == ":memory:":
        return InMemoryJournal()
    scheme, is_url, _ = os.fspath(where).partition("://")
    if is_url:
        raise UsageError(f"There is no journal for {scheme}:// URLs. For SQLite, give the path.")
    from thinkact.journal.sqlite import SqliteJournal

    return SqliteJournal(where)
