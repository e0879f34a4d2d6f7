"""Where a value came from: the user, the instructions, a trusted result, a stranger, or nowhere.

It is all read from the thread's events, so it holds after compaction, in forks and in sub-agents.
What a model wrote is never a source, and does not become one when a tool gives it back.
"""

from __future__ import annotations

import asyncio
import json
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, TypeVar

from thinkact.core import events as ev
from thinkact.core.concurrency import PerProcess
from thinkact.core.messages import Call
from thinkact.core.past import PartlyRead
from thinkact.core.protocol import ASK_USER, RUN_PYTHON
from thinkact.core.shapes import (
    OWN_DATA,
    THE_WEB,
    address_key,
    codes_in,
    is_address,
    leaves,
)
from thinkact.core.source_text import (
    PIECE,
    Origin,
    SourceText,
    TextIndex,
    pieces,
    ways_to_write,
    words_of,
)
from thinkact.core.thread import Thread, state_of

T = TypeVar("T")

OWN_WORDS = "own_words"
"""A call's note of what in its result a model wrote, in the form of `Noted.own_words`."""

_ANCHORS = 4  # events by which a log is known again
_NO_DATA = ("find_tools", "read_result", "calculate")  # tools that tell nothing new of the user
_NO_CALL = Call("", id="")
_KEPT_THREADS = 200
_KEPT_CHARACTERS = 20_000_000


class _NeedsThePast(Exception):
    """The latest turns of a long thread do not settle a question."""


