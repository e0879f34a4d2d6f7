"""An app under real uvicorn on loopback, in a thread or as `thinkact serve`."""

import asyncio
import base64
import contextlib
import json
import os
import subprocess
import sys
import threading
import time

import httpx2
import uvicorn

from support.agents import said
from thinkact import Agent, Call, Context, tool
from thinkact.testing import ScriptedModel


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


class Client(httpx2.Client):
    def __init__(self, url, **options):
        # No TLS here, and loading the system's certificates is most of a client's cost.
        super().__init__(base_url=url, timeout=60, trust_env=False, verify=False, **options)
        self.url = url

    def chat(self, message, conversation="c", headers=None, **fields):
        body = {"conversationId": conversation, "message": message, **fields}
        return self.post("/chat", json=body, headers=headers)

    def decide(self, outcome, verdict="approve", *, user=None, wait=True, **fields):
        decisions = {outcome["pending"][0]["id"]: {"verdict": verdict, **fields}}
        path = f"/threads/{outcome['conversationId']}/decisions"
        body = {"decisions": decisions, "wait": wait}
        return self.post(path, json=body, params=user and {"user": user})

    def signed_in(self, user):
        """From here on, the bearer key is this."""
        self.headers["Authorization"] = f"Bearer {user}"
        return self

    def thread(self, conversation="c"):
        return self.get(f"/threads/{conversation}").json()

    @contextlib.contextmanager
    def events(self, path, body=None, **options):
        """Yields an iterator of the events, each with its SSE id under "sse_id"."""
        with self.stream("GET" if body is None else "POST", path, json=body, **options) as reply:
            assert reply.status_code == 200, reply.read()
            yield _parse(reply.iter_lines())

    def all_events(self, path, body=None, **options):
        with self.events(path, body, **options) as events:
            return list(events)


def in_process(app):
    """An async client that calls the app with no socket."""
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")


def _parse(lines):
    label = None
    for line in lines:
        if line.startswith("id: "):
            label = int(line[4:])
        elif line.startswith("data: "):
            yield json.loads(line[6:]) | {"sse_id": label}
            label = None


def read_to(events, kind):
    """The events up to the first of that type."""
    read = []
    for event in events:
        read.append(event)
        if event["type"] == kind:
            return read
    raise AssertionError(f"no {kind} in {read}")


@contextlib.contextmanager
def running(app):
    """Yields the app's URL."""
    config = uvicorn.Config(app, port=0, log_config=None, ws="none", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    until(lambda: server.started or not thread.is_alive())
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


class Hold(threading.Event):
    """In a reply's parts: the model goes no further until this is set."""

    async def passed(self):
        while not self.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class HeldModel(ScriptedModel):
    async def stream(self, request):
        async for piece in super().stream(request):
            if isinstance(piece, Hold):
                await piece.passed()
            else:
                yield piece


class Shop:
    """A lookup, a refund that needs approval, and a delivery that takes until `gate` is set."""

    def __init__(self):
        self.refunds, self.lookups, self.deliveries, self.gate = [], [], [], Hold()

    @tool
    def look_up(self, order: int) -> str:
        """Find an order."""
        self.lookups.append(order)
        return f"order {order} was paid"

    @tool(approval=True)
    def refund(self, amount: int, context: Context) -> str:
        """Give money back."""
        self.refunds.append((amount, context.user, context.deps))
        return f"refunded {amount}"

    @tool
    async def deliver(self) -> str:
        """Send the parcel."""
        self.deliveries.append(1)
        await self.gate.passed()
        return "delivered"

    def agent(self, *replies, **options):
        return Agent(HeldModel(replies), **{"tools": [self], "name": "shop", **options})


def look_up(order=1):
    return Call("look_up", {"order": order})


def refund(amount=5):
    return Call("refund", {"amount": amount})


def ask(question="Which order?"):
    return Call("ask_user", {"question": question})


def to_person(reason="She is upset."):
    return Call("transfer_to_human", {"reason": reason})


def upload(name, content):
    return {"name": name, "data": base64.b64encode(content).decode()}


def texts(request):
    """What a model was sent as messages, less the date."""
    return [message.content for message in said(request)]


def environment(folder):
    """For a child that keeps its data in `folder`."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("THINKACT_")}
    return kept | {"XDG_DATA_HOME": str(folder / "data"), "HF_HUB_OFFLINE": "1"}


@contextlib.contextmanager
def serve_command(folder, *arguments, **variables):
    """Yields the process, which has a `client`."""
    command = [sys.executable, "-m", "thinkact", "serve", "--port", "0", "--json", *arguments]
    env = environment(folder) | variables
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
        try:
            with Client(json.loads(process.stdout.readline())["url"]) as process.client:
                yield process
        finally:
            process.kill()
