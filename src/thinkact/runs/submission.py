"""What a runner is asked to do with a thread, and the seam behind which that is carried out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from thinkact.core import events as ev
from thinkact.core.errors import StaleThread, ThinkactError
from thinkact.core.events import Approve, Decision, Pending
from thinkact.core.messages import new_id
from thinkact.core.past import at_hand
from thinkact.core.thread import Thread, decided, is_same
from thinkact.engine.admission import Content, Post
from thinkact.engine.threads import Threads
from thinkact.tools.tool import Tool


@dataclass(frozen=True, slots=True)
class Submission:
    """A message or decisions for a thread. With neither, it carries on."""

    thread_id: str
    user: str | None
    """The thread's owner, who need not be the one who decides."""
    message: Content | None = None
    decisions: Mapping[str, Decision] = field(default_factory=dict)
    request_id: str = field(default_factory=new_id)
    tools: Sequence[Tool] = ()
    """Tools that the client runs, offered beside the agent's own."""
    instructions: str = ""
    """The client's, added to the agent's own for this run."""
    history: Thread | None = None
    """What the thread starts as, if it does not exist yet."""
    timezone: str | None = None

    @property
    def may_steer(self) -> bool:
        """Whether it is a message that can join a run. A timer's waits until the thread is free."""
        return not (self.message is None or self.decisions or self.is_timer)

    @property
    def is_timer(self) -> bool:
        return isinstance(self.message, list | tuple) and Post("timer") in self.message

    @property
    def carries_on(self) -> bool:
        return self.message is None and not self.decisions

    @property
    def only_decides(self) -> bool:
        return self.message is None and bool(self.decisions)

    async def import_history(self, threads: Threads) -> bool:
        """Save the history, and return whether it did. A repeat elsewhere may have been first."""
        if self.history and not await threads.ainfo(self.thread_id):
            with suppress(StaleThread):
                await threads.aadd(self.history)
                return True
        return False

    async def drop_history(self, threads: Threads) -> None:
        """After a refusal, delete the history, unless a repeat elsewhere has gone on in it."""
        with suppress(ThinkactError):
            if self.history and not await threads.aevents(self.thread_id, len(self.history.log)):
                await threads.adelete(self.thread_id)

    def wrote(self, event: ev.Event) -> bool:
        """Whether the event is this submission's message, or one of its decisions."""
        if isinstance(event, ev.Decided):
            decision = self.decisions.get(event.pending_id)
            return decision is not None and is_same(decided(event.pending_id, decision, ""), event)
        return isinstance(event, ev.Incoming) and event.request_id == self.request_id

    def is_in(self, log: Sequence[ev.StoredEvent]) -> bool:
        parts = len(self.decisions) + (self.message is not None)
        return 0 < parts <= sum(map(self.wrote, at_hand(log)))

    def start_in(self, log: Sequence[ev.StoredEvent]) -> int:
        """Where its part of the log starts. To carry on, that is where the turn did."""
        recent = at_hand(log)
        placed = enumerate(recent, len(log) - len(recent))
        if not self.carries_on:
            return next((at for at, event in placed if self.wrote(event)), len(log))
        said = [
            at
            for at, event in placed
            if isinstance(event, ev.UserMessage) and event.thread_id == self.thread_id
        ]
        return said[-1] if said else 0


def approvals(
    waiting: Sequence[Pending], approve: Callable[[Pending], bool] | None
) -> dict[str, Decision]:
    """The approvals that a rule gives. A repeat, or a stranger's choice, needs a person."""
    askable = (p for p in waiting if p.kind == "approval" and not (p.repeat or p.suspect))
    return {item.id: Approve(by="--yes") for item in askable if approve and approve(item)}


class Executor(Protocol):
    """Where turns run. All else reads the journal, so they may as well run on other machines."""

    stopping: bool

    async def start(self, asked: Submission, position: int) -> object:
        """Return once the submission is durable, with its `Live` if it runs in this process.

        `position` is how long the log was just before. Raises `ThreadBusy`, `Overloaded`, or the
        `UsageError` that the submission deserves.
        """
        ...

    def open(self) -> None:
        """Start any background work, unless it has been started."""
        ...

    async def stop(self) -> None:
        """Take no more submissions, and leave those under way ready to be carried on."""
        ...