class Sources:
    """A thread's sources. Get it from `sources_of` or `ask_sources`, which read each event once."""

    def __init__(self, thread: Thread, start: int) -> None:
        self.has_pictures = False
        """Whether the model was shown any. We cannot tell what it read in them."""
        self.fetched: set[str] = set()
        """The keys of the addresses from which a stranger's text has been read."""
        self.recalled: deque[str] = deque(maxlen=10)
        """The latest notes of a memory, less the words that a model wrote."""
        self._thread_id, self._read = thread.id, start
        self._partial = start > 0  # it began after the part that a snapshot stands for
        self._anchors: list[object] = []
        self._size = 0
        self._about = {tool.name: tool.description for tool in state_of(thread).sent.tools or ()}
        self._private: set[str] = set()  # the tools that gave private text; "" for any other way
        self._acted: set[str] = set()  # the ids of the open calls that act
        self._trusted, self._strangers, self._written = TextIndex(), TextIndex(), TextIndex()
        self._sent = TextIndex()  # the arguments of the calls that gave a stranger's text
        self._unshelved: deque[SourceText] = deque()
        self._nesting: set[str] = set()  # the ids of calls with a thread inside them
        self._origins: dict[str, Origin] = {}  # of results, by their calls' ids
        self._waiting: dict[str, Call] = {}  # by the ids of their pauses

    def find(self, value: str, *, in_prompt: bool = True) -> SourceText | None:
        """Where a whole value came from. A trusted source is preferred to a stranger's text.

        `in_prompt` is whether to look in the system prompt and the tools' schemas too.
        """
        return self._first(*ways_to_write(value), in_prompt=in_prompt)

    def is_public(self, value: str, tool: str) -> bool:
        """Whether the user or a stranger wrote it, or this tool has been sent it before."""
        ways, holds = ways_to_write(value)
        sent = (each for keys in ways for each in self._sent.having(keys))
        if any(each.tool == tool and holds(each) for each in sent):
            return True
        return bool(self._first(ways, lambda x: x.origin in ("user", "stranger") and holds(x)))

    def may_go_out(self, word: str, tool: str) -> bool:
        """Whether the user, the web or this tool gave a folded word, or it has gone out before."""
        keys = words_of(word)
        return any(
            (each.origin == "user" or each.public or (each.tool == tool and not each.failed))
            and (word.isascii() or word in each.folded)
            for shelf in (self._sent, self._strangers, self._trusted)
            for each in shelf.having(keys)
        )

    def holds_private_text(self, tool: str) -> bool:
        """Whether there is a file, a note or a result that is neither public nor from `tool`."""
        if self._partial:
            raise _NeedsThePast
        return bool(self._private - {tool})

    def was_shown(self, url: str) -> bool:
        """Whether an address has been read from, or stands whole in any source."""
        key = address_key(url)
        # A tool may repeat an address that the model made up, as a search repeats its query.
        found = (each for each in self._strangers.having([key]) if each.public)
        on_the_web = any(each.asked and key not in each.asked.keys for each in found)
        return key in self.fetched or on_the_web or self.find_address(url) is not None

    def find_address(self, address: str) -> SourceText | None:
        return self._first([[address_key(address)]])

    def find_site(self, address: str) -> SourceText | None:
        """Where any URL of the same site came from."""
        return self._first([["site " + address_key(address).partition("/")[0]]])

    def find_date(self, month: int, day: int) -> SourceText | None:
        return self._first([[str(day)]], lambda source: (month, day) in source.dates)

    def find_word(self, word: str, *, in_prompt: bool = True) -> SourceText | None:
        """Where one of `words_of` came from, even as part of something longer."""
        # A short one is in a call and in its result by chance, as with `limit=10` and order 10.
        return self._first([[word]], echoes=len(word) < 4, in_prompt=in_prompt)

    def find_words(self, words: list[str]) -> SourceText | None:
        """One text that has all of some `words_of`, in any order."""
        return self._first([words])

    def has_codes_of(self, text: str) -> bool:
        """Whether each id, phone number and account within a text has a source."""

        def known(digits: str) -> bool:
            return self.find_word(digits.lstrip("0") or "0") is not None

        # The digits may be grouped differently, and a phone number may gain its country's code.
        return all(
            all(map(known, groups)) or any(known("".join(groups)[-n:]) for n in (0, 10, 11))
            for groups in codes_in(text)
        )

    def _first(
        self,
        ways: list[list[str]],
        holds: Callable[[SourceText], bool] = lambda source: True,
        *,
        echoes: bool = False,
        in_prompt: bool = True,
    ) -> SourceText | None:
        """The oldest source that has all the keys of one of the `ways`, and `holds` the value."""
        if self._partial:  # older events can change what any source counts for, except the user
            found = (each for keys in ways for each in self._trusted.having(keys))
            for source in (each for each in found if each.origin == "user" and not each.asked):
                if holds(source):
                    return source
            raise _NeedsThePast
        # What a call has written somewhere, any later call may read back.
        written = (each for keys in ways for each in self._written.having(keys))
        stored = next((each.position for each in written), self._read)
        for shelf in (self._trusted, self._strangers):
            for source in (each for keys in ways for each in shelf.having(keys)):
                asked = source.asked
                read_back = source.position > stored and source.origin != "user"
                echo = asked and (read_back or any(map(asked.keys.issuperset, ways)))
                counts = (echoes or not echo) and (in_prompt or source.origin != "instructions")
                if counts and holds(source):
                    return source
        return None

    def _goes_on_in(self, log: Sequence[ev.StoredEvent]) -> bool:
        """Whether the log has, in memory, the events that were last read and all after them."""
        start = self._read - len(self._anchors)
        return start >= _unread(log) and _anchors(log[start : self._read]) == self._anchors

    async def _catch_up(self, log: Sequence[ev.StoredEvent]) -> None:
        """Take in the new events. Other runs get their turn while a long text is indexed."""
        for event in log[self._read :]:
            self._take(event)
            self._read += 1
        self._anchors = _anchors(log[max(self._read - _ANCHORS, _unread(log)) : self._read])
        size = 0
        while self._unshelved:
            source = self._unshelved.popleft()
            shelf = self._trusted if source.trusted else self._strangers
            (self._written if source.origin == "model" else shelf).add(source)
            self._size += len(source.text)
            if (size := size + len(source.text)) > PIECE:
                size = 0
                await asyncio.sleep(0)

    def _add(self, origin: Origin, text: str, call: Call | None = None, **flags: bool) -> None:
        asked, tool = None, ""
        if call:
            asked, tool = SourceText("model", _given_to(call), self._read), call.name
        self._unshelved += (
            SourceText(origin, each, self._read, tool, asked, **flags) for each in pieces(text)
        )

    def _add_record(
        self, origin: Origin, text: str, own_words: Sequence[int], call: Call | None = None
    ) -> None:
        """Take in a memory's lines. What the rest of one repeats from its call is no source."""
        lines = list(zip(text.split("\n"), chain(own_words, repeat(0)), strict=False))
        tool, given = (call.name, _given_to(call)) if call else ("", "")
        for line, own in lines:
            asked = (
                SourceText("model", f"{given} {line[:own]}", self._read) if own or call else None
            )
            self._unshelved += (
                SourceText(origin, each, self._read, tool, asked) for each in pieces(line[own:])
            )
        if rest := "\n".join(line[own:] for line, own in lines):
            self.recalled.append(rest)

    def _take(self, event: ev.StoredEvent) -> None:
        inside = event.thread_id != self._thread_id
        if inside:
            self._nesting.add(event.thread_id.rpartition("/")[2])
        match event:
            case ev.UserMessage() if inside and not event.answers:
                pass  # a sub-agent's task, which its parent's model wrote
            case ev.UserMessage() if event.kind == "timer":  # a model may have set the timer
                self._add("result", event.text, Call("timer"))
            case ev.UserMessage():
                self.has_pictures |= bool(event.images)
                if event.files or event.images:
                    self._private.add("")
                self._add("user", event.text)
                self._add("result", _text_of([(file.name, file.text) for file in event.files]))
            case ev.StaffReplied():
                self._add("user", event.text)
            case ev.Noted():
                origin: Origin = "stranger" if event.untrusted else "result"
                if event.kind != "system":
                    self._private.add("")
                if event.own_words or event.kind == "memory":
                    self._add_record(origin, event.text, event.own_words)
                else:
                    self._add(origin, event.text)
            case ev.Replied(sent=ev.Sent() as sent):
                self._about |= {tool.name: tool.description for tool in sent.tools or ()}
                tools = [(tool.description, tool.parameters) for tool in sent.tools or ()]
                self._add("instructions", _text_of([sent.system, tools]))
            case ev.Paused():
                self._waiting[event.pending.id] = event.pending.call
            case ev.Decided():
                self._take_decision(event)
            case ev.CallStarted() if not event.read_only:
                self._acted.add(event.call.id)
                self._add("model", _given_to(event.call))
            case ev.CallFinished() if event.outcome not in ("denied", "skipped"):
                self._take_result(event)

    def _take_decision(self, event: ev.Decided) -> None:
        """What an edit changed is a person's own words, and so is the reason for a refusal.

        "Never write to X" does not vouch for X, so the refused call's values are left out.
        """
        call = self._waiting.get(event.pending_id)
        if event.verdict == "deny":
            self._add("user", event.text, call)
        elif event.arguments and call:
            before = set(leaves(call.arguments))
            self._add("user", _text_of([x for x in leaves(event.arguments) if x not in before]))

    def _take_result(self, event: ev.CallFinished) -> None:
        call, origin, failed = event.call, self._origin_of(event), event.outcome != "ok"
        self._origins[call.id] = origin
        public = origin == "stranger" and not failed and self._reads_the_web(call)
        self.has_pictures |= bool(event.images)
        if origin == "stranger" and not failed:
            given = (each for each in leaves(call.arguments) if isinstance(each, str))
            self.fetched.update(address_key(each) for each in given if is_address(each.strip()))
            self._sent.add(
                SourceText("model", _given_to(call), self._read, call.name, None, public)
            )
        if own_words := (event.notes or {}).get(OWN_WORDS):
            self._add_record(origin, event.output, own_words, call)
        elif origin != "model":
            text = _text_of([_unescaped(event.output), [(f.name, f.text) for f in event.files]])
            self._add(
                origin, text, None if origin == "user" else call, public=public, failed=failed
            )
        # A read that failed has found nothing, but a command that failed may have.
        has_data = (not failed or call.id in self._acted) and call.name not in _NO_DATA
        if has_data and not public and origin not in ("user", "model"):
            self._private.add(call.name)
        self._acted.discard(call.id)

    def _reads_the_web(self, call: Call) -> bool:
        about = f"{call.name} {self._about.get(call.name, '')}"
        opens_url = any(is_address(x) and "@" not in x for x in map(str, leaves(call.arguments)))
        # A call that acts, as a command does, may give back what it was sent or a private file.
        is_own = call.id in self._acted or call.name in _NO_DATA or OWN_DATA.search(about)
        return bool(opens_url or THE_WEB.search(about)) and not is_own

    def _origin_of(self, event: ev.CallFinished) -> Origin:
        call = event.call
        if call.name == ASK_USER:
            return "user"
        if call.id in self._nesting or call.name == RUN_PYTHON:
            return "model"  # the calls inside it have results of their own
        if event.imported:
            return "imported"
        if event.untrusted:
            return "stranger"
        # A call that is given an earlier call's id, as `read_result` is, reads that one's result.
        earlier = (self._origins.get(each) for each in leaves(call.arguments))
        return next((x for x in earlier if x in ("stranger", "imported", "model")), "result")


