"""Gives all the attempts at one request the same id, on whichever servers they arrive.

OpenAI's SDKs send no id with a request, only a count of the attempts before it. So a first attempt
leaves a ticket in the journal, under the request's fingerprint, and a retry takes that ticket. Its
key is then the message's request id, which a thread takes in only once. The ticket stays open until
a client has been given the answer, so a person who sends the request again takes it too.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from thinkact.core.errors import check_version
from thinkact.core.journal import Journal
from thinkact.core.messages import Json, new_id
from thinkact.journal.entries import Entries

FORMAT = 1
LONGEST_PAUSE = 60.0
"""Seconds that an SDK may wait between attempts."""
USUAL_PAUSE = 10.0
"""Seconds within which an SDK tries again, unless it is told to wait."""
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
    anyones: bool = False
    """Whether an equal request may be another person's."""
    replaces: str | None = None
    """The key of an open ticket that has proved not to be this request's."""

    def reaches(self, issued: float, attempts: int) -> bool:
        """Whether a ticket of that time may be as many attempts away from this one."""
        each = (self.timeout or LONGEST_ATTEMPT) + LONGEST_PAUSE
        return self.arrived - issued <= min(attempts * each, KEPT_SECONDS)

    def may_have_lost(self, ticket: Json) -> bool:
        """Whether it comes as a retry would whose answer was sent, and was lost on the way."""
        attempts = (self.count or 0) - ticket["last"]
        at_once = self.arrived - ticket["answered"] <= attempts * USUAL_PAUSE
        timed_out = self.arrived - ticket["time"] >= (self.timeout or LONGEST_ATTEMPT)
        return bool(attempts > 0 and (at_once or timed_out))


class Presence:
    """Whether a request's client still waits for its reply from this server."""

    waits = True


@dataclass(frozen=True, slots=True)
class Ticket:
    fingerprint: str
    key: str
    issued: float | None = None
    """When another attempt got it, if this one was not the first to."""
    place: str | None = None
    """The conversation that another attempt has chosen, or that an equal request left in doubt."""
    overtaken: bool = False
    """Whether a later attempt got it earlier. So this one is late, or else a new request's."""
    resent: bool = False
    """Whether it is that of an earlier, equal request, whose answer no client has had."""
    unclear: bool = False
    """Whether its answer has been sent, and this retry is more likely a new request's."""
    close: Callable[[str | None], object] | None = None
    """Notes that the client has the answer, given the conversation if it is in doubt. It blocks."""
    presence: Presence = field(default_factory=Presence)


def fingerprint_of(sender: object, content: str) -> str:
    return hashlib.sha256(f"{sender!r}{content}".encode()).hexdigest()[:24]


def _with_place(ticket: Json, key: str, name: str) -> Json:
    others = dict(list(ticket["places"].items())[-MAX_PLACES:])
    return others | {key: ticket["places"].get(key, name)}


class Tickets:
    """The tickets in a journal. Its methods block, as the journal's do."""

    def __init__(self, journal: Journal) -> None:
        self._entries = Entries(journal, "ticket")
        self._tidy_at = 0.0
        self._present: WeakValueDictionary[str, Presence] = WeakValueDictionary()

    def take(self, attempt: RequestAttempt, user: str | None) -> Ticket:
        """The ticket of the request that this attempt repeats, or else a new one."""
        key, count = new_id(), attempt.count or 0
        resent = unclear = False
        self._present[key] = presence = Presence()

        def renewed(old: Json, began: int = count) -> Json:
            return old | {"time": time.time(), "began": began, "refused": 0}

        def new(old: Json, began: int = count) -> Json:
            data = renewed(old, began) | {"key": key, "open": True, "answered": None, "last": None}
            data |= {
                "issued": data["time"],
                "contested": attempt.anyones and bool(attempt.replaces),
            }
            # Only that conversation knows of the call whose outcome is unknown.
            if (doubt := old.get("doubt")) and attempt.arrived - doubt["time"] <= KEPT_SECONDS:
                data |= {"places": _with_place(old, key, doubt["in"]), "contested": attempt.anyones}
            return data

        def issue(old: Json) -> Json:
            nonlocal resent, unclear
            reached = "key" in old and attempt.reaches(old["time"], max(count, old["began"]))
            if old.get("open") and attempt.arrived - old["time"] <= KEPT_SECONDS:
                # A client that is still waiting has not sent it again: this is another request.
                other = None if count else self._present.get(old["key"])
                if other and other.waits:
                    return new(old) | {"contested": attempt.anyones}
                if attempt.replaces == old["key"]:
                    return new(old)
                # Once two people may have sent it, even a retry could be either's.
                if resent := old["contested"] or not (count and reached):
                    return old | {"contested": True} if attempt.anyones else renewed(old)
                return old
            # Once each attempt before the ticket's own has been refused, a new request is asking.
            if reached and count <= old["began"] <= old["refused"]:
                return new(old, began=0)
            # An SDK sends each count once, so one that has had its reply is a new request's too.
            if not reached or attempt.count in (None, old.get("last")):
                return new(old)
            if old.get("answered") and count >= old["began"]:
                unclear = not attempt.may_have_lost(old)
            return old | {"last": count} if unclear else old

        data = self._update(attempt.fingerprint, user, issue)
        self._tidy()
        close = partial(self._close, attempt, user, data["key"])
        if data["key"] == key:
            place = data["places"].get(key)
            return Ticket(attempt.fingerprint, key, place=place, close=close, presence=presence)
        place, issued = data["places"].get(data["key"]), data.get("issued", data["time"])
        overtaken = count < data["began"] and data["time"] < attempt.arrived and not resent
        return Ticket(
            attempt.fingerprint, data["key"], issued, place, overtaken, resent, unclear, close
        )

    def _close(
        self, attempt: RequestAttempt, user: str | None, key: str, doubted: str | None
    ) -> None:
        closed: Json = {"open": False, "answered": time.time(), "last": attempt.count or 0}
        closed |= {"doubt": {"in": doubted, "time": time.time()}} if doubted else {}
        self._update(
            attempt.fingerprint, user, lambda old: old | closed if old.get("key") == key else old
        )

    def settle(self, ticket: Ticket, user: str | None, name: str) -> str:
        """Choose the request's conversation. Returns the first that any attempt has chosen."""

        def choose(old: Json) -> Json:
            return old | {"places": _with_place(old, ticket.key, name)}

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
