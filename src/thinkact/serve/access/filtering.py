"""The filter: what one caller may see of one thread.

For a caller who may not inspect, each event is built anew from the fields named here. So a new
kind of event, or a new field, is hidden until this file lets it through.
"""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from thinkact import Agent, Call, File, Pending, ThinkactError, ThreadInfo
from thinkact.core import events as ev
from thinkact.core.messages import language_of
from thinkact.core.protocol import ASK_USER
from thinkact.engine.log import log_failure
from thinkact.runs import live
from thinkact.runs.live import Following
from thinkact.serve.access.rules import Rules
from thinkact.serve.access.shown import FilesMade, Outcome, Progress, ShownEvent, ShownPending
from thinkact.serve.conversations import Log
from thinkact.serve.errors import Refusal, refusal_for

logger = logging.getLogger("thinkact")

_WAITING = {"en": "This is waiting for a decision.", "zh": "正在等待审批。"}
_FAILED = "Something went wrong on our side. Please try again."
_OWN_WORDS = {
    "already_decided",
    "bad_arguments",
    "bad_request",
    "blank",
    "busy",
    "copy_approved",
    "edit_forbidden",
    "expired",
    "forbidden",
    "fork_forbidden",
    "not_found",
    "not_waiting",
    "not_with_person",
    "on_record",
    "overloaded",
    "refused",
    "stale_question",
    "stopping",
}
"""Codes of the refusals that the server words itself, from what the caller sent or may see."""


@dataclass(frozen=True, slots=True)
class Viewer:
    """Who is looking, and whether she may inspect."""

    rules: Rules
    user: str | None
    inspects: bool

    def description_of(self, agent: Agent[Any]) -> str:
        """The agent's description, hidden from non-inspectors if it quotes the instructions."""
        taken = isinstance(agent.instructions, str) and agent.description in agent.instructions
        hidden = taken and not self.inspects
        return f"Give a task to the agent {agent.name}." if hidden else agent.description

    def refusal(self, error: Exception) -> Refusal:
        """Turn an error into a refusal that this viewer may read.

        Only the server's own wording reaches a non-inspector, since any other error's text may hold
        a password, a path or a prompt.
        """
        refusal = refusal_for(error)
        worded = refusal is error or refusal.code in ("busy", "overloaded", "stopping")
        if not isinstance(error, ThinkactError):
            log_failure(logging.ERROR, "A request failed", error)
        elif not (self.inspects or (worded and refusal.code in _OWN_WORDS)):
            logger.warning("A request of %r failed: %s", self.user, error)
            return Refusal(refusal.status, refusal.code, _FAILED)
        return refusal


