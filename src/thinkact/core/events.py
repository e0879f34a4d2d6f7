"""Everything that happens in a run, what it can wait for, and the decisions that end a wait."""

from __future__ import annotations

from dataclasses import dataclass, field
from time import time as now
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from thinkact.core.files import File
from thinkact.core.messages import Call, Image, Json, Outcome, Raw, Reason, Usage, Written, new_id
from thinkact.core.model import Finish, ToolSpec, WireCall
from thinkact.core.protocol import Channel

if TYPE_CHECKING:
    from thinkact.core.thread import Result


SUMMARY = -1
"""The summary's place among the messages, for `Withheld`."""


@dataclass(frozen=True, slots=True)
class Pending:
    """A question for the user, a call to approve, or a call that the caller runs."""

    kind: Literal["question", "approval", "external"]
    question: str
    call: Call
    id: str = field(default_factory=new_id)
    repeat: bool = False
    """Whether the call may repeat an interrupted one, which no blanket rule should approve."""
    earlier: tuple[Call, ...] = field(default=(), kw_only=True)
    """Those interrupted calls, as they ran. Show them to the approver beside this one."""
    copied: bool = field(default=False, kw_only=True)
    """Whether this is a fork's copy of a call that another thread has too."""
    expires: float | None = field(default=None, kw_only=True)
    """When the call is denied if nobody has approved it, in seconds since the epoch."""
    suspect: bool = field(default=False, kw_only=True)
    """Whether a stranger's text may have chosen the call, which no blanket rule should approve."""

    def has_expired(self, time: float) -> bool:
        return self.expires is not None and self.expires <= time


@dataclass(frozen=True, slots=True)
class Approve:
    """Let a call run. `arguments` replaces the model's."""

    arguments: Json | None = None
    by: str | None = None


@dataclass(frozen=True, slots=True)
class Deny:
    """Refuse a call or a question. The model is given the reason, and may pass it on."""

    reason: str = ""
    by: str | None = None
    note: str = field(default="", kw_only=True)
    """For the record alone: no model sees it."""
    withdrawn: bool = field(default=False, kw_only=True)
    """Whether whoever asked for the call has only taken that back, which settles no doubt."""


@dataclass(frozen=True, slots=True)
class Provide:
    """Give an external call's result, or a question's answer."""

    value: Any


Decision = Approve | Deny | Provide


@dataclass(frozen=True, slots=True)
class AgentRecord:
    """The agent that runs a thread. An event holds one only when it differs from the last."""

    name: str
    tools: tuple[str, ...] | None = None
    """A sub-agent's tool is "AGENT/TOOL", and what a toolset discovers is "TOOLSET:*"."""


