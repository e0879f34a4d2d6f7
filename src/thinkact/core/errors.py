"""Everything thinkact raises on purpose."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from thinkact.core.events import Decided
    from thinkact.core.thread import Thread


class ThinkactError(Exception):
    """The base class. Raised from a run, it holds the `thread`, which is ready to carry on."""

    thread: Thread | None = None


class UsageError(ThinkactError, ValueError):
    """A mistake in how thinkact was set up or called. The message names the fix."""


class AlreadyDecided(UsageError):
    """A different decision on that call came first. `standing` is its event."""

    standing: Decided


class ModelError(ThinkactError):
    """The model gave no reply, after any retries."""

    def __init__(
        self, message: str, *, status: int | None = None, request_id: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.request_id = request_id


class AuthenticationError(ModelError):
    """The key is missing, wrong, or not allowed to use this model."""


class QuotaExceeded(ModelError):
    """The account's money or quota is spent, so trying again soon will not help."""


class ContextOverflow(ModelError):
    """The prompt does not fit the model's window."""


class ContentRefused(ModelError):
    """The provider will not take something in the prompt. `kind` says on what grounds."""

    def __init__(
        self,
        message: str,
        *,
        kind: Literal["moderation", "image", "size"] = "moderation",
        status: int | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(message, status=status, request_id=request_id)
        self.kind = kind


class ToolsUnsupported(ModelError):
    """The server says that this model has no native tool calling."""


class StorageError(ThinkactError):
    """A journal, a memory or a saved thread could not be read or written."""


class ThreadBusy(ThinkactError):
    """Another run is writing to this thread."""


class ClaimLost(ThreadBusy):
    """This run had the thread, and has it no longer."""


class StaleThread(ThinkactError):
    """The journal holds events that this copy of the thread lacks."""


class Overloaded(ThinkactError):
    """A runner or a server has as much work as it may take on."""

    def __init__(self, limit: int, what: str) -> None:
        super().__init__(
            f"The server is at its limit of {limit} {what} at once. Try again shortly."
        )


class Stopping(ThinkactError):
    """A runner is stopping, and takes no more requests."""

    def __init__(self, message: str = "The server is stopping. Send the request again shortly."):
        super().__init__(message)


class Unreachable(ThinkactError):
    """Temporal did not answer, or refused."""


class ToolError(Exception):
    """Raise from a tool to fail the call with this message, and no exception name."""


class OutcomeUnknown(ToolError):
    """Raise from a tool that cannot tell whether it took effect, as after a garbled reply.

    The call then counts as interrupted. A timeout or a lost connection counts so by itself.
    """


class Refuse(Exception):
    """Raise from a guard to stop the text. The user is given these words as the answer."""


class AskAgain(Exception):
    """Raise from `Toolset.on_answer` to have the model answer again. It is told these words."""


class OverBudget(ThinkactError):
    """Raise from `Toolset.around_model` to end the turn at a cost limit, with no more replies."""


def check_version(what: str, version: int, latest: int) -> None:
    """Refuse what a later release has stored."""
    if version > latest:
        raise StorageError(
            f"{what} is in format {version}, and this thinkact reads up to format {latest}. "
            "Upgrade thinkact to open it."
        )


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import inside the block into an error that gives the install line."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{feature} needs the '{extra}' extra ({error.name} is not installed). "
            f"{how_to_install(extra)}"
        ) from error


def how_to_install(extras: str) -> str:
    """The command that adds extras, from the wheel, git URL or folder that thinkact came from."""
    import json
    from importlib.metadata import distributions

    records = (each.read_text("direct_url.json") for each in distributions(name="thinkact"))
    origin = json.loads(next(filter(None, records), "{}"))
    if vcs := origin.get("vcs_info"):
        url = origin["url"].replace("file:///", "file://localhost/")  # older pips need a host
        return f'Run: pip install "thinkact[{extras}] @ {vcs["vcs"]}+{url}@{vcs["commit_id"]}"'
    if "archive_info" in origin:
        url = origin["url"].partition("?")[0]  # a query may hold a key
        return f'Run: pip install "thinkact[{extras}] @ {url}"'
    return f'In the thinkact folder, run: pip install ".[{extras}]"'
