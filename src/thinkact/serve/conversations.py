"""Threads as users see them: by their own names, and within their rights.

Every route goes through here, so what one of them forbids no other can allow.
"""

from __future__ import annotations

import asyncio
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from thinkact import Agent, Image, Pending, Provide, Thread, ThreadBusy, Tool, UsageError
from thinkact.agent.hooks import call_hook
from thinkact.agent.threads import ThreadInfo
from thinkact.core import events as ev
from thinkact.core.messages import new_id
from thinkact.core.pauses import Decision
from thinkact.core.thread import check_name
from thinkact.serve.errors import Overloaded, Refusal, no_such
from thinkact.serve.hooks import MayDecide
from thinkact.serve.runs.following import Following
from thinkact.serve.runs.live import Live
from thinkact.serve.runs.order import Order, Runner

MAX_ID = 200
CANCEL_SECONDS = 5.0
BUSY_PAUSES = (0.05, 0.1, 0.2, 0.4)
"""A run in another process lets go of its thread a moment after its last event."""


@dataclass(frozen=True, slots=True)
class Conversation:
    id: str
    thread_id: str
    user: str | None
    info: ThreadInfo | None = None
    """`None` if the thread does not exist yet."""

    @classmethod
    def of(cls, info: ThreadInfo, viewer: str | None) -> Conversation:
        return cls(info.id.removeprefix(_prefix(viewer)), info.id, info.user, info)

    @property
    def pending(self) -> list[Pending]:
        return self.info.pending if self.info else []


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


def _prefix(user: str | None) -> str:
    """Gives each user a space of names, so that theirs neither meet nor reveal another's."""
    return "" if user is None else f"{_digest(user)}:"


