"""Builds the ASGI app from its routes and middleware."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from thinkact import Agent, ThinkactError, UsageError
from thinkact.engine.callers import DepsFor
from thinkact.runs.channels import Notify
from thinkact.runs.notices import Link
from thinkact.runs.runner import MAX_RUNS, STOP_SECONDS, Runner
from thinkact.runs.tenants import Tenants, starts_programs
from thinkact.serve.access import Rules, caller_of
from thinkact.serve.adapters import ag_ui
from thinkact.serve.adapters.openai.routes import OpenAi
from thinkact.serve.api import openapi
from thinkact.serve.api.routes import DOWNLOAD, OPERATIONS
from thinkact.serve.conversations import Conversations
from thinkact.serve.http.bodies import Reply, error_reply
from thinkact.serve.http.gate import Authenticate, Gate, MayDecide, MayInspect
from thinkact.serve.http.middleware import AllRequests, RouteChecks
from thinkact.serve.http.signing import LinkSigner

APIS = ("api", "page", "openai", "ag-ui", "mcp")
MAX_BODY = 32 * 2**20
REQUESTS_PER_RUN = 4
MIN_REQUESTS = 256

PAGE = Path(__file__).parent / "page"
# Listed here, since Windows often has the wrong media type for scripts.
_PAGE_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".json": "application/json",
}


def create_app(
    agent: Agent[Any],
    *,
    api_key: str | None = None,
    authenticate: Authenticate | None = None,
    may_decide: MayDecide | Literal["owner"] | None = None,
    may_inspect: MayInspect | None = None,
    apis: Iterable[str] = APIS,
    deps: DepsFor | None = None,
    notify: Notify = None,
    link: Link = None,
    allowed_hosts: Iterable[str] = (),
    allowed_origins: Iterable[str] = (),
    max_runs: int = MAX_RUNS,
    max_body: int = MAX_BODY,
    stop_seconds: float = STOP_SECONDS,
    temporal: str | None = None,
) -> Starlette:
    """The agent as an ASGI app, to run or to mount. Its functions may be sync or async.

    With neither a key nor `authenticate`, it answers only its own machine and, on Linux, only
    its own account's programs, less the agent's commands.

    Args:
        api_key: The bearer key that every request must carry. By default, `THINKACT_API_KEY`.
        authenticate: From a request to its user's id, or to `None` to refuse it.
            Users then have their own threads, memory and workspace, and see no steps.
        may_decide: `f(user, thread, pending)`: whether this user may decide that approval or
            external call, in anyone's thread; or "owner". By default, nobody may. Whoever it
            allows a call of `transfer_to_human` answers that conversation as staff.
        may_inspect: `f(user)`: whether this user sees thoughts, calls, results, errors and
            prompts, in the threads that she can open. By default, nobody does.
        apis: What is mounted, of "api", "page", "openai", "ag-ui" and "mcp".
        deps: From a thread's user to the run's `deps`. It gets no request, since a run may be
            carried on after a restart, or by someone else's approval.
        notify: Where notices go, as for a `Runner`.
        link: This app's public address, for the links in notices and to files; or a function
            from a thread's id to a notice's link.
        allowed_hosts: The names that this server goes by, besides localhost.
        allowed_origins: Other sites whose pages may call it, such as "https://app.example.com".
        max_runs: How many runs may be under way at once. One more gets 429.
        max_body: The size of a request's body in bytes, with its files. A larger one gets 413.
        stop_seconds: How long a stop waits for tools that are running.
        temporal: Temporal's HOST:PORT, to leave the runs to workers. They have their own
            `deps`, `max_runs` and `stop_seconds`.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"`create_app` takes an Agent, not {agent!r:.60}.")
    hooks = {"authenticate": authenticate, "may_inspect": may_inspect, "deps": deps}
    for name, hook in hooks.items():
        if not (hook is None or callable(hook)):
            raise UsageError(f"`{name}` takes a function, not a {type(hook).__name__}.")
    if min(max_runs, max_body) < 1 or stop_seconds < 0:
        raise UsageError("`max_runs` and `max_body` must be above 0, and `stop_seconds` 0 or more.")
    gate = Gate(api_key, authenticate, allowed_hosts, allowed_origins, starts_programs(agent))
    rules = Rules(
        agent,
        signed_in=authenticate is not None,
        keyed=gate.keyed,
        may_decide=may_decide,
        may_inspect=may_inspect,
    )
    tenants = Tenants(agent, anonymous_memory=not gate.keyed)
    runner: Runner[Any] = Runner(
        tenants, deps=deps, max_runs=max_runs, stop_seconds=stop_seconds, notify=notify, link=link
    )
    if temporal is not None:
        from thinkact.cluster import Client

        runner = Client(tenants, temporal, deps=deps, notify=notify, link=link)
    app = _assemble(Conversations(runner), gate, rules, apis, max_runs, max_body)
    app.state.runner, app.state.link, app.state.max_body = runner, link, max_body
    app.state.signer = LinkSigner(agent.threads.store, gate.key) if gate.locked else None
    return app


