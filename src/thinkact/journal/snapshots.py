"""Snapshots, with which a turn reads only the end of a long thread.

A snapshot is the state just before a turn that a summary has since covered, at a moment when no
call was open. So it holds no message and no call under way: all that the model still sees is in the
records after it. The log stays the truth, and a snapshot that does not fit it is ignored.
"""

from __future__ import annotations

import hashlib
import json
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

from thinkact.core import codec
from thinkact.core import events as ev
from thinkact.core.concurrency import PerProcess
from thinkact.core.errors import StorageError
from thinkact.core.files import File
from thinkact.core.journal import PAST_THE_END, Head, Journal, head_in
from thinkact.core.messages import Call, Json, Language, Message
from thinkact.core.past import PartlyRead, Past, mark_of
from thinkact.core.state import Doubt, State, Turn
from thinkact.core.thread import DAMAGE, Thread, load_thread, state_of
from thinkact.journal.entries import Entries
from thinkact.journal.files import StoredFiles

KIND = "snapshot"
FORMAT = 1
"""Raise it whenever `State` comes to fold the same events differently, or to keep more."""
MIN_EVENTS = 300
"""A snapshot stands for at least this many. Fewer are read in a few milliseconds."""

logger = logging.getLogger("thinkact")

_unread: WeakKeyDictionary[Past, tuple[Journal, str]] = WeakKeyDictionary()
"""What this process's copies of threads have left in a journal, and under which thread's id."""
_unread_lock = PerProcess(threading.Lock)


@dataclass(frozen=True, slots=True)
class _Lasting:
    """The fields of `State` that outlast a turn, and that the next summary does not set anew."""

    agent: ev.AgentRecord | None
    active: str
    moved: bool
    timezone: str | None
    untrusted: bool
    files: list[File]
    sent: ev.Sent
    acted: bool
    forked_from: str | None
    title: str
    language: Language
    withheld: dict[int, str]
    refused_in_a_row: int
    doubts: dict[str, Doubt]
    retriable: dict[str, dict[str, Call]]
    notes: Json


@dataclass(frozen=True, slots=True)
class _Snapshot:
    v: int
    events: int
    """How many it stands for."""
    messages: int
    anchors: int
    """How many records came after those when it was made. Its digest covers them."""
    summarised: int
    """How many messages the summary stood for then."""
    began: float
    turn: int
    turn_language: Language
    system: dict[int, str]
    marks: str
    lasting: _Lasting


class _Found(NamedTuple):
    """A snapshot that fits its thread, and the records after it."""

    head: Head
    past: Past
    snapshot: _Snapshot
    records: list[str]


class Snapshots:
    """The snapshots in a journal, one to a thread. Its methods block, as the journal's do."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._entries = Entries(journal, KIND)

    def open(self, thread_id: str) -> Thread | None:
        """The thread, from its snapshot and the records after it; `None` if it has no good one."""
        if (found := self._find(thread_id)) is None:
            return None
        files, start = StoredFiles(self._journal, found.head.user), found.snapshot.events
        events = files.decode(found.records, thread_id, start)
        state = self._resume(found.head, found.snapshot, found.past)
        with _unread_lock.get():
            _unread[found.past] = self._journal, thread_id
        return load_thread(thread_id, found.head.user, events, state)

    def _find(self, thread_id: str) -> _Found | None:
        try:
            if not (body := self._entries.body(thread_id)):
                return None
            snapshot = _parse(body)
        except DAMAGE as error:
            logger.info("The snapshot of thread %r is ignored: %s", thread_id, error)
            return None
        stored = self._journal.read(thread_id, snapshot.events)
        if not (stored and _fits(body, stored[0], stored[1][: snapshot.anchors])):
            return None
        head, records = stored
        past = Past(
            snapshot.began,
            snapshot.lasting.untrusted,
            snapshot.marks,
            lambda past: self._resume(head, _parse(body), past),
            partial(self._fetch, thread_id, body, snapshot.events, snapshot.anchors),
        )
        return _Found(head, past, snapshot, records)

    def _resume(self, head: Head, snapshot: _Snapshot, past: Past) -> State:
        """The state that a snapshot holds. It takes over the snapshot's lists and dicts."""
        state = State(head.id)
        vars(state).update(_lasting_of(snapshot.lasting))
        StoredFiles(self._journal, head.user).attach(state.files)
        state.user, state.past, state.snapshotted = head.user, past, snapshot.summarised
        state.events = cast(Any, PartlyRead(past, "events", snapshot.events))
        state.messages = cast(Any, PartlyRead(past, "messages", snapshot.messages))
        state.turn = Turn(language=snapshot.turn_language, number=snapshot.turn)
        state.system = {at: Message("user", t, kind="system") for at, t in snapshot.system.items()}
        return state

    def _fetch(self, thread_id: str, body: bytes, end: int, anchors: int) -> Callable[[], State]:
        stored = self._journal.read(thread_id)
        if not (stored and _fits(body, stored[0], stored[1][end : end + anchors])):
            raise StorageError(
                f"Thread {thread_id!r} has been deleted elsewhere, and this copy has only its "
                "latest turns. To keep a long thread whole, get it with `threads.get` first."
            )
        user = stored[0].user
        files = StoredFiles(self._journal, user)
        records = files.with_pictures(stored[1][:end], thread_id)
        return lambda: state_of(load_thread(thread_id, user, files.decode(records, thread_id)))

    def save(self, state: State, length: int, holds_claim: Callable[[], bool]) -> None:
        """Snapshot a thread whose `length` events are all saved. Call this under its claim."""
        found = self._find(state.id)

        def begin() -> State:
            return found.past.resume(found.past) if found else State(state.id)

        earlier = begin()
        start = len(earlier.events)
        events = state.events[start:length]
        cut = max(_cuts(begin(), events, state), default=0)
        stored = self._journal.read(state.id, cut) if cut >= MIN_EVENTS else None
        if stored is None or len(stored[1]) != length - cut:
            return
        for event in (covered := events[: cut - start]):
            earlier.append(event)
        snapshot = _Snapshot(
            FORMAT,
            cut,
            len(earlier.messages),
            length - cut,
            state.summarised,
            found.past.began if found else events[0].time,
            earlier.turn.number,
            earlier.turn.language,
            {at: message.content for at, message in earlier.system.items()},
            (found.past.marks if found else "") + "".join(map(mark_of, _ids_in(covered))),
            _Lasting(**_lasting_of(earlier)),
        )
        text = codec.dumps(snapshot).encode()
        self._entries.remove(state.id)
        body = _digest(text, *stored) + b"\n" + text
        self._entries.update(state.id, lambda _: {}, user=state.user, body=body)
        if not holds_claim():  # the thread may have been erased meanwhile
            self._entries.remove(state.id)

    def remove(self, thread_id: str) -> None:
        self._entries.remove(thread_id)

    def drop_orphans(self) -> None:
        """Remove those whose threads were deleted by a release that knew of no snapshots."""
        with suppress(*DAMAGE):
            for entry in self._entries.list():
                if head_in(self._journal, entry.key) is None:
                    self.remove(entry.key)


