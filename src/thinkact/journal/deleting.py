"""Deleting a thread or a user from a journal, with all that is kept beside them."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from pathlib import Path

from thinkact.core.errors import StorageError
from thinkact.core.journal import Journal, head_in
from thinkact.core.thread import read_record
from thinkact.journal.entries import PREFIX, Entries
from thinkact.journal.files import StoredFiles
from thinkact.journal.ledger import Ledger
from thinkact.journal.reminders import ReminderBook
from thinkact.journal.snapshots import Snapshots, keep_copies_whole


def delete_thread(journal: Journal, thread_id: str, token: str, *, stored: bool) -> bool:
    """Delete a thread under its claim, and return whether there was one.

    Args:
        stored: Whether the journal holds records, and so files and charges, and not bare events.
    """
    head, records = head_in(journal, thread_id), []
    if head and stored:
        keep_copies_whole(thread_id=thread_id)
        Ledger(journal).keep(thread_id)
        try:
            records = (journal.read(thread_id) or (None, []))[1]
        except StorageError:  # it is damaged, and a prune will find its files
            records = []
    Snapshots(journal).remove(thread_id)  # first, so that no crash leaves it behind
    journal.delete(thread_id, token)
    if head is None:
        return False
    StoredFiles(journal, head.user).release(thread_id, records)
    if records:
        with suppress(StorageError, OSError):  # as a rule, there are none
            options_path(thread_id, read_record(records[0], thread_id, 0).time).unlink()
    ReminderBook(journal).forget(head.user, thread_id)
    for kind in ("inbox", "watch"):
        Entries(journal, kind).remove(thread_id)
    return True


def options_path(thread_id: str, began: float) -> Path:
    """Where the command keeps the options that it ran a thread with, on this machine.

    The time of the thread's first event tells it from a namesake in another journal.
    """
    import platformdirs

    key = hashlib.sha256(f"{thread_id}\n{began!r}".encode()).hexdigest()[:32]
    return platformdirs.user_data_path("thinkact", appauthor=False) / "options" / f"{key}.json"


def has_reminder(journal: Journal, user: str | None, thread_id: str) -> bool:
    return any(each.thread == thread_id for each in ReminderBook(journal).of(user, thread_id))


def has_notices(journal: Journal, thread_id: str) -> bool:
    """Whether a runner has yet to send a thread's notices, or to look for them."""
    return Entries(journal, "watch").get(thread_id) is not None


def erase_entries(journal: Journal, user: str) -> None:
    """Remove a user's entries, once their threads are gone. Their charges stay, under no name."""
    Ledger(journal).erase(user)
    for kind in {head.status for head in journal.heads(user=user) if head.id.startswith(PREFIX)}:
        entries = Entries(journal, kind)
        for entry in entries.list(user=user):
            entries.remove(entry.key)