def chosen_apis(apis: Iterable[str]) -> set[str]:
    chosen = {apis} if isinstance(apis, str) else set(apis)
    if not chosen or not chosen <= set(APIS):
        raise UsageError(f"Choose APIs from {', '.join(APIS)}; not {list(chosen)!r:.80}.")
    if "page" in chosen and "api" not in chosen:
        raise UsageError('The page calls the server\'s own API, so choose "api" too.')
    return chosen


def _assemble(
    conversations: Conversations,
    gate: Gate,
    rules: Rules,
    apis: Iterable[str],
    max_runs: int,
    max_body: int,
) -> Starlette:
    """Build the app. Routes are not given `conversations`, only the request's `Caller`."""
    runner, chosen, openai = conversations.runner, chosen_apis(apis), OpenAi()
    max_requests = max(max_runs * REQUESTS_PER_RUN, MIN_REQUESTS)
    checks = RouteChecks(gate, rules, conversations, max_body, max_requests)
    checked: list[tuple[str, str, str, Callable[..., Any]]] = [
        *(
            ("api", each.method, each.path, each.handler)
            for each in OPERATIONS
            if each is not DOWNLOAD
        ),
        ("openai", "POST", "/v1/chat/completions", openai.complete),
        ("openai", "GET", "/v1/models", openai.models),
        ("openai", "GET", "/v1/models/{model:path}", openai.model),
        ("ag-ui", "POST", "/ag-ui", ag_ui.run),
        ("mcp", "POST", "/mcp", _LazyMcp()),
    ]

    async def health(request: Request) -> Response:
        return Reply({"status": "stopping"}, 503) if runner.stopping else Reply({"status": "ok"})

    async def document(request: Request) -> Response:
        prefix = request.scope.get("root_path", "")
        return Reply(openapi.document(conversations.agent.name, OPERATIONS, prefix))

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
            # Every API gives links to files, and a chat app shows them on its own site.
            Route(DOWNLOAD.path, DOWNLOAD.handler, middleware=[Middleware(checks, linkable=True)]),
            *(
                Route(path, handler, methods=[method], middleware=[Middleware(checks)])
                for api, method, path, handler in checked
                if api in chosen
            ),
            Route("/health", health),
            *([Route("/openapi.json", document)] if "api" in chosen else []),
            *(_page_routes() if "page" in chosen else []),
        ],
        middleware=[Middleware(AllRequests, gate, runner), *([cors] if gate.origins else [])],
        exception_handlers=dict.fromkeys((ThinkactError, HTTPException, Exception), error_reply),
        lifespan=lifespan,
    )


def _page_routes() -> list[Route]:
    files = [path for path in PAGE.rglob("*") if path.suffix in _PAGE_TYPES]
    return [
        _file_route("/", PAGE / "index.html"),
        *(_file_route(f"/{path.relative_to(PAGE).as_posix()}", path) for path in files),
    ]


def _file_route(url: str, path: Path) -> Route:
    async def file(request: Request) -> Response:
        return FileResponse(path, media_type=_PAGE_TYPES[path.suffix])

    return Route(url, file)


class _LazyMcp:
    """Imports the MCP library at its first request, since it is optional and slow to import."""

    def __init__(self) -> None:
        self._app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app is None:
            module = await asyncio.to_thread(import_module, "thinkact.serve.adapters.mcp")
            self._app = module.Mcp(caller_of(Request(scope)).agent_name).over_http
        await self._app(scope, receive, send)
