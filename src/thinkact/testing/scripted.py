"""A model that gives prepared replies, for tests."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from thinkact.core import events as ev
from thinkact.core.errors import ModelError, UsageError
from thinkact.core.messages import Call
from thinkact.core.model import Completion, Piece, Profile, Request, WireCall
from thinkact.core.thread import Thread

Part = Piece | Call | Exception
Reply = Part | Sequence[Part]


class ScriptedModel:
    """Gives its replies in order, and keeps every request in `requests`.

    Args:
        replies: A list of replies, or a function from each `Request` to its reply. A reply is a
            string, a `Call` (made natively), an exception to raise, or a list of these.
        window: The context size that it claims, in tokens.
        protocol: What `protocol="auto"` chooses for it.
    """

    def __init__(
        self,
        replies: Iterable[Reply] | Callable[[Request], Reply],
        *,
        window: int | None = None,
        protocol: str = "native",
    ) -> None:
        if isinstance(replies, str):
            raise UsageError('ScriptedModel takes a list of replies, as in ScriptedModel(["Hi"]).')
        self.profile = Profile("scripted", window, protocol, scripted=True)
        self.requests: list[Request] = []
        self._replies = replies if callable(replies) else iter(replies)

    @classmethod
    def from_thread(cls, thread: Thread, *, sub_agent: str | None = None) -> ScriptedModel:
        """Say what the model said in a saved thread, or what the named sub-agent's model did.

        The agent's tools run again. `thinkact.evals.replay` runs none.
        """
        events = thread.events
        ids = {thread.id}
        if sub_agent:
            starts = [e for e in events if isinstance(e, ev.CallStarted)]
            ids = {f"{e.thread_id}/{e.call.id}" for e in starts if e.call.name == sub_agent}
        own = [event for event in events if event.thread_id in ids]
        written = [e.written for e in own if isinstance(e, ev.Replied) and e.written]
        return cls(list(replies_in(own)), protocol=written[0].protocol if written else "native")

    async def stream(self, request: Request) -> AsyncGenerator[Piece, None]:
        self.requests.append(request)
        await asyncio.sleep(0)  # as a real model would, give a cancel its chance
        reply = self._replies(request) if callable(self._replies) else next(self._replies, None)
        if reply is None:
            raise ModelError(f"The script has no reply for request {len(self.requests)}.")
        calls: list[WireCall] = []
        completion = Completion()
        parts = reply if isinstance(reply, Sequence) and not isinstance(reply, str) else [reply]
        for part in parts:
            if isinstance(part, Exception):
                raise part
            if isinstance(part, Call):
                arguments = json.dumps(part.arguments, ensure_ascii=False)
                wire_id = part.wire_id or f"call_{len(self.requests)}_{len(calls)}"
                calls.append(WireCall(part.name, arguments, wire_id))
            elif isinstance(part, Completion):
                completion = part
            else:
                yield part
        yield replace(completion, calls=(*calls, *completion.calls))


def replies_in(events: Sequence[ev.StoredEvent]) -> Iterator[Reply]:
    """The replies that would make a model produce these events again."""
    for event, after in zip(events, [*events[1:], None], strict=False):
        if not isinstance(event, ev.Replied) or event.written is None:
            continue
        native = event.written.protocol == "native"
        if native and event.calls:
            yield [event.thought, *event.calls, Completion(usage=event.usage)]
        elif isinstance(after, ev.Unreadable):
            yield [event.written.text, Completion(after.calls, after.finish, usage=event.usage)]
        else:
            yield [event.written.text, Completion(usage=event.usage)]
