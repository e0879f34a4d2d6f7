"""The API's request bodies and queries. The OpenAPI document is made from these."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from thinkact import Approve, Deny, File, Image, Provide
from thinkact.core.events import Decision
from thinkact.core.messages import Json
from thinkact.core.state import Status
from thinkact.serve.access import MAX_FILES
from thinkact.serve.http.files import uploaded

Count = Annotated[int, Field(ge=0, lt=2**31)]


class Form(BaseModel):
    model_config = ConfigDict(
        defer_build=True,  # or the server's start would wait for every form
        alias_generator=to_camel,
        validate_by_name=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        extra="forbid",  # a misspelt `conversationId` would otherwise start a new conversation
    )


class Verdict(Form):
    verdict: Literal["approve", "deny", "provide"]
    arguments: Json | None = None
    """With "approve": all the arguments, in place of the model's."""
    reason: str = ""
    """With "deny": words for the user, which the model is told."""
    note: str = ""
    """With "deny": for the record. Neither the model nor the user sees it."""
    value: Any = None
    """With "provide": a question's answer, or an external call's result."""
    by: str | None = None
    """Who decided. A server that knows its users records the caller instead."""

    def decision(self) -> Decision:
        if self.verdict == "approve":
            return Approve(self.arguments, self.by)
        if self.verdict == "deny":
            return Deny(self.reason, self.by, note=self.note)
        return Provide(self.value)


def decisions_of(verdicts: dict[str, Verdict]) -> dict[str, Decision]:
    return {pending_id: verdict.decision() for pending_id, verdict in verdicts.items()}


class Delivery(Form):
    stream: bool = False
    """Reply with server-sent events. `Accept: text/event-stream` does the same."""
    wait: bool = True
    """If false, reply with 202 as soon as the request is durable."""


class ChatQuery(Delivery):
    model_config = ConfigDict(extra="ignore")  # clients add their own, to defeat caches

    conversation_id: str | None = None
    """Any name of up to 200 characters. Without one, a new conversation starts."""
    message: str
    request_id: str | None = None
    """An idempotency key, like the `Idempotency-Key` header."""
    user: str | None = None
    """Whose conversation it is. With `authenticate`, it is always the caller's."""
    must_exist: bool = False
    """Refuse with 404, in place of starting the conversation afresh, if it has been deleted."""
    answers: str | None = None
    """The id of the question that this answers, or null for none. Another that waits is a 409."""
    timezone: str | None = Field(None, max_length=100)
    """The sender's, as an IANA name such as "Asia/Shanghai". An unknown one is ignored."""

    def questions(self) -> list[str] | None:
        if "answers" not in self.model_fields_set:
            return None
        return [self.answers] if self.answers else []

    def content(self) -> list[str | Image | File]:
        return [self.message]


class Upload(Form):
    name: str
    data: str
    """Base64, or a `data:` URL."""


class ChatForm(ChatQuery):
    model_config = ConfigDict(extra="forbid")

    message: str = ""
    images: list[str] = []
    """`data:` or http(s) URLs."""
    files: list[Upload] = Field([], max_length=MAX_FILES)

    def content(self) -> list[str | Image | File]:
        files = (uploaded(file.name, file.data) for file in self.files)
        return [self.message, *map(Image, self.images), *files]


class FromStaff(Delivery):
    request_id: str | None = Field(None, max_length=200)
    """An idempotency key."""
    by: str | None = None
    """Who wrote it. A server that knows its users records the caller instead."""


class StaffReply(FromStaff):
    text: str


class HandBack(FromStaff):
    note: str = ""
    """For the agent and the staff. The user does not see it."""


class Decisions(Delivery):
    decisions: dict[str, Verdict] = Field(min_length=1)
    """By the ids of what is pending."""


class Approvals(Form):
    user: str | None = None
    conversation_id: str
    decisions: dict[str, Verdict] = Field(min_length=1)


class Fork(Form):
    step: Count | None = None
    """How many of the agent's replies to keep, with their results. By default, all."""
    request_id: str | None = None
    """The same one gives the same fork."""


class Rename(Form):
    title: str = Field(max_length=200, pattern=r"^[^\x00-\x08\x0e-\x1b]*$")


class FactEdit(Form):
    text: str = Field(max_length=2000)


class Query(Form):
    model_config = ConfigDict(extra="ignore")


class PageForm(Query):
    limit: int = Field(100, ge=0, le=10_000)
    offset: Count = 0


class Listing(PageForm):
    status: Literal[Status, "running"] | None = None
    q: str = Field("", max_length=500)
    """Words that the title, the messages and the answers must hold between them."""


class Queue(PageForm):
    others: bool = False
    """Leave out the caller's own conversations."""


class BeforeForm(Query):
    others: bool = False
    """Leave out the caller's own conversations."""
    limit: int = Field(50, ge=1, le=10_000)
    before: float | None = Field(None, allow_inf_nan=False)
    """The `next` of the page before."""


class Named(Query):
    name: str = ""
    """The file's name, where the same bytes are there under two."""


class Start(Query):
    start: Count = 0
    """The first position wanted. A `Last-Event-ID` header takes its place."""
