"""Matches the history that a client sends to the conversation that it belongs to.

That conversation has steps which the client never saw: calls, files, hand-offs. So it goes on, or
a branch of it does if the client has gone back. Only a history that fits none is imported, and
the conversation that it has most in common with is then its source.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field

from thinkact import File, Image, Provide
from thinkact.core import events as ev
from thinkact.core.messages import Json
from thinkact.serve.access import Caller, Conversation, HistorySource, ShownEvent, ShownPending
from thinkact.serve.access.client_input import import_history
from thinkact.serve.errors import Refusal, bad_request
from thinkact.serve.http.files import without_links

MAX_SEARCHED = 1000
MAX_READ = 64
"""How many of those conversations are read, among the ones whose titles fit."""
LATEST = 8
"""The latest conversations are read whatever their titles, as they may have been renamed."""
MAX_REPEATS = 8
"""Of words that were said many times, only the latest count in finding a history's source."""

_MADE_ID = "[0-9a-f]{24}"
_CALL_ID = re.compile(f"call_([0-9a-f]{{16}})(?:_({_MADE_ID}))?")
_MARK = re.compile(rf"\(conversation ({_MADE_ID})\)")


def call_id(conversation: Conversation, pending: ShownPending) -> str:
    """The id to give the client for a call. It comes back with the result, to find the thread."""
    name = f"_{conversation.id}" if has_made_id(conversation) else ""
    return f"call_{pending.id}{name}"


def has_made_id(conversation: Conversation) -> bool:
    """Whether the server chose its id, which then fits in the id of a call."""
    return bool(re.fullmatch(_MADE_ID, conversation.id))


def question_of(pending: Sequence[ShownPending]) -> str:
    """The text for a run that waits."""
    for item in pending:
        if item.kind == "question":
            return item.question
    return "\n".join(dict.fromkeys(item.describe() for item in pending))


def mark_of(conversation: Conversation) -> str:
    """A line that names the conversation, by which a later history leads back to it."""
    return f"(conversation {conversation.id})"


def named_by(messages: Sequence[Json]) -> str | None:
    """`ClientHistory.named`, read from the last reply on, as a long history is slow to import."""
    replies = (
        at for at in reversed(range(len(messages))) if messages[at].get("role") == "assistant"
    )
    for message in messages[next(replies, len(messages)) :]:
        call = _CALL_ID.fullmatch(str(message.get("tool_call_id")))
        marks = (
            _MARK.findall(str(message.get("content"))) if message.get("role") == "assistant" else []
        )
        if name := (call and call[2]) or next(iter(marks), None):
            return name
    return None


@dataclass(frozen=True, slots=True)
class ClientHistory:
    """A request's messages, and what the last ones say about which conversation they continue."""

    earlier: list[Json]
    """All but the user's new message."""
    message: list[str | Image | File] | None
    results: dict[str, Provide]
    """The results of calls that this server returned, by pending id."""
    named: str | None
    """The conversation that the last reply, or the calls' ids, name."""
    events: list[ev.StoredEvent]

    @classmethod
    def of(cls, messages: list[Json]) -> ClientHistory:
        thread = import_history(messages, "history", None)
        assert thread
        events = thread.events
        last = events[-1]
        marked = isinstance(last, ev.Answered) and _MARK.search(last.answer)
        if not (marked or isinstance(last, ev.UserMessage | ev.CallFinished)):
            raise bad_request(
                "The last message must be the user's, or a tool's result. "
                "An agent cannot continue an answer: send a message that asks for more."
            )
        message: list[str | Image | File] | None
        message = (
            [last.text, *last.images, *last.files] if isinstance(last, ev.UserMessage) else None
        )
        replied = max((at for at, e in enumerate(events) if isinstance(e, ev.Replied)), default=0)
        results = [
            (found, event.output)
            for event in events[replied:]
            if isinstance(event, ev.CallFinished) and event.outcome == "ok"
            if (found := _CALL_ID.fullmatch(event.call.wire_id or ""))
        ]
        asked = next((e.answer for e in events[replied:] if isinstance(e, ev.Answered)), "")
        names = [found[2] for found, _ in results] or _MARK.findall(asked)
        provided = {found[1]: Provide(output) for found, output in results}
        earlier = messages[:-1] if message else messages
        return cls(earlier, message, provided, next(iter(names), None), events)

    @property
    def asks_status(self) -> bool:
        """Whether it ends with a conversation's mark, and so only asks how that stands."""
        return isinstance(self.events[-1], ev.Answered)

    @property
    def follows_on(self) -> bool:
        """Whether it ends with a message that is not the user's first."""
        return bool(self.message) and any(each.get("role") == "user" for each in self.earlier)

    def lacks(self, text: str) -> bool:
        """Whether the client has not been told this since the user's message before."""
        for event in reversed(self.events[:-1] if self.message else self.events):
            if isinstance(event, ev.UserMessage):
                break
            if isinstance(event, ev.Answered) and f"\n{text.strip()}\n" in f"\n{event.answer}\n":
                return False
        return True


