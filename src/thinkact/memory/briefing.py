"""Chooses and words what a model is shown of a memory."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from thinkact.core.events import Noted
from thinkact.core.messages import Language, Message, estimate_tokens
from thinkact.core.terms import query_terms, terms_of
from thinkact.core.wording import clip, say
from thinkact.memory.dates import Span, span_named
from thinkact.memory.facts import Facts
from thinkact.memory.ranking import search
from thinkact.memory.statements import clauses, is_vital, substance, without
from thinkact.memory.store import FACT, FORMER, Entry, MemoryStore
from thinkact.memory.turns import call_summary, result_summary
from thinkact.search.vectors import Meaning

_RELEVANT = 6
_RECENT = {"user": 4, "assistant": 2, "tool": 3}
"""How many recent entries of each role, so that many calls do not crowd out what the user said."""
_LINE_TOKENS = 120
_CHANGES = 200
"""How many of the latest former facts are looked for in old conversations."""
_ROLES = {"user", "assistant", "tool", "staff", FACT}

_TAG = re.compile(r"<(?=[/|｜!?\w]|\s+/?\s*memory)", re.IGNORECASE)
_OF_THE_PAST = re.compile(
    r"\b(?:before|earlier|previous\w*|former\w*|history|old (?!am\b)|used? to|did i (?:live|work))"
    "|以前|之前|原来|原先|曾经|过去|历史",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class _Change:
    """A former fact, and how to know it in a conversation."""

    old: Entry
    new: Entry
    value: set[str]
    """The terms of what has ceased to be true, such as the old city's name."""
    topic: set[str]
    """The terms with which someone would ask of either fact."""


