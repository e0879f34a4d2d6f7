"""A conversation as an append-only list of events, and what a run on it comes to."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from thinkact.core import codec
from thinkact.core import events as ev
from thinkact.core.concurrency import in_new_thread
from thinkact.core.errors import AlreadyDecided, StorageError, ThinkactError, UsageError
from thinkact.core.events import Approve, Decision, Deny, Pending, Provide
from thinkact.core.files import File, pack, unpack
from thinkact.core.messages import Call, Image, Json, Message, Reason, Usage, new_id
from thinkact.core.observation import as_stored, observe
from thinkact.core.protocol import ASK_USER
from thinkact.core.state import State, Status, Turn
from thinkact.core.wording import say

MAX_NAME = 256
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


NO_RESULT = "(no result yet)"


Output = TypeVar("Output", default=str)


def check_name(name: object, what: str) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and _is_plain(name)):
        raise UsageError(
            f"A {what} must be a string of 1 to {MAX_NAME} characters, with no control "
            f"characters, not {name!r:.60}."
        )


def _is_plain(name: str) -> bool:
    return not any(c < " " or "\ud800" <= c <= "\udfff" for c in name)


def scoped_id(user: str | None, name: str) -> str:
    """The id under which a server keeps a user's thread when another user has its name."""
    digest = hashlib.sha256((user or "").encode(errors="surrogatepass")).hexdigest()
    return f"{digest[:24]}:{name}"


