"""Where the command keeps things."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def data_path(name: str) -> Path:
    """A place in the user's data folder, which only that user can enter."""
    folder = platformdirs.user_data_path("thinkact", appauthor=False)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / name


def default_journal() -> str:
    return os.environ.get("THINKACT_JOURNAL") or str(data_path("journal.db"))
