"""An answer as a completion, whole or in chunks."""

from __future__ import annotations

import json
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass

from starlette.responses import Response

from thinkact.core import events as ev
from thinkact.core.messages import Json, new_id
from thinkact.core.protocol import ASK_USER
from thinkact.core.wording import clip
from thinkact.serve.access import (
    Caller,
    Conversation,
    Feed,
    Outcome,
    ShownEvent,
    pending_json,
    person_will_reply,
)
from thinkact.serve.adapters.openai import matching
from thinkact.serve.adapters.openai.shortcuts import ReplyPlace
from thinkact.serve.errors import Refusal
from thinkact.serve.http.bodies import Reply, error_json, frame
from thinkact.serve.http.files import FileLinks

MAX_SHOWN = 400
"""Characters of a call or a result in `reasoning_content`."""


@dataclass(frozen=True, slots=True)
class ClientTurn:
    conversation: Conversation
    """As it was before the request."""
    feed: Feed
    links: FileLinks
    missed: list[str]
    """What the client is told before the answer."""
    lead: str
    """What the content starts with."""
    found_by_words: bool
    """Whether the client's next history leads back to the conversation, though it has no name."""
    remember: Callable[[str, ReplyPlace], None]
    """Is given a reply that simply answers, which the client's next history should end with."""

    def content(self, outcome: Outcome) -> str:
        """The reply's text. It names the conversation while that waits, or a person has it."""
        before, question = self.conversation, matching.question_of(outcome.pending)
        said = [text for text in self.missed if text != outcome.answer]
        said = list(filter(None, [*said, outcome.answer, question]))
        if outcome.status == "human" and not said:
            said = [person_will_reply(before)]
        text = "\n\n".join(said)
        is_open = outcome.pending or outcome.status == "human"
        stays_open = outcome.status == "refused" and (before.pending or before.human)
        only_asks = text == question and any(p.kind == "question" for p in outcome.pending)
        if (is_open or stays_open) and not (only_asks and self.found_by_words):
            text += f"\n{matching.mark_of(before)}"
        links = self.links.as_markdown(before, outcome.files)
        return self.lead + "\n\n".join(filter(None, [text, links]))


class CompletionWriter:
    """Writes a completion, from a turn that it follows to its end or a side task's outcome."""

    def __init__(self, caller: Caller, source: ClientTurn | Outcome) -> None:
        self._turn = source if isinstance(source, ClientTurn) else None
        self._outcome = source if isinstance(source, Outcome) else Outcome()
        self._inspects = caller.inspects
        self._answered_at: ReplyPlace | None = None
        self._head = {
            "id": f"chatcmpl-{new_id()}",
            "created": int(time.time()),
            "model": caller.agent_name,
        }

    async def whole(self) -> Response:
        reasoning = "".join([text async for text in self._steps()])
        if error := self._error():
            # A run that was stopped with its server goes on elsewhere, where a retry can join it.
            retry = {"X-Should-Retry": "true" if error.code == "stopping" else "false"}
            return Reply(
                {"error": error_json(error)} | self._conversation_id(), error.status, retry
            )
        message, finish = self._ending()
        message = {"role": "assistant", "content": None, **message}
        if reasoning:
            message["reasoning_content"] = reasoning
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        completion = {"object": "chat.completion", "choices": choices, "usage": self._usage()}
        return Reply(self._head | completion | self._extras())

    async def chunks(self, with_usage: bool) -> AsyncGenerator[bytes, None]:
        head = self._head | {"object": "chat.completion.chunk"}

        def chunk(delta: Json, finish: str | None = None) -> Json:
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        yield frame(chunk({"role": "assistant"}))
        async with aclosing(self._steps()) as steps:
            async for text in steps:
                yield frame(chunk({"reasoning_content": text}))
        if error := self._error():
            yield frame({"error": error_json(error)} | self._conversation_id())
            return
        message, finish = self._ending()
        for index, call in enumerate(message.get("tool_calls", ())):
            call["index"] = index
        yield frame(chunk(message))
        yield frame(chunk({}, finish) | self._extras())
        if with_usage:
            yield frame(head | {"choices": [], "usage": self._usage()})
        yield b"data: [DONE]\n\n"

    async def _steps(self) -> AsyncGenerator[str, None]:
        """Yield the text of `reasoning_content`, and keep the outcome when the turn ends.

        Text that may turn out to be the answer is held back, so that it is not shown twice.
        """
        if self._turn is None:
            return
        conversation, feed, thinking = self._turn.conversation, self._turn.feed, False
        async with aclosing(feed.events()) as events:
            async for position, event in events:
                if isinstance(event, ev.Answered):
                    self._answered_at = ReplyPlace(conversation.id, position, event.time)
                if isinstance(event, ev.Delta):
                    if event.thread_id == conversation.id and event.channel == "thought":
                        thinking = True
                        yield event.text
                    continue
                if thinking:
                    yield "\n"
                if self._inspects and (text := _line(event, streamed=thinking)):
                    yield text + "\n"
                thinking = False
        self._outcome = feed.outcome

    def _error(self) -> Refusal | None:
        if self._outcome.status == "cancelled":
            return Refusal(409, "cancelled", "The run was cancelled.")
        return self._outcome.error

    def _ending(self) -> tuple[Json, str]:
        turn, outcome = self._turn, self._outcome
        if turn is None:
            return {"content": outcome.answer}, "stop"
        calls = [
            {
                "id": matching.call_id(turn.conversation, item),
                "type": "function",
                "function": {
                    "name": item.call.name,
                    "arguments": json.dumps(item.call.arguments, ensure_ascii=False),
                },
            }
            for item in outcome.pending
            if item.kind == "external" and item.may_decide
        ]
        if calls:
            said = "\n\n".join(filter(None, [*turn.missed, outcome.answer]))
            return {"tool_calls": calls} | ({"content": said} if said else {}), "tool_calls"
        content = turn.content(outcome)
        if self._answered_at and outcome.status == "answered" and not outcome.steered:
            turn.remember(content, self._answered_at)
        return {"content": content}, "stop"

    def _usage(self) -> Json:
        usage = self._outcome.usage
        return {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        }

    def _conversation_id(self) -> Json:
        return {"conversationId": self._turn.conversation.id if self._turn else None}

    def _extras(self) -> Json:
        turn, outcome = self._turn, self._outcome
        return self._conversation_id() | {
            "status": outcome.status,
            "pending": list(map(pending_json, outcome.pending)),
            "files": turn.links.as_json(turn.conversation, outcome.files) if turn else [],
            "steered": outcome.steered,
        }


def _line(event: ShownEvent, *, streamed: bool) -> str:
    if isinstance(event, ev.Replied):
        thoughts = [event.reasoning, event.thought]
        if streamed:  # a native reply's own text was held back, though its reasoning was not
            thoughts = thoughts[1:] if event.written and event.written.protocol == "native" else []
        calls = [
            f"→ {clip(str(call), MAX_SHOWN + 1)}" for call in event.calls if call.name != ASK_USER
        ]
        return "\n".join(filter(None, [*thoughts, *calls]))
    if isinstance(event, ev.CallFinished) and event.call.name != ASK_USER:
        return f"← {clip(event.output, MAX_SHOWN + 1)}"
    return ""
