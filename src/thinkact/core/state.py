"""A thread's state: a fold over its events, kept up as each one arrives."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from thinkact.core import events as ev
from thinkact.core.bill import Paying, paid_for
from thinkact.core.defaults import only_defaults, with_defaults, without_defaults
from thinkact.core.events import Pending
from thinkact.core.files import File
from thinkact.core.messages import (
    Call,
    Json,
    Language,
    Message,
    Outcome,
    Reason,
    Usage,
    language_of,
)
from thinkact.core.past import Past
from thinkact.core.protocol import RUN_PYTHON
from thinkact.core.wording import say

Status = Literal[
    "unfinished", "waiting", "answered", "limit", "failed", "cancelled", "refused", "human"
]

Effect = Literal["carried_out", "acted", "may_have_acted"]
"""What a call has done. `carried_out` is for one that someone approved."""

MAX_CRASHES = 3
"""How often a call may end with the death of its process before it is given up."""

_sorted_json = json.JSONEncoder(sort_keys=True).encode


@dataclass(slots=True, eq=False)
class Job:
    """A call of the latest reply, until all its calls have finished; or an older one that waits."""

    asked: Call
    call: Call
    """As it will run: `asked`, with an approver's edit."""
    attempts: int = 0
    """How often the tool may have been entered."""
    crashes: int = 0
    """How many of the latest attempts left no trace of how they ended."""
    repeats: str | None = None
    read_only: bool = False
    pause: ev.Paused | None = None
    pending: Pending | None = None
    approved: bool = False
    edited: bool = False
    shown: Json | None = None
    """The arguments that were approved, with the defaults that the approver saw."""
    verdict: ev.Decided | None = None
    """A denial or a provided value, which takes the place of running."""
    result: ev.CallFinished | None = None
    child: State | None = None
    agent: str = ""
    """Whose call it is, where the conversation has been handed from one agent to another."""
    late: int = 0
    """Above 0 once the model has gone on without its result. One reply's calls share a number."""

    @property
    def waits(self) -> bool:
        return bool(self.pending or (self.child and self.child.pending))

    def edit_note(self, language: Language) -> str:
        if not self.edited:
            return ""
        return say(language, "edited", call=self.call)


@dataclass(slots=True, eq=False)
class Doubt:
    """A call that may or may not have taken effect."""

    asked: Call
    call: Call
    """As it ran."""
    path: str
    agent: ev.AgentRecord | None
    denied: list[Call] = field(default_factory=list)
    """The repeats that someone has refused. That settles it when the turn ends, and not before,
    or the model could word the call a third way."""
    settled: bool = False
    """Whether someone has looked into it, so that only an equal call still has to wait."""


@dataclass(slots=True, eq=False)
class Turn:
    """From a user's message to the answer, across any pauses."""

    task: Message | None = None
    position: int = 0
    """The task's place in the transcript."""
    memory: str = ""
    language: Language = "en"
    number: int = 0
    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    unreadable: int = 0
    """Unreadable replies in a row."""
    repeats: int = 0
    """How often the latest step has come round again since anything new happened."""
    limit: Reason | None = None
    end: ev.Answered | None = None
    given_up: list[Call] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    """What its calls have made."""
    refusal: str | None = None
    """The words of a guard that refused one of its results, until the user has been told."""
    effects: dict[str, Effect] = field(default_factory=dict)
    """Its calls that have acted or may have, by the id of the first try."""
    transfers: int = 0
    asked_again: set[str] = field(default_factory=set)
    """The toolsets that have had the model answer again."""
    _seen: set[int] = field(default_factory=set)
    _again: Counter[int] = field(default_factory=Counter)

    def note_step(self, fingerprint: int) -> None:
        """Count how often a step has come round since the last new one, to catch any cycle."""
        if fingerprint in self._seen:
            self._again[fingerprint] += 1
        else:
            self._seen.add(fingerprint)
            self._again.clear()
        self.repeats = self._again[fingerprint]