@dataclass(frozen=True, slots=True)
class Sent:
    """The parts of a request that the transcript lacks. `None` is "as in the request before"."""

    system: str | None = None
    tools: tuple[ToolSpec, ...] | None = None
    protocol: str | None = None

    def updated(self, changes: Sent | None) -> Sent:
        if changes is None:
            return self
        return Sent(
            self.system if changes.system is None else changes.system,
            self.tools if changes.tools is None else changes.tools,
            changes.protocol or self.protocol,
        )

    def since(self, before: Sent) -> Sent | None:
        """The parts that differ from those before, so that each is stored only when it changes."""
        if self == before:
            return None
        return Sent(
            None if self.system == before.system else self.system,
            None if self.tools == before.tools else self.tools,
            None if self.protocol == before.protocol else self.protocol,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class _Stored:
    version: ClassVar[int] = 1
    """The format that a reader must know. A new type of event has a new one."""
    thread_id: str
    """A sub-agent's is its parent's, a slash, and the id of the call that started it."""
    time: float = field(default_factory=lambda: round(now(), 3))


@dataclass(frozen=True, slots=True)
class UserMessage(_Stored):
    """The user spoke: a new turn, the answer to a question, or words that steer a turn."""

    type: ClassVar[Literal["message"]] = "message"
    text: str
    images: tuple[Image, ...] = ()
    request_id: str | None = None
    answers: str | None = None
    """The id of the pending question that this replies to."""
    agent: AgentRecord | None = field(default=None, kw_only=True, compare=False, repr=False)
    files: tuple[File, ...] = field(default=(), kw_only=True)
    kind: Literal["user", "timer"] = field(default="user", kw_only=True)
    """A timer's message starts a turn too, but is not the user's words."""
    steers: bool = field(default=False, kw_only=True)
    """Whether it joined a turn that was under way, or that waited on a call."""
    timezone: str | None = field(default=None, kw_only=True, compare=False, repr=False)
    """The zone that came with it, or "" for none. An imported message has `None`, and no date."""


@dataclass(frozen=True, slots=True)
class Replied(_Stored):
    """One step: the model's thought, and the calls that it asks for."""

    type: ClassVar[Literal["reply"]] = "reply"
    thought: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    """What a thinking model sent apart from its text."""
    written: Written | None = None
    raw: Raw | None = None
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0
    agent: AgentRecord | None = field(default=None, kw_only=True, compare=False, repr=False)
    sent: Sent | None = field(default=None, kw_only=True, compare=False, repr=False)
    model: str = field(default="", kw_only=True, compare=False)
    """The model that wrote it, as "provider:name"."""
    bill: str = field(default="", kw_only=True, compare=False, repr=False)
    """The id of its request, which forks keep, so that its cost is counted once."""
    wasted: Usage | None = field(default=None, kw_only=True, compare=False, repr=False)
    """What was paid, since the last event with this field, for attempts that gave no reply."""


@dataclass(frozen=True, slots=True)
class Unreadable(_Stored):
    """The reply just before could not be used, and the model is told the `problem`."""

    type: ClassVar[Literal["unreadable"]] = "unreadable"
    problem: str
    calls: tuple[WireCall, ...] = ()
    finish: Finish = "stop"
    by: str = field(default="", kw_only=True)
    """The toolset that asked for the answer again, if one did."""


@dataclass(frozen=True, slots=True)
class CallStarted(_Stored):
    """A call is about to run. This is saved first, so a start with no finish is an interruption."""

    type: ClassVar[Literal["call_started"]] = "call_started"
    call: Call
    repeats: str | None = None
    """The id of an equal call that failed or has an unknown outcome, whose key this one has."""
    read_only: bool = field(default=False, kw_only=True)
    """Whether the call itself changes nothing. The calls inside a sub-agent's have their own."""


@dataclass(frozen=True, slots=True)
class CallFinished(_Stored):
    """A call has its result. Every call gets exactly one, whether or not it ran."""

    type: ClassVar[Literal["call_finished"]] = "call_finished"
    call: Call
    output: str
    outcome: Outcome = "ok"
    images: tuple[Image, ...] = ()
    seconds: float = 0
    structured: bool = False
    """Whether the tool returned data, of which `output` is the JSON, and not a string."""
    notes: Json | None = field(default=None, kw_only=True)
    """What the call set in `context.notes`."""
    files: tuple[File, ...] = field(default=(), kw_only=True)
    untrusted: bool = field(default=False, kw_only=True)
    """Whether it may hold a stranger's text."""
    refusal: str | None = field(default=None, kw_only=True)
    """If a guard refused the result: its words, with which the turn ends."""
    imported: bool = field(default=False, kw_only=True)
    """Whether it came from a history that does not say who wrote it. It vouches for no value."""


@dataclass(frozen=True, slots=True)
class Paused(_Stored):
    """A call waits for a decision, an answer or a result from outside."""

    type: ClassVar[Literal["paused"]] = "paused"
    pending: Pending
    fingerprint: str = field(default="", kw_only=True)
    """Of the tool's parameters, to tell later whether a deploy has changed them."""
    in_order: bool = field(default=False, kw_only=True)
    """Whether an exclusive tool keeps this call, once approved, behind the calls before it."""


@dataclass(frozen=True, slots=True)
class Decided(_Stored):
    """Someone ended a wait."""

    type: ClassVar[Literal["decided"]] = "decided"
    pending_id: str
    verdict: Literal["approve", "deny", "provide"]
    by: str | None = None
    arguments: Json | None = None
    """An approver's edit."""
    text: str = ""
    """The reason for a denial, or the value provided."""
    images: tuple[Image, ...] = ()
    structured: bool = False
    note: str = field(default="", kw_only=True)
    """What was said of a denial for the record alone."""
    withdrawn: bool = field(default=False, kw_only=True)
    expired: bool = field(default=False, kw_only=True)
    """Whether it is a denial only because nobody approved in time."""


@dataclass(frozen=True, slots=True)
class Suspended(_Stored):
    """A block of code has reached a tool call.

    If the call has to wait, a second such event follows, with the interpreter's `snapshot`.
    """

    type: ClassVar[Literal["suspended"]] = "suspended"
    call: Call
    snapshot: str = ""
    printed: str = ""


@dataclass(frozen=True, slots=True)
class Noted(_Stored):
    """Words for the model that are neither the user's nor a tool's."""

    type: ClassVar[Literal["note"]] = "note"
    text: str
    kind: Literal["note", "memory", "system"] = "note"
    untrusted: bool = field(default=False, kw_only=True)
    """Whether it may hold a stranger's text."""
    own_words: tuple[int, ...] = field(default=(), kw_only=True, repr=False)
    """For each line, how many of its first characters a model wrote. Those vouch for no value."""


@dataclass(frozen=True, slots=True)
class Compacted(_Stored):
    """From here on the model sees `summary` in place of the first `messages` messages."""

    type: ClassVar[Literal["compacted"]] = "compacted"
    summary: str
    messages: int
    usage: Usage = field(default_factory=Usage)
    pinned: str = field(default="", kw_only=True)
    """What toolsets keep in view after the summary."""
    model: str = field(default="", kw_only=True, compare=False)
    bill: str = field(default="", kw_only=True, compare=False, repr=False)
    wasted: Usage | None = field(default=None, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class LimitReached(_Stored):
    """The model has one reply left."""

    type: ClassVar[Literal["limit"]] = "limit"
    reason: Reason


@dataclass(frozen=True, slots=True)
class Answered(_Stored):
    """The end of a turn."""

    type: ClassVar[Literal["answer"]] = "answer"
    answer: str
    fallback: bool = False
    """True when these are not the model's words, as when it had no answer at a limit."""
    refused: bool = field(default=False, kw_only=True)
    """Whether they are a guard's, which stopped a result or the model's answer."""
    interim: bool = field(default=False, kw_only=True)
    """Whether more is to come: a call still waits, or a person will reply."""
    refusal: str | None = field(default=None, kw_only=True)
    """The words of a result guard that refused a sub-agent's answer, which is then withheld."""
    wasted: Usage | None = field(default=None, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Failed(_Stored):
    """The run stopped on an error, or on `threads.cancel`. The thread can carry on."""

    type: ClassVar[Literal["failed"]] = "failed"
    error: str
    """The exception's class name, or "cancelled"."""
    message: str = ""
    sent: Sent | None = field(default=None, kw_only=True, compare=False, repr=False)
    """Set if a request to the model is what failed."""
    within: str = field(default="", kw_only=True)
    """The rest of the `thread_id` of the sub-agent that made that request, if one did."""
    wasted: Usage | None = field(default=None, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Resumed(_Stored):
    """The thread is due to be carried on: someone asked for that, or a run left off on purpose."""

    type: ClassVar[Literal["resumed"]] = "resumed"
    version: ClassVar[int] = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Withheld(_Stored):
    """The provider refused some content, so from now on the model sees a note in its place."""

    type: ClassVar[Literal["withheld"]] = "withheld"
    version: ClassVar[int] = 2
    reason: str
    """The provider's words."""
    part: Literal["text", "images"]
    messages: tuple[int, ...]
    """Their places in the transcript, or `SUMMARY`."""
    calls: tuple[str, ...] = ()
    """The ids of the calls whose results are among them."""
    task: bool = False
    """Whether the message that began the turn is among them."""


@dataclass(frozen=True, slots=True)
class Labelled(_Stored):
    """The thread was given a title, or was marked as a copy. No model sees it."""

    type: ClassVar[Literal["labelled"]] = "labelled"
    version: ClassVar[int] = 2
    title: str | None = None
    forked_from: str | None = None
    unknown: tuple[Call, ...] = field(default=(), kw_only=True)
    """The calls of its source that have an unknown outcome, which hold up repeats here too."""
    settled: tuple[str, ...] = field(default=(), kw_only=True)
    """The ids of those that someone has looked into."""


@dataclass(frozen=True, slots=True)
class Deferred(_Stored):
    """The model goes on without the open calls' results, which it is given when they come."""

    type: ClassVar[Literal["deferred"]] = "deferred"
    version: ClassVar[int] = 2


@dataclass(frozen=True, slots=True)
class Refused(_Stored):
    """A guard refused a message, which is not kept. The user is given `answer`."""

    type: ClassVar[Literal["refused"]] = "refused"
    version: ClassVar[int] = 2
    answer: str
    request_id: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Transferred(_Stored):
    """The conversation moved to another agent or to a person, or a person handed it back."""

    type: ClassVar[Literal["transferred"]] = "transferred"
    version: ClassVar[int] = 2
    to: str = ""
    """The agent that has it, or that a person stands in for. "" is the one that began it."""
    human: bool = False
    reason: str = ""
    """The model's, or the note of whoever handed it back."""
    by: str | None = None
    request_id: str | None = None


@dataclass(frozen=True, slots=True)
class StaffReplied(_Stored):
    """A person who has the conversation wrote to its user."""

    type: ClassVar[Literal["staff_reply"]] = "staff_reply"
    version: ClassVar[int] = 2
    text: str
    by: str | None = None
    request_id: str | None = None


@dataclass(frozen=True, slots=True)
class Delta:
    """Text as it arrives. The channel is "text" while it could be a thought or the answer."""

    type: ClassVar[Literal["delta"]] = "delta"
    channel: Channel
    text: str
    thread_id: str = ""


@dataclass(frozen=True, slots=True)
class Retrying:
    """Drop the deltas of the reply so far."""

    type: ClassVar[Literal["retrying"]] = "retrying"
    reason: str
    thread_id: str = ""


@dataclass(frozen=True, slots=True)
class Output:
    """Text that a running call shows, such as a command's output. No model sees it."""

    type: ClassVar[Literal["output"]] = "output"
    call: Call
    text: str
    thread_id: str = ""


@dataclass(frozen=True, slots=True)
class Done:
    """The last event of a run."""

    type: ClassVar[Literal["done"]] = "done"
    result: Result[Any]
    thread_id: str = ""


StoredEvent = (
    UserMessage
    | Replied
    | Unreadable
    | CallStarted
    | CallFinished
    | Paused
    | Decided
    | Suspended
    | Noted
    | Compacted
    | LimitReached
    | Answered
    | Failed
    | Resumed
    | Withheld
    | Labelled
    | Deferred
    | Refused
    | Transferred
    | StaffReplied
)
Incoming = UserMessage | Refused | StaffReplied | Transferred
"""What a request's message is recorded as. Each has that request's id."""
Event = StoredEvent | Delta | Retrying | Output | Done
