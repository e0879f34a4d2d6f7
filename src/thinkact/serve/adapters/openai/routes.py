"""`/v1/chat/completions` and `/v1/models`."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from thinkact.core import events as ev
from thinkact.core.messages import Json
from thinkact.serve.access import (
    Caller,
    Conversation,
    Feed,
    HistorySource,
    Outcome,
    caller_of,
    missed_of,
    texts_of,
)
from thinkact.serve.adapters.openai import matching
from thinkact.serve.adapters.openai.form import CompletionRequest, is_side_task
from thinkact.serve.adapters.openai.matching import ClientHistory
from thinkact.serve.adapters.openai.replies import ClientTurn, CompletionWriter
from thinkact.serve.adapters.openai.shortcuts import RecentReplies, ReplyPlace
from thinkact.serve.errors import Refusal, not_found
from thinkact.serve.http.bodies import EventStream, Reply, error_json, read_body
from thinkact.serve.http.files import FileLinks
from thinkact.serve.resending import UNCLEAR, AnswerReceipt, overrules_cancel, ticket_for
from thinkact.serve.tickets import Ticket, fingerprint_of

_OTHER_RESULTS = ("already_decided", "not_waiting")


class OpenAi:
    def __init__(self) -> None:
        self._replies = RecentReplies()

    async def models(self, request: Request) -> Response:
        return Reply({"object": "list", "data": [_model(caller_of(request))]})

    async def model(self, request: Request) -> Response:
        caller = caller_of(request)
        if request.path_params["model"] != caller.agent_name:
            raise Refusal(404, "model_not_found", f"The only model here is {caller.agent_name!r}.")
        return Reply(_model(caller))

    async def complete(self, request: Request) -> Response:
        body, caller = await read_body(request, CompletionRequest), caller_of(request)
        if not caller.signed_in:
            # Open WebUI shows its users all that a reply holds.
            is_chat_app = any(name.startswith("x-openwebui-user-") for name in request.headers)
            caller = caller.as_user(body.named_user(request.headers), inspects=not is_chat_app)
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        if is_side_task(body, request.headers):
            text, usage = await caller.side_task(body.history())
            answer = CompletionWriter(caller, Outcome("answered", text, usage=usage))
            return EventStream(answer.chunks(with_usage)) if body.stream else await answer.whole()
        try:
            conversation, feed, missed, ticket = await self._turn(caller, body, request.headers)
        except Refusal as refusal:
            if refusal.code != UNCLEAR:
                raise
            # The SDKs retry a 409, but only a person can say what was meant.
            return Reply({"error": error_json(refusal)}, 409, {"X-Should-Retry": "false"})
        # A client appends the content to the history's last message, if that is ours.
        lead = "\n\n" if body.messages[-1].get("role") == "assistant" else ""
        links = await FileLinks.of(request)
        remember = partial(self._replies.add, caller.user, body.messages)
        turn = ClientTurn(conversation, feed, links, missed, lead, caller.is_one_person, remember)
        answer, receipt = CompletionWriter(caller, turn), AnswerReceipt(ticket, conversation, feed)
        if body.stream:
            return EventStream(receipt.frames(answer.chunks(with_usage)))
        return await receipt.whole(request, answer.whole())

    async def _turn(
        self, caller: Caller, body: CompletionRequest, headers: Mapping[str, str]
    ) -> tuple[Conversation, Feed, list[str], Ticket]:
        """Start or join the request's turn. Also gives what the client has missed."""
        sender = (caller.agent_name, caller.user)
        if key := headers.get("idempotency-key"):
            history, ticket = (
                ClientHistory.of(body.history()),
                Ticket(fingerprint_of(sender, key), key),
            )
            turn = await _status(caller, history) or await _send(caller, body, history, ticket, key)
            return *turn, await _missed(caller, *turn, history), ticket
        attempt = body.attempt(headers, sender)
        name = body.conversation_id or matching.named_by(body.messages)
        ticket = await ticket_for(caller, attempt, name)
        place = None if ticket.issued else self._replies.take(caller.user, body.messages)
        if place and (went_on := await _go_on(caller, body, place, ticket)):
            return *went_on, ticket
        history = ClientHistory.of(body.history())
        turn = await _status(caller, history) or await _send_attempt(
            caller, body, history, ticket, attempt.timeout
        )
        return *turn, await _missed(caller, *turn, history), ticket


def _model(caller: Caller) -> Json:
    return {"id": caller.agent_name, "object": "model", "created": 0, "owned_by": "thinkact"}


async def _missed(
    caller: Caller, conversation: Conversation, feed: Feed, history: ClientHistory
) -> list[str]:
    """What was said between the client's requests, since nothing can be pushed to it."""
    keeps_history = any(message.get("role") == "assistant" for message in history.earlier)
    past = await caller.since_last_message(conversation, feed.start)
    missed = missed_of(past, answers=keeps_history)
    return list(filter(history.lacks, texts_of(missed, conversation)))


