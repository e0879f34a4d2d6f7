"""The results folder: a line for each finished case, from which a later run resumes."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from thinkact import StorageError

FORMAT = 1


class Outcome(BaseModel):
    key: str
    """A digest of the case and the configuration."""
    id: str
    tags: list[str]
    configuration: str
    status: Literal["passed", "failed", "error"]
    """An error is the model's outage. It says nothing of the case, and is never kept."""
    problems: list[str]
    thread: str | None
    steps: int
    input_tokens: int
    output_tokens: int
    seconds: float


class Results:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.journal = folder / "threads.db"
        self._path = folder / "results.jsonl"
        self._known: dict[str, Outcome] = {}
        data = self._path.read_bytes() if self._path.exists() else b""
        self._torn = bool(data) and not data.endswith(b"\n")
        for line in data.splitlines():
            with suppress(ValueError, LookupError, TypeError):  # cut by a crash: it runs again
                record = json.loads(line)
                if record["v"] > FORMAT:
                    raise StorageError(
                        f"{self._path} is in format {record['v']}, and only {FORMAT} is known. "
                        "Upgrade thinkact, or give another --results."
                    )
                self._known[record["key"]] = Outcome.model_validate(record)

    def get(self, key: str) -> Outcome | None:
        return self._known.get(key)

    def add(self, outcome: Outcome) -> None:
        line = json.dumps({"v": FORMAT} | outcome.model_dump(), ensure_ascii=False) + "\n"
        with self._path.open("ab") as file:
            file.write(b"\n" * self._torn + line.encode(errors="replace"))
        self._torn = False
        self._known[outcome.key] = outcome
