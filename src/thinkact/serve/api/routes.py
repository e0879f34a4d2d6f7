"""The routes of the server's own API. Their docstrings are the OpenAPI summaries."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from starlette.requests import Request
from starlette.responses import Response

from thinkact import UsageError
from thinkact.agent.hooks import DepsFor, call_hook
from thinkact.core import events as ev
from thinkact.core.messages import Json
from thinkact.core.public_json import to_json
from thinkact.serve.api import forms, views
from thinkact.serve.conversations import Conversation, Conversations
from thinkact.serve.errors import no_such
from thinkact.serve.http.bodies import Reply, read_body, read_query
from thinkact.serve.http.gate import check_deliberate
from thinkact.serve.http.sse import EventStream
from thinkact.serve.runs.following import Following, Outcome


@dataclass(frozen=True, slots=True)
class Operation:
    method: str
    path: str
    handler: Callable[[Request], Awaitable[Response]]
    gives: str
    """The name of the reply's schema in the OpenAPI document."""
    takes: type[forms.Form] | None = None


class Api:
    def __init__(self, conversations: Conversations, deps: DepsFor | None) -> None:
        self._conversations = conversations
        self._threads = conversations.threads
        self._may_decide = conversations.may_decide
        self._deps = deps

    def operations(self) -> list[Operation]:
        one = "/threads/{conversationId:path}"
        return [
            Operation("GET", "/agent", self.agent, "Agent"),
            Operation("POST", "/chat", self.chat, "Outcome", forms.Chat),
            Operation("GET", "/chat", self.chat_by_get, "Outcome", forms.ChatQuery),
            Operation("GET", "/threads", self.threads, "Threads", forms.Listing),
            Operation("GET", f"{one}/events", self.events, "Event", forms.Start),
            Operation("GET", one + "/prompt/{position:int}", self.prompt, "Prompt"),
            Operation("POST", f"{one}/decisions", self.decide, "Outcome", forms.Decisions),
            Operation("POST", f"{one}/resume", self.resume, "Outcome", forms.Delivery),
            Operation("POST", f"{one}/cancel", self.cancel, "Cancelled"),
            Operation("POST", f"{one}/fork", self.fork, "Summary", forms.Fork),
            Operation("GET", one, self.thread, "Thread"),
            Operation("DELETE", one, self.delete, "Deleted"),
            Operation("GET", "/approvals", self.approvals, "Waiting", forms.Limit),
            Operation("POST", "/approvals", self.approve, "Decided", forms.Approvals),
        ]

    async def _find(self, request: Request) -> Conversation:
        return await self._conversations.find(request.user, request.path_params["conversationId"])

    def _summary(self, conversation: Conversation) -> Json:
        assert conversation.info
        return views.summary(conversation, self._conversations.is_running(conversation.info))

    async def agent(self, request: Request) -> Response:
        """The agent's name, and who the caller is."""
        agent = self._conversations.agent
        return Reply({"name": agent.name, "user": request.user})

    async def chat(self, request: Request) -> Response:
        """Send a message. It starts a turn, or answers a pending question."""
        return await self._chat(request, await read_body(request, forms.Chat))

    async def chat_by_get(self, request: Request) -> Response:
        """Send a message, from a client that can only GET."""
        check_deliberate(request)
        return await self._chat(request, read_query(request, forms.ChatQuery))

    async def _chat(self, request: Request, chat: forms.ChatQuery) -> Response:
        key = chat.request_id or request.headers.get("idempotency-key")
        conversation = await self._conversations.open(request.user, chat.conversation_id, key)
        if (position := _after_last_event(request)) is not None:
            return await self._reconnect(request, conversation, position)
        following = await self._conversations.send(
            request.user, conversation, chat.content(), key=key
        )
        return await _deliver(request, chat, conversation, following)

    async def _reconnect(self, request: Request, conversation: Conversation, at: int) -> Response:
        """An `EventSource` repeats its request whenever the stream ends, until it gets a 204."""
        if conversation.info is None:
            raise no_such(conversation.id)
        at_rest = request.method == "GET" and not self._conversations.is_running(conversation.info)
        if at_rest and not await self._threads.aevents(conversation.thread_id, at):
            return Response(status_code=204)
        return EventStream(views.frames(conversation, self._conversations.watch(conversation, at)))

    async def threads(self, request: Request) -> Response:
        """The caller's conversations, the latest first."""
        query, user = read_query(request, forms.Listing), request.user
        infos = await self._threads.alist(status=query.status, user=user, limit=query.limit)
        return Reply({"threads": [self._summary(Conversation.of(info, user)) for info in infos]})

    async def thread(self, request: Request) -> Response:
        """A conversation, with its events and its transcript."""
        conversation = await self._find(request)
        thread = await self._conversations.read(conversation)
        assert conversation.info
        info = replace(conversation.info, status=thread.status, pending=thread.pending)
        decidable = await self._conversations.decidable(request.user, conversation, info.pending)
        mine = [pending.id for pending in decidable]
        events = [views.event(conversation, *placed) for placed in enumerate(thread.events)]
        details = {"mayDecide": mine, "messages": thread.messages, "events": events}
        return Reply(self._summary(replace(conversation, info=info)) | details)

    async def events(self, request: Request) -> Response:
        """Stream a conversation's events, until it is no longer running."""
        conversation = await self._find(request)
        position = _after_last_event(request) or read_query(request, forms.Start).start
        following = self._conversations.watch(conversation, position)
        return EventStream(views.frames(conversation, following))

    async def prompt(self, request: Request) -> Response:
        """What the model was sent for the `reply` event at a position."""
        thread = await self._conversations.read(await self._find(request))
        deps = await call_hook(self._deps, thread.user) if self._deps else None
        agent, position = self._conversations.agent, request.path_params["position"]
        return Reply(views.prompt(await agent.aprompt(thread, position, deps=deps)))

    async def decide(self, request: Request) -> Response:
        """Decide on what is pending, and run on."""
        body, conversation = await read_body(request, forms.Decisions), await self._find(request)
        decisions = forms.decisions_of(body.decisions)
        following = await self._conversations.send(request.user, conversation, None, decisions)
        return await _deliver(request, body, conversation, following)

    async def resume(self, request: Request) -> Response:
        """Carry on a conversation that failed, was cancelled, or is a fork."""
        body, conversation = await read_body(request, forms.Delivery), await self._find(request)
        following = await self._conversations.send(request.user, conversation)
        return await _deliver(request, body, conversation, following)

    async def cancel(self, request: Request) -> Response:
        """Stop a run, in whichever process it is."""
        conversation = await self._find(request)
        cancelled = await self._conversations.cancel(conversation)
        return Reply({"conversationId": conversation.id, "cancelled": cancelled})

    async def fork(self, request: Request) -> Response:
        """Copy a conversation up to a step. The copy does not run until it is asked to."""
        body, source = await read_body(request, forms.Fork), await self._find(request)
        fork = await self._conversations.fork(request.user, source, body.step)
        return Reply(self._summary(fork), 201)

    async def delete(self, request: Request) -> Response:
        """Delete a conversation that is not running."""
        conversation = await self._find(request)
        deleted = await self._threads.adelete(conversation.thread_id)
        return Reply({"conversationId": conversation.id, "deleted": deleted})

    async def approvals(self, request: Request) -> Response:
        """The approvals that the caller may decide, in anyone's conversations, oldest first."""
        limit, user = read_query(request, forms.Limit).limit, request.user
        approvals: list[Json] = []
        for info in reversed(await self._threads.alist(status="waiting")):
            if len(approvals) >= limit:
                break
            name = Conversation.of(info, user and info.user).id
            approvals += [
                {"user": info.user, "conversationId": name, "title": info.title, **to_json(pending)}
                for pending in info.pending
                if pending.kind == "approval" and await self._may_decide(user, info, pending)
            ]
        return Reply({"approvals": approvals[:limit]})

    async def approve(self, request: Request) -> Response:
        """Decide approvals from that list. The run goes on for its owner, unseen by the caller."""
        body, user = await read_body(request, forms.Approvals), request.user
        owner = user and (body.user or user)
        conversation = await self._conversations.find(owner, body.conversation_id)
        if owner != user and not await self._is_entitled(user, conversation, set(body.decisions)):
            raise no_such(conversation.id)
        await self._conversations.send(user, conversation, None, forms.decisions_of(body.decisions))
        return Reply({"conversationId": conversation.id, "decided": list(body.decisions)}, 202)

    async def _is_entitled(self, user: str, conversation: Conversation, ids: set[str]) -> bool:
        """Whether each is this user's to decide, or was decided by them already."""
        assert conversation.info
        for pending in conversation.pending:
            if pending.id in ids and await self._may_decide(user, conversation.info, pending):
                ids.remove(pending.id)
        log = await self._threads.aevents(conversation.thread_id) if ids else []
        return ids <= {e.pending_id for e in log if isinstance(e, ev.Decided) and e.by == user}


def _after_last_event(request: Request) -> int | None:
    if not (last := request.headers.get("last-event-id")):
        return None
    if not re.fullmatch("[0-9]{1,9}", last):
        raise UsageError("Last-Event-ID must be the id of an event, which is a number.")
    return int(last) + 1


async def _deliver(
    request: Request, wanted: forms.Delivery, conversation: Conversation, following: Following
) -> Response:
    accepts = request.headers.get("accept", "")
    if wanted.stream or (
        "text/event-stream" in accepts and "stream" not in wanted.model_fields_set
    ):
        return EventStream(views.frames(conversation, following))
    if not wanted.wait:
        return Reply(views.outcome(conversation, Outcome()), 202)
    outcome = await following.result()
    return Reply(
        views.outcome(conversation, outcome), outcome.error.status if outcome.error else 200
    )
