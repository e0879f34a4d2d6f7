"""A model provider on loopback that speaks all three wire formats from a script.

    with MockProvider(Reply(calls=[("add", {"a": 1})]), "It is 1.") as provider:
        Agent(provider.connect("anthropic"), tools=[add]).run("...")
        provider.requests[-1].body

It runs in a thread of its own, so it serves sync tests, async tests and child processes.
"""

import asyncio
import itertools
import json
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web

from thinkact.core.messages import Call, Message
from thinkact.core.model import Reasoning, Request, Restart
from thinkact.models import connect

APIS = ("chat", "responses", "anthropic")
KEY = "sk-mock-0123456789"


@dataclass
class Reply:
    """A good reply, in whichever format is asked for. A plain string means `Reply(text)`."""

    text: str | list[str] = ""
    """A list gives the chunks."""
    calls: list[tuple] = field(default_factory=list)
    """Each is (name, arguments) or (name, arguments, id). Arguments in a string go as they are."""
    reasoning: str = ""
    truncated: bool = False
    usage: tuple[int, int] = (10, 5)
    then: str = "end"
    """As for `Body`."""
    drop_last: int = 0
    """How many events to leave off the end."""


@dataclass
class Body:
    """Exactly these bytes (a list: these writes), or this JSON."""

    content: bytes | list[bytes] | dict = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    then: str = "end"
    """"end" the body, "cut" the connection, "hang" in silence, or "ping" for ever."""


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    port: int
    """The client's, which tells connections apart."""


def error(status, message="Something went wrong.", headers=None, **fields):
    """An error response that asks for no wait, so that retries are quick."""
    headers = {"retry-after": "0"} if headers is None else headers
    return Body({"error": {"message": message, **fields}}, status, headers)


def sse(*events):
    """One write for each event."""
    return [
        b"data: [DONE]\n\n"
        if event == "[DONE]"
        else (f"event: {event['type']}\n" if "type" in event else "").encode()
        + f"data: {json.dumps(event)}\n\n".encode()
        for event in events
    ]


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


@dataclass
class Heard:
    """One reply, as a model's caller gets it."""

    pieces: list

    def __post_init__(self):
        marks = [i for i, piece in enumerate(self.pieces) if isinstance(piece, Restart)]
        kept = self.pieces[marks[-1] + 1 if marks else 0 :]
        self.restarts = [self.pieces[i].reason for i in marks]
        self.text = "".join(piece for piece in kept if isinstance(piece, str))
        self.reasoning = "".join(piece.text for piece in kept if isinstance(piece, Reasoning))
        self.end = self.pieces[-1]

    @property
    def calls(self):
        return [(call.name, json.loads(call.arguments)) for call in self.end.calls]

    def messages(self):
        """The assistant's message, and a result for each of its calls."""
        calls = tuple(Call(c.name, json.loads(c.arguments), wire_id=c.id) for c in self.end.calls)
        results = [Message("tool", "result", call=call) for call in calls]
        return [Message("assistant", self.text, calls, raw=self.end.raw), *results]


async def ask(model, *messages, system="", **fields):
    request = Request(system, list(messages) or [Message("user", "Hi")], **fields)
    return Heard([piece async for piece in model.stream(request)])


