"""A thread with a snapshot, in a journal that tells who reads all of it."""

import json
import threading
from unittest import mock

from support import ROOT
from thinkact import Agent, Call, Image, Pending
from thinkact import events as ev
from thinkact.core.thread import load_thread
from thinkact.journal import Head, InMemoryJournal, snapshots
from thinkact.testing import ScriptedModel


class Counting:
    """A user's own journal, with just the eight methods. It notes who reads from the start."""

    def __init__(self, journal):
        self.whole_reads, self._read = [], journal.read
        for name in ("claim", "renew", "release", "append", "heads", "delete", "close"):
            setattr(self, name, getattr(journal, name))

    def read(self, thread_id, start=0):
        if (thread_id, start) == ("t", 0):
            self.whole_reads.append(threading.current_thread())
        return self._read(thread_id, start)


def long_thread(words="q", user="ann"):
    """Ten turns, of which eight are summarised. The first has a picture and a denied call."""
    own, call = {"thread_id": "t"}, Call("pay")
    events = [
        ev.UserMessage("Pay", (Image.from_bytes(b"dot", "image/png"),), "first", **own),
        ev.Replied(calls=(call,), **own),
        ev.Paused(Pending("approval", "?", call, "old"), **own),
        ev.Decided("old", "deny", **own),
        ev.CallFinished(call, "No.", "denied", notes={"secret": words}, **own),
        ev.Answered("Not paid.", **own),
    ]
    for n in range(9):
        events += [ev.UserMessage(f"{words}{n}", **own), ev.Answered(f"a{n}", **own)]
    return load_thread("t", user, [*events, ev.Compacted("So far", 18, **own)])


def agent_on(journal, **options):
    return Agent(ScriptedModel(lambda _: "answer " * 150, window=2048), journal=journal, **options)


def with_long_thread(journal=None, **options):
    agent = agent_on(journal := Counting(journal or InMemoryJournal()), **options)
    with mock.patch.object(snapshots, "MIN_EVENTS", 6):
        agent.threads.add(long_thread())
    journal.whole_reads.clear()
    return agent, journal


def restore(journal, fixture):
    """Fill a journal from a fixture that has a head and its records on each line."""
    for line in (ROOT / "tests" / "fixtures" / fixture).read_text("utf-8").splitlines():
        head, records = Head(**json.loads(line)["head"]), json.loads(line)["records"]
        journal.claim(head.id, "dead", 1)
        journal.append(head.id, "dead", 0, records, head)
        journal.release(head.id, "dead")
