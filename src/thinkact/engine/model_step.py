"""One model step: stream the reply, read it, and record what it came to."""

from __future__ import annotations

import asyncio
import functools
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import get_args

from thinkact.core import events as ev
from thinkact.core.bill import Bill
from thinkact.core.errors import (
    AskAgain,
    ContentRefused,
    ContextOverflow,
    ModelError,
    OverBudget,
    Refuse,
    ToolError,
    ToolsUnsupported,
)
from thinkact.core.messages import Call, Json, Language, Written
from thinkact.core.model import Completion, Reasoning, Request, Restart, profile_of
from thinkact.core.moves import answered, gave_up, used_up
from thinkact.core.protocol import Answer, Channel, Correction, Reading
from thinkact.core.secrets import hide_secrets
from thinkact.core.state import State
from thinkact.core.wording import say
from thinkact.engine import tracing
from thinkact.engine.guards import checks_of, guarded, guarded_question, guarded_reply
from thinkact.engine.inbox import steer, unread
from thinkact.engine.prompt import Prompt
from thinkact.engine.run import Run
from thinkact.engine.withholding import blame_task, is_task_new, trials

MAX_OVERFLOWS = 3
MIN_SECONDS_FOR_LAST_REPLY = 10.0
_UNFINISHED = Completion()
_WITHDRAWN = "the answer so far is withdrawn"

logger = logging.getLogger("thinkact")


async def ask(run: Run, prompt: Prompt, last: bool) -> None:
    """Ask the model for one reply, and record it.

    If the time runs out first, nothing is recorded, and the next move is the limit.
    """
    reply = _Reply(run, prompt)
    deadline = run.deadline
    if last and deadline is not None:
        grace = max(run.settings.limits.seconds or 0, MIN_SECONDS_FOR_LAST_REPLY)
        deadline = max(deadline, asyncio.get_running_loop().time() + grace)
    try:
        if deadline is None:
            reading = await reply.obtain(last)
        else:
            async with asyncio.timeout_at(deadline):
                reading = await reply.obtain(last)
    except OverBudget:
        await reply.retract("the spending limit was reached")
        await _out_of_money(run, reply)
        return
    except (TimeoutError, ModelError) as error:
        if isinstance(error, ModelError) and not last:
            if run.sent:
                run.log.unanswered[error] = run.state.id, _newly_sent(run)
            raise
        await reply.retract(str(error) or "the time ran out")
        if last:
            logger.warning("The model gave no last reply: %s", str(error) or "the time ran out")
            await reply.fall_back()
        return
    await reply.conclude(reading, last)


async def _out_of_money(run: Run, reply: _Reply) -> None:
    """End the turn at its limit. A user whose budget is spent can still reach a person.

    No model can read their wish, so the notice offers it, and their next message takes it up.
    """
    state, language = run.state, run.state.turn.language
    offers = "cost" not in (run.spent, used_up(state, run.settings.limits)) and any(
        tool.moves_to == "" and not tool.approval for tool in run.catalog.tools.values()
    )
    if offers and _takes_up_offer(state):
        reason = say(language, "desk.budget_spent")
        run.log.record(
            ev.Transferred(to=state.active, human=True, reason=reason, thread_id=state.id)
        )
        return
    run.log.record(ev.LimitReached("cost", thread_id=state.id))
    if offers:
        await reply.fall_back(say(language, "desk.write_for_person"))


def _takes_up_offer(state: State) -> bool:
    """Whether the user has written since an answer that offered a person."""
    offers = tuple(say(language, "desk.write_for_person") for language in get_args(Language))
    wrote = False
    for event in reversed(state.events):
        if isinstance(event, ev.Answered | ev.Replied | ev.StaffReplied):
            return wrote and isinstance(event, ev.Answered) and event.answer.endswith(offers)
        wrote |= isinstance(event, ev.UserMessage) and event.kind == "user"
    return False


def _newly_sent(run: Run) -> ev.Sent | None:
    """What the latest request held beside the transcript, where the thread does not have it."""
    request, before, protocol = run.sent, run.state.sent, run.settings.protocol.current.name
    if request is None:
        return None
    parts = request.system, request.tools, protocol
    same = parts == (before.system, before.tools, before.protocol)
    return None if same else ev.Sent(*parts).since(before)


def _once_each(calls: Sequence[Call]) -> list[Call]:
    """Drop a call that the reply holds twice under one id. With two ids, it was meant twice."""
    seen: dict[object, list[Json]] = {}
    kept = []
    for call in calls:
        others = seen.setdefault((call.wire_id or call.id, call.name), [])
        if call.arguments not in others:
            others.append(call.arguments)
            kept.append(call)
    return kept


