"""`agent.threads`: the threads in an agent's journal."""

from __future__ import annotations

import json
import math
import time
import typing
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path

from thinkact.core import codec
from thinkact.core.errors import StorageError, ThreadBusy, UsageError
from thinkact.core.events import Failed, Labelled, Pending, StoredEvent
from thinkact.core.journal import PAST_THE_END, Head, head_in, heads_until, wipe_deleted
from thinkact.core.messages import new_id
from thinkact.core.state import Status
from thinkact.core.thread import Thread, check_name, state_of
from thinkact.engine.inbox import Inboxes, in_turn
from thinkact.engine.log import CLAIM_SECONDS, ThreadStore, head_of
from thinkact.journal.deleting import delete_thread, erase_entries, has_notices, has_reminder
from thinkact.journal.files import drop_orphans

_Copies = dict[str, list[Path]]  # the workspaces in which undo has copies, by thread


@dataclass(frozen=True, slots=True)
class ThreadInfo:
    """A thread as it is listed. `threads.get(info.id)` gives the whole of it."""

    id: str
    user: str | None
    status: Status
    title: str
    """The start of its first message."""
    updated: float
    """When its status last changed, in seconds since the epoch."""
    pending: list[Pending]
    _: KW_ONLY
    agent: str | None = None
    forked_from: str | None = None
    under_way: bool = False
    """Whether a run has work to do here, as it can even while a call waits."""
    stopped: bool = False
    """Whether it failed or was cancelled last, which the status does not say while a call waits."""
    cancelled: bool = False
    """Whether it was a cancel that stopped it."""
    human: bool = False
    """Whether a person has the conversation, which the status does not say while a call waits."""
    unanswered: bool = False
    """Whether that person has yet to reply to the user's latest message."""


# Inside `Threads`, the name `list` is a method's.
ThreadInfos = list[ThreadInfo]
StoredEvents = list[StoredEvent]

When = datetime | date | timedelta | float
"""A time, the start of a day, a time ago, or seconds since the epoch."""

_STOPPED = ("failed", "cancelled")


def _seconds(when: When) -> float:
    if isinstance(when, timedelta):
        return time.time() - when.total_seconds()
    if isinstance(when, datetime):
        return when.timestamp()
    if isinstance(when, date):
        return datetime(when.year, when.month, when.day).timestamp()
    if not isinstance(when, int | float):
        raise UsageError(f"Give a datetime, a date, a timedelta or seconds, not {when!r:.60}.")
    return when


def _place(head: Head) -> tuple[float, str]:
    return head.updated, head.id


def info_of(head: Head) -> ThreadInfo:
    try:
        summary = json.loads(head.summary)
        title = summary["title"]
        pending = [codec.adapter(Pending).validate_python(item) for item in summary["pending"]]
    except (ValueError, LookupError, TypeError):  # one damaged thread must not hide the others
        title, pending, summary = "", [], {}
    status = typing.cast(Status, head.status)
    return ThreadInfo(
        head.id,
        head.user,
        status,
        title,
        head.updated,
        pending,
        agent=summary.get("agent"),
        forked_from=summary.get("forked_from"),
        under_way=summary.get("under_way", status == "unfinished"),
        stopped=summary.get("stopped", status in _STOPPED),
        cancelled=summary.get("cancelled", status == "cancelled"),
        human=summary.get("human", False),
        unanswered=summary.get("unanswered", False),
    )


def _is_under_way(thread: Thread) -> bool:
    """Whether there is anything to cancel. Even while one call waits, another may be due."""
    jobs = [job for _, job in state_of(thread).open_jobs() if not (job.pending or job.child)]
    acting = any(job.attempts or job.approved for job in jobs)
    return thread.under_way or (thread.status == "waiting" and acting)


