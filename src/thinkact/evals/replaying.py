"""Running an agent through a stored thread again, with the recorded results in place of tools.

The thread is cut into stretches at whatever came from outside: a message, a decision, a failure.
Each stretch is run from the recording's own history up to there, and compared with what followed.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, cast

from thinkact import (
    Agent,
    Call,
    Context,
    Message,
    OutcomeUnknown,
    ThinkactError,
    Thread,
    ToolError,
    Toolset,
    UsageError,
)
from thinkact.core import events as ev
from thinkact.core.messages import Written
from thinkact.core.model import Pieces, Request, Send
from thinkact.core.observation import value_of
from thinkact.core.protocol import ASK_USER, RUN_PYTHON, Brief, calls_natively
from thinkact.core.state import State, with_files
from thinkact.core.thread import load_thread
from thinkact.core.wording import clip, say
from thinkact.engine.admission import RunRequest
from thinkact.engine.callers import DepsFor, RunCaller, run_blocking
from thinkact.engine.execution import execute
from thinkact.engine.run import Proceed
from thinkact.evals.checks import brief
from thinkact.evals.isolation import StandIns, isolated
from thinkact.evals.trial import make_deps
from thinkact.testing.scripted import ScriptedModel, replies_in

Events = Sequence[ev.StoredEvent]

LOOKUPS = ("read_result", "find_tools")
"""The engine's own tools that only show the model what the run has already."""
IN_OWN_WORDS = (ASK_USER, "transfer_to_human")
"""The engine's own tools whose arguments a model words afresh each time."""

_ENDS = {
    "ok": "gave its result",
    "error": "failed",
    "denied": "was denied",
    "skipped": "was not run",
    "unknown": "had an unknown outcome",
}
_WAITS = {"question": "an answer", "approval": "approval", "external": "a result"}


def replay(
    agent: Agent[Any], thread: Thread, *, live: bool = False, deps: DepsFor | None = None
) -> list[str]:
    """Run an agent through a stored thread, running no tool. Returns the answers that it gave.

    Raises `AssertionError` at the first place where it departs from the recording.

    Args:
        live: Whether to ask the agent's model. By default its recorded replies are used.
        deps: From the thread's user to the `deps` that instructions, rules and guards are given.
    """
    __tracebackhide__ = True  # so that pytest shows the user's own line
    answers = run_blocking(lambda caller: _replay(agent, thread, live, deps, caller))
    if isinstance(answers, str):
        raise AssertionError(answers)
    return cast("list[str]", answers)


async def areplay(
    agent: Agent[Any], thread: Thread, *, live: bool = False, deps: DepsFor | None = None
) -> list[str]:
    """`replay`, for async code."""
    __tracebackhide__ = True
    answers = await _replay(agent, thread, live, deps, RunCaller())
    if isinstance(answers, str):
        raise AssertionError(answers)
    return answers


async def _replay(
    agent: Agent[Any], thread: Thread, live: bool, deps: DepsFor | None, caller: RunCaller
) -> list[str] | str:
    """The answers, or else the first departure."""
    if not isinstance(thread, Thread):
        raise UsageError(f"Give a Thread, as from agent.threads.get(name), not {thread!r:.60}.")
    player, answers = _Player(thread, live), list[str]()
    if not (stretches := [s for s in _stretches(thread) if player.recorded_steps(s)]):
        raise UsageError(f"Thread {thread.id!r} has no step of an agent's to replay.")
    request = RunRequest(deps=await make_deps(deps, thread.user, caller))
    # The recorded results have been through the agent's interceptors, which may act, too.
    changes: dict[str, Any] = {"interceptors": [player.pause_as_recorded], "clock": player.clock}
    with TemporaryDirectory(prefix="replay-", ignore_cleanup_errors=True) as folder:
        (workspace := Path(folder, "work")).mkdir()
        stand_ins = StandIns(lambda _: False, player.give)
        first = agent.replace(tools=[player, *agent.tools])
        async with isolated(first, workspace, stand_ins, **changes) as copy:
            store = copy.replace(journal=None).threads.store  # so that no stretch is saved
            for stretch in stretches:
                again = player.begin(stretch)
                try:
                    await execute(copy.settings, store, request._replace(thread=again), caller)
                except _PastTheRecording:
                    player.ran_on = True
                if departure := player.departure(again):
                    return departure
                if not stretch.is_cut:  # or its answer was only a draft
                    own = (e for e in again.events[stretch.start :] if e.thread_id == again.id)
                    answers += [e.answer for e in own if isinstance(e, ev.Answered)]
    return answers


