"""The tools that set, list and cancel reminders, and the rules for who may use them."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import tzlocal

from thinkact.core import events as ev
from thinkact.core.clock import local_time
from thinkact.core.errors import ThinkactError, ToolError, UsageError
from thinkact.core.journal import Journal, head_in
from thinkact.core.messages import Call, Language
from thinkact.core.past import at_hand
from thinkact.core.terms import required_terms, terms_of
from thinkact.core.thread import Thread
from thinkact.core.wording import say
from thinkact.journal.reminders import Page, Reminder, ReminderBook, Rung
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool, tool
from thinkact.tools.toolset import Toolset
from thinkact.toolsets.reminders.ringing import Ringer, has_runner, origin_of, time_in_words
from thinkact.toolsets.reminders.schedule import (
    MAX_YEARS,
    Schedule,
    Unclear,
    most_in_a_day,
    schedule_of,
)

MAX_TEXT = 1000
SAME_SECONDS = 60
"""A reminder with the same words, due within this of another, is that one set again."""

_NO_RUNNER = "reminders.no_runner"
_FRAMING = "remind reminder user tell time need should now remember 提醒用户 告诉用户 记得 该 要 去"
"""Words that a model puts round the user's own, and with which alone nothing can be ordered."""


class Reminders(Toolset):
    """Lets the model set, list and cancel reminders and recurring tasks.

    Args:
        max_reminders: How many a user may have.
        max_per_day: How often they may go off in all, if each had its busiest day at once.
            Those that are no longer set count for the times they went off in the last 24 hours.
    """

    def __init__(self, *, max_reminders: int = 50, max_per_day: int = 100) -> None:
        if not all(isinstance(n, int) and n > 0 for n in (max_reminders, max_per_day)):
            raise UsageError("`max_reminders` and `max_per_day` are whole numbers above 0.")
        self.max_reminders = max_reminders
        self.max_per_day = max_per_day
        self._ringers: list[Ringer] = []

    @property
    def instructions(self) -> str:
        return say("en", "reminders.instructions")

    def tools(self) -> Sequence[Tool]:
        tools = super().tools()
        for each in tools:
            # The usual check asks where a call acts. The danger here is in what a reminder says,
            # so `before_call` takes its place.
            each.contained = True
        return tools

    @tool(idempotent=True)
    async def set_reminder(
        self, text: str, when: str, repeat: str | None = None, *, context: Context[Any]
    ) -> str:
        """Remind the user of something later, or do a task for them later.

        Args:
            text: What to say or do then, in the user's words.
            when: Such as "in 2 minutes", "18:30", "tomorrow 08:00" or "monday 08:00".
            repeat: Only if it recurs: daily, weekdays, weekly, monthly, or a gap like "2 hours".
        """
        thread, journal, language = *_place(context), context.language
        if not 0 < len(text := text.strip()) <= MAX_TEXT:
            raise ToolError(say(language, "reminders.bad_text", limit=MAX_TEXT))
        if not await asyncio.to_thread(head_in, journal, thread.id):
            raise ToolError(say(language, "reminders.not_saved"))
        zone, now = context.timezone or tzlocal.get_localzone_name() or "UTC", context.clock()
        try:
            plan = schedule_of(when, repeat or "", local_time(now, zone))
        except Unclear as problem:
            facts = {"time": time_in_words(now, zone, language), "years": MAX_YEARS}
            raise ToolError(say(language, f"reminders.{problem}", **facts)) from None
        new = Reminder(
            "r" + hashlib.sha256(context.key.encode()).hexdigest()[:7],
            text,
            thread.agent or "",
            thread.id,
            origin_of(thread),
            round(plan.due, 3),
            zone,
            " ".join((repeat or "").split())[:60] if plan.cron or plan.every else "",
            plan.cron,
            plan.every,
            untrusted=thread.untrusted and not _is_users(text, thread),
        )
        standing = await asyncio.to_thread(self._add, new, context)
        key = "reminders.set" if standing.id == new.id else "reminders.already_set"
        words = say(language, key, reminder=_shown(standing, language))
        if await self._wake(context) or await asyncio.to_thread(has_runner, journal, new.agent):
            return words
        context.notes[_NO_RUNNER] = context.turn
        return f"{words}\n{say(language, _NO_RUNNER)}"

    @tool(read_only=True)
    async def list_reminders(self, context: Context[Any]) -> str:
        """List the user's reminders, with their ids."""
        return _listed(await asyncio.to_thread(_reminders_of, context), context)

    @tool(idempotent=True)
    async def cancel_reminder(self, id: str, context: Context[Any]) -> str:  # noqa: A002
        """Cancel a reminder.

        Args:
            id: From list_reminders.
        """
        thread, journal, language = *_place(context), context.language
        reminders = await asyncio.to_thread(_reminders_of, context)
        if not (found := [each for each in reminders if each.id == id.strip()]):
            listed = _listed(reminders, context)
            raise ToolError(say(language, "reminders.unknown", reminders=listed))

        def rest(reminders: Page, _: Rung) -> Page:
            return [each for each in reminders if each.id != found[0].id]

        book = ReminderBook(journal)
        await asyncio.to_thread(book.change, book.page_of(thread.user, thread.id), rest)
        await self._wake(context)
        return say(language, "reminders.cancelled", reminder=_listed(found, context))

    def _add(self, new: Reminder, context: Context[Any]) -> Reminder:
        """Keep a reminder, and give it, or the one that it repeats."""
        book, language, standing = ReminderBook(_place(context)[1]), context.language, [new]

        def add(reminders: Page, rung: Rung) -> Page:
            if same := [old for old in reminders if _is_same(old, new)]:
                standing[:] = same
                return reminders
            if len(reminders) >= self.max_reminders:
                raise ToolError(say(language, "reminders.too_many", limit=self.max_reminders))
            plans = (Schedule(each.due, each.cron, each.every) for each in (*reminders, new))
            ended = sum(all(each.id != name for each in reminders) for name, _ in rung)
            if ended + sum(map(most_in_a_day, plans)) > self.max_per_day:
                raise ToolError(say(language, "reminders.too_often", limit=self.max_per_day))
            return [*reminders, new]

        book.change(book.page_of(context.user, new.thread), add, context.user, now=context.clock())
        return standing[0]

    async def _wake(self, context: Context[Any]) -> bool:
        """Have this process's runner see a change. Returns whether it has one."""
        thread, journal = _place(context)
        for ringer in self._ringers:
            if (ringer.agent, ringer.journal) == (thread.agent, journal):
                if ringer.alarm:
                    with suppress(ThinkactError):  # it is found anyway, once it is due
                        await ringer.alarm(ReminderBook.page_of(thread.user, thread.id))
                return True
        return False

    async def tools_for(self, tools: Sequence[Tool], context: Context[Any]) -> Sequence[Tool]:
        """Keep these tools from a small model in a timer's turn, or it sets the reminder again."""
        if not (context.profile.small and (thread := context.thread)):
            return tools
        said = (event for event in reversed(thread.log) if _is_said(event, thread))
        if getattr(next(said, None), "kind", "") != "timer":
            return tools
        return [each for each in tools if getattr(each.function, "__self__", None) is not self]

    async def before_call(self, call: Call, tool: Tool, context: Context[Any]) -> str | None:
        """Keep a timer from setting timers, and a stranger's text from planting or ending one."""
        thread, action = context.thread, getattr(tool, "function", None)
        if thread is None or action not in (self.set_reminder, self.cancel_reminder):
            return None
        events = at_hand(thread.log)
        spoke = max(i for i, event in enumerate(events) if _is_said(event, thread))
        if action == self.cancel_reminder:
            since = (getattr(event, "untrusted", False) for event in events[spoke:])
            return say(context.language, "reminders.not_their_wish") if any(since) else None
        if getattr(events[spoke], "kind", "") == "timer":
            raise ToolError(say(context.language, "reminders.from_timer"))
        text = str(call.arguments.get("text"))
        if not thread.untrusted or _is_users(text, thread):
            return None
        await thread.aload()  # they may have said it long ago
        return (
            None if _is_users(text, thread) else say(context.language, "reminders.not_their_words")
        )

    async def on_answer(self, answer: str, context: Context[Any]) -> str | None:
        """Say in so many words that no runner is alive, which a model may leave out."""
        note = say(context.language, _NO_RUNNER)
        if context.notes.get(_NO_RUNNER) == context.turn and note not in answer:
            return f"{answer}\n\n{note}"
        return None

    async def while_running(self, runner: Any) -> None:
        self._ringers.append(ringer := Ringer(runner))
        try:
            await ringer.run()
        finally:
            self._ringers.remove(ringer)


