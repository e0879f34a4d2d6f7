"""What a run tells the code that it calls."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from thinkact.core.bill import Bill
from thinkact.core.clock import local_time
from thinkact.core.errors import ToolError
from thinkact.core.files import File
from thinkact.core.journal import Journal
from thinkact.core.messages import Language, Message
from thinkact.core.model import Profile
from thinkact.core.protocol import Protocol
from thinkact.core.thread import Thread

Deps = TypeVar("Deps", default=Any)

REWRITTEN = "thinkact.rewritten"
"""A note that is added to a call's own, if an interceptor changed the text that the tool gave."""


async def _unguarded(text: str, stage: str) -> str:
    return text


class ApprovalNeeded(BaseException):
    """Raised by `require_approval`. Not an `Exception`, so that no interceptor catches it."""


@dataclass(frozen=True, slots=True)
class Context(Generic[Deps]):
    """What a run tells a tool or a hook. Annotate a tool's parameter with it to receive it."""

    deps: Deps
    user: str | None = None
    thread_id: str = ""
    key: str = ""
    """The same on every attempt at a call: pass it on as an idempotency key."""
    approved: bool = False
    """Whether someone has approved this call."""
    _: KW_ONLY
    thread: Thread | None = field(default=None, compare=False, repr=False)
    """The conversation so far, to read. In a sub-agent it is the top agent's."""
    turn: int = 0
    """The number of the latest turn in that thread, from 1."""
    task: str = ""
    """The message that began this agent's turn, or in `before_turn` the one that is about to."""
    attached: Sequence[File] = ()
    """The files that came with that message."""
    language: Language = "en"
    transcript: Sequence[Message] = field(default=(), compare=False, repr=False)
    """This agent's messages, to read."""
    in_view: Callable[[], Sequence[Message]] = field(default=tuple, compare=False, repr=False)
    """Returns the messages of `transcript` that the model is sure to see."""
    profile: Profile = field(default_factory=Profile, compare=False, repr=False)
    """The model's name and window."""
    protocol: Protocol | None = field(default=None, compare=False, repr=False)
    notes: MutableMapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """JSON values that tools keep with the thread. What a call sets is saved with its result, and
    no model sees it. A hook can only read them."""
    show: Callable[[str], None] = field(default=lambda text: None, compare=False, repr=False)
    """Shows text to whoever watches the run, as an `Output` event, while a call goes on."""
    mark_untrusted: Callable[[], None] = field(default=lambda: None, compare=False, repr=False)
    """Says that this call's result may hold a stranger's text."""
    guarded: Callable[[str, Literal["result", "output"]], Awaitable[str]] = field(
        default=_unguarded, compare=False, repr=False
    )
    """In a call: text as the agent's result or output guards have it, to put in a file."""
    instructions: str = field(default="", compare=False, repr=False)
    """This agent's and its toolsets', once the run has asked the model."""
    may_ask_again: bool = False
    """In `on_answer`: whether `AskAgain` will be heeded. It is, once a turn for each toolset."""
    timezone: str | None = None
    """The user's zone, or `None` for the machine's."""
    clock: Callable[[], float] = field(default=time.time, compare=False, repr=False)
    journal: Journal | None = field(default=None, compare=False, repr=False)
    """Where the agent keeps its threads. With none given, that is in this process."""
    bill: Bill | None = field(default=None, compare=False, repr=False)
    """In `around_model`: what the request has used so far."""

    @property
    def now(self) -> datetime:
        """The time in the user's zone."""
        return local_time(self.clock(), self.timezone)

    def file(self, name: str) -> File:
        """The thread's latest file of that name. With none, it raises `ToolError`."""
        files = self.thread.files if self.thread else []
        for file in reversed(files):
            if file.name == name:
                return file
        names = ", ".join(dict.fromkeys(file.name for file in files)) or "none"
        raise ToolError(f"This conversation has no file named {name!r}. It has: {names}.")

    def require_approval(self, question: str | None = None) -> None:
        """In an interceptor, before `proceed`: pause the run unless this call is approved."""
        if not self.approved:
            raise ApprovalNeeded(question or "")