class Conversations:
    """`user` is `None` on a server that does not tell users apart, and then owns every thread."""

    def __init__(self, agent: Agent[Any], runner: Runner, may_decide: MayDecide | None) -> None:
        self.agent = agent
        self.runner = runner
        self.threads = agent.threads
        self._may_decide = may_decide

    async def open(
        self, user: str | None, name: str | None, key: str | None = None
    ) -> Conversation:
        """The conversation with that name, or a new one, which a repeated `key` finds again."""
        if not (name or key):
            name = os.urandom(12).hex()
            return Conversation(name, _prefix(user) + name, user)
        name = name or _digest(f"request {key}")
        if len(name) > MAX_ID:
            raise UsageError(f"A conversationId may have {MAX_ID} characters, not {len(name)}.")
        check_name(name, "conversationId")
        scoped = _prefix(user) + name
        # The bare name is that of a thread which the application made for this user itself.
        for thread_id in dict.fromkeys((scoped, name)):
            info = await self.threads.ainfo(thread_id)
            if info and user in (None, info.user):
                return Conversation(name, thread_id, info.user, info)
        return Conversation(name, scoped, user)

    async def find(self, user: str | None, name: str) -> Conversation:
        conversation = await self.open(user, name)
        if conversation.info is None:
            raise no_such(name)
        return conversation

    async def read(self, conversation: Conversation) -> Thread:
        thread = await self.threads.aget(conversation.thread_id)
        if thread is None:
            raise no_such(conversation.id)
        return thread

    async def may_decide(self, user: str | None, info: ThreadInfo, pending: Pending) -> bool:
        if pending.kind == "approval" and self._may_decide:
            return bool(await call_hook(self._may_decide, user, info, pending))
        return user in (None, info.user)

    async def decidable(
        self, user: str | None, conversation: Conversation, pending: Sequence[Pending]
    ) -> list[Pending]:
        info = await self.threads.ainfo(conversation.thread_id) if pending else None
        return [item for item in pending if info and await self.may_decide(user, info, item)]

    def is_running(self, info: ThreadInfo) -> bool:
        """An unfinished thread is running somewhere, or will be within seconds."""
        return info.status == "unfinished" or self.runner.live(info.id) is not None

    def watch(self, conversation: Conversation, position: int) -> Following:
        return Following(self.threads, self.runner, conversation.thread_id, position)

    async def send(
        self,
        user: str | None,
        conversation: Conversation,
        message: Sequence[str | Image] | None = None,
        decisions: Mapping[str, Decision] | None = None,
        *,
        key: str | None = None,
        tools: Sequence[Tool] = (),
        instructions: str = "",
        history: Thread | None = None,
    ) -> Following:
        """Return once the order is durable. `history` is imported if the thread is new."""
        thread_id, owner = conversation.thread_id, conversation.user
        if conversation.info:
            log, history = await self.threads.aevents(thread_id), None
        elif decisions or (message is None and history is None):
            raise no_such(conversation.id)
        else:
            log = history.events if history else []
        await self._check_rights(user, conversation, decisions or {}, log)
        signed = {name: _signed(decision, user) for name, decision in (decisions or {}).items()}
        order = Order(
            thread_id, owner, message, signed, key or new_id(), tools, instructions, history
        )
        position = _start_of(order, log)
        # To the engine a repeated decision means "carry on", which a later turn must not hear.
        ended = any(isinstance(e, ev.Answered) and e.thread_id == thread_id for e in log[position:])
        live = None
        if message is not None or not (ended and order.is_in(log)):
            live = await self._start(order, len(log))
        return Following(self.threads, self.runner, thread_id, position, order, live)

    async def _check_rights(
        self,
        user: str | None,
        conversation: Conversation,
        ids: Iterable[str],
        log: Sequence[ev.StoredEvent],
    ) -> None:
        """No id reaches the engine unless it is this user's to decide, or is decided already."""
        waiting = {pending.id: pending for pending in conversation.pending}
        decided = {event.pending_id for event in log if isinstance(event, ev.Decided)}
        for pending_id in ids:
            if conversation.info and (pending := waiting.get(pending_id)):
                if not await self.may_decide(user, conversation.info, pending):
                    message = f"You may not decide on this call of {pending.call.name}."
                    raise Refusal(403, "forbidden", f"{message} It still waits.")
            elif pending_id not in decided:
                raise UsageError(
                    f"Nothing with the id {pending_id!r:.60} waits in this conversation. "
                    f"Pending: {', '.join(waiting) or 'nothing'}."
                )

    async def _start(self, order: Order, position: int) -> Live | None:
        """A repeat of an order that is under way joins it."""
        pauses = iter(BUSY_PAUSES)
        while True:
            try:
                return await self.runner.start(order, position)
            except (ThreadBusy, Overloaded) as error:
                info = await self.threads.ainfo(order.thread_id)
                if info and order.is_in(await self.threads.aevents(order.thread_id)):
                    if isinstance(error, ThreadBusy) or self.is_running(info):
                        return None
                    raise
                pause = next(pauses, None)
                if not pause or isinstance(error, Overloaded) or (info and self.is_running(info)):
                    raise
            await asyncio.sleep(pause)

    async def cancel(self, conversation: Conversation) -> bool:
        live = self.runner.live(conversation.thread_id)
        cancelled = await self.threads._acancel(conversation.thread_id, resumed=live is not None)
        if live is None:
            return cancelled
        with suppress(TimeoutError):  # so that the caller's next request finds the thread free
            await asyncio.wait_for(live.over(), CANCEL_SECONDS)
        # A run that has been resumed, but has recorded nothing yet, is stopped all the same.
        return cancelled or isinstance(live.error, ThreadBusy)

    async def fork(self, user: str | None, source: Conversation, step: int | None) -> Conversation:
        target = await self.open(user, None)
        fork = (await self.read(source)).fork(step, id=target.thread_id)
        await self.threads.aadd(fork)
        await self.threads.acancel(fork.id)  # or it would be carried on before anyone asked
        return await self.find(user, target.id)


def _signed(decision: Decision, user: str | None) -> Decision:
    if isinstance(decision, Provide):
        return decision
    return replace(decision, by=user or decision.by or "api")


def _start_of(order: Order, log: Sequence[ev.StoredEvent]) -> int:
    """Where the order's part of the log starts. To carry on, that is where the turn did."""
    if not order.carries_on:
        return next((at for at, event in enumerate(log) if order.wrote(event)), len(log))
    said = [
        at
        for at, event in enumerate(log)
        if isinstance(event, ev.UserMessage) and event.thread_id == order.thread_id
    ]
    return said[-1] if said else 0
