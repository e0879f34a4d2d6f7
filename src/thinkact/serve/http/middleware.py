"""The middleware that applies the gate's checks, the limits and the safety headers."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote, unquote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thinkact import Overloaded
from thinkact.runs.runner import Runner
from thinkact.serve.access import Caller, Rules, Viewer
from thinkact.serve.conversations import Conversations
from thinkact.serve.errors import Refusal
from thinkact.serve.http.bodies import error_reply
from thinkact.serve.http.gate import Gate

USER_HEADER = "Thinkact-User"
"""On a reply, who is signed in. On a request, who its sender believes is."""

_REPLY_HEADERS = "thinkact.headers"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
        "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class AllRequests:
    """Checks the address and adds the safety headers, for every request and the page's files."""

    def __init__(self, app: ASGIApp, gate: Gate, runner: Runner[Any]) -> None:
        self._app = app
        self._gate = gate
        self._runner = runner

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        self._runner.open()  # a mounted app may get no lifespan event

        headers = dict(_HEADERS)
        scope = {**scope, _REPLY_HEADERS: headers}

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        request = Request(scope)
        try:
            self._gate.check_address(request)
        except Refusal as refusal:
            return await (await error_reply(request, refusal))(scope, receive, send_with_headers)
        return await self._app(scope, receive, send_with_headers)


class RouteChecks:
    """Checks each request to a route that reads or starts anything, and gives it its `Caller`."""

    def __init__(
        self,
        gate: Gate,
        rules: Rules,
        conversations: Conversations,
        max_body: int,
        max_requests: int,
    ) -> None:
        self._gate = gate
        self._rules = rules
        self._conversations = conversations
        self._max_body = max_body
        self._max_requests = max_requests
        self._requests = 0

    def __call__(self, app: ASGIApp, *, linkable: bool = False) -> ASGIApp:
        """Wrap a route. If it is `linkable`, a link on another site may lead to it."""

        async def checked(scope: Scope, receive: Receive, send: Send) -> None:
            request = Request(scope)
            if not (linkable and request.headers.get("sec-fetch-dest") == "document"):
                self._gate.check_site(request)
            by_link = linkable and "signature" in request.query_params
            viewer = await (self._holder_of_link(request) if by_link else self._viewer(request))
            caller = Caller(self._conversations, viewer).as_user(request.query_params.get("user"))
            if (length := request.headers.get("content-length", "")).isdecimal():
                self._check_size(int(length))
            if self._requests >= self._max_requests:
                raise Overloaded(self._max_requests, "requests")
            self._requests += 1
            try:
                await app({**scope, "thinkact.caller": caller}, self._counting(receive), send)
            finally:
                self._requests -= 1

        return checked

    async def _viewer(self, request: Request) -> Viewer:
        user = await self._gate.user_of(request)
        if user is not None:
            request.scope[_REPLY_HEADERS][USER_HEADER] = quote(user, safe="")
            if unquote(request.headers.get(USER_HEADER, quote(user))) != user:
                problem = "Someone else has signed in since this page was opened. Reload it."
                raise Refusal(409, "other_user", problem)
        return Viewer(self._rules, user, await self._rules.may_inspect(user))

    async def _holder_of_link(self, request: Request) -> Viewer:
        """With a good signature, the file's owner. Without, credentials are needed as usual."""
        signer, path, query = request.app.state.signer, request.path_params, request.query_params
        if signer and await signer.accepts(path["conversationId"], path["digest"], query):
            return Viewer(self._rules, query.get("user"), inspects=False)
        try:
            return await self._viewer(request)
        except Refusal as refusal:
            problem = "This link has expired or is damaged. Ask for the file again."
            raise Refusal(refusal.status, refusal.code, problem) from None

    def _counting(self, receive: Receive) -> Receive:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return counted

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            message = (
                f"A request's body may have {self._max_body:,} bytes at most, "
                "and a file takes a third more than its size."
            )
            raise Refusal(413, "too_large", message)
