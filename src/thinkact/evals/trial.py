"""What every kind of case has in common."""

from __future__ import annotations

import hashlib
import inspect
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from thinkact import Agent, Model, ThinkactError, Thread, Usage, UsageError
from thinkact.core.secrets import hide_secrets
from thinkact.engine.callers import DepsFor, RunCaller


class NoVerdict(ThinkactError):
    """The judge, a check or `deps` broke, so the case has neither passed nor failed."""

    @classmethod
    def because(cls, what: str, error: Exception) -> NoVerdict:
        return cls(hide_secrets(f"{what} raised {type(error).__name__}: {error}"))


@dataclass(frozen=True, slots=True)
class Trial:
    """One attempt at one case."""

    agent: Agent[Any]
    thread: Thread
    folder: Path
    """Empty, and removed afterwards."""
    approve: bool = False
    """Whether to approve the calls that the case does not decide."""
    steps: int | None = None
    """A limit on steps that overrides the case's own."""
    _: KW_ONLY
    user: str | None = None
    """For a case that names none."""
    deps: DepsFor | None = None
    judge: Model | None = None
    judge_usage: list[Usage] = field(default_factory=list)


class Task(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def tags(self) -> Sequence[str]: ...

    @property
    def content(self) -> object:
        """The whole case, as JSON. A result is reused only while this stays the same."""
        ...

    def attempt(self, trial: Trial) -> list[str]:
        """Run it on the trial's thread, and return the checks that failed."""
        ...


def thread_for(task: Task) -> Thread:
    name = "".join(c if c.isalnum() or c in "-_." else "-" for c in task.id).lstrip("-")
    return Thread(f"{name}.{os.urandom(3).hex()}")


async def make_deps(deps: DepsFor | None, user: str | None, caller: RunCaller) -> Any:
    """One run's `deps`, made where its sync tools will run."""
    if deps is None:
        return None
    if not callable(deps):
        raise UsageError("`deps` takes a function of the user, as in deps=lambda user: Shop().")
    try:
        return await caller.call(deps, user)
    except Exception as error:
        raise NoVerdict.because(f"`deps`, for the user {user!r},", error) from error


def file_digest(path: str | Path | None) -> str | None:
    with suppress(OSError):
        return hashlib.sha256(Path(path).read_bytes()).hexdigest() if path else None
    return None


def source_digest(item: Any) -> str | None:
    """A digest of the file that defines a function, or an object's class."""
    with suppress(TypeError, OSError):
        defined = inspect.unwrap(item) if inspect.isroutine(item) else type(item)
        return file_digest(inspect.getsourcefile(defined))
    return None
