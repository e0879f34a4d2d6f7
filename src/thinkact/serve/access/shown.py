"""The filtered forms of threads, pendings and results that routes are given."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from thinkact import File, Pending, Usage
from thinkact.core import events as ev
from thinkact.core.messages import Json, language_of
from thinkact.core.messages import Outcome as CallOutcome
from thinkact.core.public_json import to_json
from thinkact.core.state import Status
from thinkact.core.wording import say
from thinkact.serve.errors import Refusal

_WORDS = {
    "en": {
        "earlier": "Earlier, with an unknown outcome: ",
        "copy": "This is a copy of a call in another conversation.",
    },
    "zh": {"earlier": "此前结果未知的调用：", "copy": "这是另一个对话中某次调用的副本。"},
}


@dataclass(frozen=True, slots=True)
class Progress:
    """A sign that the agent is working, sent in place of a step that the caller may not see."""

    type: ClassVar[Literal["progress"]] = "progress"
    thread_id: str
    time: float


@dataclass(frozen=True, slots=True)
class FilesMade:
    """The files that a call returned, sent in place of a result that the caller may not see."""

    type: ClassVar[Literal["files"]] = "files"
    files: tuple[File, ...]
    thread_id: str
    time: float


ShownEvent = ev.Event | Progress | FilesMade
Placed = list[tuple[int, ShownEvent]]
"""Events with their positions in the log. Hidden events leave gaps."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ShownPending(Pending):
    """A pending as one caller sees it."""

    may_decide: bool = False
    client: bool = False
    """Whether it is a call of a tool that the client brought."""

    @property
    def hidden(self) -> bool:
        """Whether the call is kept from this caller, who learns only that something waits."""
        return not self.call.name

    def describe(self) -> str:
        """Describe it in words, with everything that an approver needs to know."""
        if self.kind == "question" or self.hidden:
            return self.question
        words = _WORDS[language_of(self.question)]
        earlier = [f"{words['earlier']}{call}" for call in self.earlier]
        return "\n".join([self.question, str(self.call), *earlier, *[words["copy"]] * self.copied])


@dataclass(frozen=True, slots=True)
class Conversation:
    """A conversation's summary. One that does not exist yet has only `id` and its owner, `user`."""

    id: str
    user: str | None
    exists: bool = False
    status: Status = "unfinished"
    title: str = ""
    updated: float = 0
    running: bool = False
    forked_from: str | None = None
    pending: list[ShownPending] = field(default_factory=list)
    human: bool = False
    unanswered: bool = False
    served: bool = True
    """Whether it is this agent's, and not that of another which shares the journal."""


@dataclass(slots=True)
class Card:
    """A call that waits or waited for someone, and what became of it."""

    conversation: Conversation
    pending: ShownPending
    time: float
    decision: ev.Decided | None = None
    outcome: CallOutcome | Literal["running"] | None = None
    output: str = ""


@dataclass(frozen=True, slots=True)
class Transcript:
    """A conversation with its events, messages and cards."""

    conversation: Conversation
    events: Placed
    position: int
    """The position of the next event."""
    messages: list[Json]
    """In OpenAI's form."""
    cards: list[Card]
    may_delete: bool
    may_reply: bool
    unread: list[ShownEvent]
    """Messages that have been accepted, and that the run has yet to take in."""

    @property
    def accepted(self) -> list[ShownEvent]:
        """The events, and then the unread messages."""
        return [*(event for _, event in self.events), *self.unread]


@dataclass(slots=True)
class Outcome:
    """How a run ended."""

    status: Status = "unfinished"
    answer: str = ""
    pending: list[ShownPending] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    error: Refusal | None = None
    files: list[File] = field(default_factory=list)
    """What calls have made since the answer before."""
    steered: bool = False
    """Whether a later message joined the turn, so that its sender gets this outcome too."""
    in_doubt: bool = False
    """Whether one of its calls has an unknown outcome."""


def missed_of(events: Placed, *, answers: bool) -> Placed:
    """Those that came while the user had no request open to carry them.

    That is what staff have written since her last message and, with `answers`, all that followed a
    decision, a timer or a hand-back.
    """
    found: Placed = []
    unasked = False
    for at, event in events:
        match event:
            case ev.UserMessage(kind="user") | ev.Refused():
                found, unasked = [], False
            case ev.UserMessage() | ev.Decided() | ev.Transferred(request_id=str()):
                unasked = answers
        if unasked or isinstance(event, ev.StaffReplied):
            found.append((at, event))
    return found


def texts_of(events: Placed, conversation: Conversation) -> list[str]:
    """The answers and the staff's replies among the events."""
    return [
        event.answer if isinstance(event, ev.Answered) else event.text
        for _, event in events
        if isinstance(event, ev.Answered | ev.StaffReplied) and event.thread_id == conversation.id
    ]


def person_will_reply(conversation: Conversation) -> str:
    """For a client that must show something when the model is silent."""
    return say(language_of(conversation.title), "turns.person_wanted")


def pending_json(pending: ShownPending) -> Json:
    return {
        "id": pending.id,
        "kind": pending.kind,
        "question": pending.question,
        "call": None if pending.hidden else to_json(pending.call),
        "repeat": pending.repeat,
        "suspect": pending.suspect,
        "earlier": to_json(pending.earlier),
        "copied": pending.copied,
        "expires": pending.expires,
        "mayDecide": pending.may_decide,
    }


def decision_json(decided: ev.Decided, owner: str | None) -> Json:
    return {
        "pendingId": decided.pending_id,
        "verdict": decided.verdict,
        "by": decided.by,
        "time": decided.time,
        "arguments": decided.arguments,
        "reason": decided.text,
        "note": decided.note,
        "withdrawn": is_withdrawal(decided, owner),
        "expired": decided.expired,
    }


def is_withdrawal(decided: ev.Decided, owner: str | None) -> bool:
    """Whether the conversation's own user took the call back, or had the model do so."""
    own = decided.verdict == "deny" and owner is not None and decided.by == owner
    return (own or decided.withdrawn) and not decided.expired