def keep_copies_whole(*, journal: Journal | None = None, thread_id: str | None = None) -> None:
    """Read what copies have left in a journal that is to be closed, or a thread that is to go.

    A thread goes by its id alone, as two agents may each have opened the same journal.
    """
    with _unread_lock.get():
        pasts = [past for past, at in _unread.items() if at[0] is journal or at[1] == thread_id]
    for past in pasts:
        with suppress(StorageError):  # whoever asks for it will be told
            past.keep()


def is_due(state: State) -> bool:
    """Whether a thread is long, and has been summarised since its last snapshot."""
    return state.summarised > state.snapshotted and len(state.events) > MIN_EVENTS


def _cuts(state: State, events: Sequence[ev.StoredEvent], latest: State) -> Iterator[int]:
    """Fold the events into `state`, and give each position at which a snapshot could be taken.

    That is before a turn's message and its notes, and never within the last two turns.
    """
    cut, number = None, state.turn.number
    for event in events:
        if not isinstance(state.last, ev.Noted):
            if len(state.messages) >= latest.summarised or number + 2 > latest.turn.number:
                return
            cut = None if state.jobs or state.human else len(state.events)
        state.append(event)
        if state.turn.number > number and cut is not None:
            yield cut
        if not isinstance(event, ev.Noted):
            cut, number = None, state.turn.number


def _ids_in(events: Sequence[ev.StoredEvent]) -> Iterator[str]:
    for event in events:
        if isinstance(event, ev.Paused):
            yield event.pending.id
        elif isinstance(event, ev.Incoming) and event.request_id:
            yield event.request_id


def _lasting_of(source: State | _Lasting) -> Json:
    return {field.name: getattr(source, field.name) for field in fields(_Lasting)}


def _parse(body: bytes) -> _Snapshot:
    saved = json.loads(body.partition(b"\n")[2])
    if saved["v"] != FORMAT:
        raise ValueError(f"it is in format {saved['v']}")
    snapshot: _Snapshot = codec.adapter(_Snapshot).validate_python(saved)
    if not 0 < snapshot.events <= PAST_THE_END:
        raise ValueError("its position is impossible")
    return snapshot


def _digest(text: bytes, head: Head, anchors: Sequence[str]) -> bytes:
    """Binds a snapshot to its thread's user and records, since a thread's id can be reused."""
    thread = "\n".join([head.id, head.user or "", *anchors]).encode(errors="surrogatepass")
    return hashlib.sha256(text + b"\n" + thread).hexdigest().encode()


def _fits(body: bytes, head: Head, anchors: Sequence[str]) -> bool:
    digest, _, text = body.partition(b"\n")
    return digest == _digest(text, head, anchors)