@dataclass(frozen=True, slots=True)
class HistoryMatch:
    """A conversation that has said all that a history holds."""

    conversation: Conversation
    cut: int | None = None
    """If the user has said more there than the history has: the position where that begins."""
    repeat: bool = False
    """Whether it has taken this very request already."""


@dataclass(slots=True)
class _Exchange:
    """A message of the user's, and all that she was told before her next."""

    message: ev.UserMessage
    position: int
    told: list[str] = field(default_factory=list)


class ConversationSearch:
    """Looks for a history among the caller's own conversations.

    Args:
        recorded: The history before its last message, as `Caller.as_recorded` gives it.
        key: The request's idempotency key.
    """

    def __init__(self, caller: Caller, recorded: Sequence[ev.StoredEvent], key: str | None) -> None:
        self._caller = caller
        self._key = key
        self._said = _exchanges(enumerate(recorded), "history")
        self._unspoken = self._unspoken_in(recorded)
        self._read: set[str] = set()
        self._source: HistorySource | None = None
        self._shared = 0
        """How many of the history's messages and answers the source has."""

    async def best(self) -> HistoryMatch | None:
        """The latest conversation that ends where the history does, or else one that went on."""
        found, read = None, 0
        async for conversation in self._candidates():
            match = await self.match(conversation)
            if match and (match.repeat or (match.cut is None and not self._key)):
                return match
            if match and (found is None or (found.cut is not None and match.cut is None)):
                found = match
            if (read := read + 1) == MAX_READ and not self._key:
                break
        return found

    async def source(self) -> HistorySource | None:
        """Where a history came from, once `best` has found that it fits no conversation."""
        if self._said and not (self._source and self._source.gave_all):
            # A trimmed history has lost the message that its conversation's title was made of.
            for each in (await self._caller.conversations(limit=MAX_READ))[0]:
                if self._is_own(each) and each.id not in self._read:
                    await self.match(each)
                if self._source and self._source.gave_all:
                    break
        return self._source

    def _is_own(self, conversation: Conversation) -> bool:
        return conversation.served and conversation.user == self._caller.user

    async def _candidates(self) -> AsyncIterator[Conversation]:
        if not self._said:
            return
        first, seen = self._said[0].message, set()
        opening = " ".join((first.text or ", ".join(file.name for file in first.files)).split())
        for limit in (LATEST, MAX_SEARCHED):
            page, more = await self._caller.conversations(limit=limit)
            for each in sorted(page, key=lambda each: not opening.startswith(each.title)):
                asks = any(pending.kind == "question" for pending in each.pending)
                likely = limit == LATEST or asks or opening.startswith(each.title)
                if likely and self._is_own(each):
                    if each.id not in seen:
                        yield each
                    seen.add(each.id)
            if more is None:
                return

    async def match(self, conversation: Conversation) -> HistoryMatch | None:
        self._read.add(conversation.id)
        try:
            transcript = await self._caller.read(conversation)
        except Refusal:  # deleted or damaged, which must not stop the user's other chats
            return None
        conversation, end = transcript.conversation, transcript.position
        placed = [*transcript.events, *((end, event) for event in transcript.unread)]
        stored = _exchanges(placed, conversation.id)
        if self._key and any(each.message.request_id == self._key for each in stored):
            return HistoryMatch(conversation, repeat=True)
        self._compare(conversation, stored)
        if not (count := await self._covered(conversation, stored)):
            return None
        cut = stored[count].position if count < len(stored) else None
        system, results = self._unspoken_in(e for at, e in placed if cut is None or at < cut)
        fits = system == self._unspoken[0] and results >= self._unspoken[1]
        return HistoryMatch(conversation, cut) if fits else None

    def _compare(self, conversation: Conversation, stored: list[_Exchange]) -> None:
        """Take the conversation as the source, if it shares more with the history than others."""
        # Each message votes for where the history starts in the conversation, and so does each
        # answer, as either may have been edited.
        places: defaultdict[tuple[bool, str], list[int]] = defaultdict(list)
        for at, each in enumerate(stored):
            places[False, each.message.text.strip()].append(at)
            for text in each.told:
                places[True, text].append(at)
        starts: Counter[int] = Counter()
        for index, said in enumerate(self._said):
            for key in ((False, said.message.text.strip()), *((True, text) for text in said.told)):
                starts.update(at - index for at in places.get(key, [])[-MAX_REPEATS:])
        if (shared := max(starts.values(), default=0)) > self._shared:
            first = max(start for start in starts if starts[start] == shared)
            following = range(first + 1, min(first + len(self._said) + 1, len(stored)))
            ends = [stored[max(at, 0)].position for at in following]
            gave_all = all((True, text) in places for said in self._said for text in said.told)
            self._source = HistorySource(conversation, ends, len(ends) == len(self._said), gave_all)
            self._shared = shared

    async def _covered(self, conversation: Conversation, stored: list[_Exchange]) -> int:
        """How many of the stored exchanges the history accounts for, or 0 if it departs from them.

        After a reply that names the conversation, even an edited message goes to it. So there the
        conversation may hold messages that the history has dropped.
        """
        ends, named = [0], False
        for said in self._said:
            places = range(ends[0], len(stored)) if named else ends
            reply = "\n\n".join(said.told)
            if reply:
                copied = conversation.forked_from and _MARK.search(reply)
                named = bool(copied) or mark_of(conversation) in reply
            ends = [
                at + 1
                for at in places
                if at < len(stored) and _content(stored[at].message) == _content(said.message)
                if named or await self._was_told(reply, stored[max(at - 1, 0) : at + 1])
            ]
            if not ends:
                return 0
        return ends[-1]

    async def _was_told(self, reply: str, exchanges: list[_Exchange]) -> bool:
        """Whether a reply is the last exchange's, after what the client missed of the one before.

        No reply at all fits too: the run was still going, or the client gave up on it.
        """
        rest, last = reply, exchanges[-1]
        for text in reversed([text for each in exchanges for text in each.told]):
            rest = rest.removesuffix(text).rstrip()
        if not rest or reply in last.told:
            return True
        imported = last.message.request_id is None  # so its reply was stored as the guards had it
        return imported and (await self._caller.as_input(reply)).strip() in last.told

    def _unspoken_in(self, events: Iterable[ShownEvent]) -> tuple[list[str], set[str]]:
        """The system messages and tools' results. Few of a signed-in client's reach a thread."""
        kept = [] if self._caller.signed_in else list(events)
        system = [e.text for e in kept if isinstance(e, ev.Noted) and e.kind == "system"]
        shown = kept if self._caller.inspects else []
        return system, {e.output for e in shown if isinstance(e, ev.CallFinished)}


def _content(message: ev.UserMessage) -> object:
    """What the user sent. A picture that came as a file may be among the images too, or not."""
    as_file = any(file.is_picture for file in message.files)
    return message.text.strip(), message.files, () if as_file else message.images


def _exchanges(events: Iterable[tuple[int, ShownEvent]], thread_id: str) -> list[_Exchange]:
    found: list[_Exchange] = []
    for at, event in events:
        own, text = event.thread_id == thread_id, ""
        match event:
            case ev.UserMessage(kind="user") if own or event.answers:
                found.append(_Exchange(event, at))
            case ev.Answered() if own:
                text = event.answer
            case ev.StaffReplied():
                text = event.text
            case ev.Paused() if event.pending.kind == "question":
                text = event.pending.question
        if found and (text := without_links(text).strip()):
            found[-1].told.append(text)
    return found