class _Stretch(NamedTuple):
    start: int
    end: int
    is_cut: bool
    """Whether the run had more to do when something from outside came."""


def _stretches(thread: Thread) -> Iterator[_Stretch]:
    events, state = thread.events, State(thread.id)
    start: int | None = None
    for at, (event, is_outside) in enumerate(zip(events, _from_outside(thread), strict=True)):
        if is_outside and start is not None:
            yield _Stretch(start, at, state.under_way)
            start = None
        elif not is_outside and start is None and state.messages and not _is_in_a_call(state):
            start = at
        state.append(event)
    if start is not None:
        yield _Stretch(start, len(events), state.under_way)


def _is_in_a_call(state: State) -> bool:
    """Whether a tool or a block is running, so that no other run could carry on from here."""
    for _, job in state.open_jobs():
        if job.call.name == RUN_PYTHON and job.child:
            if not (job.child.suspended and job.child.suspended.snapshot):
                return True
        elif job.attempts and not (job.child or job.pending or job.verdict):
            return True
    return False


def _from_outside(thread: Thread) -> list[bool]:
    """For each event, whether the model's replies and the tools' results do not account for it."""
    marks: list[bool] = []
    following: ev.StoredEvent | None = None
    for event in reversed(thread.events):
        leads_in = bool(marks and marks[-1])
        match event:
            case ev.UserMessage():  # but for a sub-agent's task
                mark = event.thread_id == thread.id or event.answers is not None
            case ev.Decided() | ev.StaffReplied() | ev.Refused() | ev.Failed() | ev.Resumed():
                mark = True
            case ev.Transferred():  # the model's own is stored together with its call's result
                mark = not isinstance(following, ev.CallFinished)
            case ev.LimitReached():
                mark = event.reason in ("seconds", "cost")
            case ev.Answered():  # what a guard refused, or a limit cut off, is not stored
                mark = event.fallback
            case ev.CallFinished():
                is_abandoned = leads_in and event.outcome in ("skipped", "unknown")
                mark = is_abandoned or event.refusal is not None
            case ev.Replied():
                mark = leads_in and not event.calls
            case _:
                mark = leads_in and isinstance(event, ev.Noted)
        marks.append(mark)
        following = event
    return marks[::-1]


class _PastTheRecording(ThinkactError):
    """Ends a run that needs a reply or a result which the recording does not have."""


@dataclass(frozen=True, slots=True)
class _Step:
    """One thing that a run did."""

    key: tuple[str, ...]
    """What two runs must agree on."""
    words: str
    position: int


