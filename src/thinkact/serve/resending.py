"""A request that is sent again for want of an answer goes on in its first turn.

A new conversation, or a fork, would know nothing of the calls that the turn has made.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import TypeVar

from starlette.requests import Request

from thinkact import ThinkactError
from thinkact.core import events as ev
from thinkact.serve.access import Caller, Conversation, Feed, Outcome
from thinkact.serve.errors import Refusal
from thinkact.serve.tickets import Presence, RequestAttempt, Ticket

T = TypeVar("T")
UNCLEAR = "unclear_repeat"


async def ticket_for(caller: Caller, attempt: RequestAttempt, name: str | None) -> Ticket:
    """The attempt's ticket. Refuses it if neither the earlier turn nor a new one would be safe.

    Args:
        name: The conversation that the request names.
    """
    attempt = replace(attempt, anyones=not (caller.is_one_person or name))
    ticket = await caller.ticket(attempt)
    if ticket.unclear:
        problem = "An equal request has been answered, and this may be a retry of it. "
        raise Refusal(409, UNCLEAR, problem + "To run it once more, send it again.")
    if ticket.resent:
        earlier = await caller.open(name or ticket.place, ticket.key)
        if attempt.anyones:
            is_safe = not (earlier.exists and await _may_act(caller, earlier))
        elif later := await _later_turn(caller, earlier, ticket):
            # A new turn in that conversation sees the first, and a later answer has told of it.
            is_safe = bool(name) or any(isinstance(event, ev.Answered) for event in later)
        else:
            return ticket
        if not is_safe:
            raise _may_have_acted(attempt)
        ticket = await caller.ticket(replace(attempt, replaces=ticket.key))
    if attempt.anyones and (ticket.resent or (ticket.place and not ticket.issued)):
        raise _may_have_acted(attempt)
    return ticket


def _may_have_acted(attempt: RequestAttempt) -> Refusal:
    problem = (
        "An equal request is under way or ended in doubt, and may have taken effect. Check that "
        "first. To run this one as well, reword it or give it an Idempotency-Key header."
    )
    advice = " Requests that name their `user` are kept apart, and carry on their own turns."
    return Refusal(409, UNCLEAR, problem + advice * attempt.anyones)


async def overrules_cancel(caller: Caller, ticket: Ticket, conversation: Conversation) -> bool:
    """Whether to carry on a cancelled turn: a person has asked again, and not an SDK."""
    was_cancelled = ticket.resent and conversation.status == "cancelled"
    return was_cancelled and not (await caller.open(conversation.id)).running


async def _may_act(caller: Caller, conversation: Conversation) -> bool:
    """Whether its last turn has started a call that can change something, or may yet."""
    if conversation.running or conversation.pending or not caller.inspects:
        return True
    turn = await caller.since_last_message(conversation, None)
    return any(isinstance(event, ev.CallStarted) and not event.read_only for _, event in turn)


async def _later_turn(caller: Caller, conversation: Conversation, ticket: Ticket) -> list[object]:
    """The events of its last turn, if another request has begun that since the ticket's."""
    match [event for _, event in await caller.since_last_message(conversation, None)]:
        case [ev.UserMessage(steers=False) as message, *rest] if message.request_id != ticket.key:
            return [message, *rest] if message.time > (ticket.issued or 0) else []
    return []


class AnswerReceipt:
    """Closes a ticket when its turn has an answer and the client is still there.

    That is just before the answer is written, as the client's next request may follow at once.
    """

    def __init__(self, ticket: Ticket | None, conversation: Conversation, feed: Feed) -> None:
        self._close = ticket.close if ticket else None
        self._presence = ticket.presence if ticket else Presence()
        self._name = conversation.id
        self._feed = feed

    async def whole(self, request: Request, reply: Awaitable[T]) -> T:
        if not self._close:
            return await reply
        leaving = asyncio.ensure_future(_until_gone(request))
        leaving.add_done_callback(self._leave)
        try:
            response = await reply
            if not leaving.done():
                await self._note()
            return response
        finally:
            leaving.cancel()
            self._leave()

    async def frames(self, frames: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
        """For an `EventStream`, which stops reading these when the client leaves."""
        try:
            async with aclosing(frames):
                async for frame in frames:
                    await self._note()
                    yield frame
        finally:
            self._leave()

    def _leave(self, *_: object) -> None:
        self._presence.waits = False

    async def _note(self) -> None:
        if (close := self._close) and _is_answer(self._feed.outcome):
            self._close = None
            with suppress(ThinkactError):  # the ticket stays open, which repeats nothing
                await asyncio.to_thread(close, self._name if self._feed.outcome.in_doubt else None)


async def _until_gone(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _is_answer(outcome: Outcome) -> bool:
    """Whether the turn has ended or waits, and has neither failed nor been stopped."""
    return not outcome.error and outcome.status not in ("unfinished", "cancelled")
