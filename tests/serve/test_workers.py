"""A server's rules hold when Temporal's workers do the running."""

import asyncio
import contextlib
import threading
import uuid

import pytest

from support.long_threads import Counting, agent_on, long_thread
from support.serving import refund, to_person, until, upload
from thinkact import Agent, Call, Handoff, Memory, cluster
from thinkact.journal import open_journal, snapshots
from thinkact.testing import ScriptedModel
from thinkact.toolsets import Files

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def worker(agent, address):
    stop = threading.Event()

    async def work():
        task = asyncio.create_task(cluster.work(agent, address, stop_seconds=0))
        await asyncio.to_thread(stop.wait)
        task.cancel()
        await asyncio.wait([task])

    thread = threading.Thread(target=asyncio.run, args=[work()])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_a_decision_is_taken_while_a_workers_tool_runs(serve, shop, tmp_path, temporal_address):
    options = {"name": uuid.uuid4().hex, "journal": tmp_path / "j.db"}
    client = serve(shop.agent(**options), temporal=temporal_address)
    with worker(shop.agent([Call("deliver"), refund()], "Done.", **options), temporal_address):
        client.chat("Go", wait=False)
        until(lambda: shop.deliveries)
        waiting = client.thread()
        assert client.decide(waiting, wait=False).status_code == 202
        assert client.decide(waiting, "deny").status_code == 409
        shop.gate.set()
        until(lambda: client.thread()["status"] == "answered")
    assert shop.refunds == [(5, None, None)]


def test_workers_keep_workspaces_and_memory_apart(serve, tmp_path, temporal_address):
    def reply(request):
        last = request.messages[-1]
        written = Call("write_file", {"path": "a.txt", "content": last.content})
        return "Done." if last.role == "tool" else written

    (root := tmp_path / "work").mkdir()
    memory = Memory(tmp_path / "memory.db")
    options = {"name": uuid.uuid4().hex, "journal": tmp_path / "j.db", "memory": memory}
    agent = Agent(ScriptedModel(reply), tools=[Files(root)], **options)
    client = serve(agent, temporal=temporal_address, api_key="key").signed_in("key")
    with worker(agent, temporal_address):
        for user in ("ann", "bob", None):
            assert client.chat(f"I am {user}.", None, user=user).json()["answer"] == "Done."
    assert sorted(f.read_text() for f in root.rglob("a.txt")) == [
        "I am None.",
        "I am ann.",
        "I am bob.",
    ]
    assert (bool(memory.recent(user="ann")), memory.recent()) == (True, [])


@pytest.mark.parametrize("key", [None, "key"])
def test_workers_read_only_the_end_of_a_long_thread(
    serve, tmp_path, temporal_address, monkeypatch, key
):
    monkeypatch.setattr(snapshots, "MIN_EVENTS", 6)
    journal, memory = Counting(open_journal(tmp_path / "j.db")), Memory(tmp_path / "memory.db")
    agent = agent_on(journal, name=uuid.uuid4().hex, memory=memory)
    agent.threads.add(long_thread(user=None))
    journal.whole_reads.clear()
    client = serve(agent, temporal=temporal_address, api_key=key).signed_in(key)
    with worker(agent, temporal_address):
        for number in range(3):
            assert client.chat(f"I am {number}.", "t").json()["status"] == "answered"
    assert (journal.whole_reads, bool(memory.recent())) == ([], key is None)


def test_a_workers_run_is_steered_and_handed_to_staff(serve, shop, tmp_path, temporal_address):
    options = {"name": uuid.uuid4().hex, "journal": tmp_path / "j.db"}
    agent = shop.agent(
        Call("deliver"), to_person(), "Back.", tools=[shop, Handoff.human()], **options
    )
    client = serve(agent, temporal=temporal_address)
    with worker(agent, temporal_address):
        client.chat("Send it", wait=False)
        until(lambda: shop.deliveries)
        assert client.chat("A person!", files=[upload("a.txt", b"Now")], wait=False).is_success
        [file] = client.thread()["unread"][0]["files"]
        assert client.get(f"/threads/c/files/{file['digest']}").text == "Now"
        shop.gate.set()
        until(lambda: client.thread()["status"] == "human")
        assert client.post("/threads/c/reply", json={"text": "Mia here."}).is_success
        assert client.chat("Thanks").json()["status"] == "human"
        assert client.post("/threads/c/hand-back").json()["answer"] == "Back."
