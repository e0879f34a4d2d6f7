"""Copying from one store to another, as often as one likes."""

from __future__ import annotations

from thinkact.memory.store import Store, batches


def copy(source: Store, target: Store) -> int:
    """Returns how many entries were new. The target loses what either side forgot."""
    added = 0
    for user in source.users():
        here, there = source.forgotten(user), target.forgotten(user)
        if here.until > there.until:
            target.erase(user, here.until, everything=False)
        target.forget(user, here.ids - there.ids, unseen=True)
        barred_until = there.until if there.until > here.until else float("-inf")
        present = {entry.id for entry in target.latest(user)} | there.ids
        new = (e for e in source.latest(user) if e.id not in present and e.time >= barred_until)
        for batch in batches(new):
            added += target.add(user, batch, revive=True)
            target.set_vectors(user, source.vectors(user, [entry.id for entry in batch]))
    return added
