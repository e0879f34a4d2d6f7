"""A turn on a long thread reads a snapshot and the end of the log, and nobody can tell."""

import copy
import dataclasses
import pickle
import random
import shutil
import threading

import pytest

from support.long_threads import Counting, agent_on, long_thread, restore, with_long_thread
from thinkact import (
    Agent,
    AlreadyDecided,
    Approve,
    Call,
    Deny,
    File,
    Memory,
    Pending,
    StorageError,
    tool,
)
from thinkact import events as ev
from thinkact.core.events import AgentRecord, Sent
from thinkact.core.state import State
from thinkact.core.thread import load_thread, state_of
from thinkact.journal import InMemoryJournal, open_journal, snapshots
from thinkact.journal.entries import Entries
from thinkact.testing import ScriptedModel


@pytest.fixture(autouse=True)
def short_threads_count_as_long(monkeypatch):
    monkeypatch.setattr(snapshots, "MIN_EVENTS", 6)


def random_event(rng, state, top):
    """Any event that could come next, here or in a sub-agent."""
    word, own, maybe = f"{rng.random():.8f}", {"thread_id": state.id}, lambda: rng.random() < 0.15
    files = (File.from_bytes(word.encode(), "a.txt", text=word),) * maybe()
    jobs = [job for job in state.jobs.values() if not job.result]
    if state.step or (jobs and rng.random() < 0.5):
        job = rng.choice(jobs)
        if job.pending:
            if state is top and state.step and maybe():
                return ev.Deferred(**own)
            return ev.Decided(job.pending.id, rng.choice(["approve", "deny"]), **own)
        if job.call.name == "helper" and job.attempts and rng.random() < 0.7:
            return random_event(rng, state.inside(job), top)
        earlier = tuple(doubt.call for doubt in state.doubts.values())[-1:]
        outcome = rng.choice(["ok", "ok", "error", "unknown"])
        extras = {"files": files, "untrusted": rng.random() < 0.03, "notes": {word[:3]: [word]}}
        return rng.choice(
            [
                ev.CallStarted(job.call, rng.choice([None, *state.doubts]), **own),
                ev.Paused(Pending("approval", "?", job.call, earlier=earlier), **own),
                ev.CallFinished(job.call, word, outcome, **extras, **own),
            ]
        )
    text, request = rng.choice(["你好", "Hi", ""]), word if rng.random() < 0.7 else None
    agent, zone = AgentRecord(word, ("pay",)) if maybe() else None, "UTC" * maybe()
    calls = tuple(Call(rng.choice(["pay", "helper"]), {"n": word}) for _ in range(1 + maybe()))
    count = len(state.messages)
    choices = {
        6: [ev.UserMessage(text, (), request, agent=agent, files=files, timezone=zone, **own)],
        3: [ev.Answered(word, **own), ev.Replied(word, calls, **own)],
        2: [
            ev.Noted(word, rng.choice(["note", "memory", "system"]), **own),
            ev.Compacted(word, rng.randint(state.summarised, count), **own),
        ],
        1: [
            ev.Replied(sent=Sent(word, (), "native"), **own),
            ev.Withheld(reason="", part="text", messages=(count - 1,), task=True, **own),
        ],
    }
    if state is top:
        choices[1] += [
            ev.UserMessage(text, (), request, steers=True, **own),
            ev.Transferred(to=word, human=not state.human and maybe(), request_id=request, **own),
            ev.StaffReplied(word, None, request, **own),
            ev.Refused("No.", request, **own),
            ev.Labelled(word, word, **own),
            ev.Failed("cancelled", **own),
        ]
    return rng.choice([event for weight, some in choices.items() for event in some * weight])


def plain(value):
    """Any part of a state as data to compare, with the fields that `==` would leave out."""
    if isinstance(value, State):
        # `results` is read only inside a block of code, and the rest is the snapshot's own.
        skipped = {"results", "past", "snapshotted", "_top", "_owner", "requests", "decided"}
        return plain({name: part for name, part in vars(value).items() if name not in skipped})
    if dataclasses.is_dataclass(value):
        return [plain(getattr(value, f.name)) for f in dataclasses.fields(value) if f.init]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if hasattr(value, "__getitem__") and not isinstance(value, str):
        return [plain(item) for item in value]
    return value