class Briefing:
    """What a user's memory has for one query, and the `<memory>` block that shows it."""

    def __init__(self, facts: Facts, query: str, now: datetime, language: Language) -> None:
        self._facts, self._query, self._now, self._language = facts, query, now, language
        self._asked = {t for t in substance(query[-4000:]) if len(t) > 1 or t.isascii()}
        self._span = span_named(query, now)
        self._of_the_past = bool(self._span or _OF_THE_PAST.search(query))
        self._current = facts.current()
        self._changes = self._find_changes()

    def for_turn(self, meaning: Meaning | None, *, marked: bool) -> list[Entry]:
        """The facts, then the relevant and the recent. A stranger's text needs a good reason.

        Showing any would mark the thread, whose calls then wait for approval. So unless it is
        `marked` already, such text comes only if the message is plainly about it.
        """
        relevant = self._relevant(_RELEVANT, meaning)
        lists = [relevant, *(self._latest(span) for span in dict.fromkeys([self._span, None]))]
        found = dict.fromkeys([*_interleaved(lists), *self._current[::-1]])
        plainly = {e.turn or e.id for e in relevant if self._is_plainly_about(e)}
        return [e for e in found if marked or not e.untrusted or (e.turn or e.id) in plainly]

    def for_search(self, meaning: Meaning | None) -> list[Entry]:
        """What fits the query or, if nothing does, the latest."""
        lists = [
            self._relevant(2 * _RELEVANT, meaning),
            self._latest(self._span) if self._span else [],
        ]
        latest = () if any(lists) else _interleaved([self._current[::-1], self._latest(None)])
        return _interleaved(lists) or [entry for entry in latest if not entry.untrusted]

    def write(self, entries: Sequence[Entry], tokens: int, shown: Sequence[Message] = ()) -> Noted:
        """The block for those that fit and are not `shown`.

        If the facts all fit, they come before anything else. If not, they get two thirds.
        """
        frame = f"<memory>\n{self._say('heading')}\n{{}}\n</memory>"
        room = tokens - estimate_tokens(frame)
        longest = min(_LINE_TOKENS, room // 2)
        facts = [entry for entry in entries if entry.role == FACT]
        # Nothing in "a snack for the trip" points to an allergy, so only the best two go before it.
        facts[2:] = sorted(facts[2:], key=lambda fact: not is_vital(fact.content))
        del facts[room:]
        others = [entry for entry in entries if entry.role != FACT]
        all_fit = sum(_cost(*self._line(fact, room)) for fact in facts) <= room
        lines: dict[Entry, str] = {}
        for group, spare in ((facts, 0 if all_fit else room // 3), (others, 0), (facts, 0)):
            for entry in (entry for entry in group if entry not in lines):
                when, said = self._line(entry, room if all_fit and group is facts else longest)
                if said and (cost := _cost(when, said)) <= room - spare:
                    # An entry in view uses up room too, or each turn would add the next best ones.
                    room -= cost
                    seen = any(_already_shows(message, entry, when, said) for message in shown)
                    lines[entry] = "" if seen else f"- {when} {said}"
        # Facts go last, since a small model goes by what it read last.
        new = sorted(
            filter(lines.get, lines), key=lambda e: (e.role == FACT, e.time, e.role != "user")
        )
        text = frame.format("\n".join(map(lines.__getitem__, new))) if new else ""
        own = (0, 0, *(_own_words(entry, lines[entry]) for entry in new))  # after the heading
        marked = any(entry.untrusted for entry in new)
        return Noted(text, "memory", untrusted=marked, own_words=own * any(own), thread_id="")

    def _say(self, key: str, **values: object) -> str:
        return say(self._language, f"memory.{key}", **values)

    def _relevant(self, n: int, meaning: Meaning | None) -> list[Entry]:
        store, user = self._facts.store, self._facts.user
        found = search(store, user, self._query, n, meaning, self._now)
        terms = terms_of(self._query[-4000:])
        past = [c.old for c in self._changes if self._of_the_past and terms & (c.topic | c.value)]
        return [*past[::-1][:3], *_with_answers(store, user, found)]

    def _latest(self, span: Span | None) -> list[Entry]:
        store, user = self._facts.store, self._facts.user
        groups = [store.latest(user, n, role=role, between=span) for role, n in _RECENT.items()]
        groups.append(store.latest(user, 2, between=span, but=FORMER))  # of any other role too
        return _interleaved(group[::-1] for group in groups)

    def _is_plainly_about(self, entry: Entry) -> bool:
        shared = len(self._asked & terms_of(entry.text))
        if shared == 1:
            return len(self._asked) == 1 and self._query.rstrip().endswith(("?", "？"))
        return shared > 1 and 3 * shared >= len(self._asked)

    def _find_changes(self) -> list[_Change]:
        changes, current = [], {fact.id: fact for fact in self._current}
        for old in self._facts.former(_CHANGES):
            if (new := current.get(old.replaced_by)) is None or new.content == old.content:
                continue
            before, after = substance(old.content), substance(new.content)
            held = [s for s in self._facts.stated_in(new) if not s.is_claim]
            if stated := [s for s in self._facts.stated_in(old) if not s.is_claim]:
                ended = (s for s in stated if not any(map(s.agrees, held)))
                changes += [_Change(old, new, s.terms, s.cues | before - s.terms) for s in ended]
            else:
                changes.append(_Change(old, new, before - after or before, before & after))
        return [change for change in changes if change.value]

    def _line(self, entry: Entry, tokens: int) -> tuple[str, str]:
        """When an entry was made, and what it says. That is empty if all of it is out of date."""
        moment = datetime.fromtimestamp(entry.time, self._now.tzinfo)
        when, text, note = f"{moment:%Y-%m-%d}", entry.text, ""
        role = self._say(entry.role) if entry.role in _ROLES else entry.role
        if entry.until is not None:
            until = datetime.fromtimestamp(entry.until, self._now.tzinfo)
            role = self._say("former", until=f"{until:%Y-%m-%d}")
        elif entry.role != FACT:
            day = {0: "today", 1: "yesterday"}.get((self._now.date() - moment.date()).days)
            when += f" {moment:%H:%M}{self._say(day) if day else ''}"
            text, note = self._brought_up_to_date(entry)
        text = _excerpt(text, self._query, tokens)
        return when, text and _escaped(f"{role}: {text}{note}")

    def _brought_up_to_date(self, entry: Entry) -> tuple[str, str]:
        """The text less its clauses on former facts, with a note if the query needs one."""
        changes = [c for c in self._changes if entry.time < (c.old.until or 0)]
        changes = [c for c in changes if not (entry.turn and entry.turn == c.new.turn)]
        stale, note = [], ""
        for clause in clauses(entry.text[:20_000]) if changes else ():
            terms = terms_of(clause)
            for change in (change for change in changes if change.value <= terms):
                wanted = terms & self._asked - change.topic
                restates = self._facts.repeats(clause, self._facts.stated_in(change.old))
                if self._of_the_past or (wanted and not restates):
                    note = self._say("since", fact=clip(change.new.content, 80))
                else:
                    stale.append(clause)
        return without(entry.text, stale) if stale else entry.text, note


def _own_words(entry: Entry, line: str) -> int:
    """How much of the line a model wrote: a call that ran up to its result, or else all of it."""
    if entry.role == "tool" and not (entry.result or "").startswith(("(skipped)", "(denied)")):
        return len(re.split(r"(?<=[)\]]) → ", line)[0])
    return len(line) if entry.role in ("assistant", "task", "tool") else 0


def _cost(when: str, said: str) -> int:
    return estimate_tokens(f"- {when} {said}\n")


def _already_shows(message: Message, entry: Entry, when: str, said: str) -> bool:
    if message.kind == "memory":
        return said in message.content and when in message.content
    if entry.role == FACT:
        return any(entry.content == call.arguments.get("fact") for call in message.calls)
    if message.call and entry.tool == message.call.name:
        same_result = result_summary(message.content)[:100] in (entry.result or "")
        return same_result and call_summary(message.call) == entry.content
    return message.role == entry.role and message.content.strip() == entry.content


def _with_answers(store: MemoryStore, user: str, entries: list[Entry]) -> list[Entry]:
    """Add the answers to the top questions, which are of little use without them."""
    asked = {entry.turn for entry in entries[:3] if entry.role == "user" and entry.turn}
    of_turns = sorted(store.having(user, "turn", asked), key=lambda entry: entry.time)
    answers = {entry.turn: entry for entry in of_turns if entry.role == "assistant"}
    return [*entries[:3], *answers.values(), *entries[3:]]


def _interleaved(lists: Iterable[list[Entry]]) -> list[Entry]:
    return list(dict.fromkeys(e for row in itertools.zip_longest(*lists) for e in row if e))


def _excerpt(text: str, query: str, tokens: int) -> str:
    """The text on one line or, of a long one, the part with the most of the query in it."""
    text = " ".join(text.split())
    size = estimate_tokens(text)
    if size <= tokens:
        return text
    terms, length = query_terms(query), max(len(text) * tokens // size, 8)
    starts = range(0, min(len(text), 100_000) - length // 2, length // 2)
    start = max(
        starts, key=lambda at: sum(t in text[at : at + length].lower() for t in terms), default=0
    )
    return "…" * bool(start) + clip(text[start:], length)


def _escaped(line: str) -> str:
    """One line with its tags escaped, so that it cannot end the block or pose as another entry."""
    return _TAG.sub("&lt;", " ".join(line.split()))
