"""A decision that was acknowledged stands, though its thread has yet to take it in."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from support.agents import call, payments, said, scripted
from thinkact import Agent, AlreadyDecided, Approve, Deny, Limits, Runner, StorageError
from thinkact.testing import ScriptedModel


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    for name in ("held.IDLE_SECONDS", "held.RETRY_SECONDS", "live.POLL_SECONDS"):
        monkeypatch.setattr(f"thinkact.runs.{name}", 0.01)


async def approve_under_a_claim(runner, pending):
    """The approval is held, as another process has the thread."""
    runner.agent.threads.store.journal.claim("t", "other", 60)
    await runner.asubmit(thread="t", decisions={pending.id: Approve(by="boss")})


async def test_it_beats_the_models_withdrawal():
    asked, approved = asyncio.Event(), asyncio.Event()

    class Slow(ScriptedModel):
        async def stream(self, request):
            if len(self.requests) == 1:
                asked.set()
                await approved.wait()
            async for piece in super().stream(request):
                yield piece

    def reply(request):
        if len(model.requests) == 2:
            return call("withdraw_call", id=said(request)[1].calls[0].id)
        return call("pay", amount=50) if len(model.requests) == 1 else "Done"

    (pay, paid), model = payments(approval=True), Slow(reply)
    async with Runner(Agent(model, tools=[pay])) as runner:
        (pending,) = (await runner.aresult(await runner.asubmit("Refund", thread="t"))).pending
        await runner.asubmit("Never mind", thread="t")
        await asked.wait()
        await runner.asubmit(thread="t", decisions={pending.id: Approve(by="boss")})
        approved.set()
        events = (await runner.aresult("t")).thread.events
    assert ([e.verdict for e in events if e.type == "decided"], paid) == (["approve"], [50])


async def test_it_beats_an_expiry_and_a_later_denial(tmp_path):
    (pay, paid), now = payments(approval=True), [1000.0]
    options = {"limits": Limits(approval_seconds=60), "clock": lambda: now[0]}
    replies = call("pay", amount=50), "Soon", "Paid"
    agent = scripted(*replies, tools=[pay], journal=tmp_path / "j.db", **options)
    (pending,) = (await agent.arun("Refund", thread="t")).pending
    async with Runner(agent) as runner:
        await approve_under_a_claim(runner, pending)
    agent.threads.store.journal.release("t", "other")
    now[0] += 60
    with pytest.raises(AlreadyDecided, match="approved by boss"):
        await agent.arun(thread="t", decisions={pending.id: Deny()})
    assert (await agent.arun("Any news?", thread="t")).pending == [pending]
    async with Runner(agent) as runner:
        assert ((await runner.aresult("t")).answer, paid) == ("Paid", [50])


async def test_nobody_waits_for_ever_on_a_damaged_thread(tmp_path):
    pay, _ = payments(approval=True)
    agent = scripted(call("pay", amount=50), tools=[pay], journal=tmp_path / "j.db")
    (pending,) = (await agent.arun("Refund", thread="t")).pending
    async with Runner(agent) as runner:
        await approve_under_a_claim(runner, pending)
        following = runner.afollow("t")
        await anext(following)
        with closing(sqlite3.connect(tmp_path / "j.db")) as db, db:
            db.execute("UPDATE journal_events SET record = '{' WHERE record LIKE '%Refund%'")
        with pytest.raises(StorageError, match="damaged"):
            async for _ in following:
                pass