class Thread:
    """A conversation. A run adds to the one that it is given, so `fork` it to keep a copy."""

    def __init__(self, id: str | None = None, *, user: str | None = None) -> None:  # noqa: A002
        if id is not None:
            check_name(id, "thread's name")
        if user is not None:
            check_name(user, "user")
        self._state = State(id or os.urandom(12).hex())
        self._state.user = user

    def __repr__(self) -> str:
        return f"<Thread {self.id!r}: {self.status}, {len(self._state.events)} events>"

    def __getstate__(self) -> Json:
        """A pickle or a deep copy is whole, as it cannot take the journal along."""
        whole = load_thread(self.id, self.user, self._state.events) if self._state.past else self
        return vars(whole)

    @property
    def id(self) -> str:
        return self._state.id

    @property
    def user(self) -> str | None:
        return self._state.user

    @property
    def status(self) -> Status:
        return self._state.status

    @property
    def events(self) -> list[ev.StoredEvent]:
        """Everything that happened, in sub-agents too."""
        return list(self._state.events)

    @property
    def log(self) -> Sequence[ev.StoredEvent]:
        """`events` with no copy made. Its length and its latest turns are read at no cost."""
        return self._state.events

    async def aload(self) -> None:
        """Read what a run on a long thread left in the journal, without holding up the loop."""
        if (past := self._state.past) and not past.folded:
            await in_new_thread(past.load)

    @property
    def began(self) -> float | None:
        """The time of its first event."""
        if past := self._state.past:
            return past.began
        return self._state.events[0].time if self._state.events else None

    @property
    def pending(self) -> list[Pending]:
        return self._state.pending

    @property
    def agent(self) -> str | None:
        """The name of the agent that ran the latest turn, if that is known."""
        return self._state.agent.name if self._state.agent else None

    @property
    def handed_to(self) -> str | None:
        """The name of the agent that the conversation was last handed to."""
        return self._state.active or None

    @property
    def human(self) -> bool:
        """Whether a person has the conversation. The status says so too, unless a call waits."""
        return self._state.human

    @property
    def timezone(self) -> str | None:
        """The zone that a run last gave it."""
        return self._state.timezone

    @property
    def untrusted(self) -> bool:
        """Whether a stranger's text has come in, at any time and any depth."""
        return self._state.untrusted

    @property
    def files(self) -> list[File]:
        """Those that its user attached and that its calls made, oldest first."""
        return list(self._state.files)

    @property
    def running_calls(self) -> list[Call]:
        """The calls that have started and have no result. With no live run, they were cut off."""
        jobs = (job for _, job in self._state.open_jobs())
        return [job.call for job in jobs if job.attempts and not (job.child or job.pending)]

    @property
    def turn(self) -> Turn:
        """The latest turn, to read: its `number`, `steps`, `usage`, `limit` and `language`."""
        return self._state.turn

    @property
    def failure(self) -> ev.Failed | None:
        """The error or the cancel that stopped it, unless something has happened since."""
        return self._state.last if isinstance(self._state.last, ev.Failed) else None

    def has(self, request_id: str | None) -> bool:
        """Whether a message with this `request_id` has been taken in."""
        return self._state.turn_of(request_id) is not None

    def turn_of(self, request_id: str | None) -> Turn:
        """The turn that took that request in, or else the latest."""
        return self._state.turn_of(request_id) or self._state.turn

    @property
    def under_way(self) -> bool:
        """Whether a run has work to do here, as it can even while a call waits."""
        return self._state.under_way

    def check_decision(self, pending_id: str, decision: Decision) -> bool:
        """Whether a decision is new, and not an exact repeat of one that was taken in.

        Raises `AlreadyDecided` if another stands, and `UsageError` if nothing waits for it.
        """
        event = decided(pending_id, decision, self.id)
        if standing := self._state.decision_on(pending_id):
            if is_same(standing, event):
                return False
            raise already_decided(standing)
        ids = [pending.id for pending in self.pending]
        if pending_id not in ids:
            raise UsageError(
                f"Nothing with the id {pending_id!r} waits in thread {self.id!r}. "
                f"Pending: {', '.join(ids) or 'nothing'}."
            )
        return True

    @property
    def messages(self) -> list[Json]:
        """The transcript in OpenAI's form, with a result for every call."""
        return to_messages(self._state)

    def fork(
        self,
        step: int | None = None,
        *,
        id: str | None = None,  # noqa: A002
        stopped: bool = False,
    ) -> Thread:
        """A new thread with this one's first `step` replies and their results, or with all.

        A call that has not finished keeps no decision, and waits under a new id. One whose
        outcome is unknown holds up its repeats in the fork too, even if its step is left out.

        Args:
            stopped: Mark it as a fork and, in mid-turn, as cancelled, so that no server carries
                it on unasked.
        """
        steps = [
            index
            for index, event in enumerate(self._state.events)
            if isinstance(event, ev.Replied) and event.thread_id == self.id
        ]
        if step is not None and step not in range(len(steps) + 1):
            raise UsageError(f"This thread has {len(steps)} steps: fork at 0 to {len(steps)}.")
        kept = (
            self._state.events if step is None else self._state.events[: self._end_of(step, steps)]
        )
        fork = Thread(id, user=self.user)
        for event in _undecided([event for event in kept if not isinstance(event, ev.Labelled)]):
            fork._state.append(replace(event, thread_id=fork.id + event.thread_id[len(self.id) :]))
        if stopped:
            fork._state.append(ev.Labelled(self._state.title, self.id, thread_id=fork.id))
            if fork._state.jobs or not fork._state.turn.end:
                fork._state.append(ev.Failed("cancelled", thread_id=fork.id))
        return with_doubts_of(self, fork)

    def _end_of(self, step: int, steps: list[int]) -> int:
        """Where a step's events end: at its answer, or else just before the next reply."""
        end = steps[step] if step < len(steps) else len(self._state.events)
        for index in range(steps[step - 1] if step else end, end):
            event = self._state.events[index]
            if event.thread_id == self.id and isinstance(event, ev.Answered):
                return index + 1
        while end and isinstance(self._state.events[end - 1], ev.LimitReached | ev.Failed):
            end -= 1
        return end

    def to_json(self) -> str:
        events = [codec.to_portable(event, self.id) for event in self._state.events]
        saved = {"v": codec.FORMAT, "id": self.id, "user": self.user, "events": events}
        files = pack(self._state.events)
        return codec.dumps(saved | {"files": files} if files else saved)

    @classmethod
    def from_json(cls, text: str | bytes) -> Thread:
        try:
            saved = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
            codec.check_format(saved.get("v"), "This saved thread")
            thread = load_thread(saved["id"], saved["user"], saved["events"])
            unpack(saved.get("files", {}), thread._state.events)
            return thread
        except DAMAGE as error:
            raise StorageError(
                f"This is not a thread from `to_json`, or it is damaged: {_describe(error)}."
            ) from error

    @classmethod
    def from_messages(
        cls,
        messages: Iterable[Mapping[str, Any]],
        *,
        id: str | None = None,  # noqa: A002
        user: str | None = None,
    ) -> Thread:
        """Import a history in OpenAI's Chat Completions form. Its calls never run."""
        if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
            raise UsageError('Give a list of messages, as in [{"role": "user", "content": "Hi"}].')
        thread = cls(id, user=user)
        for event in to_events(messages, thread._state):
            thread._state.append(event)
        return thread


