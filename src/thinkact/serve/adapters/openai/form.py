"""Reads a Chat Completions request. Sampling settings are ignored, as the agent has its own."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from thinkact import Tool, UsageError
from thinkact.core.concurrency import in_new_thread
from thinkact.core.messages import Json
from thinkact.serve.access.client_input import client_tool
from thinkact.serve.errors import bad_request
from thinkact.serve.http.files import uploaded, without_links
from thinkact.serve.tickets import RequestAttempt, fingerprint_of

_TASK_HEADER = "thinkact-task"

# These match Open WebUI's prompts for side tasks. Most of them, edited or not, are a heading and
# then the chat in tags. The others are known by how they open.
_HEADING = re.compile(r"### *\w+ *[:：]")
_QUOTED_CHAT = re.compile(r"<chat_history>|^### Chat History:", re.MULTILINE)
_OPENING = re.compile(
    r"### Task:\s*Generate a concise.{0,20} title"
    r"|### Task:\s*Summarize the conversation history"
    r"|Your task is to reflect the speaker's"  # an emoji for a voice call
    r"|You have been provided with a set of responses"  # merging several models' answers
)
_IN_SYSTEM = re.compile(r"^Available Tools: \[|Open WebUI's private memory reviewer", re.MULTILINE)
# It gives a user's own message such a heading too, when documents are attached.
_WITH_DOCUMENTS = re.compile(r"### Task:\s*Respond to the user query")


class _Name(BaseModel):
    name: str


class _Function(_Name):
    description: str | None = None
    parameters: Json | None = None


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Function


class _Choice(BaseModel):
    function: _Name


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class CompletionRequest(BaseModel):
    model_config = ConfigDict(extra="allow")  # ignored fields still tell two requests apart

    messages: list[Json] = Field(min_length=1, max_length=10_000)
    tools: list[_Tool] | None = Field(None, max_length=512)
    tool_choice: Literal["auto", "none", "required"] | _Choice | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Literal[1] | None = None
    user: str | int | None = None
    safety_identifier: str | None = None
    conversation_id: str | None = Field(None, alias="conversationId")
    timezone: str | None = Field(None, max_length=100)

    def named_user(self, headers: Mapping[str, str]) -> str:
        """Whom the request is for, or "".

        Open WebUI's headers come first, because it lets its users add fields to the body.
        """
        if token := headers.get("x-openwebui-user-jwt"):
            return _subject_of(token)
        names = (headers.get("x-openwebui-user-id"), self.safety_identifier, self.user)
        return next((str(name) for name in names if name not in (None, "")), "")

    def attempt(self, headers: Mapping[str, str], sender: object) -> RequestAttempt:
        """This request as one of an SDK's attempts. Those of each `sender` are kept apart."""
        content = self.model_dump_json(exclude={"stream", "stream_options"})
        counted = headers.get("x-stainless-retry-count")
        count = None if counted is None else int(_number(counted) or 0)
        timeout = headers.get("x-stainless-read-timeout") or headers.get("x-stainless-timeout")
        return RequestAttempt(fingerprint_of(sender, content), count, _number(timeout))

    def history(self, start: int = 0) -> list[Json]:
        """The messages, with attachments as `File`s, and without the links that we added."""
        return list(map(_readable, self.messages[start:]))

    async def offered(self) -> list[Tool]:
        """The client's tools. Reading hundreds of schemas would hold up the event loop."""
        return await in_new_thread(self._offered) if self.tools else self._offered()

    def _offered(self) -> list[Tool]:
        functions = [tool.function for tool in self.tools or ()]
        if isinstance(self.tool_choice, _Choice):
            name = self.tool_choice.function.name
            if not (functions := [function for function in functions if function.name == name]):
                raise bad_request(f"`tool_choice` names {name!r:.80}, which is not in `tools`.")
        if self.tool_choice == "none":
            return []
        try:
            return [client_tool(f.name, f.description or "", f.parameters or {}) for f in functions]
        except UsageError as error:
            raise bad_request(str(error)) from None

    @property
    def must_call(self) -> bool:
        return bool(self.tools) and self.tool_choice not in (None, "auto", "none")


def _number(header: str | None) -> float | None:
    with suppress(ValueError):
        if 0 < (number := float(header or "")) < float("inf"):
            return number
    return None


def _subject_of(token: str) -> str:
    """The user's id in a JWT. The signature is not checked, as this caller may name any user."""
    try:
        return str(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["sub"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise bad_request(
            "X-OpenWebUI-User-Jwt is not a JWT with the user's id in `sub`."
        ) from None


def _readable(message: Json) -> Json:
    role, content = message.get("role"), message.get("content")
    if role == "user" and isinstance(content, list):
        return message | {"content": list(map(_part, content))}
    if role == "assistant" and isinstance(content, str):
        return message | {"content": without_links(content)}
    return message


def _part(part: Any) -> Any:
    """Turn a `file` part into a `File` or an image part. Other parts are returned as they are."""
    if not (isinstance(part, dict) and part.get("type") == "file"):
        return part
    file = part["file"] if isinstance(part.get("file"), dict) else {}
    if not isinstance(data := file.get("file_data"), str):
        raise bad_request(
            "A `file` part needs the file itself, as base64 in `file_data`. "
            "This server keeps no uploads for a `file_id` to name."
        )
    if data.startswith("data:image/"):
        return {"type": "image_url", "image_url": {"url": data}}
    return uploaded(str(file.get("filename") or ""), data)


def is_side_task(body: CompletionRequest, headers: Mapping[str, str]) -> bool:
    """Whether this is a chat app's own request, for a title or tags, and not a user's message.

    Such a request quotes the chat, so the agent would run the chat's tools again, store it in
    memory and leave a thread. The API has no field that marks one. The `Thinkact-Task` header
    decides if it is sent: a task's name, or empty for a chat. Otherwise the request's form does.
    """
    if _TASK_HEADER in headers:
        return bool(headers[_TASK_HEADER].strip())
    *before, last = body.messages
    alone = last.get("role") == "user" and all(m.get("role") == "system" for m in before)
    if body.tools or body.conversation_id or not alone:
        return False
    *system, prompt = map(_text_of, body.messages)
    if _OPENING.match(prompt) or (not body.stream and any(map(_IN_SYSTEM.search, system))):
        return True
    headed = _HEADING.match(prompt) and not _WITH_DOCUMENTS.match(prompt)
    return bool(headed and _QUOTED_CHAT.search(prompt))


def _text_of(message: Json) -> str:
    content = message.get("content")
    return content.strip() if isinstance(content, str) else ""