class State:
    """All that follows from a thread's events so far. A sub-agent's thread has one of its own.

    A new field that outlasts a turn belongs in `journal/snapshots.py` too.
    """

    def __init__(self, thread_id: str, parent: State | None = None, tool: str = "") -> None:
        """A thread inside a call has its `parent`, and the name of the `tool` that was called."""
        self.id = thread_id
        self.user: str | None = None
        self.events: list[ev.StoredEvent] = []
        """The log. Only the top state has one, with its sub-agents' events in it too."""
        self.past: Past | None = None
        """Set if it was begun from a snapshot. `events` and `messages` are then `PartlyRead`, and
        `requests` and `decided` have only what came since."""
        self.snapshotted = 0
        """What `summarised` was when a snapshot was last made."""
        self._top: State | None = parent and parent.top
        self.path: str = parent.path if parent else ""
        """The names of the sub-agents from the top down to this one, each with a slash."""
        if tool and tool != RUN_PYTHON:
            self.path += f"{tool}/"
        self._owner: State | None = parent if tool == RUN_PYTHON else None
        self.agent: ev.AgentRecord | None = None
        self.active = ""
        """The agent that the conversation was handed to. "" is the one that began it."""
        self.human = False
        """Whether a person has the conversation, so that the model is silent."""
        self.moved = False
        """Whether it has just been handed off, and nothing has been said since."""
        self.steered = False
        """Whether a message has come during the open step, and waits to be read."""
        self.refusal: Turn | None = None
        """What came of the latest message, if a guard refused it."""
        self.timezone: str | None = None
        self.untrusted = False
        """Whether a stranger's text has come in, here or in a sub-agent."""
        self.files: list[File] = []
        self.sent = ev.Sent()
        """All the parts of the latest request that was answered."""
        self.acted = False
        """Whether a tool that can change something has succeeded here or in a sub-agent."""
        self.forked_from: str | None = None
        self.messages: list[Message] = []
        self.turn: Turn = Turn(language=parent.turn.language if parent else "en")
        self.jobs: dict[str, Job] = {}
        self.held: list[Message] = []
        """What the user said while calls were open. The model reads it after their results."""
        self.system: dict[int, Message] = {}
        """An imported history's instructions, by position. No history leaves them out."""
        self.title = ""
        self.language: Language = "en"
        """Of the first message: the prompt's prefix must not change with later ones."""
        self.compacted: ev.Compacted | None = None
        self.pinned_at = 0
        self.pinned: Message | None = None
        """The task of the turn in which the summary was made, if the summary reaches past it."""
        self.withheld: dict[int, str] = {}
        """Which part of a message the provider has refused, by its place in the transcript."""
        self.refused_in_a_row = 0
        """How many tasks the provider has refused since its last reply."""
        self.rewritten = 0
        """How many messages there were when the prompt's prefix last changed."""
        self.results: list[Job] = []
        """The calls of the latest step, once all have finished."""
        self.suspended: ev.Suspended | None = None
        """Where the block of code last stopped, if this is the thread inside one."""
        self.last: ev.StoredEvent | None = None
        self.requests: dict[str, Turn] = {}
        # Shared with sub-agents, since a new sub-agent could repeat an old one's call.
        self.doubts: dict[str, Doubt] = parent.doubts if parent else {}
        """By the id of the first try."""
        self.retriable: dict[str, dict[str, Call]] = parent.retriable if parent else {}
        """The calls that ran and have not yet succeeded, by tool and by the first try's id."""
        self.decided: dict[str, ev.Decided] = parent.decided if parent else {}
        self.notes: Json = parent.notes if parent else {}

    @property
    def top(self) -> State:
        return self._top or self

    @property
    def owner(self) -> State:
        """The agent's own thread: this one, unless it is inside a block of code."""
        return self._owner or self

    @property
    def step(self) -> list[Job]:
        """The calls that the model must have results for before it is asked again."""
        return [job for job in self.jobs.values() if not job.late] if self.jobs else []

    @property
    def has_deferred(self) -> bool:
        """Whether the model has gone on without a call that is still open."""
        return any(job.late for job in self.jobs.values())

    @property
    def step_waits(self) -> bool:
        return any(job.waits for job in self.step if not job.result)

    @property
    def has_news(self) -> bool:
        """Whether there is a reason to go on without the calls that wait."""
        return bool(self.steered or self.moved or self.turn.refusal)

    def beside(self, job: Job) -> list[Job]:
        """The unfinished calls of the reply that made this one, in order."""
        return [
            other for other in self.jobs.values() if other.late == job.late and not other.result
        ]

    @property
    def summarised(self) -> int:
        """How many of the messages a summary stands for."""
        return self.compacted.messages if self.compacted else 0

    def append(self, event: ev.StoredEvent) -> None:
        self.apply(event)
        self.events.append(event)

    def rewind(self, length: int) -> None:
        """Go back to how things stood after that many events."""
        fresh = self.past.resume(self.past) if self.past else State(self.id)
        fresh.user, events = self.user, self.events[len(fresh.events) : length]
        vars(self).update(vars(fresh))
        for event in events:
            self.append(event)

    def load_for(self, names: Iterable[str | None]) -> State | None:
        """The state before the snapshot, if a request or a pause there may have one of these ids.

        It then blocks, so call it off the event loop before looking such ids up.
        """
        return self.past.load() if self.past and any(map(self.past.may_hold, names)) else None

    def turn_of(self, request_id: str | None) -> Turn | None:
        if request_id is None or request_id in self.requests:
            return self.requests.get(request_id or "")
        older = self.load_for([request_id])
        return older.requests.get(request_id) if older else None

    def decision_on(self, pending_id: str) -> ev.Decided | None:
        if pending_id in self.decided:
            return self.decided[pending_id]
        older = self.load_for([pending_id])
        return older.decided.get(pending_id) if older else None

    def inside(self, job: Job) -> State:
        """The thread that lives in one of this one's calls."""
        job.child = job.child or State(f"{self.id}/{job.call.id}", self, job.call.name)
        return job.child

    def open_jobs(self) -> Iterator[tuple[State, Job]]:
        """The unfinished calls here and in sub-agents, each with the state that owns it."""
        for job in self.jobs.values():
            if job.result is None:
                yield self, job
                if job.child:
                    yield from job.child.open_jobs()

    @property
    def pending(self) -> list[Pending]:
        return [job.pending for _, job in self.open_jobs() if job.pending]

    @property
    def status(self) -> Status:
        if self.jobs:
            if self.pending:
                return "waiting"
        elif self.human and not self.moved:
            return "human"
        elif self.refusal or (self.turn.end and self.turn.end.refused):
            return "refused"
        elif self.turn.end:
            return "limit" if self.turn.limit else "answered"
        if isinstance(self.last, ev.Failed):
            return "cancelled" if self.cancelled else "failed"
        return "unfinished"

    @property
    def cancelled(self) -> bool:
        return isinstance(self.last, ev.Failed) and self.last.error == "cancelled"

    @property
    def under_way(self) -> bool:
        """Whether a run has work to do here. One call can run, or be due, while another waits."""
        if self.status != "waiting":
            return self.status == "unfinished"
        if isinstance(self.last, ev.Failed):
            return False
        if self.has_news or not (self.step_waits or self.turn.end or self.human):
            return True
        return any(
            job.attempts or job.verdict or (job.approved and not owner._is_held_back(job))
            for owner, job in self.open_jobs()
            if not job.waits
        )

    def _is_held_back(self, job: Job) -> bool:
        return bool(job.pause and job.pause.in_order and self.beside(job)[0] is not job)

    def apply(self, event: ev.StoredEvent) -> None:
        if isinstance(event, ev.Labelled):  # it must not count as the latest thing that happened
            self.title = event.title or self.title
            self.forked_from = event.forked_from or self.forked_from
            for call in event.unknown:
                doubt = Doubt(call, call, self.path, self.agent, settled=call.id in event.settled)
                self.doubts.setdefault(call.id, doubt)
                self.retriable.get(call.name, {}).pop(call.id, None)  # its key is the source's
            return
        if isinstance(event, ev.Refused):  # nor must this, as it changes nothing that is under way
            self._refused(event)
            return
        if event.thread_id == self.id:
            self._apply_own(event)
        else:
            call_id = event.thread_id[len(self.id) + 1 :].partition("/")[0]
            child = self.inside(self.jobs[call_id])
            child.apply(event)
            self.acted |= child.acted
        if isinstance(event, Paying):
            self.turn.usage += paid_for(event)
        if isinstance(event, ev.CallFinished):
            self.untrusted |= event.untrusted
            self.files += event.files
            self.turn.files += event.files
            self.turn.refusal = self.turn.refusal or event.refusal
        elif isinstance(event, ev.Answered):
            self.turn.refusal = self.turn.refusal or event.refusal
        elif isinstance(event, ev.Noted):
            self.untrusted |= event.untrusted
        elif isinstance(event, ev.UserMessage | ev.StaffReplied | ev.Transferred):
            if event.request_id:
                self.requests[event.request_id] = self.turn
            if isinstance(event, ev.UserMessage):
                self.files += event.files
                self.timezone = event.timezone or self.timezone
        self.last, self.refusal = event, None

    def _refused(self, event: ev.Refused) -> None:
        end = ev.Answered(event.answer, True, refused=True, thread_id=self.id, time=event.time)
        turn = Turn(end=end)
        if event.request_id:
            self.requests[event.request_id] = turn
        if not (self.messages and self.under_way):
            self.refusal = turn

    def _apply_own(self, event: ev.StoredEvent) -> None:
        match event:
            case ev.Replied():
                self._replied(event)
            case ev.CallStarted():
                job = self.jobs[event.call.id]
                job.attempts += 1
                job.crashes += 1
                job.repeats, job.read_only = event.repeats, event.read_only
                if job.pending is None:  # in a fork it waits again, as it was first asked
                    job.call = event.call
            case ev.CallFinished():
                self._finished(event)
            case ev.UserMessage():
                self._heard(event)
            case ev.Answered():
                self._answered(event)
            case ev.Unreadable():
                self._unreadable(event)
            case ev.Paused():
                job = self.jobs[event.pending.call.id]
                job.pause, job.pending, job.crashes = event, event.pending, 0
                job.approved &= event.pending.kind != "approval"
                # If it had started, an interceptor paused it before the tool was entered.
                job.attempts = max(job.attempts - 1, 0)
            case ev.Decided():
                self._decided(event)
            case ev.Failed() | ev.Resumed():
                for _, job in self.open_jobs():
                    job.crashes = 0
            case ev.Suspended():
                self.jobs.setdefault(event.call.id, Job(event.call, event.call))
                self.suspended = event
            case ev.Noted():
                message = Message("user", event.text, kind=event.kind)
                if event.kind == "system":
                    self.system[len(self.messages)] = message
                self.messages.append(message)
            case ev.LimitReached():
                self.turn.limit = event.reason
                language = self.turn.language
                notice = say(language, "last_reply", limit=say(language, event.reason))
                self.messages.append(Message("user", notice, kind="note"))
            case ev.Deferred():
                self._close_step()
            case ev.Transferred():
                self._transferred(event)
            case ev.StaffReplied():
                self._staff_replied(event)
            case ev.Withheld():
                self.withheld |= dict.fromkeys(event.messages, event.part)
                self.refused_in_a_row += event.task and event.part == "text"
                self.rewritten = len(self.messages)
            case ev.Compacted():
                self.withheld.pop(ev.SUMMARY, None)
                self.pinned_at = self.turn.position
                self.compacted = event
                self.pinned = self.turn.task if self.turn.position < event.messages else None
                self.rewritten = len(self.messages)

    def _add(self, *messages: Message) -> None:
        """Add to the transcript, but never between a call and its result."""
        (self.held if self.step else self.messages).extend(messages)

    def _steer(self, message: Message) -> None:
        self.steered, self.turn.end = bool(self.step), None
        self._add(message)

    def _transferred(self, event: ev.Transferred) -> None:
        if (self.human or event.request_id) and not event.human:  # staff can hand back twice
            note = say(self.turn.language, "turns.handed_back", note=event.reason)
            self._add(Message("user", note.strip(), kind="note"))
            self.human = self.moved = False
        else:
            self.active, self.human, self.moved = event.to, event.human, True
            self.turn.transfers += 1

    def _staff_replied(self, event: ev.StaffReplied) -> None:
        if self.human or self.turn.end:
            self._add(Message("assistant", event.text))
            self.turn.end = ev.Answered(event.text, True, thread_id=self.id, time=event.time)
            self.moved = False
        else:  # it crossed with a hand-back, and must not end the turn that the model is in
            note = say(self.turn.language, "desk.staff_wrote", text=event.text)
            self._add(Message("user", note, kind="note"))

    def _heard(self, event: ev.UserMessage) -> None:
        language = language_of(event.text) if event.text or not event.files else self.turn.language
        if event.answers:
            text, images = with_files(event.text, event.files, language), event.images
            self._decided(
                ev.Decided(event.answers, "provide", text=text, images=images, thread_id=self.id)
            )
            return
        text, zone = event.text, event.timezone
        if event.kind == "timer":
            text = say(language, "turns.timer", text=text)
        elif not self.title:
            title = text[:80] or ", ".join(file.name for file in event.files)[:80]
            self.title = " ".join(title.split())
        sent_at = None if zone is None else (event.time, zone or self.top.timezone or "")
        message = Message("user", text, images=event.images, files=event.files, sent_at=sent_at)
        if event.steers:
            self._steer(message)
            for _, job in self.open_jobs() if event.kind == "user" else ():
                if (inner := job.child) and inner.turn.task and not inner.turn.end:
                    words = say(language, "turns.relayed", text=event.text)
                    inner._steer(Message("user", words, kind="note"))
            return
        if self.step:  # as a release from before steering stored it
            self.held.append(message)
            return
        if not self.turn.number:
            self.language = language
        self.agent = event.agent or self.agent
        if self._top is None:
            for doubt in self.doubts.values():
                doubt.settled |= bool(doubt.denied)
        recalled = self.last if isinstance(self.last, ev.Noted) else None
        memory = recalled.text if recalled and recalled.kind == "memory" else ""
        self.turn = Turn(message, len(self.messages), memory, language, self.turn.number + 1)
        self.messages.append(message)

    def _replied(self, event: ev.Replied) -> None:
        if self.step:
            raise ValueError("a reply comes before the results of the last one's calls")
        self.agent = event.agent or self.agent
        self.sent = self.sent.updated(event.sent)
        self.refused_in_a_row = 0
        self.turn.steps += 1
        self.turn.end, self.moved = None, False
        if event.calls:
            self.turn.unreadable = 0
        self.jobs |= {call.id: Job(call, call, agent=self.active) for call in event.calls}
        self.messages.append(
            Message("assistant", event.thought, event.calls, raw=event.raw, written=event.written)
        )

    def _answered(self, event: ev.Answered) -> None:
        self.turn.end, self.turn.refusal, self.moved = event, None, False
        reply = self.messages.pop() if isinstance(self.last, ev.Replied) else Message("assistant")
        self.messages.append(replace(reply, content=event.answer))

    def _unreadable(self, event: ev.Unreadable) -> None:
        """Show the model its problem. Providers insist on a result for each native call."""
        if event.by:
            self.turn.asked_again.add(event.by)
        else:
            self.turn.unreadable += 1
        calls = tuple(
            Call(wire.name, {}, f"{len(self.messages):012x}{index:04x}", wire.id)
            for index, wire in enumerate(event.calls)
        )
        self.messages[-1] = replace(self.messages[-1], calls=calls, kind="correction")
        self.messages += [
            Message("tool", event.problem, call=call, failed=True, kind="correction")
            for call in calls
        ] or [Message("user", event.problem, kind="note" if event.by else "correction")]

    def _decided(self, event: ev.Decided) -> None:
        jobs = {job.pending.id: job for job in self.jobs.values() if job.pending}
        job = jobs[event.pending_id]
        pending, job.pending = job.pending, None
        assert pending
        self.decided[event.pending_id] = event
        seen = {call.id for call in pending.earlier}
        for doubt in self.doubts.values():
            if doubt.call.id in seen and not event.withdrawn:
                doubt.settled |= event.verdict == "approve"
                doubt.denied += [job.call] if event.verdict == "deny" else []
        if event.verdict != "approve":
            job.verdict = event
            return
        job.approved, job.shown = True, pending.call.arguments
        if (edit := event.arguments) is not None:
            given, shown = job.call.arguments, job.shown
            job.edited, job.shown = True, with_defaults(edit, only_defaults(shown, given))
            job.call = replace(job.call, arguments=without_defaults(edit, shown, given))

    def _finished(self, event: ev.CallFinished) -> None:
        job = self.jobs[event.call.id]
        if job.result:
            raise ValueError("a call has two results")
        job.result, job.pending = event, None
        self.notes.update(event.notes or ())
        for owner, cut in job.child.open_jobs() if job.child else ():
            if cut.attempts:
                owner._note_outcome(cut, "unknown")
        if job.attempts or event.outcome == "unknown":
            self._note_outcome(job, event.outcome)
        elif event.outcome == "ok" and job.pause and job.pause.pending.kind == "external":
            self._note_effect(job, "acted")
        if job.late:
            self._finished_late(job)
        elif all(job.result for job in self.step):
            self._close_step()

    def _finished_late(self, job: Job) -> None:
        """Show the model the call again, now with its result, and have it reply to that."""
        del self.jobs[job.call.id]
        again = replace(job.asked, id=late_id(job.asked.id), wire_id=None)
        self._add(
            Message("user", say(self.turn.language, "turns.late_result"), kind="note"),
            Message("assistant", calls=(again,)),
            self._result_of(job, again),
        )
        self.turn.end = self.turn.limit = None

    def _note_outcome(self, job: Job, outcome: Outcome) -> None:
        """Keep what a later call needs to know of this one."""
        first, name = job.repeats or job.call.id, job.call.name
        if outcome == "ok":
            self.acted |= not job.read_only
            self._note_effect(job, "carried_out" if job.approved else "acted")
            if job.repeats:
                self.doubts.pop(first, None)
                self.retriable.get(name, {}).pop(first, None)
            for seen in job.pause.pending.earlier if job.pause else ():
                copied = seen.id not in self.retriable.get(name, ())  # so it has no `repeats`
                if copied and (seen.name, seen.arguments) == (name, job.call.arguments):
                    self.doubts.pop(seen.id, None)
            return
        if outcome == "unknown":
            self._note_effect(job, "may_have_acted")
        if job.crashes >= MAX_CRASHES:
            self.top.turn.given_up.append(job.call)
        if job.child.acted if job.child else not job.read_only:
            self.retriable.setdefault(name, {}).setdefault(first, job.call)
            if outcome == "unknown":
                self.doubts[first] = Doubt(job.asked, job.call, self.path, self.top.agent)

    def _note_effect(self, job: Job, effect: Effect) -> None:
        if not (job.read_only or job.child):
            first = job.repeats or job.call.id
            self.owner.turn.effects[first] = self.top.turn.effects[first] = effect

    def _close_step(self) -> None:
        """Add a step's results to the transcript, in the order of its calls.

        A call with no result yet gets words that say so, and stays open.
        """
        step, seen, late = self.step, [], len(self.messages)
        for job in step:
            call = job.asked
            if job.result:
                self.messages.append(self._result_of(job, call))
                seen.append((call.name, _sorted_json(call.arguments), job.result.output))
                del self.jobs[job.call.id]
            else:
                self.messages.append(Message("tool", self._why_it_waits(job), call=call))
                job.late = late
        if len(seen) == len(step):
            self.turn.note_step(hash(frozenset(seen)))
        self.messages += self.held
        self.results, self.held, self.steered = step, [], False

    def _result_of(self, job: Job, call: Call) -> Message:
        result = job.result
        assert result
        text = job.edit_note(self.turn.language) + result.output
        return Message(
            "tool",
            text,
            call=call,
            failed=result.outcome != "ok",
            images=result.images,
            outcome=result.outcome,
        )

    def _why_it_waits(self, job: Job) -> str:
        language = self.turn.language

        def words(pending: Pending) -> str:
            key = "turns.waits" if pending.kind == "approval" else "turns.waits_outside"
            return say(language, key, id=pending.call.id)

        if job.pending:
            return words(job.pending)
        inner = job.child.pending if job.child else []
        lines = [say(language, "turns.waits_inside", call=p.call, wait=words(p)) for p in inner]
        return "\n".join(lines) or say(language, "turns.waits_behind")


def late_id(call_id: str) -> str:
    """The id of a call that is shown again with its late result, as ids must not repeat."""
    return call_id[::-1]


def with_files(text: str, files: Iterable[File], language: Language) -> str:
    """The text, and after it each file's name and what was read of it."""
    blocks = (f"{say(language, 'turns.file', name=f.name)}\n{f.text or ''}".rstrip() for f in files)
    return "\n\n".join(filter(None, [text, *blocks]))