async def _status(caller: Caller, history: ClientHistory) -> tuple[Conversation, Feed] | None:
    """Follow the conversation, if the history only asks how that stands."""
    if not (history.asks_status and history.named):
        return None
    conversation = await caller.open(history.named)
    if not conversation.exists:
        raise not_found(history.named)
    return conversation, await caller.watch(conversation)


async def _sender(
    caller: Caller, body: CompletionRequest, key: str
) -> Callable[..., Awaitable[Feed]]:
    """`Caller.send`, with what the request says beside its messages."""
    tools = await body.offered()
    return partial(
        caller.send, key=key, tools=tools, must_call=body.must_call, timezone=body.timezone
    )


async def _go_on(
    caller: Caller, body: CompletionRequest, place: ReplyPlace, ticket: Ticket
) -> tuple[Conversation, Feed, list[str]] | None:
    """Send the last message to the conversation of the reply before it, if that is its latest."""
    if body.conversation_id or not caller.is_one_person:
        return None
    conversation = await caller.open(place.conversation_id)
    is_own = conversation.exists and conversation.user == caller.user
    if not (is_own and matching.has_made_id(conversation)):
        return None
    history, send = ClientHistory.of(body.history(-3)), await _sender(caller, body, ticket.key)
    async with caller.exclusively(conversation):
        if not await caller.ends_with(conversation, place.position, place.time):
            return None
        if await caller.settle(ticket, conversation) is not conversation:
            return None
        feed = await send(conversation, history.message)
    if feed.start == place.position + 1:
        return conversation, feed, []
    return conversation, feed, await _missed(caller, conversation, feed, history)


async def _send(
    caller: Caller,
    body: CompletionRequest,
    history: ClientHistory,
    ticket: Ticket,
    key: str | None = None,
) -> tuple[Conversation, Feed]:
    """Send the request to the conversation that it continues, or to a new one.

    `key` is the client's own id for the request, which may have outlived its ticket.
    """
    name, message = body.conversation_id, history.message
    send, source = await _sender(caller, body, ticket.key), None
    if known := name or history.named:
        conversation = await caller.open(known)
        try:
            if conversation.exists and ticket.issued and not (message or history.results):
                return conversation, await caller.watch(conversation)
            if conversation.exists:
                return conversation, await send(conversation, message, history.results)
        except Refusal as refusal:
            # With other results than it was given, the history is a branch of that conversation.
            if name or refusal.code not in _OTHER_RESULTS:
                raise
            source = HistorySource(conversation)
    conversation = await caller.open(name or ticket.place, ticket.key)
    if conversation.exists and ticket.issued and not message:
        return conversation, await caller.watch(conversation)
    # Among strangers who share a key, another's conversation could hold just the same words.
    if known or conversation.exists or not (history.follows_on and caller.is_one_person):
        return conversation, await send(
            conversation, message, history=history.earlier, source=source
        )

    async def send_to(wanted: Conversation, **start: object) -> tuple[Conversation, Feed]:
        """Attempts may search at once and find different ones, so the journal has the last word."""
        chosen = await caller.settle(ticket, wanted)
        return chosen, await send(chosen, message, **start)

    search = matching.ConversationSearch(caller, await caller.as_recorded(history.earlier), key)
    match = await search.best()
    if match and match.cut is None and not match.repeat:
        # Of two requests with one history, the second must branch off and not steer the first.
        async with caller.exclusively(match.conversation):
            match = await search.match(match.conversation)
            # The results of the client's tools could not lead back to an id that it chose.
            leads_back = match and (matching.has_made_id(match.conversation) or not body.tools)
            if match and match.cut is None and leads_back:
                return await send_to(match.conversation, branch=(match.conversation, None))
    if match and match.repeat:
        return match.conversation, await send(match.conversation, message)
    if match:
        return await send_to(conversation, branch=(match.conversation, match.cut))
    source = await search.source()
    # The staff would never see a new conversation, so an edit must not lead away from them.
    if source and source.conversation.human and not source.went_on:
        conversation = source.conversation
    return await send_to(conversation, history=history.earlier, source=source)


async def _send_attempt(
    caller: Caller,
    body: CompletionRequest,
    history: ClientHistory,
    ticket: Ticket,
    timeout: float | None,
) -> tuple[Conversation, Feed]:
    """`_send`, but refuse an attempt that may just as well belong to a new request.

    To run such a one could repeat a tool, and to give it the old answer could lose a message.
    """
    if ticket.overtaken:
        name = body.conversation_id or history.named or ticket.place
        if (earlier := await caller.open(name, ticket.key)).exists and not earlier.running:
            raise await caller.unclear(ticket)
    conversation, feed = await _send(caller, body, history, ticket)
    if await overrules_cancel(caller, ticket, conversation):
        feed = await (await _sender(caller, body, ticket.key))(conversation)
    # A client that went on before it could have timed out has probably had that answer.
    if ticket.issued and history.message and time.time() - ticket.issued < (timeout or 0):
        for at, event in await caller.since_last_message(conversation, None):
            match event:
                case ev.UserMessage(kind="user", steers=False, request_id=str(other)):
                    if other != ticket.key and at > feed.start:
                        raise await caller.unclear(ticket)
    return conversation, feed
