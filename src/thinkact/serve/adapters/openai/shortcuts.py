"""Remembers where recent replies left their conversations, to spare the next request a search.

Matching a history reads all of it and all of its conversation, which in a long chat costs more than
the turn. This is only a cache: a history that it does not know is matched as usual.
"""

from __future__ import annotations

import hashlib
import json
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from thinkact.core.messages import Json

MAX_KEPT = 10_000


@dataclass(frozen=True, slots=True)
class ReplyPlace:
    """The conversation that gave a reply, and the position and time of its answer."""

    conversation_id: str
    position: int
    time: float


class RecentReplies:
    def __init__(self) -> None:
        self._places: OrderedDict[bytes, ReplyPlace] = OrderedDict()

    def add(
        self, user: str | None, messages: Sequence[Json], reply: str, place: ReplyPlace
    ) -> None:
        if messages[-1].get("role") == "user":
            self._places[_digest(user, messages, reply)] = place
            if len(self._places) > MAX_KEPT:
                self._places.popitem(last=False)

    def take(self, user: str | None, messages: Sequence[Json]) -> ReplyPlace | None:
        """The reply's place, if the messages are a known request, its reply and one message."""
        match messages[-2:]:
            case [{"role": "assistant", "content": str(reply)} as last, {"role": "user"}]:
                if not last.get("tool_calls"):
                    return self._places.pop(_digest(user, messages[:-2], reply), None)
        return None


def _digest(user: str | None, messages: Sequence[Json], reply: str) -> bytes:
    return hashlib.sha256(json.dumps([user, messages, reply.strip()]).encode()).digest()