@pytest.mark.parametrize(
    "seeds", [range(2), pytest.param(range(2, 30), marks=pytest.mark.slow)], ids=["few", "more"]
)
def test_state_from_a_snapshot_equals_state_from_the_whole_log(seeds):
    starts = set()
    for seed in seeds:
        rng, threads = random.Random(seed), Agent(ScriptedModel([]), journal=":memory:").threads
        thread = load_thread("t", "ann", [])
        for _ in range(6):
            for _ in range(rng.randint(10, 70)):
                (state := state_of(thread)).append(random_event(rng, state, state))
            threads.add(thread)
            thread, whole = threads.store.open("t"), state_of(threads.get("t"))
            state = state_of(thread)
            if state.past:
                starts.add((seed, state.events.start))
                assert state.messages[state.summarised :] == whole.messages[whole.summarised :]
                assert [file.read() for file in thread.files] == [f.read() for f in whole.files]
                assert (thread.began, state.past.folded) == (whole.events[0].time, None)
            for name, turn in whole.requests.items():
                assert plain(state.turn_of(name)) == plain(turn), seed
            assert {name: state.decision_on(name) for name in whole.decided} == whole.decided
            assert plain(state) == plain(whole), seed
    assert len(starts) > 2 * len(seeds)


@pytest.mark.parametrize(
    "kind", ["sqlite", *(pytest.param(k, marks=pytest.mark.slow) for k in ("postgres", "redis"))]
)
def test_turns_read_only_the_end_and_give_the_whole_thread(kind, tmp_path, request):
    where = tmp_path / "j.db" if kind == "sqlite" else request.getfixturevalue(f"{kind}_url")
    agent, journal = with_long_thread(open_journal(where))
    with agent:
        results = [agent.run("More", thread="t", request_id=f"r{n}") for n in range(9)]
        last = agent.run("More", thread=results[-1].thread).thread
        assert journal.whole_reads == []
        assert last.log.start > results[0].thread.log.start  # later summaries moved the snapshot
        assert last.to_json() == agent.threads.get("t").to_json()
        assert last.messages == agent.threads.get("t").messages


def test_a_turn_with_a_call_and_a_memory_reads_only_the_end_too(tmp_path):
    def look(order: int):
        return "It is on its way."

    agent, journal = with_long_thread(tools=[look], memory=Memory(tmp_path / "m.db"))
    agent = agent.replace(model=ScriptedModel([Call("look", {"order": 7}), "Soon."]))
    assert (agent.run("Where is 7?", thread="t").answer, journal.whole_reads) == ("Soon.", [])


def test_reading_on_in_a_result_reads_the_old_part_only_for_an_old_one():
    agent, journal = with_long_thread(tools=[tool(name="look")(lambda: "It is on its way.")])

    def read_result(call, thread):
        model = ScriptedModel([Call("read_result", {"id": call.id}), "Read."])
        agent.replace(model=model).run("Again", thread=thread)
        return model.requests[-1].messages[-1].content

    old = agent.threads.get("t").events[1].calls[0]
    journal.whole_reads.clear()
    thread = (
        agent.replace(model=ScriptedModel([Call("look"), "Soon."])).run("7?", thread="t").thread
    )
    assert "on its way" in read_result(thread.log[-3].call, "t")
    assert journal.whole_reads == []
    assert read_result(old, "t").startswith("No.")


async def test_an_old_request_or_decision_still_acts_once_and_is_read_off_the_loop():
    agent, journal = with_long_thread()
    assert (await agent.arun("Pay", thread="t", request_id="first")).answer == "Not paid."
    await agent.arun(thread="t", decisions={"old": Deny()})
    with pytest.raises(AlreadyDecided):
        await agent.arun(thread="t", decisions={"old": Approve()})
    assert agent.model.requests == []
    thread = (await agent.arun("More", thread="t")).thread
    await thread.aload()
    assert thread.events[0].text == "Pay"
    assert len(journal.whole_reads) == 4
    assert threading.current_thread() not in journal.whole_reads