def state_of(thread: Thread) -> State:
    """A thread's state, for the engine to write to. Everyone else reads the `Thread`."""
    return thread._state


def with_doubts_of(source: Thread, copy: Thread) -> Thread:
    """The copy, told of the source's calls that may or may not have taken effect."""
    state, own = source._state, {job.call.id for _, job in copy._state.open_jobs()}
    calls = {first: doubt.call for first, doubt in state.doubts.items()}
    for _, job in state.open_jobs():
        if job.attempts and not (job.read_only or job.child or job.call.id in own):
            calls[job.repeats or job.call.id] = job.call
    if calls:
        unknown = tuple(replace(call, id=first) for first, call in calls.items())
        settled = tuple(first for first, doubt in state.doubts.items() if doubt.settled)
        copy._state.append(ev.Labelled(unknown=unknown, settled=settled, thread_id=copy.id))
    return copy


def load_thread(
    thread_id: str, user: str | None, records: Iterable[object], before: State | None = None
) -> Thread:
    """Build a thread from stored records, which may follow a state from a snapshot.

    A damaged one raises `StorageError`.
    """
    thread = Thread(thread_id, user=user)
    thread._state = before or thread._state
    for position, record in enumerate(records, len(thread._state.events)):
        event = read_record(record, thread_id, position)
        try:
            thread._state.append(event)
        except DAMAGE as error:
            raise _damaged(thread_id, position, error) from error
    return thread


def read_record(record: object, thread_id: str, position: int) -> ev.StoredEvent:
    if isinstance(record, ev.StoredEvent):
        return record
    try:
        fields: Any = json.loads(record) if isinstance(record, str) else record
        return codec.from_record(fields, thread_id)
    except DAMAGE as error:
        raise _damaged(thread_id, position, error) from error


def decided(pending_id: str, decision: Decision, thread_id: str) -> ev.Decided:
    """A decision as the event that records it."""
    if isinstance(decision, Provide):
        text, images, structured, files = observe(decision.value)
        if files:
            raise UsageError("A provided value cannot hold a File. Send that in a message.")
        return ev.Decided(
            pending_id, "provide", text=text, images=images, structured=structured,
            thread_id=thread_id,
        )  # fmt: skip
    if not isinstance(decision, Approve | Deny):
        raise UsageError(f"A decision is Approve(), Deny(...) or Provide(...), not {decision!r}.")
    by = None if decision.by is None else str(decision.by)
    if isinstance(decision, Deny):
        reason, note = str(decision.reason or ""), str(decision.note or "")
        return ev.Decided(
            pending_id,
            "deny",
            by,
            text=reason,
            note=note,
            withdrawn=bool(decision.withdrawn),
            thread_id=thread_id,
        )
    try:
        edit = as_stored(decision.arguments)
        if not isinstance(edit, dict | None):
            raise ValueError("they must be a dict")
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"The edited arguments are wrong: {error}. The call still waits."
        ) from None
    return ev.Decided(pending_id, "approve", by, edit, thread_id=thread_id)


