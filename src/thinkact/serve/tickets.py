"""Gives all the attempts at one request the same id, on whichever servers they arrive.

OpenAI's SDKs send no id with a request, only a count of the attempts before it. So a first attempt
leaves a ticket in the journal, under the request's fingerprint, and a retry takes that ticket. Its
key is then the message's request id, which a thread takes in only once.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from thinkact.core.errors import check_version
from thinkact.core.journal import Journal
from thinkact.core.messages import Json, new_id
from thinkact.journal.entries import Entries

FORMAT = 1
LONGEST_PAUSE = 60.0
"""Seconds that an SDK may wait between attempts."""
LONGEST_ATTEMPT = 3600.0
"""Seconds that an attempt is taken to last at most, if the client names no timeout."""
KEPT_SECONDS = 86_400.0
MAX_PLACES = 16
"""Of how many equal requests the conversations are kept."""


@dataclass(frozen=True, slots=True)
class RequestAttempt:
    """One attempt at a request, as the SDK's headers describe it."""

    fingerprint: str
    count: int | None
    """How many attempts came before this one, if the client counts them."""
    timeout: float | None
    arrived: float = field(default_factory=time.time)

    def reaches(self, issued: float, attempts: int) -> bool:
        """Whether a ticket of that time may be as many attempts away from this one."""
        each = (self.timeout or LONGEST_ATTEMPT) + LONGEST_PAUSE
        return self.arrived - issued <= min(attempts * each, KEPT_SECONDS)


@dataclass(frozen=True, slots=True)
class Ticket:
    fingerprint: str
    key: str
    issued: float | None = None
    """When another attempt got it, if this one was not the first to."""
    place: str | None = None
    """The conversation that another attempt has chosen."""
    overtaken: bool = False
    """Whether a later attempt got it earlier. So this one is late, or else a new request's."""


class Tickets:
    """The tickets in a journal. Its methods block, as the journal's do."""

    def __init__(self, journal: Journal) -> None:
        self._entries = Entries(journal, "ticket")
        self._tidy_at = 0.0

    def take(self, attempt: RequestAttempt, user: str | None) -> Ticket:
        """The ticket of the request that this attempt repeats, or else a new one."""
        key, count = new_id(), attempt.count or 0

        def issue(old: Json) -> Json:
            reached = "key" in old and attempt.reaches(old["time"], max(count, old["began"]))
            # Once each attempt before the ticket's own has been refused, a new request is asking.
            spent = reached and count <= old["began"] <= old["refused"]
            if reached and not spent and attempt.count is not None:
                return old
            began = 0 if spent else count
            return old | {"key": key, "time": time.time(), "began": began, "refused": 0}

        data = self._update(attempt.fingerprint, user, issue)
        self._tidy()
        if data["key"] == key:
            return Ticket(attempt.fingerprint, key)
        place = data["places"].get(data["key"])
        overtaken = count < data["began"] and data["time"] < attempt.arrived
        return Ticket(attempt.fingerprint, data["key"], data["time"], place, overtaken)

    def settle(self, ticket: Ticket, user: str | None, name: str) -> str:
        """Choose the request's conversation. Returns the first that any attempt has chosen."""

        def choose(old: Json) -> Json:
            others = dict(list(old["places"].items())[-MAX_PLACES:])
            return old | {"places": others | {ticket.key: old["places"].get(ticket.key, name)}}

        return str(self._update(ticket.fingerprint, user, choose)["places"][ticket.key])

    def note_refusal(self, ticket: Ticket, user: str | None) -> None:
        def count(old: Json) -> Json:
            return old | {"refused": old["refused"] + 1} if old.get("key") == ticket.key else old

        self._update(ticket.fingerprint, user, count)

    def _update(self, fingerprint: str, user: str | None, change: Callable[[Json], Json]) -> Json:
        def checked(old: Json | None) -> Json:
            data = old or {"v": FORMAT, "places": {}}
            check_version("A request's ticket", data["v"], FORMAT)
            return change(data)

        data = self._entries.update(fingerprint, checked, user=user, at=time.time())
        assert data
        return data

    def _tidy(self) -> None:
        """Remove the oldest two if they have expired, which keeps up with each one's making."""
        if (now := time.time()) < self._tidy_at:
            return
        expired = now - KEPT_SECONDS

        def if_renewed(data: Json | None) -> Json | None:
            return data if data and data.get("time", 0) > expired else None

        for entry in self._entries.list(limit=2):
            if entry.at > expired:
                self._tidy_at = entry.at + KEPT_SECONDS
                return
            self._entries.update(entry.key, if_renewed, at=now)