class _Player(Toolset):
    """Serves one stretch of the recording at a time, and compares what the run made of it."""

    inherited = True

    def __init__(self, thread: Thread, live: bool) -> None:
        self._thread, self._events, self._live = thread, thread.events, live
        self._asked = calls_by_id(self._events)
        self._nesting = nesting_tools(self._events)

    def begin(self, stretch: _Stretch) -> Thread:
        """Serve this stretch from now on. Returns the thread as it stood before it."""
        self._stretch, self.ran_on, self._is_lost = stretch, False, False
        self._unserved = dict(enumerate(self._events[stretch.start : stretch.end], stretch.start))
        self._threads: dict[str, str] = {}
        """For each sub-agent's thread, the recorded one that it stands for."""
        return load_thread(self._thread.id, self._thread.user, self._events[: stretch.start])

    def clock(self) -> float:
        return self._events[self._stretch.start - 1].time

    async def around_model(self, request: Request, context: Context[Any], proceed: Send) -> Pieces:
        if self._is_lost:
            raise _PastTheRecording
        if self._live:
            send = proceed
        else:  # no recorded reply depends on a summary, so an empty one will do
            send = ScriptedModel([""] if request.summarises else self._reply(context)).stream
        async for piece in send(request):
            yield piece

    def _reply(self, context: Context[Any]) -> Iterator[Any]:
        """The next reply of the agent that asks, written in the protocol that it has now."""
        protocol, source = context.protocol, self._recorded_thread(context)
        assert protocol
        for at, event in list(self._unserved.items()):
            if not (isinstance(event, ev.Replied) and event.thread_id == source):
                continue
            del self._unserved[at]
            after = self._events[at + 1 : at + 2]
            if not (event.written and event.written.protocol == protocol.name):
                answers = [each.answer for each in after if isinstance(each, ev.Answered)]
                text = answers[0] if answers else event.thought
                if not calls_natively(protocol):
                    message = Message("assistant", text, event.calls)
                    text = (
                        protocol.fit(Brief(language=context.language)).render([message])[0].content
                    )
                event = replace(event, written=Written(protocol.name, text))
            return replies_in([event, *after])
        raise _PastTheRecording

    def _recorded_thread(self, context: Context[Any]) -> str:
        """The recorded thread of the agent that asks. A sub-agent's has a new id in each run."""
        asker = context.thread_id
        if asker == self._thread.id or (call_id := asker.rpartition("/")[2]) in self._asked:
            return asker
        if asker not in self._threads:
            key = self._key(self._as_asked(call_id, context))
            for event in self._unserved.values():
                outer = self._asked.get(event.thread_id.rpartition("/")[2])
                if (
                    outer
                    and self._key(outer) == key
                    and event.thread_id not in self._threads.values()
                ):
                    return self._threads.setdefault(asker, event.thread_id)
        return self._threads.get(asker, "")

    def _as_asked(self, call_id: str, context: Context[Any]) -> Call:
        assert context.thread
        new = context.thread.events[self._stretch.start :]
        return self._asked.get(call_id) or calls_by_id(new)[call_id]

    def _matching(self, call: Call, context: Context[Any]) -> Iterator[tuple[int, ev.StoredEvent]]:
        """The unserved starts, pauses and results of the calls that are equal to this one."""
        key = self._key(self._as_asked(call.id, context))
        for at, event in list(self._unserved.items()):
            if isinstance(event, ev.CallStarted | ev.Paused | ev.CallFinished):
                other = event.pending.call if isinstance(event, ev.Paused) else event.call
                is_equal = self._key(self._asked[other.id]) == key
                if other.id == call.id if call.id in self._asked else is_equal:
                    yield at, event

    async def pause_as_recorded(self, call: Call, context: Context[Any], proceed: Proceed) -> Any:
        """Wait for approval where an interceptor did, which shows as a pause after the start."""
        started = set()
        for at, event in self._matching(call, context):
            if isinstance(event, ev.CallStarted):
                started.add(event.call.id)
            elif isinstance(event, ev.Paused) and event.pending.call.id in started:
                if event.pending.kind == "approval":
                    del self._unserved[at]
                    context.require_approval(event.pending.question)
            elif isinstance(event, ev.CallFinished) and event.call.id in started:
                break
        return await proceed()

    def give(self, call: Call, context: Context[Any]) -> object:
        """Return or raise what the call came to in the recording."""
        for at, event in self._matching(call, context):
            if isinstance(event, ev.CallFinished) and event.outcome not in ("denied", "skipped"):
                del self._unserved[at]
                context.notes.update(event.notes or {})
                if event.untrusted:
                    context.mark_untrusted()
                if event.outcome != "ok":
                    kind = OutcomeUnknown if event.outcome == "unknown" else ToolError
                    raise kind(problem_of(event))
                return _returned(event, context)
        self._is_lost = True
        raise ToolError("The recording has no result for this call.")

    def departure(self, again: Thread) -> str | None:
        """Where the run of this stretch first differs from the recording, if it does."""
        stretch, events = self._stretch, again.events
        recorded = self.recorded_steps(stretch)
        asked = self._asked | calls_by_id(events[stretch.start :])
        taken = list(self._steps(events, stretch._replace(end=len(events)), stretch, asked))
        missing, extra = _without(recorded, taken), _without(taken, recorded)
        if not missing and (stretch.is_cut or not (extra or self.ran_on)):
            return None
        was = f"{missing[0].words} (event {missing[0].position})" if missing else "nothing more"
        now = "the model was asked for another reply" if self.ran_on else "nothing more"
        task = brief(again.turn.task.content if again.turn.task else "", 80)
        return (
            f"The replay departs from thread {again.id!r} in turn {again.turn.number}, {task}:\n"
            f"  recorded: {was}\n"
            f"  now:      {extra[0].words if extra else now}"
        )

    def recorded_steps(self, stretch: _Stretch) -> list[_Step]:
        return list(self._steps(self._events, stretch, stretch, self._asked))

    def _steps(
        self, events: Events, span: _Stretch, recorded: _Stretch, asked: dict[str, Call]
    ) -> Iterator[_Step]:
        replies = (e for e in self._events[recorded.start : recorded.end] if e.type == "reply")
        # Where a guard changed an answer, the model's own words were not stored.
        is_exact = not self._live and all(reply.written for reply in replies)
        ignored = (*LOOKUPS, RUN_PYTHON) if self._live else LOOKUPS
        seen = set()
        for at, event in enumerate(events[span.start : span.end], span.start):
            done: list[tuple[Call, str, str]] = []
            match event:
                case ev.Replied():
                    done = [(call, "was called", "") for call in event.calls]
                case ev.Suspended() if event.call.id not in seen:
                    seen.add(event.call.id)
                    done = [(event.call, "was called", "")]
                case ev.Paused(pending):
                    done = [(pending.call, f"waited for {_WAITS[pending.kind]}", "")]
                case ev.CallFinished():
                    done = [(event.call, _ENDS[event.outcome], f": {brief(event.output, 200)}")]
                case ev.Answered():
                    key = "answer", str(event.refused), event.answer if is_exact else ""
                    what = "a guard refused, with" if event.refused else "the answer was"
                    yield _Step(key, f"{what} {brief(event.answer, 400)}", at)
                case ev.LimitReached():
                    yield _Step(
                        ("limit", event.reason), f"the {event.reason} limit was reached", at
                    )
                case ev.Unreadable() if not self._live:
                    words = f"the reply could not be used: {brief(event.problem, 400)}"
                    written = cast(ev.Replied, events[at - 1]).written
                    what = written.text if written and is_exact else ""
                    yield _Step(("unreadable", what, *(c.name for c in event.calls)), words, at)
            for call, verb, detail in done:
                if call.name not in ignored:
                    words = f"{clip(str(asked[call.id]), 400)} {verb}{detail}"
                    yield _Step((*self._key(asked[call.id]), verb), words, at)

    def _key(self, call: Call) -> tuple[str, str]:
        if self._live and (call.name in self._nesting or call.name in IN_OWN_WORDS):
            return call.name, ""
        return call.name, json.dumps(call.arguments, sort_keys=True)