def _text_of(data: Any) -> str:
    return "\n".join(map(str, leaves(data)))


def _given_to(call: Call) -> str:
    return _text_of(list(call.arguments.values()))


def _unescaped(output: str) -> str:
    """A result's text. In JSON an escaped line break would join the word after it."""
    if "\\" in output and output.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return _text_of(json.loads(output))
    return output


def _anchors(events: Sequence[ev.StoredEvent]) -> list[object]:
    """What tells these events from any others: their times, and the random ids in them."""
    return [
        (each.type, each.time, getattr(each, "bill", ""), getattr(each, "call", _NO_CALL).id)
        for each in events
    ]


def _unread(log: Sequence[ev.StoredEvent]) -> int:
    """How many of a log's first events are still only in the journal."""
    return log.start if isinstance(log, PartlyRead) and not log.past.folded else 0


class _Kept:
    """Sources that have been read. Each turn opens a new `Thread`, so those of a long one in a
    journal are kept by its name, up to a limit, and the next turn reads only what is new."""

    def __init__(self) -> None:
        self._by_thread: weakref.WeakKeyDictionary[Thread, Sources] = weakref.WeakKeyDictionary()
        self._by_name: dict[tuple[str | None, str, float | None], Sources] = {}
        self._lock = PerProcess(threading.Lock)

    def get(self, thread: Thread) -> Sources | None:
        sources = self._by_thread.get(thread)
        if sources is None and state_of(thread).past:
            sources = self._by_name.get((thread.user, thread.id, thread.began))
        return sources if sources and sources._goes_on_in(thread.log) else None

    def put(self, thread: Thread, sources: Sources) -> None:
        self._by_thread[thread] = sources
        if not state_of(thread).past:
            return
        with self._lock.get():
            kept, name = self._by_name, (thread.user, thread.id, thread.began)
            kept.pop(name, None)
            size = sources._size + sum(each._size for each in kept.values())
            while kept and (size > _KEPT_CHARACTERS or len(kept) >= _KEPT_THREADS):
                size -= kept.pop(next(iter(kept)))._size  # the one that was used longest ago
            kept[name] = sources

    def forget(self, user: str) -> None:
        with self._lock.get():
            self._by_name = {name: each for name, each in self._by_name.items() if name[0] != user}


_kept = _Kept()
forget_sources = _kept.forget


async def _up_to_date(thread: Thread, *, whole: bool) -> Sources:
    while True:
        sources = _kept.get(thread)
        if whole and (sources is None or sources._partial):
            if _unread(thread.log):
                await thread.aload()
                continue  # another call may have read them meanwhile
            sources = None
        sources = sources or Sources(thread, _unread(thread.log))
        _kept.put(thread, sources)
        await sources._catch_up(thread.log)
        if sources._goes_on_in(thread.log):  # or another copy of the thread has added to them
            return sources


async def sources_of(thread: Thread) -> Sources:
    """All a thread's sources, up to its latest event."""
    return await _up_to_date(thread, whole=True)


async def ask_sources(thread: Thread, question: Callable[[Sources], T]) -> T:
    """Answer a question, and read a long thread's old turns only if its latest do not settle it.

    The question may call any method of `Sources`. It may not read their attributes.
    """
    with suppress(_NeedsThePast):
        return question(await _up_to_date(thread, whole=False))
    return question(await sources_of(thread))


async def keep_up(thread: Thread) -> None:
    """Add a turn to the sources that are kept, before a snapshot leaves it in the journal."""
    if _kept.get(thread):
        await _up_to_date(thread, whole=False)
