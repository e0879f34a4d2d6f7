"""The API's replies, as JSON and as server-sent events."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

from thinkact import Message
from thinkact.core import events as ev
from thinkact.core.messages import Json
from thinkact.core.model import Request
from thinkact.core.public_json import to_json
from thinkact.serve.access import (
    Card,
    Conversation,
    Feed,
    FilesMade,
    Outcome,
    Progress,
    ShownEvent,
    ShownPending,
    Transcript,
    decision_json,
    pending_json,
)
from thinkact.serve.http.bodies import error_json, frame

if TYPE_CHECKING:
    from thinkact.memory import Entry


def summary(conversation: Conversation) -> Json:
    return {
        "conversationId": conversation.id,
        "user": conversation.user,
        "title": conversation.title,
        "status": conversation.status,
        "running": conversation.running,
        "updated": conversation.updated,
        "forkedFrom": conversation.forked_from,
        "pending": list(map(pending_json, conversation.pending)),
        "human": conversation.human,
        "unanswered": conversation.unanswered,
    }


def handoff(conversation: Conversation, event: ev.Transferred) -> Json:
    return summary(conversation) | {"reason": event.reason, "time": event.time}


def thread(transcript: Transcript) -> Json:
    pending = transcript.conversation.pending
    return summary(transcript.conversation) | {
        "mayDecide": [item.id for item in pending if item.may_decide],
        "mayDelete": transcript.may_delete,
        "mayReply": transcript.may_reply,
        "unread": [event(None, each) for each in transcript.unread],
        "messages": transcript.messages,
        "events": [event(*placed) for placed in transcript.events],
        "position": transcript.position,
        "calls": list(map(card, transcript.cards)),
    }


def fact(entry: Entry) -> Json:
    return {"id": entry.id, "text": entry.content, "time": entry.time, "untrusted": entry.untrusted}


def card(card: Card) -> Json:
    conversation = card.conversation
    return pending_json(card.pending) | {
        "user": conversation.user,
        "conversationId": conversation.id,
        "title": conversation.title,
        "updated": conversation.updated,
        "forkedFrom": conversation.forked_from,
        "time": card.time,
        "decision": card.decision and decision_json(card.decision, conversation.user),
        "outcome": card.outcome,
        "output": card.output,
    }


def event(position: int | None, event: ShownEvent) -> Json:
    if isinstance(event, ev.Delta):  # most events are, and `to_json` would double their cost
        text = {"channel": event.channel, "text": event.text}
        return {"type": event.type, **text, "thread_id": event.thread_id}
    shown: Json = {"type": event.type, **to_json(event)}
    if isinstance(event, ev.Paused) and isinstance(event.pending, ShownPending):
        shown["pending"] = pending_json(event.pending)
    placed = position is not None and isinstance(event, ev.StoredEvent | Progress | FilesMade)
    return shown | {"position": position} if placed else shown


def outcome(conversation: Conversation, outcome: Outcome) -> Json:
    shown = {
        "conversationId": conversation.id,
        "status": outcome.status,
        "answer": outcome.answer,
        "pending": list(map(pending_json, outcome.pending)),
        "files": to_json(outcome.files),
        "steered": outcome.steered,
    }
    return shown | {"error": error_json(outcome.error)} if outcome.error else shown


async def frames(conversation: Conversation, feed: Feed) -> AsyncGenerator[bytes, None]:
    yield frame({"type": "start", "conversationId": conversation.id})
    async with aclosing(feed.events()) as events:
        async for placed in events:
            shown = event(*placed)
            yield frame(shown, shown.get("position"))
    yield frame({"type": "done", **outcome(conversation, feed.outcome)})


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
