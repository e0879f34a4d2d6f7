"""Which of a thread's events someone should be told of, and in what words."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from thinkact.core import events as ev
from thinkact.core.events import Pending
from thinkact.core.messages import Language
from thinkact.core.past import at_hand
from thinkact.core.thread import Thread, scoped_id
from thinkact.core.wording import say

NoticeKind = Literal["approval", "external", "human", "failure", "question", "answer", "timer"]
Link = str | Callable[[str], str] | None


@dataclass(frozen=True, slots=True)
class Notice:
    """Something in a thread that its user, or the staff, should know of."""

    id: str
    """The same on every try and for every target, so that a receiver can drop a repeat."""
    kind: NoticeKind
    user: str | None
    thread_id: str
    text: str
    """The call, reason, error, question or answer. A model or a user wrote it."""
    link: str | None = None
    pending: Pending | None = None
    """What waits, if anything does."""
    language: Language = "en"
    anonymous: bool = False
    """Whether the thread is of a server's caller who named no user, and so may be anyone's."""

    @property
    def audience(self) -> Literal["staff", "user"]:
        return "user" if self.kind in ("question", "answer", "timer") else "staff"

    @property
    def title(self) -> str:
        return say(self.language, f"notices.{self.kind}")


def notices_in(thread: Thread, *, anonymous: bool) -> dict[str, Notice]:
    """The thread's notices, less those for a wait that is over, as yet with no link.

    Each is under its place, "POSITION KIND", as one event can give two. Those in the part of a
    long thread that has not been loaded are left out.
    """
    found = {}
    for position, event, kind, text in _news(thread):
        name = f"{thread.id}\n{position} {kind}\n{event.time}"
        found[f"{position} {kind}"] = Notice(
            hashlib.sha256(name.encode()).hexdigest()[:24],
            kind,
            thread.user,
            thread.id,
            text,
            pending=event.pending if isinstance(event, ev.Paused) else None,
            language=thread.turn.language,
            anonymous=anonymous,
        )
    return found


def _news(thread: Thread) -> Iterator[tuple[int, ev.StoredEvent, NoticeKind, str]]:
    waiting = {pending.id for pending in thread.pending}
    timer = None  # the text of a timer's message, until its turn has ended
    recent = at_hand(thread.log)
    for position, event in enumerate(recent, len(thread.log) - len(recent)):
        match event:
            case ev.Paused(pending) if pending.id in waiting:
                yield position, event, pending.kind, _about(pending)
            case _ if event.thread_id != thread.id:
                pass
            case ev.UserMessage() if event.kind == "timer":
                timer = event.text
            case ev.UserMessage() if not (event.steers or event.answers):
                timer = None
            case ev.Transferred(human=True) if thread.human:
                yield position, event, "human", event.reason
            case ev.Answered() if timer:
                # Where the model gave no answer, the user is still reminded, in the timer's words.
                silent = event.fallback and not event.refused
                yield position, event, "timer", timer if silent else event.answer
                timer = None
            case ev.Answered(text) | ev.StaffReplied(text):
                yield position, event, "answer", text
            case ev.Failed() if event.error != "cancelled":
                yield position, event, "failure", event.message or event.error
                if timer:
                    yield position, event, "timer", timer
                    timer = None


def _about(pending: Pending) -> str:
    if pending.kind == "question" or str(pending.call) in pending.question:
        return pending.question
    return f"{pending.call}\n{pending.question}".strip()


def link_to(link: Link, thread_id: str, user: str | None) -> str | None:
    """Where the thread is shown: on the page at that base URL, or where the function says."""
    if link is None or callable(link):
        return link(thread_id) if link else None
    names = [thread_id.removeprefix(scoped_id(user, "")), *([user] if user else [])]
    return f"{link.rstrip('/')}/#/threads/" + "/".join(quote(name, safe="") for name in names)
