"""The routes of the server's own API. Their docstrings are the OpenAPI summaries."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.convertors import StringConvertor, register_url_convertor
from starlette.requests import Request
from starlette.responses import Response

from thinkact import UsageError
from thinkact.core.messages import Json
from thinkact.serve.access import MAX_FILES, Conversation, Feed, Outcome, Post, caller_of
from thinkact.serve.api import forms, views
from thinkact.serve.errors import Refusal
from thinkact.serve.http.bodies import EventStream, Reply, read_body, read_query
from thinkact.serve.http.files import download
from thinkact.serve.http.gate import check_not_a_link
from thinkact.serve.resending import AnswerReceipt, overrules_cancel, ticket_for
from thinkact.serve.tickets import RequestAttempt, Ticket, fingerprint_of

ROOM_FOR_TEXT = 2**16
"""Bytes of a request that are taken to be left for all but its files."""


class _Digest(StringConvertor):
    """Matches only a digest, so that a conversation's id may have "/files/" in it."""

    regex = "[0-9a-f]{64}"


register_url_convertor("sha256", _Digest())


@dataclass(frozen=True, slots=True)
class Operation:
    method: str
    path: str
    handler: Callable[[Request], Awaitable[Response]]
    gives: str
    """The name of the reply's schema in the OpenAPI document."""
    takes: type[forms.Form] | None = None


async def agent(request: Request) -> Response:
    """The agent's name, who the caller is, and what a message may carry."""
    caller = caller_of(request)
    rights = {"mayInspect": caller.inspects} if caller.signed_in else {}
    room = max(request.app.state.max_body - ROOM_FOR_TEXT, 0) * 3 // 4  # as base64
    limits = {"memory": caller.has_memory, "maxFiles": MAX_FILES, "maxFileBytes": room}
    return Reply({"name": caller.agent_name, "user": caller.user, **rights, **limits})


async def chat(request: Request) -> Response:
    """Send a message. It starts a turn, steers one that is running, or answers a question."""
    return await _chat(request, await read_body(request, forms.ChatForm))


async def chat_by_get(request: Request) -> Response:
    """Send a message, from a client that can only GET."""
    check_not_a_link(request)
    return await _chat(request, read_query(request, forms.ChatQuery))


async def _chat(request: Request, form: forms.ChatQuery) -> Response:
    caller = caller_of(request).as_user(form.user)
    key = form.request_id or request.headers.get("idempotency-key")
    name, position, ticket = form.conversation_id, _after_last_event(request), None
    # Nothing else would lead back to this message's conversation, if its reply is not delivered.
    if form.wait and not (name or key) and position is None:
        content = form.model_dump_json(exclude={"stream"})
        fingerprint = fingerprint_of((caller.agent_name, caller.user), content)
        ticket = await ticket_for(caller, RequestAttempt(fingerprint, None, None), None)
        name, key = ticket.place, ticket.key
    conversation = await caller.open(name, key)
    if position is None:
        feed = await caller.send(
            conversation,
            await asyncio.to_thread(form.content) if getattr(form, "files", ()) else form.content(),
            key=key,
            questions=form.questions(),
            must_exist=form.must_exist,
            timezone=form.timezone,
        )
        if ticket and await overrules_cancel(caller, ticket, conversation):
            feed = await caller.send(conversation)
        return await _deliver(request, form, conversation, feed, ticket)
    # An `EventSource` repeats its request whenever the stream ends, until it gets a 204.
    at_rest = request.method == "GET" and not conversation.running
    if at_rest and all(at < position for at, _ in (await caller.read(conversation)).events):
        return Response(status_code=204)
    return EventStream(views.frames(conversation, await caller.watch(conversation, position)))


async def threads(request: Request) -> Response:
    """The caller's conversations, the latest first."""
    query = read_query(request, forms.Listing)
    page, after = await caller_of(request).conversations(
        status=query.status, words=query.q, limit=query.limit, offset=query.offset
    )
    return Reply({"threads": list(map(views.summary, page))} | _next(after))


async def thread(request: Request) -> Response:
    """A conversation, with its events and its transcript."""
    return Reply(views.thread(await caller_of(request).read(await _find(request))))


async def events(request: Request) -> Response:
    """Stream a conversation's events, until it is no longer running."""
    conversation = await _find(request)
    position = _after_last_event(request) or read_query(request, forms.Start).start
    feed = await caller_of(request).watch(conversation, position)
    return EventStream(views.frames(conversation, feed))


