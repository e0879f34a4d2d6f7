"""Copies threads from one journal to another. Copying again adds only what is new."""

from __future__ import annotations

from functools import partial
from typing import Literal

from thinkact.core.errors import ThreadBusy
from thinkact.core.journal import Journal
from thinkact.core.messages import Json, new_id
from thinkact.journal import files
from thinkact.journal.entries import PREFIX, Entries

Outcome = Literal["new", "extended", "unchanged", "diverged", "busy"]

CLAIM_SECONDS = 60.0
_MADE_AFRESH = {"budget", "runner", "snapshot"}
"""The kinds of entry that the target works out for itself."""


def copy_thread(source: Journal, target: Journal, thread_id: str) -> Outcome:
    """Add the records that the target lacks. Nothing there is ever replaced."""
    head, records = source.read(thread_id) or (None, [])

    def compare() -> tuple[Outcome, int]:
        there, stored = target.read(thread_id) or (None, [])
        shared = min(len(records), len(stored))
        if head and there and (there.user != head.user or stored[:shared] != records[:shared]):
            return "diverged", shared
        if len(records) == shared:
            return "unchanged", shared
        return "extended" if stored else "new", shared

    # Compare before claiming, so that a thread with nothing to copy stays free for its users.
    outcome, _ = compare()
    if outcome in ("unchanged", "diverged"):
        return outcome
    token = new_id()
    try:
        target.claim(thread_id, token, CLAIM_SECONDS)
        try:
            outcome, shared = compare()
            if outcome in ("new", "extended"):
                target.append(thread_id, token, shared, records[shared:], head)
        finally:
            target.release(thread_id, token)
    except ThreadBusy:
        return "busy"
    return outcome


def copy_entries(source: Journal, target: Journal) -> None:
    """Copy what is kept beside the threads. Do this first, as their records name files."""
    kinds = {head.status for head in source.heads() if head.id.startswith(PREFIX)}
    for kind in kinds - _MADE_AFRESH:
        here, there = Entries(source, kind), Entries(target, kind)
        for entry in here.list():
            if (known := there.get(entry.key)) != entry:
                body = b"" if known else here.body(entry.key) or b""
                change = partial(_merged, kind, entry.data)
                there.update(entry.key, change, user=entry.user, at=entry.at, body=body)


def _merged(kind: str, ours: Json, theirs: Json | None) -> Json:
    if kind == files.KIND and theirs:
        return {"threads": sorted({*ours["threads"], *theirs["threads"]})}
    return ours
