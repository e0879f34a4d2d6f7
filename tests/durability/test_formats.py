"""What an earlier release stored must open whole, and carry on. Never edit these fixtures."""

import json
import shutil

import pytest

from support import ROOT
from support.agents import payments, scripted, told
from support.long_threads import restore
from thinkact import Agent, Approve, Handoff, Runner, Thread
from thinkact.journal import InMemoryJournal
from thinkact.testing import ScriptedModel

FIXTURES = ROOT / "tests" / "fixtures"
SAVED = (FIXTURES / "thread_v1.json").read_text("utf-8")


def test_thread_json_v1_is_read_whole():
    thread = Thread.from_json(SAVED)
    assert json.loads(thread.to_json()) == json.loads(SAVED)
    assert {event.type for event in thread.events} == {
        *["message", "reply", "unreadable", "call_started", "call_finished", "paused", "decided"],
        *["suspended", "note", "compacted", "limit", "answer", "failed"],
    }
    assert (thread.id, thread.user, thread.messages[0]["role"]) == ("对话-1", "李雷", "system")


@pytest.mark.parametrize("source", ["json", "sqlite"])
def test_a_thread_paused_in_v1_carries_on(source, tmp_path):
    path = tmp_path / "j.db"
    if source == "sqlite":
        shutil.copy(FIXTURES / "journal_v1.db", path)
    pay, paid = payments(approval=True)
    clerk = scripted("已付款", tools=[pay], name="clerk")
    agent = scripted("完成", tools=[clerk], journal=path)
    if source == "json":
        agent.threads.add(Thread.from_json(SAVED))
    (waiting,) = agent.threads.list(status="waiting", user="李雷")
    assert agent.threads.get(waiting.id).events == Thread.from_json(SAVED).events
    result = agent.run(thread=waiting.id, decisions={waiting.pending[0].id: Approve()})
    assert (result.answer, paid, told(agent)[-1]) == ("完成", [30], "已付款")


async def test_records_with_the_fields_and_events_of_v2_are_read_whole():
    records = (FIXTURES / "records_v2.jsonl").read_text("utf-8").splitlines()
    saved = {"v": 1, "id": "f", "user": "李雷", "events": list(map(json.loads, records))}
    thread, journal = Thread.from_json(json.dumps(saved)), InMemoryJournal()
    pay, paid = payments()
    agent = scripted("完成", tools=[pay], name="clerk", journal=journal)
    agent.threads.add(thread)
    assert list(map(json.loads, journal.read("f")[1])) == saved["events"]
    assert (thread.agent, agent.threads.info("f").forked_from) == ("clerk", "t")
    assert "付款。" in (await agent.aprompt(thread, 1)).system
    (pending,) = thread.pending
    assert pending.earlier[0].arguments == {"amount": 5}
    await agent.arun(thread="f", decisions={pending.id: Approve()})
    assert paid == [7]


def test_what_was_withheld_stays_so():
    saved = (FIXTURES / "withheld_v2.json").read_text("utf-8")
    thread = Thread.from_json(saved)
    assert json.loads(thread.to_json()) == json.loads(saved)
    (agent := scripted("Hi")).run("Hello", thread=thread)
    assert "FLAGGED" not in str(agent.model.requests)


async def test_a_desks_thread_is_read_whole_and_takes_in_what_was_held_for_it():
    saved = (FIXTURES / "desk_v2.json").read_text("utf-8")
    thread, journal = Thread.from_json(saved), InMemoryJournal()
    assert json.loads(thread.to_json()) == json.loads(saved)
    assert [file.read().decode() for file in thread.files] == ["7,50", "订单 7"]
    assert (thread.handed_to, thread.timezone, thread.untrusted) == (
        "billing",
        "Asia/Shanghai",
        True,
    )
    paid = []

    def pay(amount: int):
        paid.append(amount)

    billing = Agent(ScriptedModel(lambda _: "好的"), name="billing", tools=[pay])
    desk = scripted(name="desk", tools=[Handoff(billing)], journal=journal)
    desk.threads.add(thread)
    restore(journal, "entries_v2.jsonl")
    async with Runner(desk) as runner:
        result = await runner.aresult("d")
    assert (result.status, paid, result.thread.has("r")) == ("answered", [7], True)


def test_files_and_pictures_that_were_kept_beside_a_thread_are_read():
    journal = InMemoryJournal()
    restore(journal, "files_v2.jsonl")
    said = scripted(journal=journal).threads.get("t").events[0]
    assert said.images[0].url == "data:image/png;base64,ZG90"
    assert [(file.name, file.read().decode()) for file in said.files] == [("订单.txt", "订单 7")]