class Threads:
    """Reads and manages the threads in a journal."""

    def __init__(self, store: ThreadStore) -> None:
        self.store = store
        self._journal = store.journal

    def get(self, thread_id: str) -> Thread | None:
        """The thread as it stands now, even while it runs; `None` if there is none."""
        check_name(thread_id, "thread's name")
        return self.store.load(thread_id)

    def info(self, thread_id: str) -> ThreadInfo | None:
        """A thread's user, status and pending calls, without reading its events."""
        check_name(thread_id, "thread's name")
        head = head_in(self._journal, thread_id)
        return info_of(head) if head else None

    def events(self, thread_id: str, start: int = 0) -> StoredEvents:
        """A thread's events from position `start` on, to follow a run in another process."""
        check_name(thread_id, "thread's name")
        start = min(max(start, 0), PAST_THE_END)
        stored = self._journal.read(thread_id, start)
        return [*self.store.events_in(*stored, start)] if stored else []

    def list(
        self,
        *,
        status: Status | None = None,
        user: str | None = None,
        limit: int | None = None,
        since: When | None = None,
        before: When | ThreadInfo | None = None,
    ) -> ThreadInfos:
        """The threads that match, latest first. An "unfinished" one runs, or was cut short.

        Args:
            since: Leaves out those that were last `updated` earlier.
            before: Keeps only those that were. For the next page, give the last of this one.
        """
        statuses = typing.get_args(Status)
        if status not in (None, *statuses):
            raise UsageError(f"A status is one of {', '.join(statuses)}; not {status!r}.")
        if limit is not None and limit < 0:
            raise UsageError(f"The limit must be 0 or more, not {limit}.")
        if user is not None:
            check_name(user, "user")
        earliest = 0.0 if since is None else _seconds(since)
        if isinstance(before, ThreadInfo):
            end = before.updated, before.id
        else:
            end = math.inf if before is None else _seconds(before), ""
        wanted = None if limit is None else limit + 2
        while True:
            heads = heads_until(self._journal, end[0], status=status, user=user, limit=wanted)
            fitting = (h for h in heads if h.status in statuses and h.updated >= earliest)
            page = sorted((h for h in fitting if _place(h) < end), key=_place, reverse=True)[:limit]
            if not (limit and wanted) or len(heads) < wanted or heads[-1].updated < earliest:
                break
            # Threads with one time are ordered by id, so a page needs all those at its end.
            if len(page) == limit and heads[-1].updated < page[-1].updated:
                break
            wanted *= 4
        return [info_of(head) for head in page]

    def add(self, thread: Thread) -> None:
        """Save a fork or an imported thread without running it. Doing so twice adds nothing."""
        with self._claimed(thread.id) as token:
            head, saved = self.store.compare(thread)
            if head and head.user != thread.user:
                raise UsageError(f"Another user has a thread named {thread.id!r}. Add a fork.")
            self._save(thread, token, saved)
            if snapshot := self.store.snapshotting(thread, token):
                snapshot()

    def rename(self, thread_id: str, title: str) -> bool:
        """Give a thread a title. Returns whether it exists."""
        check_name(title := " ".join(str(title).split()), "title")
        with self._claimed(thread_id) as token:
            if thread := self.store.open(thread_id):
                state_of(thread).append(Labelled(title, thread_id=thread_id))
                self._save(thread, token, len(state_of(thread).events) - 1)
            return thread is not None

    def cancel(self, thread_id: str) -> bool:
        """Stop a run in any process, within seconds. Returns whether one was unfinished."""
        with self._claimed(thread_id, force=True) as token:
            if running := self.store.holder(thread_id):
                running.lose()
            thread = self.store.open(thread_id)
            if thread is None or not _is_under_way(thread):
                return False
            state, saved = state_of(thread), len(thread.log)
            # A message that stayed unread would start the run again.
            for letter in Inboxes(self._journal).read(thread_id, thread.user):
                if not thread.has(letter.request_id):
                    state.append(in_turn(state, letter))
            state.append(Failed("cancelled", thread_id=thread_id))
            self._save(thread, token, saved)
            return True

    def fail(self, thread_id: str, error: str, message: str = "") -> bool:
        """Record that nobody will finish a thread. Returns whether it was unfinished."""
        with self._claimed(thread_id) as token:
            thread = self.store.open(thread_id)
            if thread is None or thread.status != "unfinished":
                return False
            state_of(thread).append(Failed(error, message, thread_id=thread_id))
            self._save(thread, token, len(state_of(thread).events) - 1)
            return True

    def delete(self, thread_id: str) -> bool:
        """Remove a thread, and return whether there was one. A running one raises `ThreadBusy`."""
        with self._claimed(thread_id) as token:
            return self._delete(thread_id, token, _undo_copies())

    def _delete(self, thread_id: str, token: str, copies: _Copies) -> bool:
        if thread_id in copies:  # first, so that no crash leaves them behind
            from thinkact.toolsets.undo.forgetting import forget

            try:
                thread = self.store.open(thread_id)
            except StorageError:  # it is damaged, so its copies cannot be told from a namesake's
                thread = None
            if thread:
                forget(thread_id, thread.began or 0, copies[thread_id])
        return delete_thread(self._journal, thread_id, token, stored=self.store.user_configured)

    def prune(
        self, before: When, *, dry_run: bool = False, agent: str | None = None
    ) -> ThreadInfos:
        """Delete the threads that have been at rest since before that time, and return them.

        One stays if it waits, has work to do, is with a person, or has a reminder or a notice to
        send. With `agent`, so does one that is not that agent's.
        """
        pruned, copies = [], _undo_copies()
        for info in self.list(before=before):
            if (
                agent not in (None, info.agent)
                or info.pending
                or info.under_way
                or info.human
                or has_reminder(self._journal, info.user, info.id)
            ):
                continue
            with suppress(ThreadBusy), self._claimed(info.id) as token:
                if has_notices(self._journal, info.id):
                    continue
                if self.info(info.id) == info and (dry_run or self._delete(info.id, token, copies)):
                    pruned.append(info)
        if not dry_run:  # a newer file's thread may be about to be saved
            drop_orphans(self._journal, min(_seconds(before), time.time() - 3600))
            self.store.snapshots.drop_orphans()
            wipe_deleted(self._journal)
        return pruned

    def erase(self, user: str) -> int:
        """Stop and delete a user's threads, and all else of theirs in the journal.

        Returns how many threads there were. `Agent.erase` removes their memory too.
        """
        check_name(user, "user")
        infos, copies = self.list(user=user), _undo_copies()
        for info in infos:
            with self._claimed(info.id, force=True) as token:
                if running := self.store.holder(info.id):
                    running.lose()
                self._delete(info.id, token, copies)
        erase_entries(self._journal, user)
        wipe_deleted(self._journal)
        return len(infos)

    async def aget(self, thread_id: str) -> Thread | None:
        return await self.store.call(lambda: self.get(thread_id))

    async def ainfo(self, thread_id: str) -> ThreadInfo | None:
        return await self.store.call(lambda: self.info(thread_id))

    async def aevents(self, thread_id: str, start: int = 0) -> StoredEvents:
        return await self.store.call(lambda: self.events(thread_id, start))

    async def alist(
        self,
        *,
        status: Status | None = None,
        user: str | None = None,
        limit: int | None = None,
        since: When | None = None,
        before: When | ThreadInfo | None = None,
    ) -> ThreadInfos:
        work = partial(self.list, status=status, user=user, limit=limit, since=since, before=before)
        return await self.store.call(work)

    async def aprune(
        self, before: When, *, dry_run: bool = False, agent: str | None = None
    ) -> ThreadInfos:
        return await self.store.call(lambda: self.prune(before, dry_run=dry_run, agent=agent))

    async def aadd(self, thread: Thread) -> None:
        await self.store.call(lambda: self.add(thread))

    async def arename(self, thread_id: str, title: str) -> bool:
        return await self.store.call(lambda: self.rename(thread_id, title))

    async def acancel(self, thread_id: str) -> bool:
        return await self.store.call(lambda: self.cancel(thread_id))

    async def afail(self, thread_id: str, error: str, message: str = "") -> bool:
        return await self.store.call(lambda: self.fail(thread_id, error, message))

    async def adelete(self, thread_id: str) -> bool:
        return await self.store.call(lambda: self.delete(thread_id))

    def _save(self, thread: Thread, token: str, start: int) -> None:
        if start < len(state_of(thread).events):
            self.store.writing(thread, token, start, head_of(thread))()

    @contextmanager
    def _claimed(self, thread_id: str, *, force: bool = False) -> Iterator[str]:
        check_name(thread_id, "thread's name")
        token = new_id()
        self._journal.claim(thread_id, token, CLAIM_SECONDS, force=force)
        try:
            yield token
        finally:
            self._journal.release(thread_id, token)


def _undo_copies() -> _Copies:
    from thinkact.toolsets.undo.forgetting import workspaces_by_thread  # few runs delete

    return workspaces_by_thread()
