"""Running a case from a test, where a failure is an `AssertionError`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from thinkact import Agent, Model, Thread, UsageError
from thinkact.engine.callers import DepsFor, RunCaller, run_blocking
from thinkact.evals.case import Case
from thinkact.evals.checks import CaseRun, brief
from thinkact.evals.judging import transcript
from thinkact.evals.loading import as_case
from thinkact.evals.trial import Trial, thread_for
from thinkact.models.connecting import resolve

MAX_LINES = 30


def check(
    agent: Agent[Any],
    case: Case | Mapping[str, Any],
    *,
    deps: DepsFor | None = None,
    judge: str | Model | None = None,
    repeat: int = 1,
) -> CaseRun:
    """Run a case, and raise `AssertionError` unless it passes. Returns its last run.

    A model, a judge or a check that breaks raises a `ThinkactError` instead.

    Args:
        case: A dict with the keys of a line in a file of cases, or one from `read_cases`.
        deps: From the case's user to a run's `deps`. It may be sync or async.
        judge: The model for the case's `judge` checks.
        repeat: How many runs, all of which must pass.
    """
    __tracebackhide__ = True  # so that pytest shows the user's own line
    run = run_blocking(lambda caller: _run(agent, case, deps, judge, repeat, caller))
    if isinstance(run, str):
        raise AssertionError(run)
    return cast(CaseRun, run)


async def acheck(
    agent: Agent[Any],
    case: Case | Mapping[str, Any],
    *,
    deps: DepsFor | None = None,
    judge: str | Model | None = None,
    repeat: int = 1,
) -> CaseRun:
    """`check`, for async code."""
    __tracebackhide__ = True
    run = await _run(agent, case, deps, judge, repeat, RunCaller())
    if isinstance(run, str):
        raise AssertionError(run)
    return run


async def _run(
    agent: Agent[Any],
    given: Case | Mapping[str, Any],
    deps: DepsFor | None,
    judge: str | Model | None,
    repeat: int,
    caller: RunCaller,
) -> CaseRun | str:
    """The last run if all passed, or else what went wrong in the first that did not."""
    if not isinstance(repeat, int) or repeat < 1:
        raise UsageError(f"`repeat` is a whole number above 0, not {repeat!r}.")
    case, model = as_case(given), None if judge is None else resolve(judge)
    try:
        for number in range(1, repeat + 1):
            with TemporaryDirectory(prefix="eval-", ignore_cleanup_errors=True) as folder:
                trial = Trial(agent, thread_for(case), Path(folder), deps=deps, judge=model)
                run, problems = await case.play(trial, caller)
            if problems:
                which = f", in run {number} of {repeat}" if repeat > 1 else ""
                lines = [f"The case {case.id!r} failed{which}:", *(f"  {p}" for p in problems)]
                return "\n".join([*lines, "What happened:", *_last_lines(trial.thread)])
    finally:
        if isinstance(judge, str) and (close := getattr(model, "aclose", None)):
            await close()
    return run


def _last_lines(thread: Thread) -> list[str]:
    lines = [
        "  " + ", ".join(f"{key}: {brief(text, 300)}" for key, text in entry.items())
        for entry in transcript(thread)
    ]
    return lines if len(lines) <= MAX_LINES else ["  …", *lines[-MAX_LINES:]]
