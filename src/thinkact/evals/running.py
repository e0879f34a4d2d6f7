"""Runs cases, reusing an earlier result when nothing that it depends on has changed."""

from __future__ import annotations

import hashlib
import json
import queue
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from thinkact import (
    Agent,
    AuthenticationError,
    ContextOverflow,
    Model,
    ModelError,
    QuotaExceeded,
    ThinkactError,
    UsageError,
)
from thinkact import events as ev
from thinkact.core.bill import Paying, paid_for
from thinkact.core.concurrency import ThreadJob
from thinkact.core.model import profile_of
from thinkact.engine.callers import DepsFor
from thinkact.evals.results import CaseResult, Results, cost_of
from thinkact.evals.trial import Task, Trial, file_digest, source_digest, thread_for
from thinkact.runs.tenants import agents_within
from thinkact.toolsets import Files, Shell

MAX_ERRORS_IN_A_ROW = 3
# The packages whose code and prompts can change a result.
_DECISIVE = "core engine evals extensions memory models protocols readers search tools toolsets"

Attempted = tuple[CaseResult, ThinkactError | None]


def evaluate(
    tasks: Sequence[Task],
    configuration: Configuration,
    results: Results,
    *,
    repeat: int = 1,
    parallel: int = 1,
) -> Generator[tuple[CaseResult, bool], None, None]:
    """Yield each run's result as it ends, and whether it was reused.

    After several errors in a row, no more runs are started.
    """
    errors = running = 0
    ended: queue.SimpleQueue[tuple[Path, Future[Attempted]]] = queue.SimpleQueue()
    with TemporaryDirectory(prefix="eval-", ignore_cleanup_errors=True) as root:
        free = [Path(root, f"case{slot or ''}") for slot in range(parallel)]

        def next_result() -> CaseResult:
            nonlocal errors, running
            folder, future = ended.get()
            free.append(folder)
            running -= 1
            result, error = future.result()
            if isinstance(error, AuthenticationError | QuotaExceeded):
                errors = MAX_ERRORS_IN_A_ROW
            elif errors < MAX_ERRORS_IN_A_ROW:
                errors = errors + 1 if error else 0
            if not error:
                results.add(result)
            return result

        for task, run in ((task, run) for task in tasks for run in range(1, repeat + 1)):
            if known := results.get(configuration.key(task, run)):
                yield known.model_copy(update={"tags": list(task.tags)}), True
            elif errors < MAX_ERRORS_IN_A_ROW:
                folder, running = free.pop(), running + 1
                job = ThreadJob(partial(_attempt, task, run, configuration, folder))
                job.future.add_done_callback(lambda done, at=folder: ended.put((at, done)))  # type: ignore[misc]
                if parallel == 1:  # on this thread, where the user's module made its connections
                    job.run()
                else:  # a daemon, so that Ctrl-C waits for no reply
                    threading.Thread(target=job.run, daemon=True).start()
                if not free:
                    yield next_result(), False
        while running:
            yield next_result(), False


@contextmanager
def _emptied(folder: Path) -> Iterator[None]:
    """Make a folder, and clear its path afterwards for the next case.

    The path is in the prompt, so a new one each time would defeat the model's prompt cache.
    """
    folder.mkdir()
    try:
        yield
    finally:
        with TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as rubbish:
            folder.rename(Path(rubbish, "case"))


def _attempt(task: Task, run: int, configuration: Configuration, folder: Path) -> Attempted:
    thread = thread_for(task)
    trial = Trial(
        configuration.agent,
        thread,
        folder,
        configuration.approve,
        configuration.steps,
        user=configuration.user,
        deps=configuration.deps,
        judge=configuration.judge,
    )
    started, broke = time.monotonic(), None
    try:
        with _emptied(folder):
            problems = task.attempt(trial)
    except ContextOverflow as error:  # it would happen again
        problems = [f"window: {error}"]
    except UsageError:
        raise
    except ThinkactError as error:
        problems, broke = [str(error)], error
    seconds = time.monotonic() - started
    if is_kept := bool(problems and thread.events) and not isinstance(broke, ModelError):
        configuration.agent.threads.add(thread)
    spent = [paid_for(event) for event in thread.events if isinstance(event, Paying)]
    result = CaseResult(
        key=configuration.key(task, run),
        id=task.id,
        run=run,
        tags=list(task.tags),
        configuration=configuration.name,
        status="error" if broke else "failed" if problems else "passed",
        problems=problems,
        thread=thread.id if is_kept else None,
        steps=sum(isinstance(event, ev.Replied) for event in thread.events),
        input_tokens=sum(usage.input_tokens for usage in spent),
        output_tokens=sum(usage.output_tokens for usage in spent),
        seconds=round(seconds, 3),
        cost=cost_of(spent),
        judge_cost=cost_of(trial.judge_usage),
    )
    return result, broke


@dataclass(frozen=True)
class Configuration:
    """An agent, with its model and protocol, as one of the things that are compared."""

    agent: Agent[Any]
    """The threads of failed cases are added to its journal."""
    approve: bool = False
    steps: int | None = None
    settings: object = None
    """Anything else that can change a result, as JSON."""
    _: KW_ONLY
    user: str | None = None
    deps: DepsFor | None = None
    judge: Model | None = None

    @cached_property
    def name(self) -> str:
        return _name_of(self.agent)

    @property
    def reads_live_data(self) -> bool:
        """Whether a result may rest on something that no key covers, such as a database."""
        return self.deps is not None or any(
            callable(each.instructions)
            or not all(isinstance(item, Files | Shell | Agent) for item in each.tools)
            for each in agents_within(self.agent)
        )

    @cached_property
    def _digest(self) -> str:
        deps = [getattr(self.deps, "__name__", None), source_digest(self.deps)]
        judge = self.judge and profile_of(self.judge).name
        options = [self.approve, self.steps, self.settings, self.user, deps, judge]
        agents = [list(_traits(each)) for each in agents_within(self.agent)]
        return _digest_of([options, agents, _own_code()])

    def key(self, task: Task, run: int = 1) -> str:
        """A digest that changes whenever this run's result might."""
        return _digest_of([self._digest, task.content, run])


def _digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()[:24]


def _name_of(agent: Agent[Any]) -> str:
    choice = agent.settings.protocol  # with a fallback, which one is used is up to the server
    return f"{profile_of(agent.model).name} {'auto' if choice.fallback else choice.current.name}"


def _traits(agent: Agent[Any]) -> Iterator[object]:
    """Everything about one agent that can change a result."""
    settings = agent.settings
    yield [_name_of(agent), settings.ask_user, settings.limits, settings.output_schema]
    yield [settings.timezone, agent.budget, profile_of(agent.model).small]
    yield agent.instructions if isinstance(agent.instructions, str) else None
    guards = [f for guard in settings.guards for f in (guard.input, guard.result, guard.output)]
    code = [agent.instructions, agent.model, *settings.interceptors, *guards]
    yield list(map(source_digest, [*code, *settings.tools.toolsets]))
    yield [[tool.spec, source_digest(tool.function)] for tool in settings.tools.given]
    # Those of `Files` and `Shell` name a folder, and a case has its own.
    yield [t.instructions for t in settings.tools.toolsets if not isinstance(t, Files | Shell)]


@cache
def _own_code() -> list[str | None]:
    root = Path(__file__).parents[1]
    files = sorted(path for name in _DECISIVE.split() for path in (root / name).rglob("*"))
    return [file_digest(path) for path in files if path.suffix in (".py", ".toml", ".jinja")]