async def file(request: Request) -> Response:
    """A file that the user attached or a tool returned. Only a picture is shown in place."""
    digest, name = request.path_params["digest"], read_query(request, forms.Named).name
    return download(*await caller_of(request).file(await _find(request), digest, name))


async def prompt(request: Request) -> Response:
    """What the model was sent for the `reply` or `failed` event at a position."""
    sent = await caller_of(request).prompt(await _find(request), request.path_params["position"])
    return Reply(views.prompt(sent))


async def decide(request: Request) -> Response:
    """Decide on what is pending, and run on."""
    body, conversation = await read_body(request, forms.Decisions), await _find(request)
    feed = await caller_of(request).send(conversation, None, forms.decisions_of(body.decisions))
    return await _deliver(request, body, conversation, feed)


async def resume(request: Request) -> Response:
    """Carry on a conversation that failed, was cancelled, or is a fork."""
    body, conversation = await read_body(request, forms.Delivery), await _find(request)
    return await _deliver(request, body, conversation, await caller_of(request).send(conversation))


async def cancel(request: Request) -> Response:
    """Stop a run, in whichever process it is."""
    conversation = await _find(request)
    cancelled = await caller_of(request).cancel(conversation)
    return Reply({"conversationId": conversation.id, "cancelled": cancelled})


async def fork(request: Request) -> Response:
    """Copy a conversation up to a step. The copy does not run until it is asked to."""
    body, source = await read_body(request, forms.Fork), await _find(request)
    key = body.request_id and f"fork {source.id} {body.request_id}"
    return Reply(views.summary(await caller_of(request).fork(source, body.step, key)), 201)


async def rename(request: Request) -> Response:
    """Give a title to a conversation that is not running."""
    body, conversation = await read_body(request, forms.Rename), await _find(request)
    return Reply(views.summary(await caller_of(request).rename(conversation, body.title)))


async def delete(request: Request) -> Response:
    """Delete a conversation that is not running."""
    conversation = await _find(request)
    deleted = await caller_of(request).delete(conversation)
    return Reply({"conversationId": conversation.id, "deleted": deleted})


async def approvals(request: Request) -> Response:
    """The calls that wait for the caller to decide, in anyone's conversations, oldest first."""
    query = read_query(request, forms.Queue)
    cards, total = await caller_of(request).waiting(query.limit, query.offset, others=query.others)
    after = query.offset + query.limit
    listed = list(map(views.card, cards))
    return Reply({"approvals": listed, "total": total} | _next(after if after < total else None))


async def decided(request: Request) -> Response:
    """The calls of that list that have been decided, in the latest conversations first."""
    query = read_query(request, forms.BeforeForm)
    cards, after = await caller_of(request).decided(query.limit, query.before, others=query.others)
    return Reply({"approvals": list(map(views.card, cards))} | _next(after))


async def approve(request: Request) -> Response:
    """Decide calls from that list. The run goes on for its owner."""
    body = await read_body(request, forms.Approvals)
    caller = caller_of(request)
    conversation = await caller.find(body.conversation_id, body.user)
    await caller.send(conversation, None, forms.decisions_of(body.decisions))
    return Reply({"conversationId": conversation.id, "decided": list(body.decisions)}, 202)


async def handoffs(request: Request) -> Response:
    """The conversations that the caller answers as staff: the unanswered first, oldest first."""
    query, found = read_query(request, forms.PageForm), await caller_of(request).handoffs()
    after = query.offset + query.limit
    listed = [views.handoff(*each) for each in found[query.offset : after]]
    more = _next(after if after < len(found) else None)
    return Reply({"handoffs": listed, "total": len(found)} | more)


async def reply(request: Request) -> Response:
    """Write to the user of a conversation that a person has."""
    body = await read_body(request, forms.StaffReply)
    return await _as_staff(request, body, body.text, Post("staff_reply", body.by))


async def hand_back(request: Request) -> Response:
    """Give such a conversation back to its agent."""
    body = await read_body(request, forms.HandBack)
    return await _as_staff(request, body, body.note, Post("hand_back", body.by))


async def _as_staff(request: Request, body: forms.FromStaff, text: str, post: Post) -> Response:
    conversation, key = (
        await _find(request),
        body.request_id or request.headers.get("idempotency-key"),
    )
    feed = await caller_of(request).send_as_staff(conversation, text, post, key)
    return await _deliver(request, body, conversation, feed)