class EventFilter:
    """Filters one thread's events for one viewer.

    Give it the events in order: whether a call is shown depends on its earlier pause.

    Args:
        name: The conversation's id, which is shown in place of the thread's.
    """

    def __init__(self, viewer: Viewer, info: ThreadInfo, name: str) -> None:
        self._viewer = viewer
        self._info = info
        self._name = name
        self._seen: dict[str, ShownPending] = {}
        self._calls: dict[str, ShownPending] = {}
        """The pendings whose calls are shown, by call id."""
        self.is_staff = False
        """Whether the viewer may answer the latest hand-off to a person."""
        self._human = self._answered = False
        self._files: list[File] = []

    async def recall(self, log: Iterable[ev.StoredEvent]) -> None:
        """Take note of what came before the events which will be shown."""
        for event in log:
            await self._note(event)

    async def _note(self, event: ev.Event) -> None:
        if self._answered and isinstance(event, ev.Incoming | ev.Decided):
            self._files, self._answered = [], False
        match event:
            case ev.Paused():
                await self.pending(event.pending)
            case ev.Transferred() if event.thread_id == self._info.id:
                self._human, viewer = event.human, self._viewer
                if event.human:
                    self.is_staff = await viewer.rules.may_reply(viewer.user, self._info, event)
            case ev.Answered() if event.thread_id == self._info.id:
                self._answered = True
            case ev.CallFinished():
                self._files += _without_text(event.files)

    async def pending(self, pending: Pending) -> ShownPending:
        if pending.id not in self._seen:
            shown = self._seen[pending.id] = await self._pending(pending)
            if shown.kind != "question" and not shown.hidden:
                self._calls[pending.call.id] = shown
        return self._seen[pending.id]

    async def _pending(self, pending: Pending) -> ShownPending:
        viewer = self._viewer
        mine = await viewer.rules.may_decide(viewer.user, self._info, pending)
        if not (viewer.inspects or viewer.rules.signed_in):  # a chat app's user decides nothing
            mine = mine and not await viewer.rules.needs_decider(pending)
        call = pending.call
        if pending.kind == "question" and not viewer.inspects:
            call = Call(ASK_USER, {"question": pending.question}, call.id)
        elif not (mine or viewer.inspects):
            words = _WAITING[language_of(self._info.title)]
            return ShownPending(
                pending.kind, words, Call("", {}, ""), pending.id, expires=pending.expires
            )
        return ShownPending(
            pending.kind,
            pending.question,
            call,
            pending.id,
            pending.repeat,
            earlier=pending.earlier,
            copied=pending.copied,
            suspect=pending.suspect,
            expires=pending.expires,
            may_decide=mine,
            client=await viewer.rules.is_clients(pending),
        )

    async def event(self, event: ev.Event) -> ShownEvent | None:
        was_human = self._human
        if not isinstance(event, ev.Delta):
            await self._note(event)
        if isinstance(event, ev.Paused):
            event = replace(event, pending=await self.pending(event.pending))
        elif isinstance(event, ev.UserMessage) and event.files:
            # A picture that came as a file is among the images too, at their end, for the model.
            others = len(event.images) - sum(file.is_picture for file in event.files)
            event = replace(event, images=event.images[: max(others, 0)])
        if self._viewer.inspects:
            if self._name == self._info.id:
                return event
            return replace(event, thread_id=self._name + event.thread_id[len(self._info.id) :])
        if isinstance(event, ev.Transferred) and not (event.human or was_human):
            return None  # a move between agents is a step
        return self._for_user(event, top=event.thread_id == self._info.id)

    def _for_user(self, event: ev.Event, *, top: bool) -> ShownEvent | None:
        """Rebuild an event for a non-inspector, or return `None` to hide it.

        `top` is false inside a sub-agent, whose tasks and answers are hidden like other steps.
        """
        name = self._name
        match event:
            # Only "answer" deltas pass, since a "text" delta may turn out to be a thought.
            case ev.Delta(channel="answer") if top:
                return ev.Delta("answer", event.text, name)
            case ev.Retrying() if top:
                return ev.Retrying("", name)
            case ev.UserMessage(kind="timer") if top:  # its text is written for the model
                return ev.UserMessage("", kind="timer", thread_id=name, time=event.time)
            case ev.UserMessage() if top or event.answers:
                said = (event.text, event.images, event.request_id, event.answers)
                files = _without_text(event.files)
                return ev.UserMessage(
                    *said, files=files, steers=event.steers, thread_id=name, time=event.time
                )
            case ev.Answered() if top:
                return ev.Answered(
                    event.answer,
                    event.fallback,
                    refused=event.refused,
                    interim=event.interim,
                    thread_id=name,
                    time=event.time,
                )
            case ev.Noted(kind="system") if top and not self._viewer.rules.signed_in:
                # The client's own system message, by which its history is matched.
                return ev.Noted(event.text, kind="system", thread_id=name, time=event.time)
            case ev.Refused():
                return ev.Refused(event.answer, event.request_id, thread_id=name, time=event.time)
            case ev.Transferred() | ev.StaffReplied():
                return self._of_staff(event)
            case ev.Paused():
                return ev.Paused(event.pending, thread_id=name, time=event.time)
            case ev.Decided():
                return self.decided(event)
            case ev.CallStarted() if event.call.id in self._calls:
                return ev.CallStarted(event.call, thread_id=name, time=event.time)
            case ev.CallStarted():
                return Progress(name, event.time)
            case ev.CallFinished() if event.call.id in self._calls:
                given = self._calls[event.call.id].client and event.outcome == "ok"
                output = event.output if given else ""
                return ev.CallFinished(
                    event.call,
                    output,
                    event.outcome,
                    files=_without_text(event.files),
                    thread_id=name,
                    time=event.time,
                )
            case ev.CallFinished() if event.files:
                return FilesMade(_without_text(event.files), name, event.time)
            case ev.Failed():
                error = "cancelled" if event.error == "cancelled" else "failed"
                return ev.Failed(error, thread_id=name, time=event.time)
            case ev.Resumed():
                return ev.Resumed(thread_id=name, time=event.time)
        return None

    def _of_staff(self, event: ev.Transferred | ev.StaffReplied) -> ShownEvent:
        """Only the staff see a hand-off's reason, the note that ends it, and who wrote."""
        by = event.by if self.is_staff else None
        if isinstance(event, ev.StaffReplied):
            return ev.StaffReplied(
                event.text, by, event.request_id, thread_id=self._name, time=event.time
            )
        return ev.Transferred(
            human=event.human,
            reason=event.reason if self.is_staff else "",
            by=by,
            request_id=event.request_id,
            thread_id=self._name,
            time=event.time,
        )

    def decided(self, event: ev.Decided) -> ev.Decided:
        if self._viewer.inspects:
            return event
        pending = self._seen.get(event.pending_id)
        user = self._viewer.user
        decider = event.by == user or bool(pending and pending.may_decide)
        noted = event.by == user or (decider and user != self._info.user)
        # Show a denial's reason and the user's own input, but not a result of the agent's tools.
        said = event.verdict == "deny" or (
            pending is not None and (pending.kind == "question" or pending.client)
        )
        return ev.Decided(
            event.pending_id,
            event.verdict,
            event.by if decider else None,
            event.arguments if decider else None,
            event.text if said else "",
            event.images if said else (),
            note=event.note if noted else "",
            withdrawn=event.withdrawn,
            expired=event.expired,
            thread_id=self._name,
            time=event.time,
        )

    async def outcome(self, ended: live.Ending) -> Outcome:
        pending = [await self.pending(item) for item in ended.pending]
        error = refusal_for(ended.error) if ended.error else None
        if ended.failure:
            error = Refusal(502, ended.failure.error, ended.failure.message)
        if error and not (self._viewer.inspects or error.code == "stopping"):
            error = Refusal(error.status, "storage" if error.status == 503 else "failed", _FAILED)
        files = list(dict.fromkeys(self._files)) if ended.answer or pending else []
        return Outcome(ended.status, ended.answer, pending, ended.usage, error, files)