@pytest.mark.parametrize("end", ["close", "pickle", "copy", "delete", "prune", "erase"])
def test_a_result_stays_whole_when_its_journal_goes(end, tmp_path):
    agent = agent_on(tmp_path / "data" / "j.db")
    agent.threads.add(long_thread())
    thread = agent.run("More", thread="t").thread
    saved = agent.threads.get("t").to_json()
    if end in ("pickle", "copy"):
        thread = copy.deepcopy(thread) if end == "copy" else pickle.loads(pickle.dumps(thread))
    elif end != "close":
        with agent_on(tmp_path / "data" / "j.db") as other:
            assert getattr(other.threads, end)({"delete": "t", "prune": 2**32, "erase": "ann"}[end])
    agent.close()
    shutil.rmtree(tmp_path / "data")
    assert thread.to_json() == saved
    assert not (tmp_path / "data").exists()


def delete_as_an_old_release(journal):
    journal.claim("t", "old", 1)
    journal.delete("t", "old")
    journal.release("t", "old")


def test_a_thread_deleted_by_another_process_never_passes_for_whole():
    agent, journal = with_long_thread()
    result = agent.run("More", thread="t")
    delete_as_an_old_release(journal)
    thread = result.thread
    assert thread.log[-1].answer == result.answer
    for read in (
        lambda: thread.events,
        lambda: thread.messages,
        lambda: thread.log[:3],
        lambda: list(reversed(thread.log)),
        lambda: thread.has("first"),
        thread.fork,
        thread.to_json,
        lambda: pickle.dumps(result),
        lambda: copy.copy(thread),
        lambda: agent.threads.add(thread),
        lambda: agent.run("Again", thread=thread),
    ):
        with pytest.raises(StorageError, match="has been deleted"):
            read()
    assert agent.threads.get("t") is None


@pytest.mark.parametrize("user", ["ann", "bob"])
def test_a_new_thread_of_the_same_name_inherits_nothing(user, monkeypatch):
    agent, journal = with_long_thread()
    before = agent.run("More", thread="t").thread
    delete_as_an_old_release(journal)
    monkeypatch.setattr(snapshots, "MIN_EVENTS", 1000)  # so that the old snapshot stays
    agent.threads.add(long_thread("other", user))
    assert state_of(agent.run("More", thread="t").thread).notes == {"secret": "other"}
    with pytest.raises(StorageError, match="has been deleted"):
        before.to_json()


@pytest.mark.parametrize(
    "change",
    [(b'"q"', b'"x"'), (b'"v":1', b'"v":2'), (b'"events":', b'"events":-'), (b"{", b"\xff")],
)
def test_a_damaged_or_newer_snapshot_is_ignored_and_made_again(change):
    agent, journal = with_long_thread()
    entries = Entries(journal, "snapshot")
    body = entries.body("t").replace(*change)
    entries.remove("t")
    entries.update("t", lambda _: {}, user="ann", body=body)
    for _ in range(2):
        assert state_of(agent.run("More", thread="t").thread).notes == {"secret": "q"}
        assert len(journal.whole_reads) == 1


@pytest.mark.parametrize("how", ["delete", "prune", "erase", "old release"])
def test_a_snapshot_goes_with_its_thread(how):
    agent, journal = with_long_thread()
    assert journal.heads(status="snapshot")
    if how == "old release":
        delete_as_an_old_release(journal)
    remove = {"delete": lambda: agent.threads.delete("t"), "erase": lambda: agent.erase("ann")}
    remove.get(how, lambda: agent.threads.prune(2**32))()
    assert not journal.heads(status="snapshot")


def test_a_snapshot_that_is_saved_while_its_user_is_erased_does_not_stay():
    journal = InMemoryJournal()
    agent, append = agent_on(journal), journal.append

    def erase_first(thread_id, token, start, records, head):
        if head and head.status == "snapshot":
            agent.threads.erase("ann")
        append(thread_id, token, start, records, head)

    journal.append = erase_first
    agent.threads.add(long_thread())
    assert journal.heads() == []


def test_a_snapshot_in_format_1_is_used():
    """Never edit this fixture."""
    journal = Counting(InMemoryJournal())
    restore(journal, "snapshot_v1.jsonl")
    threads = agent_on(journal).threads
    state = state_of(threads.store.open("t"))
    assert journal.whole_reads == []
    assert all([state.doubts, state.retriable, state.files, state.system, state.withheld])
    assert plain(state) == plain(state_of(threads.get("t")))