async def facts(request: Request) -> Response:
    """What the agent remembers about the caller, oldest first."""
    return Reply({"facts": list(map(views.fact, await caller_of(request).facts()))})


async def edit_fact(request: Request) -> Response:
    """Reword one of those facts. It gets a new id."""
    body, fact_id = await read_body(request, forms.FactEdit), request.path_params["factId"]
    return Reply(views.fact(await caller_of(request).edit_fact(fact_id, body.text)))


async def forget_fact(request: Request) -> Response:
    """Delete one of those facts, with its history."""
    return Reply({"deleted": await caller_of(request).forget_fact(request.path_params["factId"])})


_ONE = "/threads/{conversationId:path}"

DOWNLOAD = Operation("GET", _ONE + "/files/{digest:sha256}", file, "Bytes", forms.Named)
OPERATIONS = (
    DOWNLOAD,
    Operation("GET", "/agent", agent, "Agent"),
    Operation("POST", "/chat", chat, "Outcome", forms.ChatForm),
    Operation("GET", "/chat", chat_by_get, "Outcome", forms.ChatQuery),
    Operation("GET", "/threads", threads, "Threads", forms.Listing),
    Operation("GET", f"{_ONE}/events", events, "Event", forms.Start),
    Operation("GET", _ONE + "/prompt/{position:int}", prompt, "Prompt"),
    Operation("POST", f"{_ONE}/decisions", decide, "Outcome", forms.Decisions),
    Operation("POST", f"{_ONE}/resume", resume, "Outcome", forms.Delivery),
    Operation("POST", f"{_ONE}/cancel", cancel, "Cancelled"),
    Operation("POST", f"{_ONE}/fork", fork, "Summary", forms.Fork),
    Operation("POST", f"{_ONE}/reply", reply, "Outcome", forms.StaffReply),
    Operation("POST", f"{_ONE}/hand-back", hand_back, "Outcome", forms.HandBack),
    Operation("GET", _ONE, thread, "Thread"),
    Operation("PATCH", _ONE, rename, "Summary", forms.Rename),
    Operation("DELETE", _ONE, delete, "Deleted"),
    Operation("GET", "/approvals", approvals, "Waiting", forms.Queue),
    Operation("GET", "/approvals/decided", decided, "Settled", forms.BeforeForm),
    Operation("POST", "/approvals", approve, "Decided", forms.Approvals),
    Operation("GET", "/handoffs", handoffs, "Handoffs", forms.PageForm),
    Operation("GET", "/memory", facts, "Facts"),
    Operation("PATCH", "/memory/{factId:path}", edit_fact, "Fact", forms.FactEdit),
    Operation("DELETE", "/memory/{factId:path}", forget_fact, "Forgotten"),
)


async def _find(request: Request) -> Conversation:
    name, owner = request.path_params["conversationId"], request.query_params.get("user")
    try:
        return await caller_of(request).find(name, owner)
    except Refusal as refusal:
        if refusal.code != "not_found" or owner or not caller_of(request).signed_in:
            raise
        hint = "If it is another user's, name its owner with ?user=."
        raise Refusal(404, "not_found", f"{refusal} {hint}") from None


def _next(after: float | None) -> Json:
    return {} if after is None else {"next": after}


def _after_last_event(request: Request) -> int | None:
    """The position after the request's `Last-Event-ID`, if it has one."""
    if not (last := request.headers.get("last-event-id")):
        return None
    if not re.fullmatch("[0-9]{1,9}", last):
        raise UsageError("Last-Event-ID must be the id of an event, which is a number.")
    return int(last) + 1


async def _deliver(
    request: Request,
    wanted: forms.Delivery,
    conversation: Conversation,
    feed: Feed,
    ticket: Ticket | None = None,
) -> Response:
    """Reply as the request asks: with a stream, with a 202 at once, or with the outcome."""
    accepts, receipt = request.headers.get("accept", ""), AnswerReceipt(ticket, conversation, feed)
    if wanted.stream or (
        "text/event-stream" in accepts and "stream" not in wanted.model_fields_set
    ):
        return EventStream(receipt.frames(views.frames(conversation, feed)))
    if not wanted.wait:
        return Reply(views.outcome(conversation, Outcome()), 202)
    outcome = await receipt.whole(request, feed.result())
    return Reply(
        views.outcome(conversation, outcome), outcome.error.status if outcome.error else 200
    )
