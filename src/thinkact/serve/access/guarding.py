"""Applies the agent's guards to the text that a client sends beside its message.

The engine guards a message itself. A history is imported as it is, and a chat app sends the whole
of it again with each request, with whatever was refused or masked the first time.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from thinkact import Deny, Refuse, Thread, UsageError
from thinkact.core import events as ev
from thinkact.core.events import Decision
from thinkact.core.messages import language_of
from thinkact.core.past import at_hand
from thinkact.core.thread import load_thread
from thinkact.core.wording import say
from thinkact.engine.admission import Guarded, RunRequest, guarded_decisions, incoming
from thinkact.engine.callers import call_hook
from thinkact.engine.guards import checks_of, guarded, guarded_result
from thinkact.engine.run import Run, bystander
from thinkact.serve.access.filtering import Viewer
from thinkact.serve.conversations import Conversations
from thinkact.serve.errors import Refusal, bad_request

AT_ONCE = 16
"""How many of a history's messages are checked together, since a guard may call a service."""


class ClientGuards:
    def __init__(self, conversations: Conversations, viewer: Viewer) -> None:
        self._runner = conversations.runner
        self._viewer = viewer
        self._has_guards = bool(self._runner.agent.settings.guards)

    async def _run(self, thread: Thread) -> Run:
        agent, deps_for = self._runner.agent, self._runner.deps
        deps = await call_hook(deps_for, thread.user) if deps_for else None
        return bystander(agent.settings, agent.threads.store, thread, deps)

    async def text(self, text: str, thread: Thread) -> str:
        """A user's words as the input guards have them. Raises a `Refusal` if one refuses."""
        if not (text and self._has_guards):
            return text
        try:
            return await _as_input(await self._run(thread), text)
        except Refuse as refusal:
            raise Refusal(400, "refused", str(refusal)) from None

    async def decisions(
        self, decisions: Mapping[str, Decision], thread: Thread
    ) -> dict[str, Decision]:
        """The decisions, with provided values and the user's own reasons guarded."""
        passed = dict(decisions)
        asked = {e.pending.id: e.pending for e in at_hand(thread.log) if isinstance(e, ev.Paused)}
        for pending_id in (each for each in decisions if self._has_guards and each in asked):
            decision = decisions[pending_id]
            if isinstance(decision, Deny) and self._viewer.user == thread.user:
                reason = await self.text(decision.reason, thread)
                passed[pending_id] = replace(decision, reason=reason)
            try:
                one = {pending_id: passed[pending_id]}
                passed |= await guarded_decisions(await self._run(thread), one)
            except UsageError as refusal:
                if not await self._viewer.rules.is_clients(asked[pending_id]):
                    raise Refusal(400, "refused", str(refusal)) from None
                # A client would send its tool's result again with every later request.
                passed[pending_id] = Guarded(say(thread.turn.language, "turns.result_refused"))
        return passed

    async def history(self, thread: Thread, *, replies: bool = True) -> Thread:
        """An imported thread with its files read, and with its text as the guards have it.

        A refused message is left out, and so is all that replied to it.

        Args:
            replies: Whether to guard the assistant's messages, which the client could have written.
        """
        if not (self._has_guards or thread.files):
            return thread
        run, events = await self._run(Thread(thread.id, user=thread.user)), thread.events
        kept: list[ev.StoredEvent] = []
        refused = False
        for start in range(0, len(events), AT_ONCE):
            batch = (_guarded(run, event, replies) for event in events[start : start + AT_ONCE])
            for event in await asyncio.gather(*batch):
                if isinstance(event, ev.UserMessage | ev.Refused):
                    refused = isinstance(event, ev.Refused)
                if not refused or isinstance(event, ev.Refused | ev.Noted):
                    kept.append(event)
        return load_thread(thread.id, thread.user, kept)


async def _as_input(run: Run, text: str) -> str:
    return text and await guarded(run, checks_of(run, "input"), text, language_of(text))


async def _guarded(run: Run, event: ev.StoredEvent, replies: bool) -> ev.StoredEvent:
    async def passed(text: str) -> str:
        try:
            return await _as_input(run, text)
        except Refuse as refusal:
            return str(refusal)

    match event:
        case ev.UserMessage() if event.text.strip() or event.files:
            try:
                said = await incoming(run, RunRequest([event.text, *event.images, *event.files]))
            except UsageError as error:
                raise bad_request(str(error)) from None
            # When it was sent is not known, so it gets no date.
            return replace(said, timezone=None) if isinstance(said, ev.UserMessage) else said
        case ev.Replied() if replies:
            return replace(event, thought=await passed(event.thought))
        case ev.Answered() if replies:
            return replace(event, answer=await passed(event.answer))
        case ev.CallFinished():
            return await guarded_result(run, event)
    return event
