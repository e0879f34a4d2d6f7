"""`/ag-ui`. The client's `threadId` is the conversation's id."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.requests import Request
from starlette.responses import Response

from thinkact import Pending, Thread
from thinkact.core.messages import Json
from thinkact.serve.conversations import Conversation, Conversations
from thinkact.serve.dialects.ag_ui.form import APPROVAL_SCHEMA, RunInput
from thinkact.serve.dialects.ag_ui.translation import Events, Translation
from thinkact.serve.http.bodies import read_body
from thinkact.serve.http.sse import EventStream, frame
from thinkact.serve.runs.following import Following, Outcome


class AgUi:
    def __init__(self, conversations: Conversations) -> None:
        self._conversations = conversations

    async def run(self, request: Request) -> Response:
        body, user = await read_body(request, RunInput), request.user
        conversation = await self._conversations.open(user, body.thread_id)
        said = body.said()
        last = said.pop() if said and said[-1].role == "user" else None
        history = None
        if said and conversation.info is None:
            earlier = [message.openai_form() for message in said]
            history = Thread.from_messages(earlier, id=conversation.thread_id, user=user)
        following = await self._conversations.send(
            user,
            conversation,
            last.parts() if last else None,
            body.decisions(conversation.pending),
            key=last.key() if last else None,
            tools=body.offered(),
            instructions=body.instructions(),
            history=history,
        )
        return EventStream(self._frames(user, body, conversation, following))

    async def _frames(
        self, user: str | None, body: RunInput, conversation: Conversation, following: Following
    ) -> AsyncGenerator[bytes, None]:
        translation = Translation(conversation, body.messages)
        yield frame({"type": "RUN_STARTED", "threadId": body.thread_id, "runId": body.run_id})
        async with aclosing(following.events()) as events:
            async for position, event in events:
                for translated in translation.translate(position, event):
                    yield frame(translated)
        mine = await self._conversations.decidable(user, conversation, following.outcome.pending)
        for translated in _ending(translation, body, following.outcome, mine):
            yield frame(translated)


def _ending(
    translation: Translation, body: RunInput, outcome: Outcome, mine: list[Pending]
) -> Events:
    yield from translation.drop_draft()
    if outcome.error:
        yield {"type": "RUN_ERROR", "message": str(outcome.error), "code": outcome.error.code}
        return
    offered = {tool.name for tool in body.tools or ()}
    interrupts, calls = [], []
    for pending in outcome.pending:
        yield from translation.call(pending.call, pending.id)  # a sub-agent's is not yet shown
        if pending.kind == "question":
            yield from translation.say(pending.id, pending.question)
        if pending.kind == "external" and pending.call.name in offered:
            calls.append(pending.call.id)
        elif pending in mine:  # the client may not go on until it has answered each interrupt
            interrupts.append(_interrupt(pending))
    finished: Json = {"type": "RUN_FINISHED", "threadId": body.thread_id, "runId": body.run_id}
    if interrupts:
        finished["outcome"] = {"type": "interrupt", "interrupts": interrupts}
    elif calls:
        finished["outcome"] = {"type": "success", "pendingToolCallIds": calls}
    elif outcome.status == "cancelled":
        finished["outcome"] = {"type": "cancelled"}
    yield finished | {"result": {"status": outcome.status}}


def _interrupt(pending: Pending) -> Json:
    interrupt: Json = {"id": pending.id, "message": pending.question, "reason": "input_required"}
    if pending.kind == "question":
        return interrupt | {"responseSchema": {"type": "string"}}
    if pending.kind == "approval":
        interrupt |= {"reason": "tool_call", "responseSchema": APPROVAL_SCHEMA}
    return interrupt | {"toolCallId": pending.call.id}
