"""The agent as the one tool of an MCP server.

Its caller is a model, so the tool takes no decisions. An approval goes to the person behind the
client as an elicitation, or else waits for the web page or the API.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from contextlib import aclosing
from importlib.metadata import version
from typing import Any, cast
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from thinkact import Approve, Deny, File, ThinkactError, UsageError
from thinkact.core import events as ev
from thinkact.core.errors import needs_extra
from thinkact.core.events import Decision
from thinkact.serve.access import (
    Caller,
    Conversation,
    Outcome,
    Progress,
    ShownPending,
    caller_of,
    missed_of,
    pending_json,
    person_will_reply,
    texts_of,
)
from thinkact.serve.errors import refusal_for
from thinkact.serve.http.bodies import invalid_request
from thinkact.serve.http.files import FileLinks

with needs_extra("mcp", "Serving over MCP"):
    from mcp import types
    from mcp.server.context import ServerRequestContext
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

Context = ServerRequestContext[Any, Any]

_ROUND_TRIPS_SINCE = "2026-07-28"
"""From this version on, a server returns its questions and the client calls again with replies."""
_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean", "title": "Approve"}},
    "required": ["approved"],
}


class McpTask(BaseModel):
    model_config = ConfigDict(extra="forbid")

    message: str = Field(
        "",
        description="The whole task, or the reply to the agent's question. "
        "Leave it out to learn how a conversation that was waiting has ended.",
    )
    conversation_id: str | None = Field(
        None,
        alias="conversationId",
        description="From an earlier result, to go on with that conversation.",
    )
    timezone: str | None = Field(None, description="The user's, such as Asia/Shanghai.")


class Mcp:
    def __init__(self, name: str) -> None:
        self._name = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_")[:64] or "agent"
        self._local: Caller | None = None
        """The caller over stdio, where requests bring none."""
        self._server: Server[Any] = Server(
            name,
            version=version("thinkact"),
            on_list_tools=self._list,
            on_call_tool=self._call,
        )

    async def over_stdio(self, caller: Caller) -> None:
        self._local = caller
        async with stdio_server() as (reading, writing):
            await self._server.run(reading, writing, self._server.create_initialization_options())

    async def over_http(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve one request. With no sessions, any process can take it, without a lifespan."""
        # Read here, so that a body which is too large is refused as on any other route.
        body = await Request(scope, receive).body()
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        manager = StreamableHTTPSessionManager(
            self._server, stateless=True, max_request_body_size=len(body) + 1
        )
        async with manager.run():
            await manager.handle_request(scope, replay, send)

    async def _list(self, context: Context, params: object) -> types.ListToolsResult:
        caller = self._caller(context)
        tool = types.Tool(
            name=self._name,
            title=caller.agent_name,
            description=caller.agent_description,
            input_schema=McpTask.model_json_schema(),
        )
        return types.ListToolsResult(tools=[tool])

    def _caller(self, context: Context) -> Caller:
        return self._local or caller_of(cast("Request", context.request))

    async def _call(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            if params.name != self._name:
                raise UsageError(f"The only tool here is {self._name!r}.")
            try:
                task = McpTask.model_validate(params.arguments or {})
            except ValidationError as error:
                raise invalid_request(error, "input") from None
            if not (task.message or task.conversation_id):
                raise UsageError("Give the task as `message`.")
            return await self._carry_out(context, task, params)
        except ThinkactError as error:
            return types.CallToolResult(content=[_text(str(refusal_for(error)))], is_error=True)

    async def _carry_out(
        self, context: Context, task: McpTask, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        caller = self._caller(context)
        name, replies = params.request_state or task.conversation_id, params.input_responses or {}
        message = [task.message] if task.message and not params.request_state else None
        while True:
            conversation = await caller.open(name)
            decisions = _decisions(replies)
            outcome, missed = await _run(
                context, caller, conversation, message, decisions, task.timezone
            )
            mine = [pending for pending in outcome.pending if pending.may_decide]
            asks = {p.id: _ask(p) for p in mine if p.kind == "approval" and p.id not in replies}
            if not (asks and _can_ask(context)):
                files = [await self._file(context, conversation, file) for file in outcome.files]
                return _result(conversation, outcome, missed, files)
            if context.protocol_version >= _ROUND_TRIPS_SINCE:
                requests: Any = {k: types.ElicitRequest(params=ask) for k, ask in asks.items()}
                return types.InputRequiredResult(
                    input_requests=requests, request_state=conversation.id
                )
            name, message = conversation.id, None
            replies = {
                k: await context.session.elicit_form(ask.message, _APPROVAL, context.request_id)
                for k, ask in asks.items()
            }

    async def _file(
        self, context: Context, conversation: Conversation, file: File
    ) -> types.ContentBlock:
        """A link to the file. Over stdio there is no server to fetch it from, so it comes whole."""
        if self._local is None:
            url = (await FileLinks.of(cast("Request", context.request))).url(conversation, file)
            return types.ResourceLink(
                uri=url, name=file.name, mime_type=file.media_type, size=file.size
            )
        _, content = await self._local.file(conversation, file.digest, file.name)
        return types.EmbeddedResource(
            resource=types.BlobResourceContents(
                uri=f"thinkact://files/{quote(file.name)}",
                mime_type=file.media_type,
                blob=base64.b64encode(content).decode(),
            )
        )


async def _run(
    context: Context,
    caller: Caller,
    conversation: Conversation,
    message: list[str] | None,
    decisions: Mapping[str, Decision],
    timezone: str | None,
) -> tuple[Outcome, list[str]]:
    """The outcome, and what staff have written since the user's last message."""
    if conversation.exists and not (message or decisions):
        feed = await caller.watch(conversation)
    else:
        feed = await caller.send(conversation, message, decisions, timezone=timezone)
    async with aclosing(feed.events()) as events:
        async for position, event in events:
            if isinstance(event, ev.CallStarted):
                await context.session.report_progress(position, message=event.call.name)
            elif isinstance(event, Progress):
                await context.session.report_progress(position)
    missed = missed_of(await caller.since_last_message(conversation, feed.start), answers=False)
    return feed.outcome, texts_of(missed, conversation)


def _can_ask(context: Context) -> bool:
    session = context.session
    able = session.client_capabilities.elicitation if session.client_capabilities else None
    has_forms = able is not None and (able.form is not None or able.url is None)
    return has_forms and (
        context.protocol_version >= _ROUND_TRIPS_SINCE or session.can_send_request
    )


def _ask(pending: ShownPending) -> types.ElicitRequestFormParams:
    return types.ElicitRequestFormParams(message=pending.describe(), requested_schema=_APPROVAL)


def _decisions(replies: Mapping[str, object]) -> dict[str, Decision]:
    """Turn the replies to elicitations into decisions. A dismissed form decides nothing."""
    return {
        pending_id: Approve(by="mcp")
        if reply.action == "accept" and (reply.content or {}).get("approved") is True
        else Deny(by="mcp")
        for pending_id, reply in replies.items()
        if isinstance(reply, types.ElicitResult) and reply.action != "cancel"
    }


def _text(text: str) -> types.TextContent:
    return types.TextContent(text=text.encode(errors="backslashreplace").decode())


def _result(
    conversation: Conversation, outcome: Outcome, missed: list[str], files: list[types.ContentBlock]
) -> types.CallToolResult:
    waits = "\n".join(
        p.question
        if p.kind == "question" or p.hidden
        else f"Waiting for someone to decide: {p.describe()}"
        for p in outcome.pending
    )
    told = [*missed, str(outcome.error or outcome.answer), waits]
    said = "\n\n".join(dict.fromkeys(filter(None, told)))
    if outcome.status == "human" and not said:
        said = person_will_reply(conversation)
    return types.CallToolResult(
        content=[
            _text(said),
            _text(f"(status: {outcome.status}; conversationId: {conversation.id})"),
            *files,
        ],
        structured_content={
            "conversationId": conversation.id,
            "status": outcome.status,
            "answer": _text(outcome.answer).text,
            "pending": list(map(pending_json, outcome.pending)),
        },
        is_error=bool(outcome.error) or outcome.status == "cancelled",
    )
