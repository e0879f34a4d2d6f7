"""What a memory holds."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from datetime import datetime

MAX_CHARACTERS = 1_000_000
FACT = "fact"

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Entry:
    """One thing that was said, done or noted."""

    id: str
    time: float
    """In seconds since the epoch."""
    role: str
    """One of "user", "assistant", "tool" and "fact", or whatever an imported file said."""
    content: str
    """For a tool, the call with its arguments."""
    tool: str | None = None
    result: str | None = None
    thread_id: str = ""
    turn: str = ""
    """The same for a user's message and all that the agent did about it."""

    @property
    def text(self) -> str:
        """The content, with the tool and its result."""
        named = not self.tool or self.content.startswith(f"{self.tool}(")
        text = self.content if named else f"{self.content} [{self.tool}]".lstrip()
        return f"{text} → {self.result}" if self.result else text


@dataclass(frozen=True, slots=True)
class Stats:
    """One user's memory in figures."""

    entries: int
    roles: dict[str, int]
    tools: dict[str, int]
    first: float | None
    last: float | None
    embedded: int
    """How many entries have a vector."""


def make_id(*parts: object) -> str:
    """The same thing gets the same id, so storing it again adds nothing."""
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=6).hexdigest()


def fact_id(text: str) -> str:
    return make_id(FACT, storable(text).strip())


def storable(text: str) -> str:
    """Databases refuse NUL and half a surrogate pair."""
    return _UNSTORABLE.sub("\ufffd", text)


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def local_time(time: float) -> str:
    return datetime.fromtimestamp(time).isoformat(" ", "seconds")
