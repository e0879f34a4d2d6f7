"""Removing a deleted thread's copies. A journal does not know its workspaces, so all are asked."""

from __future__ import annotations

import logging
import os
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from thinkact.toolsets.support import undo_folder
from thinkact.toolsets.undo.store import open_store


def workspaces_by_thread() -> dict[str, list[Path]]:
    """The workspaces in which undo has something of each thread, on this machine."""
    found = defaultdict(list)
    for path in undo_folder().glob("*/copies.db"):
        try:
            if not path.stat().st_size:
                continue
            root = Path(os.fsdecode(path.with_name("root").read_bytes()))
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as connection:
                query = "SELECT thread FROM records UNION SELECT thread FROM calls"
                for (thread,) in connection.execute(query):
                    found[thread].append(root)
        except (OSError, sqlite3.Error) as error:
            message = "A deleted thread's files may stay in %s: %s"
            logging.getLogger("thinkact").warning(message, path.parent, error)
    return found


def forget(thread: str, began: float, workspaces: list[Path]) -> None:
    for root in workspaces:
        with open_store(root) as store:
            store.forget(thread, began)
