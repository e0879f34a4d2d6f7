"""The ASGI app, put together."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from importlib import import_module
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from thinkact import Agent, ThinkactError, UsageError
from thinkact.agent.hooks import DepsFor
from thinkact.serve.api import openapi
from thinkact.serve.api.routes import Api
from thinkact.serve.conversations import Conversations
from thinkact.serve.dialects.ag_ui.routes import AgUi
from thinkact.serve.dialects.openai.routes import OpenAi
from thinkact.serve.hooks import Authenticate, MayDecide
from thinkact.serve.http.bodies import Reply, error_reply
from thinkact.serve.http.files import page_routes
from thinkact.serve.http.gate import Gate
from thinkact.serve.http.guard import Guard, Outer
from thinkact.serve.runs.local import LocalRunner
from thinkact.serve.runs.order import Runner

MAX_RUNS = 1024
MAX_BODY = 8 * 2**20
STOP_SECONDS = 20.0
REQUESTS_PER_RUN = 4
MIN_REQUESTS = 256


def create_app(
    agent: Agent[Any],
    *,
    api_key: str | None = None,
    authenticate: Authenticate | None = None,
    may_decide: MayDecide | None = None,
    deps: DepsFor | None = None,
    allowed_hosts: Iterable[str] = (),
    allowed_origins: Iterable[str] = (),
    max_runs: int = MAX_RUNS,
    max_body: int = MAX_BODY,
    stop_seconds: float = STOP_SECONDS,
    temporal: str | None = None,
) -> Starlette:
    """The agent as an ASGI app, to run or to mount. The three functions may be sync or async.

    With neither a key nor `authenticate`, it answers only requests from its own machine.

    Args:
        api_key: The bearer key that every request must carry. By default, `THINKACT_API_KEY`.
        authenticate: From a request to its user's id, or to `None` to refuse it.
            Users then see only their own threads and memory.
        may_decide: `f(user, thread, pending)`: whether this user may decide that approval, in
            anyone's thread. By default, a thread's owner may.
        deps: From a thread's user to the run's `deps`. It gets no request, since a run may be
            carried on after a restart, or by someone else's approval.
        allowed_hosts: The names that this server goes by, besides localhost.
        allowed_origins: Other sites whose pages may call it, such as "https://app.example.com".
        max_runs: How many runs may be under way at once. One more gets 429.
        max_body: The size of a request's body, in bytes. A larger one gets 413.
        stop_seconds: How long a stop waits for tools that are running.
        temporal: Temporal's HOST:PORT, to leave the runs to workers. They have their own
            `deps`, `max_runs` and `stop_seconds`.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"`create_app` takes an Agent, not {agent!r:.60}.")
    hooks = {"authenticate": authenticate, "may_decide": may_decide, "deps": deps}
    for name, hook in hooks.items():
        if not (hook is None or callable(hook)):
            raise UsageError(f"`{name}` takes a function, not a {type(hook).__name__}.")
    if may_decide and not authenticate:
        raise UsageError("`may_decide` needs `authenticate`, to know who is deciding.")
    if min(max_runs, max_body) < 1 or stop_seconds < 0:
        raise UsageError("`max_runs` and `max_body` must be above 0, and `stop_seconds` 0 or more.")
    gate = Gate(api_key, authenticate, allowed_hosts, allowed_origins)
    runner: Runner = LocalRunner(agent, max_runs, stop_seconds, deps=deps)
    if temporal is not None:
        from thinkact.serve.runs.temporal import TemporalRunner

        runner = TemporalRunner(agent, temporal)
    return assemble(Conversations(agent, runner, may_decide), gate, max_runs, max_body, deps)


def assemble(
    conversations: Conversations,
    gate: Gate,
    max_runs: int,
    max_body: int,
    deps: DepsFor | None = None,
) -> Starlette:
    runner, operations = conversations.runner, Api(conversations, deps).operations()
    guard = Guard(gate, max_body, max(max_runs * REQUESTS_PER_RUN, MIN_REQUESTS))
    openai = OpenAi(conversations)
    guarded: list[tuple[str, str, Callable[..., Any]]] = [
        *((operation.method, operation.path, operation.handler) for operation in operations),
        ("POST", "/v1/chat/completions", openai.complete),
        ("GET", "/v1/models", openai.models),
        ("GET", "/v1/models/{model:path}", openai.model),
        ("POST", "/ag-ui", AgUi(conversations).run),
        ("POST", "/mcp", _LateMcp(conversations)),
    ]

    async def health(request: Request) -> Response:
        return Reply({"status": "stopping"}, 503) if runner.stopping else Reply({"status": "ok"})

    async def document(request: Request) -> Response:
        prefix = request.scope.get("root_path", "")
        return Reply(openapi.document(conversations.agent.name, operations, prefix))

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        runner.open()
        try:
            yield
        finally:
            await runner.stop()

    cors = Middleware(
        CORSMiddleware,
        allow_origins=list(gate.origins),
        allow_methods=["*"],
        allow_headers=["*"],
        allow_credentials=True,
    )
    return Starlette(
        routes=[
            *(
                Route(path, handler, methods=[method], middleware=[Middleware(guard)])
                for method, path, handler in guarded
            ),
            Route("/health", health),
            Route("/openapi.json", document),
            *page_routes(),
        ],
        middleware=[Middleware(Outer, gate, runner), *([cors] if gate.origins else [])],
        exception_handlers=dict.fromkeys((ThinkactError, HTTPException, Exception), error_reply),
        lifespan=lifespan,
    )


class _LateMcp:
    """The MCP library is optional and slow to import, so it waits for its first request."""

    def __init__(self, conversations: Conversations) -> None:
        self._conversations = conversations
        self._app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app is None:
            module = await asyncio.to_thread(import_module, "thinkact.serve.dialects.mcp")
            self._app = module.Mcp(self._conversations).over_http
        await self._app(scope, receive, send)