def _without_text(files: Iterable[File]) -> tuple[File, ...]:
    """A file's text is what the model was given, and is hidden like any result."""
    return tuple(File(file.name, file.size, file.digest) for file in files)


class Feed:
    """A run's filtered events with their positions. `outcome` is set once they end.

    Args:
        earlier: Reads the log before the first event. A feed with no events never calls it.
        request_id: Of the message whose turn this follows.
    """

    def __init__(
        self,
        following: Following,
        event_filter: EventFilter,
        viewer: Viewer,
        earlier: Callable[[], Awaitable[Log]] | None = None,
        request_id: str | None = None,
    ) -> None:
        self.start = following.position
        self._request_id = request_id
        self._earlier = earlier
        self.outcome = Outcome()
        self._following = following
        self._filter = event_filter
        self._viewer = viewer

    async def events(self) -> AsyncGenerator[tuple[int, ShownEvent], None]:
        senders: list[str | None] = []
        in_doubt = False
        try:
            async with aclosing(self._following.events()) as events:
                async for position, event in events:
                    if earlier := self._earlier:
                        self._earlier = None
                        await self._filter.recall(await earlier())
                    if isinstance(event, ev.UserMessage) and event.request_id:
                        senders.append(event.request_id)
                    in_doubt |= isinstance(event, ev.CallFinished) and event.outcome == "unknown"
                    if shown := await self._filter.event(event):
                        yield position, shown
            self.outcome = await self._filter.outcome(self._following.outcome)
            self.outcome.steered = self._request_id in senders[:-1]
            self.outcome.in_doubt = in_doubt
        except Exception as error:  # the stream has begun, so report this in its outcome
            self.outcome = Outcome(error=self._viewer.refusal(error))

    async def result(self) -> Outcome:
        async for _ in self.events():
            pass
        return self.outcome
