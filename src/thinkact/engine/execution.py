"""One call of `run`, from claiming the thread to its result."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, cast

from thinkact.core import errors
from thinkact.core import events as ev
from thinkact.core.defaults import without_defaults
from thinkact.core.errors import ThinkactError, UsageError
from thinkact.core.journal import busy, head_in
from thinkact.core.messages import Json
from thinkact.core.secrets import hide_secrets
from thinkact.core.state import Turn
from thinkact.core.thread import (
    Result,
    Thread,
    check_name,
    scoped_id,
    state_of,
)
from thinkact.engine.admission import RunRequest, admit, admit_meanwhile, incoming
from thinkact.engine.callers import RunCaller
from thinkact.engine.inbox import Inboxes, clear_read, letters_for
from thinkact.engine.log import (
    Claim,
    Log,
    ThreadStore,
    outwait_if_cancelled,
)
from thinkact.engine.loop import after_turn, drive
from thinkact.engine.run import Run, Settings, bystander, one_deeper

_running: dict[int, list[asyncio.Task[Any] | None]] = {}


async def execute(
    settings: Settings, store: ThreadStore, request: RunRequest, caller: RunCaller
) -> Result[Any]:
    """Record a request and run its turn until that ends or has to wait."""
    with one_deeper():
        async with _opened(settings, store, request, caller) as run:
            result = await _carry_out(run, await admit(run, request))
    # The claim has ended, so whoever reads this event can run the thread again at once.
    if run.log.has_listeners:
        await run.log.emit(ev.Done(result, result.thread.id))
    return result


async def accept(settings: Settings, store: ThreadStore, request: RunRequest) -> Thread:
    """Record a request, for a later run to carry out, or for one that is running its tools."""
    if isinstance(request.thread, str) and request.decisions and request.message is None:
        claim = store.holder(resolve_thread(request).id)
        if claim and claim.run and claim.run.performing:
            check_user(claim.run.log.thread, request.user)
            work = admit_meanwhile(claim.run, settings, request.decisions)
            if await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, claim.loop)):
                return cast(Thread, claim.run.log.thread)
    async with _opened(settings, store, request, RunCaller()) as run:
        await admit(run, request, queued=True)
        await run.log.commit()
        await clear_read(run)
        return run.log.thread


async def leave_message(
    settings: Settings, store: ThreadStore, thread: Thread, request: RunRequest
) -> None:
    """Put a message in the inbox of a thread that is running, once the guards have had it."""
    event = await incoming(bystander(settings, store, thread, request.deps), request)
    await store.call(lambda: Inboxes(store.journal).put(thread, event))


def resolve_thread(request: RunRequest) -> Thread:
    """The thread that was given, or an empty one with the right id."""
    message, thread, decisions, user, _, request_id, _ = request
    if request_id is not None:
        check_name(request_id, "request_id")
    if decisions is not None and not isinstance(decisions, Mapping):
        raise UsageError("`decisions` maps ids to decisions, as in {pending.id: Approve()}.")
    if isinstance(thread, Thread):
        return thread
    if thread is None and message is None:
        raise UsageError("Give a message, or the thread to carry on.")
    if thread is None and request_id:  # a repeated first request must find the thread that it made
        named = f"{user or ''}\n{request_id}".encode(errors="replace")
        thread = hashlib.sha256(named).hexdigest()[:24]
    return Thread(thread, user=user)


@asynccontextmanager
async def _opened(
    settings: Settings, store: ThreadStore, request: RunRequest, caller: RunCaller
) -> AsyncIterator[Run]:
    """A run that is its thread's only writer. An error from inside is given the thread."""
    thread, claim, saved, letters = resolve_thread(request), None, 0, list[ev.Incoming]()
    log: Log | None = None
    try:
        async with AsyncExitStack() as stack:
            await _become_sole_run_of(thread)
            stack.callback(_running.pop, id(thread))
            if _is_journalled(store, request, thread):
                claim, thread, saved, letters = await _claim(stack, store, request, thread)
            if request.user is not None and not (thread.user or state_of(thread).events):
                check_name(request.user, "user")
                state_of(thread).user = request.user
            check_user(thread, request.user)
            log = Log(thread, caller, store, claim, saved)
            log.clock, log.first_letters = settings.clock, letters
            run = Run(settings, state_of(thread), log, request.deps)
            if claim:
                claim.run = run
                await stack.enter_async_context(claim.until_lost())
            yield run
            if claim:
                await claim.snapshot(thread)
    except ThinkactError as error:
        given = request.thread if isinstance(request.thread, Thread) else None
        error.thread = log.thread if log else given
        raise


def _is_journalled(store: ThreadStore, request: RunRequest, thread: Thread) -> bool:
    """Whether to save the thread. With no journal, only one that can be named again is kept."""
    given = request.thread
    if store.user_configured or isinstance(given, str) or (given is None and request.request_id):
        return True
    return given is not None and head_in(store.journal, thread.id) is not None


async def _claim(
    stack: AsyncExitStack, store: ThreadStore, request: RunRequest, thread: Thread
) -> tuple[Claim, Thread, int, list[ev.Incoming]]:
    """Claim and load a thread. Also gives how many of its events the journal has, and its inbox."""

    def load() -> tuple[Thread, int, list[ev.Incoming]] | str:
        user, about = request.user, [request.request_id, *(request.decisions or ())]
        if thread is request.thread:
            head, saved = store.compare(thread)
            if head:
                check_user(thread, head.user, fixed=True)
            state_of(thread).load_for(about)
            return thread, saved, letters_for(thread, store.journal) if thread.log else []
        is_new = request.thread is None and not request.request_id  # its id was made just now
        stored = None if is_new else store.open(thread.id, about)
        if user and request.thread == thread.id and (stored is None or stored.user != user):
            # A server has a user's thread under this id if another user took its name first.
            scoped = scoped_id(user, thread.id)
            if head_in(store.journal, scoped):
                return scoped
        if stored is None:
            return thread, 0, []
        return stored, len(stored.log), letters_for(stored, store.journal)

    claim = Claim(store, thread.id)
    stack.push_async_callback(claim.release)
    if isinstance(loaded := await claim.take(load), str):
        await claim.release()
        return await _claim(stack, store, request, Thread(loaded, user=thread.user))
    return claim, *loaded


