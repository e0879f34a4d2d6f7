"""What the API gives."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing

from thinkact import Message
from thinkact.core import events as ev
from thinkact.core.messages import Json
from thinkact.core.model import Request
from thinkact.core.public_json import event_json, to_json
from thinkact.serve.conversations import Conversation
from thinkact.serve.http.bodies import error_json
from thinkact.serve.http.sse import frame
from thinkact.serve.runs.following import Following, Outcome


def summary(conversation: Conversation, running: bool) -> Json:
    info = conversation.info
    assert info
    return {
        "conversationId": conversation.id,
        "user": info.user,
        "title": info.title,
        "status": info.status,
        "running": running,
        "updated": info.updated,
        "pending": to_json(info.pending),
    }


def event(conversation: Conversation, position: int, event: ev.Event) -> Json:
    path = event.thread_id[len(conversation.thread_id) :]
    shown = event_json(event) | {"thread_id": conversation.id + path}
    return shown if isinstance(event, ev.Delta | ev.Retrying) else shown | {"position": position}


def outcome(conversation: Conversation, outcome: Outcome) -> Json:
    shown = {
        "conversationId": conversation.id,
        "status": outcome.status,
        "answer": outcome.answer,
        "pending": to_json(outcome.pending),
    }
    return shown | {"error": error_json(outcome.error)} if outcome.error else shown


async def frames(conversation: Conversation, following: Following) -> AsyncGenerator[bytes, None]:
    yield frame({"type": "start", "conversationId": conversation.id})
    async with aclosing(following.events()) as events:
        async for position, item in events:
            shown = event(conversation, position, item)
            yield frame(shown, shown.get("position"))
    yield frame({"type": "done", **outcome(conversation, following.outcome)})


def prompt(request: Request) -> Json:
    return {
        "system": request.system,
        "messages": [_message(message) for message in request.messages],
        "tools": to_json(list(request.tools)),
        "forbidCalls": request.forbid_calls,
        "grammar": request.grammar,
    }


def _message(message: Message) -> Json:
    return {
        "role": message.role,
        "content": message.content,
        "calls": to_json(list(message.calls)),
        "call": to_json(message.call),
        "images": to_json(list(message.images)),
    }