def is_same(first: ev.Decided, second: ev.Decided) -> bool:
    return replace(first, thread_id=second.thread_id, time=second.time) == second


def already_decided(event: ev.Decided) -> AlreadyDecided:
    """The error for a second decision, which says what stands."""
    verdict = {"approve": "approved", "deny": "denied", "provide": "answered"}[event.verdict]
    verdict = "denied, as nobody approved it in time" if event.expired else verdict
    by = f" by {event.by}" if event.by else ""
    detail = event.text if event.arguments is None else event.arguments
    how = f"it was {verdict}{by}" + (f", with {detail!r:.300}" if detail else "")
    error = AlreadyDecided(f"{event.pending_id!r} has been decided already: {how}.")
    error.standing = event
    return error


def _damaged(thread_id: str, position: int, error: Exception) -> StorageError:
    return StorageError(
        f"Record {position} of thread {thread_id!r} is damaged: {_describe(error)}. "
        "Restore the thread from a backup, or delete it."
    )


def _describe(error: Exception) -> str:
    return f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)


def _undecided(events: list[ev.StoredEvent]) -> Iterable[ev.StoredEvent]:
    """The events, with each unfinished call back at its first pause."""
    finished = {event.call.id for event in events if isinstance(event, ev.CallFinished)}
    reopened: set[str] = set()
    waiting: set[str] = set()
    for event in events:
        if isinstance(event, ev.Paused) and event.pending.call.id not in finished:
            reopened.add(event.pending.id)
            repeat = event.pending.call.id in waiting
            waiting.add(event.pending.call.id)
            if not repeat:
                yield replace(event, pending=replace(event.pending, id=new_id(), copied=True))
        elif isinstance(event, ev.Decided) and event.pending_id in reopened:
            continue
        elif not (isinstance(event, ev.UserMessage) and event.answers in reopened):
            yield event


# Threads to and from the message lists of OpenAI's Chat Completions.


def to_messages(state: State) -> list[Json]:
    """The transcript in OpenAI's form. A lone question and its reply show as plain messages."""
    results = [
        Message("tool", job.result.output if job.result else NO_RESULT, call=job.asked)
        for job in state.step
        if job.result or len(state.step) > 1 or job.asked.name != ASK_USER
    ]
    shown: list[Json] = []
    question = None
    for message in (*state.messages, *results, *state.held):
        if message.kind == "system":
            shown.append({"role": "system", "content": message.content})
        elif message.kind != "said":
            continue
        elif [call.name for call in message.calls] == [ASK_USER]:
            question = message.calls[0]
            shown.append({"role": "assistant", "content": question.arguments.get("question", "")})
        elif message.role == "assistant":
            calls = {"tool_calls": list(map(_call_form, message.calls))} if message.calls else {}
            shown.append({"role": "assistant", "content": message.content, **calls})
        elif message.call and message.call != question:
            call_id = _call_id(message.call)
            shown.append({"role": "tool", "tool_call_id": call_id, "content": message.content})
        else:
            shown.append({"role": "user", "content": _content_form(message)})
    return shown


def _call_id(call: Call) -> str:
    return call.wire_id or f"call_{call.id}"


def _call_form(call: Call) -> Json:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": _call_id(call), "type": "function", "function": function}