async def _become_sole_run_of(thread: Thread) -> None:
    """Give a `Thread` object one writer, with or without a journal."""
    mine = [asyncio.current_task()]
    while (holder := _running.setdefault(id(thread), mine)) is not mine:
        if not (await outwait_if_cancelled(holder[0]) and _running.get(id(thread)) is not holder):
            raise busy(thread.id)


def check_user(thread: Thread, user: str | None, *, fixed: bool = False) -> None:
    if thread.user != user and (fixed or user is not None):
        raise UsageError(
            f"Thread {thread.id!r} does not belong to that user. A thread's user is fixed when "
            "it is made: use another thread."
        )


async def _carry_out(run: Run, turn: Turn) -> Result[Any]:
    """Drive an admitted turn, and record it if that fails."""
    log = run.log
    if turn is not run.state.turn:  # the request repeats an earlier turn's
        if turn.end is None:
            raise ThinkactError("A later message took over before that request was answered.")
        await log.commit()  # or it was refused just now
        if isinstance(run.state.last, ev.Decided) and run.state.under_way:
            await _carry_out(run, run.state.turn)  # the decisions that came with it stand
        return await _result(run, turn, replayed=True)
    ended = turn.end
    try:
        await drive(run)
        return await _result(run, turn, replayed=ended is not None and ended is turn.end)
    except asyncio.CancelledError:
        with suppress(ThinkactError):
            if any(job.crashes > 1 for _, job in run.state.open_jobs()):
                log.record(ev.Resumed(thread_id=log.thread.id))  # so as not to count as a crash
            await log.save()  # results that came in just before
        raise
    except ThinkactError as error:
        await _record_failure(run, error)
        raise
    except Exception as cause:
        failure = ThinkactError(hide_secrets(f"The run failed: {type(cause).__name__}: {cause}"))
        await _record_failure(run, failure)
        raise failure from cause


async def _record_failure(run: Run, error: ThinkactError) -> None:
    log = run.log
    event = ev.Failed(type(error).__name__, hide_secrets(str(error)), thread_id=log.thread.id)
    if error in log.unanswered:
        asker, sent = log.unanswered[error]
        event = replace(event, sent=sent or ev.Sent(), within=asker[len(log.thread.id) :])
    try:
        log.record(event)
        await log.commit()
    except ThinkactError:
        log.forget_unsaved_starts()
        await log.emit(event)
    else:
        await after_turn(run)


async def _result(run: Run, turn: Turn, *, replayed: bool) -> Result[Any]:
    """What a turn has come to. `replayed` says that it had ended before this run began."""
    thread, end, read_output = run.log.thread, turn.end, run.first.read_output
    answer, output, latest = end.answer if end else "", run.output, turn is run.state.turn
    pending = thread.pending if latest or (end and end.refused) else []
    status: Literal["answered", "waiting", "limit", "refused", "human"]
    if end and end.refused:
        status, output = "refused", ()
    elif pending or (latest and thread.human):
        status, output = "waiting" if pending else "human", ()
    else:
        status = "limit" if turn.limit else "answered"
        if end and not (output or end.fallback):
            if read_output is None:
                output = (answer,)
            elif replayed:
                with suppress(ValueError):
                    output = (await run.log.caller.call(read_output, answer, run.context()),)
    if replayed and answer:
        await run.log.emit(ev.Delta("answer", answer, thread.id))
    reason = turn.limit if status == "limit" else None
    files = list(turn.files)
    return Result(
        status, reason, answer, pending, thread, turn.steps, turn.usage, output, files=files
    )


async def edit_as_run(run: Run, pending_id: str, edit: Json) -> Json:
    """An approver's edit as the tool would take it: converted, and with its defaults."""
    for owner, job in run.state.open_jobs():
        if job.pending and job.pending.id == pending_id:
            given = without_defaults(edit, job.pending.call.arguments, job.call.arguments)
            inner = await run.find(owner.id, job.agent)
            if inner and (tool := inner.catalog.tools.get(job.call.name)):
                with suppress(Exception):  # a wrong edit is refused when it is submitted
                    return tool.converted(given, None)
    return edit


async def result_of(run: Run) -> Result[Any]:
    """What a thread's latest message came to, wherever it ran. A failure is raised."""
    thread = run.log.thread
    failed = thread.failure and not run.state.cancelled  # even if a call waits
    if not (thread.status in ("unfinished", "cancelled") or (failed and not run.state.refusal)):
        return await _result(run, run.state.refusal or thread.turn, replayed=True)
    if thread.failure is None:
        error = ThinkactError(
            f"Thread {thread.id!r} is unfinished, and no worker has it. Check that the workers "
            "use this journal, then submit it with no message."
        )
    elif thread.status == "cancelled":
        error = ThinkactError(f"Thread {thread.id!r} was cancelled. Submit it to carry it on.")
    else:
        kind = getattr(errors, thread.failure.error, ThinkactError)
        known = isinstance(kind, type) and issubclass(kind, ThinkactError)
        error = (kind if known else ThinkactError)(thread.failure.message)
    error.thread = thread
    raise error