def _without(steps: Sequence[_Step], others: Sequence[_Step]) -> list[_Step]:
    """The steps that are left once each of the others has taken away one like itself."""
    left, rest = Counter(step.key for step in others), []
    for step in steps:
        left[step.key] -= 1
        if left[step.key] < 0:
            rest.append(step)
    return rest


def _returned(event: ev.CallFinished, context: Context[Any]) -> object:
    """What the tool returned, without the text that the engine added about its files."""
    assert context.thread
    if not (event.files or event.images):
        return value_of(event.output, event.structured)
    about_files = with_files("", event.files, context.thread.turn.language)
    return [event.output.removesuffix(about_files).rstrip() or " ", *event.images, *event.files]


def problem_of(event: ev.CallFinished) -> str:
    """What a tool raised, without the engine's words for an error or an unknown outcome."""
    text = event.output
    for language in ("en", "zh"):
        text = text.removeprefix(say(language, "error", problem=""))
        text = text.removesuffix(say(language, "unknown", cause=""))
    return text or event.output


def calls_by_id(events: Events) -> dict[str, Call]:
    """Each call as the model or its code wrote it, before any default or approver's edit."""
    calls: dict[str, Call] = {}
    for event in events:
        if isinstance(event, ev.Replied):
            calls |= {call.id: call for call in event.calls}
        elif isinstance(event, ev.Suspended):
            calls.setdefault(event.call.id, event.call)
    return calls


def nesting_tools(events: Events) -> set[str]:
    """The names of the tools whose calls have a thread inside them, such as sub-agents."""
    inner = {event.thread_id.rpartition("/")[2] for event in events}
    return {call.name for call in calls_by_id(events).values() if call.id in inner}