class _Reply:
    """One reply of the model, from the request to the events that it comes to."""

    def __init__(self, run: Run, prompt: Prompt) -> None:
        self._run = run
        self._prompt = prompt
        self._id = run.state.id
        self._answer: list[str] = []
        """What has gone out on the answer channel."""
        self._shown = False
        self._read = len(run.state.messages)
        self._streams = run.log.has_listeners and not (
            checks_of(run, "output") or (run.parent and checks_of(run.parent, "result"))
        )
        """Whether text goes out as it comes, which it does not if a guard has to see it."""

    async def obtain(self, last: bool) -> Reading:
        """Get a reply, shrinking the prompt or changing the protocol if the server needs it."""
        prompt, settings, overflows = self._prompt, self._run.settings, 0
        choices: Iterator[ev.Withheld] | None = None
        while True:
            try:
                request = await prompt.request(last)
                self._run.sent = None
                with tracing.model_span(self._run) as span:
                    reading = await self._listen(request)
                    if span:
                        tracing.note_reply(span, request, self._completion, reading)
                if trial := prompt.trial:
                    logger.warning("Some content is withheld from the model: %s", trial.reason)
                    self._run.log.record(trial)
                    prompt.trial = None
                return reading
            except ContentRefused as error:
                await self.retract(str(error))
                if prompt.trial and (prompt.trial.part == "text") != (error.kind == "moderation"):
                    self._run.log.record(prompt.trial)  # that one worked, and this is another
                    choices = None
                choices = choices or trials(self._run.state, error)
                prompt.withhold(next(choices, None))
                if prompt.trial is None and not await self._may_retry(
                    error, overflows := overflows + 1
                ):
                    raise
            except ContextOverflow as error:
                await self.retract(str(error))
                overflows += 1
                if overflows > MAX_OVERFLOWS or not await prompt.shrink():
                    raise
            except ToolsUnsupported:
                if not (
                    prompt.protocol and settings.protocol.give_up(prompt.protocol, settings.model)
                ):
                    raise

    async def _may_retry(self, error: ContentRefused, overflows: int) -> bool:
        """With nothing more to leave out: whether a shorter prompt is worth another try."""
        state = self._run.state
        if error.kind == "size" and overflows <= MAX_OVERFLOWS:
            await self._prompt.request(last=False, may_compact=False)
            if await self._prompt.shrink():
                return True
        if error.kind != "image" and is_task_new(state):  # so that it fails this turn alone
            self._run.log.record(blame_task(state, error))
        return False

    async def _listen(self, request: Request) -> Reading:
        prompt, heard = self._prompt, self._streams
        reader = prompt.dialect.reader(prompt.view)
        if self._run.log.caller.joins_deltas:
            request = replace(request, joined=True)
        self._started, self._completion = time.monotonic(), _UNFINISHED
        self._bill = Bill(profile_of(self._run.settings.model), prompt.tokens)
        self._reasoning: list[str] = []
        self._held = False
        async with aclosing(self._run.call_model(request, self._bill)) as pieces:
            async for piece in pieces:
                if isinstance(piece, str):
                    shown = reader.feed(piece)
                    if heard:
                        for channel, text in shown:
                            settled = self._settled(text) if channel == "answer" else text
                            await self._show(channel, settled)
                    if reader.done:
                        break
                elif isinstance(piece, Completion):
                    self._completion = piece
                elif isinstance(piece, Reasoning):
                    self._reasoning.append(piece.text)
                    if heard:
                        await self._show("thought", piece.text)
                elif isinstance(piece, Restart):
                    reader = prompt.dialect.reader(prompt.view)
                    self._reasoning, self._held = [], False
                    await self.retract(piece.reason, always=True)
        return reader.finish(self._completion)

    def _settled(self, text: str) -> str:
        """The part of a piece of the answer that comes before anything a toolset may rewrite."""
        toolsets = self._run.answer_hooks
        cuts = [0] * self._held + [
            text.find(c) for t in toolsets for c in t.rewrites_from if c in text
        ]
        self._held = bool(cuts)
        return text[: min(cuts, default=None)]

    async def _show(self, channel: Channel, text: str) -> None:
        log = self._run.log
        if not (text and log.has_listeners):
            return
        if channel == "answer":
            self._answer.append(text)
            if self._run.parent:
                channel = "text"
        self._shown = True
        await log.emit(ev.Delta(channel, text, self._id))

    async def retract(self, reason: str, *, always: bool = False) -> None:
        if self._shown or always:
            self._answer, self._shown = [], False
            await self._run.log.emit(ev.Retrying(reason, self._id))

    async def _show_answer(self, answer: str) -> None:
        """Send the rest of the answer, so that the answer deltas add up to exactly that."""
        if not answer.startswith("".join(self._answer)):
            await self.retract(_WITHDRAWN)
        if self._answer or not self._run.parent:
            await self._show("answer", answer[sum(map(len, self._answer)) :])

    def _replied(self, reading: Reading | None, calls: tuple[Call, ...] = ()) -> ev.Replied:
        """The event for this reply. With no reading, it holds only the cost."""
        reasoning, usage = "".join(self._reasoning), self._completion.usage
        if usage:
            self._prompt.calibrate(usage.input_tokens)
        seconds = round(time.monotonic() - self._started, 3)
        run = self._run
        replied = functools.partial(
            ev.Replied,
            usage=usage if usage and not self._bill.earlier else self._bill.usage,
            seconds=seconds,
            agent=None
            if run.parent or run.allowed is not None
            else run.first.record_for(run.state),
            model=self._completion.model or self._bill.model,
            bill=self._bill.id,
            sent=_newly_sent(run),
            thread_id=self._id,
        )
        if reading is None or self._prompt.protocol is None:
            return replied()
        written = Written(self._prompt.protocol.name, reading.written)
        return replied(reading.thought, calls, reasoning, written, self._completion.raw)

    async def conclude(self, reading: Reading, last: bool) -> None:
        """Record the reply as an answer, as calls, or as unreadable, and then any new messages."""
        run, outcome = self._run, reading.outcome
        try:
            if isinstance(outcome, Answer):
                events = await self._as_answer(reading, outcome.text, last)
            elif last:
                events = [self._replied(None), gave_up(run.state)]
            elif isinstance(outcome, Correction):
                events = await self._as_unreadable(reading, outcome.problem)
            else:
                events = await self._as_calls(reading, outcome)
        except Refuse as refusal:
            events = [self._replied(None), answered(run.state, str(refusal), refused=True)]
        # A turn at its limit can do nothing about a message, so that starts the next one.
        news, end = [] if last and not run.parent else await unread(run), events[-1]
        if isinstance(end, ev.Answered):
            if any(isinstance(each, ev.UserMessage) for each in news):
                await self.retract("a new message came")  # so this was only a draft
                assert isinstance(events[0], ev.Replied)
                events, run.output = [replace(events[0], thought=end.answer)], ()
            else:
                await self._show_answer(end.answer)
        if len(run.state.messages) > self._read:  # a sub-agent beside this one took a message in
            await self.retract("a new message came")
            events, run.output = [self._replied(None)], ()
        run.log.record(*events)
        steer(run, news)

    async def _as_answer(self, reading: Reading, text: str, last: bool) -> list[ev.StoredEvent]:
        """The events for an answer. At a limit any answer stands, even if it is no valid output."""
        run = self._run
        for toolset in () if run.settings.read_output else run.answer_hooks:
            may = not last and toolset.name not in run.state.turn.asked_again
            try:
                text = await toolset.on_answer(text, run.context(may_ask_again=may)) or text
            except AskAgain as problem:
                if may:
                    return await self._as_unreadable(reading, str(problem), toolset.name)
        passed = await guarded(run, checks_of(run, "output", inherited=False), text)
        try:  # a sub-agent's answer is a result, and is recorded here before its call has it
            if run.parent:
                passed = await guarded(run, checks_of(run.parent, "result"), passed)
        except Refuse as refusal:
            end = answered(run.state, say(run.state.turn.language, "turns.result_refused"))
            return [self._replied(None), replace(end, fallback=True, refusal=str(refusal))]
        if (wrong := await self._check_answer(passed)) and not last:
            return await self._as_unreadable(reading, wrong)
        replied = await guarded_reply(run, self._replied(reading))
        replied = replied if passed == text else replace(replied, written=None, raw=None)
        return [replied, answered(run.state, passed)]

    async def _as_calls(self, reading: Reading, asked: Sequence[Call]) -> list[ev.StoredEvent]:
        calls, problem = self._check_calls(_once_each(asked) if len(asked) > 1 else asked)
        if problem:
            return await self._as_unreadable(reading, problem)
        if self._answer:
            await self.retract(_WITHDRAWN)
        if not checks_of(self._run, "output"):
            return [self._replied(reading, calls)]
        passed = tuple([await guarded_question(self._run, call) for call in calls])
        replied = await guarded_reply(self._run, self._replied(reading, passed))
        return [replied if passed == calls else replace(replied, written=None, raw=None)]

    async def _as_unreadable(
        self, reading: Reading, problem: str, by: str = ""
    ) -> list[ev.StoredEvent]:
        if self._answer:
            await self.retract(_WITHDRAWN)  # the next event says why
        wired, finish = self._completion.calls, self._completion.finish
        replied = await guarded_reply(self._run, self._replied(reading), unread=True)
        return [replied, ev.Unreadable(problem, wired, finish, by=by, thread_id=self._id)]

    async def fall_back(self, more: str = "") -> None:
        end = gave_up(self._run.state)
        end = replace(end, answer=end.answer + more)
        await self._show_answer(end.answer)
        self._run.log.record(end)

    async def _check_answer(self, text: str) -> str | None:
        run = self._run
        if run.settings.read_output is None:
            return None
        try:
            run.output = (await run.log.caller.call(run.settings.read_output, text, run.context()),)
        except ValueError as error:
            return say(run.state.turn.language, "bad_answer", problem=error)
        return None

    def _check_calls(self, calls: Sequence[Call]) -> tuple[tuple[Call, ...], str | None]:
        """The calls as they will run, or what is wrong with one."""
        catalog, context, checked = self._run.catalog, self._prompt.context, []
        for call in calls:
            try:
                checked.append(call := catalog.checked(call))
                if tool := catalog.tools.get(call.name):
                    tool.bind(call.arguments, context)
            except Exception as error:
                problem = hide_secrets(str(error) if isinstance(error, ToolError) else repr(error))
                language = self._run.state.turn.language
                return (), say(language, "bad_arguments", name=call.name, problem=problem)
        return tuple(checked), None
