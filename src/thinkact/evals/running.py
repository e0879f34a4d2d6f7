"""Running cases one after another, and keeping what they come to."""

from __future__ import annotations

import os
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from thinkact import ModelError, Thread, Usage
from thinkact import events as ev
from thinkact.core.errors import AuthenticationError, ContextOverflow, QuotaExceeded
from thinkact.evals.configuration import Configuration
from thinkact.evals.results import Outcome, Results
from thinkact.evals.trial import Task, Trial

MAX_ERRORS_IN_A_ROW = 3


def evaluate(
    tasks: Sequence[Task], configuration: Configuration, results: Results, *, fresh: bool = False
) -> Generator[tuple[Outcome, bool], None, None]:
    """Each outcome, and whether it is an earlier run's. It gives up on a model that is down."""
    errors = 0
    with TemporaryDirectory(prefix="eval-", ignore_cleanup_errors=True) as root:
        for task in tasks:
            if not fresh and (known := results.get(configuration.key(task))):
                yield known.model_copy(update={"tags": list(task.tags)}), True
            elif errors < MAX_ERRORS_IN_A_ROW:
                with _empty_folder(Path(root)) as folder:
                    outcome, error = _attempt(task, configuration, folder)
                if isinstance(error, AuthenticationError | QuotaExceeded):
                    errors = MAX_ERRORS_IN_A_ROW
                elif error:
                    errors += 1
                else:
                    errors = 0
                    results.add(outcome)
                yield outcome, False


@contextmanager
def _empty_folder(root: Path) -> Iterator[Path]:
    """Its path is in the prompt, so every case has the same one and the model's cache holds."""
    folder = root / "case"
    folder.mkdir()
    try:
        yield folder
    finally:
        with TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as rubbish:
            folder.rename(Path(rubbish, "case"))


def _attempt(
    task: Task, configuration: Configuration, folder: Path
) -> tuple[Outcome, ModelError | None]:
    name = "".join(c if c.isalnum() or c in "-_." else "-" for c in task.id).lstrip("-")
    thread = Thread(f"{name}.{os.urandom(3).hex()}")
    # Cases must not learn from each other, nor leave anything among the agent's real threads.
    agent = configuration.agent.replace(journal=None, memory=None)
    trial = Trial(agent, thread, folder, configuration.approve, configuration.steps)
    started, outage = time.monotonic(), None
    try:
        problems = task.attempt(trial)
    except ContextOverflow as error:  # it would happen again
        problems = [f"window: {error}"]
    except ModelError as error:
        problems, outage = [str(error)], error
    seconds = time.monotonic() - started
    if failed := bool(problems) and not outage:
        configuration.agent.threads.add(thread)
    spent = [event.usage for event in thread.events if isinstance(event, ev.Replied | ev.Compacted)]
    usage = sum(spent, Usage())
    outcome = Outcome(
        key=configuration.key(task),
        id=task.id,
        tags=list(task.tags),
        configuration=configuration.name,
        status="error" if outage else "failed" if failed else "passed",
        problems=problems,
        thread=thread.id if failed else None,
        steps=sum(isinstance(event, ev.Replied) for event in thread.events),
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        seconds=round(seconds, 3),
    )
    return outcome, outage