def _content_form(message: Message) -> str | list[Json]:
    if message.files:
        names = [say("en", "turns.file", name=file.name) for file in message.files]
        message = replace(message, content="\n".join([message.content, *names]).strip())
    if not message.images:
        return message.content
    images = [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
    return [{"type": "text", "text": message.content}, *images]


def to_events(messages: Iterable[Mapping[str, Any]], state: State) -> Iterator[ev.StoredEvent]:
    """The events for a history. Apply each to `state` before taking the next."""
    for index, message in enumerate(messages):
        try:
            if message["role"] != "tool":
                yield from _close_calls(state)
            yield from _events_of(message, state)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise UsageError(f"Message {index} is not in OpenAI's form: {problem}.") from error
    yield from _close_calls(state)


def _close_calls(state: State) -> Iterator[ev.StoredEvent]:
    language = state.turn.language
    for _, job in list(state.open_jobs()):
        text = say(language, "unknown", cause=say(language, "interrupted"))
        yield ev.CallFinished(job.call, text, "unknown", thread_id=state.id)


def _events_of(message: Mapping[str, Any], state: State) -> Iterator[ev.StoredEvent]:
    text, images = _content(message.get("content"))
    match message["role"]:
        case "system" | "developer":
            yield ev.Noted(text, "system", thread_id=state.id)
        case "user":
            yield ev.UserMessage(text, images, thread_id=state.id)
        case "assistant" if message.get("tool_calls"):
            yield ev.Replied(text, tuple(map(_call, message["tool_calls"])), thread_id=state.id)
        case "assistant":
            yield ev.Replied(thread_id=state.id)
            yield ev.Answered(text or message.get("refusal") or "", thread_id=state.id)
        case "tool":
            wire_id = message["tool_call_id"]
            calls = [job.call for _, job in state.open_jobs() if job.call.wire_id == wire_id]
            if not calls:
                raise ValueError(f"no call just before it has the id {wire_id!r}")
            yield ev.CallFinished(calls[0], text, images=images, imported=True, thread_id=state.id)
        case role:
            raise ValueError(f"its role is {role!r}, not system, user, assistant or tool")


def _content(content: Any) -> tuple[str, tuple[Image, ...]]:
    if content is None or isinstance(content, str):
        return content or "", ()
    texts, images = [], []
    for part in content:
        if part["type"] == "image_url":
            images.append(Image(part["image_url"]["url"]))
        elif part["type"] in ("text", "refusal"):
            texts.append(part[part["type"]])
        else:
            raise ValueError(f"it has a part of type {part['type']!r}, not text or image_url")
    return "\n".join(texts), tuple(images)


def _call(form: Mapping[str, Any]) -> Call:
    written = form["function"].get("arguments") or {}
    try:
        arguments = json.loads(written) if isinstance(written, str) else written
    except ValueError:
        arguments = written  # histories hold models' mistakes too
    if not isinstance(arguments, dict):
        arguments = {"input": arguments}
    return Call(str(form["function"]["name"]), arguments, wire_id=str(form["id"]))


@dataclass(frozen=True, slots=True)
class Result(Generic[Output]):
    """What a run comes to. `steps` and `usage` cover the whole turn, across its pauses."""

    status: Literal["answered", "waiting", "limit", "refused", "human"]
    reason: Reason | None
    answer: str
    """While a call waits, the reply to a message that was sent meanwhile, or else empty."""
    pending: list[Pending]
    thread: Thread
    steps: int
    usage: Usage
    _output: tuple[Output, ...] = field(default=(), repr=False)
    files: list[File] = field(default_factory=list, kw_only=True)
    """What the turn's calls made."""

    @property
    def output(self) -> Output:
        """The validated answer. Raises `ThinkactError` if there is none."""
        if self._output:
            return self._output[0]
        why = {
            "waiting": "the run is waiting; see `pending`",
            "limit": f"the run ended at a limit ({self.reason}) with no valid answer",
            "refused": "a guard refused; see `answer`",
            "human": "a person has the conversation",
            "answered": "the answer does not fit this agent's output type",
        }
        error = ThinkactError(f"There is no output: {why[self.status]}.")
        error.thread = self.thread
        raise error
