"""The prompt of a run. It only grows between compactions, so each message is rendered once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from thinkact.core.bill import Bill
from thinkact.core.clock import date_note
from thinkact.core.errors import ContextOverflow, OverBudget, UsageError
from thinkact.core.events import SUMMARY, Compacted, Failed, Replied, Withheld
from thinkact.core.messages import Message, end_of, estimate_tokens, start_of
from thinkact.core.model import Request, Restart, profile_of
from thinkact.core.moves import used_up
from thinkact.core.protocol import Brief, Dialect, Protocol
from thinkact.core.thread import Thread, load_thread
from thinkact.core.wording import say
from thinkact.engine import tracing
from thinkact.engine.guards import checks_of
from thinkact.engine.history import Compact, mended
from thinkact.engine.log import ThreadStore
from thinkact.engine.run import ProtocolChoice, Run, Settings, bystander
from thinkact.engine.withholding import behind_a_note

MIN_WINDOW = 2048
DEFAULT_WINDOW = 128_000
"""Assumed where a model's own is unknown, so that a thread's cost cannot grow without end."""


IMAGE_TOKENS = 1000
DATE_TOKENS = 24
MAX_SUMMARY_TOKENS = 2000
MIN_BATCH_TOKENS = 256


class Prompt:
    """Builds each request of a run from the transcript, and keeps it within the model's window."""

    dialect: Dialect

    def __init__(self, run: Run) -> None:
        self.protocol: Protocol | None = None
        self.tokens = 0
        """The estimated size of the latest request."""
        self._run = run
        self.trial: Withheld | None = None
        self.task: Message | None = None
        """The turn's task, as the model sees it."""
        self._learnt_window: int | None = None
        self._chosen_for = run.settings.protocol.current
        self._overhead = 0
        self._impersonal = ""
        self._zone = run.top.first.timezone

    @property
    def _window(self) -> int:
        """Read afresh, since a model may learn it from its server with the first request."""
        return self._learnt_window or profile_of(self._run.settings.model).window or DEFAULT_WINDOW

    def _start_again(self) -> None:
        state = self._run.state
        self.view: list[Message] = []
        """The transcript as the model may see it: summarised, and as the hooks have it."""
        self._rendered: list[Message] = []
        self._taken = state.summarised
        self._size = self._shortfall = 0
        if state.compacted:
            text = say(state.language, "summary", summary=state.compacted.summary)
            text = f"{text}\n\n{state.compacted.pinned}" if state.compacted.pinned else text
            kept = {at: message for at, message in state.system.items() if at < self._taken}
            kept |= {state.pinned_at: state.pinned} if state.pinned else {}
            kept[SUMMARY] = Message("user", text, kind="note")
            self.view = [self._shown(message, at) for at, message in kept.items()]
            self._size = sum(map(size_of, self.view))

    def _shown(self, message: Message, at: int) -> Message:
        """What the model sees of the message at that place. All that it sees comes through here."""
        state, trial = self._run.state, self.trial
        part = trial.part if trial and at in trial.messages else state.withheld.get(at)
        if part:
            message = behind_a_note(message, part, state.language)
        if message.raw and (trial or at < state.rewritten):  # it is bound to what came before it
            message = replace(message, raw=None)
        for toolset in self._run.settings.tools.having("view"):
            seen = toolset.view(message, self.context)
            if not isinstance(seen, Message):
                raise UsageError(f"{type(toolset).__name__}.view must return a Message, at once.")
            if seen.written and (seen.content, seen.calls) != (message.content, message.calls):
                seen = replace(seen, written=None, raw=None)  # or the original would be sent
            message = seen
        return message

    def withhold(self, trial: Withheld | None) -> None:
        """Leave more out of the next request, or with `None` only what the thread has on record."""
        self.trial, self.protocol = trial, None

    async def request(self, last: bool, *, may_compact: bool = True) -> Request:
        run, history = self._run, self._run.settings.history
        if self.protocol is not run.settings.protocol.current:
            await self._fit(run.settings.protocol.current)
        self._grow()
        if isinstance(history, Compact):
            if may_compact and await self._is_full(history):
                await self._compact(history, self._window, forced=False)
            self.tokens = self._estimate()
            return self._request(tuple(self._rendered), last)
        chosen: Sequence[Message] = await run.log.caller.call(history, tuple(self.view))
        if list(chosen) == self.view:
            self.tokens = self._estimate()
            return self._request(tuple(self._rendered), last)
        chosen = [
            *(self._shown(m, at) for at, m in run.state.system.items()),
            *mended(chosen, self.task),
        ]
        self.tokens = self._overhead + sum(map(size_of, chosen))
        return self._request(self._render(chosen), last)

    def _request(self, messages: Sequence[Message], last: bool) -> Request:
        request = self.dialect.request(messages, last=last)
        return replace(request, impersonal=self._impersonal) if self._impersonal else request

    async def _is_full(self, policy: Compact) -> bool:
        """Whether it is time to summarise. A window that is only assumed is first looked up."""
        if self._estimate() <= policy.at * self._window:
            return False
        if find_window := getattr(self._run.settings.model, "find_window", None):
            await find_window()
        return self._estimate() > policy.at * self._window

    def calibrate(self, input_tokens: int) -> None:
        """Raise our estimate of the prompt's size if the provider counted more."""
        self._shortfall += max(input_tokens - self.tokens, 0)

    async def shrink(self) -> bool:
        """Summarise, as the provider found the prompt too long. Returns whether that helped."""
        self._learnt_window = max(min(self._window, self.tokens) * 9 // 10, MIN_WINDOW)
        history = self._run.settings.history
        policy = history if isinstance(history, Compact) else Compact()
        return await self._compact(policy, self._window, forced=True)

    def _estimate(self) -> int:
        return self._overhead + self._size + self._shortfall

    async def _compact(self, policy: Compact, window: int, *, forced: bool) -> bool:
        state = self._run.state
        start = state.summarised
        shown = self.view[len(self.view) - (len(state.messages) - start) :]
        compactor = Compactor(self._run, start, shown, self.task, window)
        if not await compactor.compact(policy, self._overhead, forced=forced):
            return False
        self._start_again()
        self._grow()
        return True

    async def _fit(self, protocol: Protocol) -> None:
        run, settings, turn = self._run, self._run.settings, self._run.state.turn
        own = settings.instructions
        if callable(own):
            own = await run.log.caller.consult(own, run.context())
        if protocol is not self._chosen_for:  # which tools are listed depends on the protocol
            await run.choose_tools()
        self.context = run.context()
        self.task = turn.task and self._shown(turn.task, turn.position)
        recalled = turn.memory and self._shown(
            run.state.messages[turn.position - 1], turn.position - 1
        )
        added = settings.tools.instructions(guarded=bool(checks_of(run, "result")))
        run.instructions = "\n\n".join(filter(None, [own, *added]))
        brief = Brief(
            instructions=run.instructions,
            tools=run.catalog.listed,
            unlisted=run.catalog.unlisted,
            ask_user=run.ask_user,
            output=settings.output_schema,
            language=run.state.language,
            task=self.task.content if self.task else "",
            memory=recalled.content if recalled else "",
            profile=profile_of(settings.model),
        )
        if brief.profile.small:  # only the embedded model stores a prompt, so others skip this work
            fixed = "" if callable(settings.instructions) else run.instructions
            blank = replace(brief, instructions=fixed, task="", memory="")
            self._impersonal = protocol.fit(blank).request((), last=False).system
        self.protocol, self.dialect = protocol, protocol.fit(brief)
        empty = self.dialect.request((), last=False)
        self._overhead = estimate_tokens(empty.system) + sum(
            estimate_tokens(f"{tool.name}{tool.description}{tool.parameters}") + 10
            for tool in empty.tools
        )
        self._start_again()

    def _grow(self) -> None:
        state = self._run.state
        new = [
            self._shown(state.messages[at], at) for at in range(self._taken, len(state.messages))
        ]
        self._taken = len(state.messages)
        self._size += sum(map(size_of, new))
        self.view += new
        if not self._rendered or (new and new[0].role != "assistant"):
            self._rendered = self._render(self.view)
        elif new:
            self._rendered += self._render(new)

    def _render(self, messages: Sequence[Message]) -> list[Message]:
        """Render messages, each of the user's after a note of when it was sent.

        That time is stored, so the note is the same in every later prompt and the cache holds.
        """
        dated = []
        for message in messages:
            if message.sent_at:
                seconds, zone = message.sent_at
                note = date_note(seconds, zone or self._zone, self._run.state.language)
                dated.append(Message("user", note, kind="date"))
            dated.append(message)
        return self.dialect.render(dated)


def size_of(message: Message) -> int:
    """Estimated tokens, in whichever protocol it is sent."""
    text = message.written.text if message.written else message.content
    size = estimate_tokens(text) + 8 + IMAGE_TOKENS * len(message.images)
    size += DATE_TOKENS if message.sent_at else 0
    for call in message.calls:
        if call.wire_id or not text or not message.written:
            size += estimate_tokens(f"{call.name}{call.arguments}") + 16
    return size


class Compactor:
    """Has the model summarise `shown`: the messages from `start` on, which no summary covers."""

    def __init__(
        self, run: Run, start: int, shown: Sequence[Message], task: Message | None, window: int
    ) -> None:
        self._run = run
        self._task = task
        self._start = start
        self._shown = shown
        self._window = window
        self._summary_tokens = min(window // 8, MAX_SUMMARY_TOKENS)
        self._before = [0, *itertools.accumulate(map(size_of, shown))]
        # A cut never parts a call from its result, nor takes the message that is to be answered.
        self._cuts = [index for index, message in enumerate(shown) if message.role != "tool"]
        if shown and shown[-1].role == "tool":
            self._cuts.append(len(shown))

    async def compact(self, policy: Compact, overhead: int, *, forced: bool) -> bool:
        """Summarise in batches, saving each, so that a crash loses one request at most."""
        end = self._choose_cut(policy, overhead, forced)
        # The request also holds the summary so far, and needs room for the next.
        done, batch = 0, self._window * 15 // 16 - 2 * self._summary_tokens
        while done < end:
            cuts = [cut for cut in self._cuts if done < cut <= end]
            fitting = [cut for cut in cuts if self._before[cut] - self._before[done] <= batch]
            cut = max(fitting, default=cuts[0])
            try:
                summary, bill = await self._summarise(self._shown[done:cut], batch)
            except ContextOverflow:
                batch = min(batch, self._before[cut] - self._before[done]) // 2
                if batch < MIN_BATCH_TOKENS:
                    raise
                continue
            run = self._run
            compacted = Compacted(
                summary,
                self._start + cut,
                bill.usage,
                pinned=await self._pinned(),
                model=bill.model,
                bill=bill.id,
                thread_id=run.state.id,
            )
            run.log.record(compacted)
            await run.log.commit()
            if "cost" in (run.spent, used_up(run.state, run.settings.limits)):
                raise OverBudget
            done = cut
        return end > 0

    async def _pinned(self) -> str:
        run = self._run
        texts = [await each.pinned(run.context()) for each in run.settings.tools.having("pinned")]
        return "\n\n".join(filter(None, texts))

    def _choose_cut(self, policy: Compact, overhead: int, forced: bool) -> int:
        """How many messages to summarise: 0 if that would gain nothing."""
        total, task = self._before[-1], self._task
        task_tokens = size_of(task) if task else 0
        task_at = self._run.state.turn.position - self._start

        def gain(cut: int) -> int:  # the task stays, wherever the cut falls
            return self._before[cut] - (task_tokens if 0 <= task_at < cut else 0)

        least = 1 if forced else self._window // 10
        useful = [cut for cut in self._cuts if gain(cut) >= least]
        keep = policy.keep * min(self._window, total)
        cut = min((c for c in useful if total - self._before[c] <= keep), default=0)
        cut = cut or max(useful, default=0)
        # The latest step is what the model most needs word for word.
        steps = [c for c in useful if c < len(self._shown) and self._shown[c].role == "assistant"]
        room = policy.at * self._window - overhead - task_tokens - self._summary_tokens
        if steps and task_at < steps[-1] < cut and total - self._before[steps[-1]] <= room:
            return steps[-1]
        return cut

    async def _summarise(self, messages: Sequence[Message], batch: int) -> tuple[str, Bill]:
        state = self._run.state
        text = _fitted("\n\n".join(map(_as_text, messages)), batch)
        if state.compacted and SUMMARY not in state.withheld:
            text = f"{say(state.language, 'summary', summary=state.compacted.summary)}\n\n{text}"
        if self._task:
            text = f"[current task] {start_of(self._task.content, 100)}\n\n{text}"
        system = say(state.language, "summarise", words=self._summary_tokens // 3)
        request = Request(
            system, [Message("user", f"<text>\n{text}\n</text>\n\n{system}")], summarises=True
        )
        parts: list[str] = []
        bill = Bill(profile_of(self._run.settings.model), estimate_tokens(text))
        with tracing.model_span(self._run) as span:
            async with aclosing(self._run.call_model(request, bill)) as pieces:
                async for piece in pieces:
                    if isinstance(piece, str):
                        parts.append(piece)
                    elif isinstance(piece, Restart):
                        parts.clear()
            if span:
                tracing.note_usage(span, bill.usage)
        summary = "".join(parts).rpartition("</think>")[2].strip()
        # With no summary to be had, the two ends of the text are better than nothing.
        return _fitted(summary or text, self._summary_tokens), bill


def _fitted(text: str, tokens: int) -> str:
    if estimate_tokens(text) <= tokens:
        return text
    return f"{start_of(text, tokens // 2)}\n[...]\n{end_of(text, tokens // 2)}"


def _as_text(message: Message) -> str:
    calls = map(str, message.calls)
    who = f"result of {message.call.name}" if message.call else message.role
    return " ".join([f"[{who}]", message.content, *calls, *["(image)"] * len(message.images)])


async def prompt_before(
    settings: Settings,
    store: ThreadStore,
    thread: Thread,
    position: int,
    deps: Any,
    protocols: Callable[[str], Protocol],
) -> Request:
    """The request behind a reply or a failure. `protocols` finds one by its name."""
    events = thread.events
    event = events[position] if 0 <= position < len(events) else None
    if not isinstance(event, Replied | Failed) or (isinstance(event, Failed) and not event.sent):
        raise UsageError(
            f"The event at position {position} is not one of the model's replies, "
            "or the failure of a request for one."
        )
    past = load_thread(thread.id, thread.user, events[:position])
    top = bystander(settings, store, past, deps)
    run = await top.find(event.thread_id + getattr(event, "within", ""))
    if run is None:
        raise UsageError("That reply came from a sub-agent that this agent no longer has.")
    sent = run.state.sent.updated(event.sent)
    if sent.protocol not in (None, run.settings.protocol.current.name):
        with suppress(UsageError):  # a user's own, which the agent no longer has
            run.settings = replace(
                run.settings, protocol=ProtocolChoice(protocols(str(sent.protocol)))
            )
    if sent.system is not None:
        run.settings = replace(run.settings, instructions="")
    request = await Prompt(run).request(run.state.turn.limit is not None, may_compact=False)
    if sent.system is None:  # stored by a release that kept neither
        return request
    return replace(request, system=sent.system, tools=sent.tools or ())
