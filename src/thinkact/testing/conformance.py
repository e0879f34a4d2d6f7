"""The tests that every journal must pass."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import cast

from thinkact.core.errors import ThreadBusy
from thinkact.core.journal import Head, Journal, ReadsHeads, heads_until
from thinkact.journal.entries import Entries

LONG = 60.0
SHORT = 0.05


def _head(thread_id: str, status: str = "answered", user: str | None = None, at: float = 1) -> Head:
    return Head(thread_id, user, status, at, '{"title":"标题"}')


def _write(journal: Journal, head: Head, *records: str) -> None:
    journal.claim(head.id, "writer", LONG)
    stored = journal.read(head.id)
    journal.append(head.id, "writer", len(stored[1]) if stored else 0, records or ["{}"], head)
    journal.release(head.id, "writer")


def _is_refused(method: Callable[..., None], *arguments: object) -> bool:
    try:
        method(*arguments)
    except ThreadBusy:
        return True
    return False


class JournalConformance:
    """Subclass this in a pytest module, with a fixture `journal` that gives an empty journal."""

    def test_an_unknown_thread_reads_as_none(self, journal: Journal) -> None:
        journal.claim("t", "a", LONG)
        assert journal.read("t") is None
        assert journal.heads() == []

    def test_records_come_back_exactly_and_in_order(self, journal: Journal) -> None:
        records = ['{"b":1,"a":"北京 😀 \\u0000 \\ud800 \u2028"}', f'"{"x" * 2_000_000}"']
        records += [f"[{number}]" for number in range(300)]
        _write(journal, _head("t"), *records[:2])
        _write(journal, _head("t"), *records[2:])
        assert journal.read("t") == (_head("t"), records)
        assert journal.read("t", 290) == (_head("t"), records[290:])
        assert journal.read("t", 2**31 - 1) == (_head("t"), [])

    def test_names_are_taken_literally(self, journal: Journal) -> None:
        names = ["a", "A", "a ", "a:b", "a/b", "a%", "*", "{a}", "'; --", "对话"]
        for index, name in enumerate(names):
            _write(journal, _head(name, user=name), str(index))
        for index, name in enumerate(names):
            assert journal.read(name) == (_head(name, user=name), [str(index)])
            assert journal.heads(user=name) == [_head(name, user=name)]

    def test_the_head_stays_until_another_comes(self, journal: Journal) -> None:
        journal.claim("t", "a", LONG)
        journal.append("t", "a", 0, ["1"], _head("t", "unfinished"))
        journal.append("t", "a", 1, ["2"], None)
        assert journal.heads(status="unfinished") == [_head("t", "unfinished")]
        journal.append("t", "a", 2, ["3"], _head("t", "waiting", at=2))
        assert journal.heads(status="unfinished") == []
        assert journal.read("t") == (_head("t", "waiting", at=2), ["1", "2", "3"])

    def test_heads_are_filtered_and_latest_first(self, journal: Journal) -> None:
        heads = [
            _head("a", "waiting", "ann", at=1766650000.125),
            _head("b", "answered", "ann", at=1766650003.5),
            _head("c", "waiting", "bo", at=1766650002.25),
            _head("d", "waiting", at=1766650004),
        ]
        for head in heads:
            _write(journal, head)
        a, b, c, d = heads
        assert journal.heads() == [d, b, c, a]
        assert journal.heads(status="waiting") == [d, c, a]
        assert journal.heads(user="ann") == [b, a]
        assert journal.heads(status="waiting", user="ann", limit=1) == [a]
        assert journal.heads(limit=2) == [d, b]
        assert journal.heads(limit=0) == []
        assert heads_until(journal, c.updated, status=None, user=None, limit=None) == [c, a]
        assert heads_until(journal, b.updated, status="waiting", user=None, limit=1) == [c]
        assert heads_until(journal, c.updated, status=None, user="ann", limit=1) == [a]

    def test_it_keeps_entries_beside_threads(self, journal: Journal) -> None:
        """Those have a status that no thread has, a time below zero, and perhaps a long summary."""
        entries, data = Entries(journal, "inbox"), {"text": "长" * 100_000}
        _write(journal, _head("t"))
        for key, at in [("late", 1766650002.25), ("early", 1766650000.125)]:
            entries.update(key, lambda _: data, user="ann", at=at)
        assert [(each.key, each.data) for each in entries.list()] == [
            ("early", data),
            ("late", data),
        ]
        assert journal.heads(limit=1) == [_head("t")]
        entries.remove("early")
        assert [(each.key, each.at) for each in entries.list(user="ann")] == [
            ("late", 1766650002.25)
        ]

    def test_head_if_it_has_one_agrees_with_read(self, journal: Journal) -> None:
        if not hasattr(journal, "head"):
            return  # it is optional
        head_of = cast(ReadsHeads, journal).head
        journal.claim("t", "a", LONG)
        assert head_of("t") is None
        _write(journal, _head("T", user="ann"))
        for start, head in enumerate([_head("t", "unfinished"), _head("t", "waiting", at=2.5)]):
            journal.append("t", "a", start, ["{}"], head)
            assert head_of("t") == head
        journal.delete("t", "a")
        assert head_of("t") is None
        assert head_of("T") == _head("T", user="ann")

    def test_a_thread_has_one_writer(self, journal: Journal) -> None:
        journal.claim("t", "a", LONG)
        journal.claim("other", "b", LONG)
        journal.release("t", "b")
        assert _is_refused(journal.claim, "t", "b", LONG)
        assert _is_refused(journal.append, "t", "b", 0, ["1"], _head("t"))
        journal.release("t", "a")
        assert _is_refused(journal.append, "t", "a", 0, ["1"], _head("t"))
        journal.claim("t", "b", LONG)

    def test_of_many_at_once_one_gets_the_claim(self, journal: Journal) -> None:
        def contend(token: int) -> bool:
            return not _is_refused(journal.claim, "t", str(token), LONG)

        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(contend, range(16))) == 1

    def test_a_replaced_writer_can_do_nothing(self, journal: Journal) -> None:
        journal.claim("t", "stalled", SHORT)
        journal.append("t", "stalled", 0, ["1"], _head("t"))
        time.sleep(SHORT * 3)
        journal.claim("t", "next", LONG)
        assert list(journal.renew({"t": "stalled"}, LONG)) == ["t"]
        assert _is_refused(journal.delete, "t", "stalled")
        for _ in range(2):  # while the next writer holds the thread, and after it has left
            assert _is_refused(journal.append, "t", "stalled", 1, ["2"], _head("t", "waiting"))
            journal.release("t", "next")
        assert journal.read("t") == (_head("t"), ["1"])

    def test_a_late_writer_that_nobody_replaced_carries_on(self, journal: Journal) -> None:
        journal.claim("t", "a", SHORT)
        time.sleep(SHORT * 3)
        journal.append("t", "a", 0, ["1"], _head("t"))
        assert not journal.renew({"t": "a"}, LONG)
        assert _is_refused(journal.claim, "t", "b", LONG)

    def test_a_forced_claim_replaces_a_live_one(self, journal: Journal) -> None:
        journal.claim("t", "a", LONG)
        journal.claim("u", "c", LONG)
        journal.claim("t", "b", LONG, force=True)
        assert list(journal.renew({"t": "a", "u": "c"}, LONG)) == ["t"]
        assert _is_refused(journal.append, "t", "a", 0, ["1"], _head("t"))

    def test_deleting_leaves_nothing_and_harms_no_other(self, journal: Journal) -> None:
        _write(journal, _head("other"), "kept")
        _write(journal, _head("t", user="ann"), "1", "2")
        journal.claim("t", "a", LONG)
        journal.delete("t", "a")
        journal.release("t", "a")
        assert journal.read("t") is None
        assert journal.heads() == journal.heads(status="answered") == [_head("other")]
        assert journal.heads(user="ann") == []
        _write(journal, _head("t"), "3")
        assert journal.read("t") == (_head("t"), ["3"])

    def test_it_works_again_after_close(self, journal: Journal) -> None:
        _write(journal, _head("t"), "1")
        journal.close()
        _write(journal, _head("t"), "2")
        assert journal.read("t") == (_head("t"), ["1", "2"])
