"""What a run tells the code that it calls."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic

from typing_extensions import TypeVar

Deps = TypeVar("Deps", default=Any)


class ApprovalNeeded(BaseException):
    """Unwinds the interceptors. Not an `Exception`, so that their own handlers let it pass."""


@dataclass(frozen=True, slots=True)
class Context(Generic[Deps]):
    """Annotate a tool's parameter with this to receive it. The model never sees it."""

    deps: Deps
    user: str | None = None
    thread_id: str = ""
    key: str = ""
    """The same on every attempt at a call: pass it on as an idempotency key."""
    approved: bool = False
    """Whether someone has approved this call."""

    def require_approval(self, question: str | None = None) -> None:
        """In an interceptor, before `proceed`: pause the run unless this call is approved."""
        if not self.approved:
            raise ApprovalNeeded(question or "")