class MockProvider:
    """Replies are used in order. One may be a function, sync or async, of the `Received`."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.default = error(400, "The mock provider's script has run out.")
        self.requests = []
        self.pages = {}
        """JSON for GET requests, by path. These are not recorded."""
        self._ids = itertools.count(1)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def connections(self):
        """How many are open."""
        return sum(handler.transport is not None for handler in self._runner.server.connections)

    def add(self, *replies):
        self.replies += replies

    def connect(self, model="chat", **options):
        """`model` is a wire format's name or a "provider:name"."""
        names = {"chat": "compatible:m", "responses": "openai:m", "anthropic": "anthropic:m"}
        return connect(names.get(model, model), **{"base_url": self.url, "api_key": KEY, **options})

    async def _start(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_post("/{path:.*}", self._handle)
        app.router.add_get("/{path:.*}", self._page)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _page(self, request):
        found = request.path in self.pages
        return web.json_response(self.pages.get(request.path), status=200 if found else 404)

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        port = request.transport.get_extra_info("peername")[1]
        received = Received(request.path_qs, headers, json.loads(await request.read()), port)
        self.requests.append(received)
        reply = self.replies.pop(0) if self.replies else self.default
        if callable(reply):
            reply = reply(received)
            reply = await reply if asyncio.iscoroutine(reply) else reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        if isinstance(reply, Reply):
            reply = self._render(reply, request.path)

        content, kind = reply.content, "text/event-stream"
        if isinstance(content, dict):
            content, kind = json.dumps(content).encode(), "application/json"
        response = web.StreamResponse(
            status=reply.status, headers={"content-type": kind, **reply.headers}
        )
        try:
            await response.prepare(request)
            for block in [content] if isinstance(content, bytes) else content:
                await response.write(block)
            while reply.then in ("hang", "ping"):
                await asyncio.sleep(0.01)
                await response.write(b": ping\n\n" if reply.then == "ping" else b"")
            if reply.then == "cut":
                await asyncio.sleep(0.02)
                request.transport.close()
        except ConnectionError:
            pass
        return response

    def _render(self, reply, path):
        texts = [reply.text] if isinstance(reply.text, str) else reply.text
        calls = [
            (
                name,
                arguments if isinstance(arguments, str) else json.dumps(arguments),
                given[0] if given else f"call_{next(self._ids)}",
            )
            for name, arguments, *given in reply.calls
        ]
        render = {"responses": _responses, "messages": _anthropic}.get(path.split("/")[-1], _chat)
        events = list(render(reply, [text for text in texts if text], calls))
        return Body(sse(*events[: len(events) - reply.drop_last]), then=reply.then)


def _chat(reply, texts, calls):
    yield chunk(role="assistant", content="")
    if reply.reasoning:
        yield chunk(reasoning_content=reply.reasoning)
    for text in texts:
        yield chunk(content=text)
    for index, (name, arguments, call_id) in enumerate(calls):
        yield chunk(tool_calls=[{"index": index, "id": call_id, "function": {"name": name}}])
        for part in (arguments[:3], arguments[3:]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": part}}])
    yield chunk("length" if reply.truncated else "tool_calls" if calls else "stop")
    usage = {"prompt_tokens": reply.usage[0], "completion_tokens": reply.usage[1]}
    yield {"choices": [], "usage": usage}
    yield "[DONE]"


def _responses(reply, texts, calls):
    items = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        item = {"type": "reasoning", "summary": summary, "encrypted_content": "sealed"}
        items.append((item, "reasoning_summary_text", [reply.reasoning]))
    if texts:
        content = [{"type": "output_text", "text": "".join(texts)}]
        item = {"type": "message", "role": "assistant", "content": content}
        items.append((item, "output_text", texts))
    for name, arguments, call_id in calls:
        item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        items.append((item, "function_call_arguments", [arguments]))
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    for index, (item, kind, deltas) in enumerate(items):
        item["id"] = f"item_{index}"
        begun = {"type": item["type"], "id": item["id"]}
        yield {"type": "response.output_item.added", "output_index": index, "item": begun}
        for delta in deltas:
            yield {"type": f"response.{kind}.delta", "output_index": index, "delta": delta}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    status = "incomplete" if reply.truncated else "completed"
    response = {
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if reply.truncated else None,
        "output": [item for item, _, _ in items],
        "usage": {"input_tokens": reply.usage[0], "output_tokens": reply.usage[1]},
    }
    yield {"type": f"response.{status}", "response": response}


def _anthropic(reply, texts, calls):
    blocks = []
    if reply.reasoning:
        deltas = [
            {"type": "thinking_delta", "thinking": reply.reasoning},
            {"type": "signature_delta", "signature": "sealed"},
        ]
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if texts:
        deltas = [{"type": "text_delta", "text": text} for text in texts]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for name, arguments, call_id in calls:
        deltas = [{"type": "input_json_delta", "partial_json": arguments}]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))
    usage = {"input_tokens": reply.usage[0], "output_tokens": 1}
    yield {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}}
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "max_tokens" if reply.truncated else "tool_use" if calls else "end_turn"
    usage = {"output_tokens": reply.usage[1]}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}