def _place(context: Context[Any]) -> tuple[Thread, Journal]:
    if context.thread is None or context.journal is None:
        raise ToolError(say(context.language, "reminders.not_saved"))
    return context.thread, context.journal


def _reminders_of(context: Context[Any]) -> Page:
    thread, journal = _place(context)
    return [r for r in ReminderBook(journal).of(thread.user, thread.id) if r.agent == thread.agent]


def _is_same(old: Reminder, new: Reminder) -> bool:
    """Whether it is the same call run again, or the same request made again here or in a fork."""
    alike = all(getattr(old, f) == getattr(new, f) for f in ("origin", "text", "cron", "every"))
    return old.id == new.id or (alike and bool(old.cron or abs(old.due - new.due) < SAME_SECONDS))


def _is_said(event: ev.StoredEvent, thread: Thread) -> bool:
    """Whether it is a user's or a timer's message, and not the task of a sub-agent."""
    is_top = event.thread_id == thread.id
    return isinstance(event, ev.UserMessage) and (is_top or event.answers is not None)


def _is_users(text: str, thread: Thread) -> bool:
    """Whether the events in memory show that the user wrote all its words that carry meaning."""
    said = (e for e in at_hand(thread.log) if isinstance(e, ev.UserMessage) and _is_said(e, thread))
    known = terms_of(" ".join([_FRAMING, *(e.text for e in said if e.kind == "user")]))
    # Chinese has no spaces, so a model's rewording makes new pairs of the user's characters.
    return all(
        term in known or (not term.isascii() and set(term) <= known)
        for term in required_terms(text)
    )


def _listed(reminders: Page, context: Context[Any]) -> str:
    if any(reminder.untrusted for reminder in reminders):
        context.mark_untrusted()
    lines = [_shown(reminder, context.language) for reminder in reminders]
    return "\n".join(lines) or say(context.language, "reminders.none")


def _shown(reminder: Reminder, language: Language) -> str:
    return say(
        language,
        "reminders.repeating" if reminder.repeat else "reminders.once",
        id=reminder.id,
        text=reminder.text,
        time=time_in_words(reminder.due, reminder.zone, language),
        repeat=reminder.repeat,
    )
