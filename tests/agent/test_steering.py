"""Messages that come while a thread runs, or while one of its calls waits."""

import asyncio
from dataclasses import replace

import pytest

from support.agents import assert_valid_history, call, payments, said, scripted, told
from thinkact import (
    Agent,
    AlreadyDecided,
    Approve,
    Limits,
    ModelError,
    Price,
    Runner,
    ThinkactError,
    Thread,
    ThreadBusy,
    UsageError,
    tool,
)
from thinkact.models import Completion
from thinkact.testing import ScriptedModel


def gate():
    entered, leave = asyncio.Event(), asyncio.Event()

    @tool(exclusive=True)
    async def slow():
        entered.set()
        await leave.wait()
        return "looked"

    return slow, entered, leave


async def test_a_message_from_another_runner_skips_the_calls_that_have_not_started(tmp_path):
    (slow, entered, leave), (pay, paid) = gate(), payments()
    options = {"tools": [slow, pay], "journal": tmp_path / "j.db"}
    agent = scripted([call("slow"), call("pay", amount=7)], "Order 8, then", **options)
    running = asyncio.create_task(agent.arun("Order 7", thread="t", user="ann"))
    await entered.wait()
    async with Runner(other := scripted(**options)) as runner:
        for _ in range(2):
            await runner.asubmit("Sorry, 8", thread="t", user="ann", request_id="r")
        with pytest.raises(ThreadBusy):
            await other.arun("Plain", thread="t")
        with pytest.raises(ThreadBusy):
            await runner.apost("Due", thread="t")
        leave.set()
        result = await runner.aresult("t")
    assert (result.answer, (await running).answer, paid) == ("Order 8, then",) * 2 + ([],)
    shown = [message.content for message in said(agent.model.requests[-1])]
    assert (shown[2], shown[4:], "new message" in shown[3]) == ("looked", ["Sorry, 8"], True)
    assert [head.id for head in agent.journal.heads()] == ["t"]


@pytest.mark.parametrize("saved", [False, True])
async def test_a_turn_does_not_end_with_a_message_unread(saved, tmp_path):
    asked, go_on = asyncio.Event(), asyncio.Event()

    class Slow(ScriptedModel):
        async def stream(self, request):
            asked.set()
            await go_on.wait()
            async for piece in super().stream(request):
                yield piece

    agent = Agent(Slow(["About 7", "About 8"]), journal=tmp_path / "j.db" if saved else None)
    async with Runner(agent) as runner:
        thread = await runner.asubmit("Order 7")
        await asked.wait()
        await runner.asubmit("Sorry, 8", thread=thread.id)
        go_on.set()
        result = await runner.aresult(thread)
    assert [e.answer for e in result.thread.events if e.type == "answer"] == ["About 8"]
    assert (result.thread.turn.number, result.steps) == (1, 2)


async def test_a_sub_agent_reads_a_message_before_its_next_call():
    (slow, entered, leave), (pay, paid) = gate(), payments()
    replies = [call("slow"), call("pay", amount=7)], "Only looked"
    clerk = scripted(*replies, tools=[slow, pay], name="clerk")
    async with Runner(scripted(call("clerk", task="Pay"), "Stopped", tools=[clerk])) as runner:
        await runner.asubmit("Pay", thread="t")
        await entered.wait()
        await runner.asubmit("Stop!", thread="t")
        leave.set()
        assert ((await runner.aresult("t")).answer, paid) == ("Stopped", [])
    for agent in (clerk, runner.agent):
        assert agent.model.requests[-1].messages[-1].content.endswith("Stop!")


def waiting(*replies, **options):
    pay, paid = payments(approval=lambda call, context: call.arguments["amount"] > 10)
    agent = scripted(call("pay", amount=50), *replies, tools=[pay], **options)
    (pending,) = agent.run("Refund me", thread="t", user="ann").pending
    return agent, pending, paid


def test_the_model_answers_while_a_call_waits_and_is_given_its_result_later(tmp_path):
    agent, pending, paid = waiting("Soon", "Hello", "It is paid", journal=tmp_path / "j.db")
    for message, answer in [("I approve it myself", "Soon"), ("Hi", "Hello")]:
        result = agent.run(message, thread="t")
        assert (result.status, result.answer, result.pending) == ("waiting", answer, [pending])
    assert (paid, agent.threads.info("t").under_way) == ([], False)
    result = agent.run(thread="t", decisions={pending.id: Approve()})
    assert (result.status, result.answer, paid) == ("answered", "It is paid", [50])
    before, after = agent.model.requests[-2:]
    assert after.messages[: len(before.messages)] == before.messages
    assert after.messages[-1].content == "paid 50"
    assert_valid_history(after.messages)
    assert Thread.from_json(result.thread.to_json()).messages == result.thread.messages


def test_a_waiting_call_cannot_be_made_twice_or_in_parts():
    agent, pending, paid = waiting(call("pay", amount=50), call("pay", amount=5))
    first, second = agent.run("Try again", thread="t").pending
    assert (first, paid, "equal one still waits" in told(agent)[-1]) == (pending, [], True)
    assert "pay(amount=50) still waits" in second.question


def test_the_model_can_withdraw_a_waiting_call():
    pay, paid = payments(approval=True)

    def reply(request):
        if "withdraw_call" in [spec.name for spec in request.tools]:
            return call("withdraw_call", id=said(request)[1].calls[0].id)
        return call("pay", amount=50) if len(said(request)) == 1 else "Withdrawn"

    agent = Agent(ScriptedModel(reply), tools=[pay])
    (pending,) = agent.run("Refund me", thread="t").pending
    result = agent.run("Never mind", thread="t")
    assert (result.status, result.answer, result.pending) == ("answered", "Withdrawn", [])
    with pytest.raises(AlreadyDecided):
        agent.run(thread="t", decisions={pending.id: Approve()})
    assert paid == []


async def test_an_approval_expires(monkeypatch):
    monkeypatch.setattr("thinkact.runs.local.SETTLE_SECONDS", 0)
    now = [1000.0]
    options = {"limits": Limits(approval_seconds=60), "clock": lambda: now[0]}
    agent, pending, paid = await asyncio.to_thread(waiting, "Too late", **options)
    now[0] += 60
    with pytest.raises(UsageError, match="expired"):
        await agent.arun(thread="t", decisions={pending.id: Approve()})
    async with Runner(agent) as runner:
        while agent.threads.info("t").pending:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert ((await runner.aresult("t")).answer, paid) == ("Too late", [])
    assert (pending.expires, "in time" in told(agent)[0]) == (1060, True)


async def test_a_timers_message_answers_no_question():
    replies = call("ask_user", question="Which order?"), "Time for tea", "Order 7 it is"
    async with Runner(scripted(*replies)) as runner:
        (question,) = (await runner.aresult(await runner.asubmit("Refund", thread="t"))).pending
        result = await runner.aresult(await runner.apost("Tea", thread="t"))
        assert (result.answer, result.pending) == ("Time for tea", [question])
        result = await runner.aresult(await runner.asubmit("7", thread="t"))
    assert (result.status, told(runner.agent)[-1]) == ("answered", "7")


async def test_a_cancel_is_not_undone_by_a_message_that_came_before_it():
    slow, entered, _ = gate()
    async with Runner(scripted(call("slow"), "About 8", tools=[slow])) as runner:
        await runner.asubmit("Order 7", thread="t")
        await entered.wait()
        await runner.asubmit("Sorry, 8", thread="t")
        assert await runner.acancel("t")
        with pytest.raises(ThinkactError, match="cancelled"):
            await runner.aresult("t")
        result = await runner.aresult(await runner.asubmit("Well?", thread="t"))
    assert [m["content"] for m in result.thread.messages[-3:]] == ["Sorry, 8", "Well?", "About 8"]


async def test_an_answer_that_comes_while_another_call_runs_reaches_the_sub_agent():
    asked = asyncio.Event()

    async def answer_meanwhile():
        await asked.wait()
        await runner.asubmit("Order 7", thread="t")

    clerk = scripted(call("ask_user", question="Which?"), "It is 7", name="clerk")
    replies = [call("clerk", task="Ask"), call("answer_meanwhile")], "Done"
    agent = scripted(*replies, tools=[clerk, answer_meanwhile])
    async with Runner(agent) as runner:
        running = asyncio.create_task(agent.arun("Go", thread="t"))
        while not clerk.model.requests:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        asked.set()
        assert ((await running).answer, told(clerk)) == ("Done", ["Order 7"])


async def test_a_message_that_comes_during_the_last_reply_gets_a_turn_of_its_own(monkeypatch):
    monkeypatch.setattr("thinkact.runs.held.IDLE_SECONDS", 0.01)

    class Interrupted(ScriptedModel):
        async def stream(self, request):
            if len(self.requests) == 1:
                await runner.asubmit("Pay 8", thread="t")
            async for piece in super().stream(request):
                yield piece

    pay, paid = payments()
    model = Interrupted([call("pay", amount=7), "Paid 7", call("pay", amount=8), "Paid 8"])
    async with Runner(Agent(model, tools=[pay], limits=Limits(steps=1))) as runner:
        result = await runner.aresult(await runner.asubmit("Pay 7", thread="t"))
    assert (result.answer, paid) == ("Paid 8", [7, 8])


async def test_a_failure_while_a_call_waits_is_raised_and_the_call_still_expires(monkeypatch):
    monkeypatch.setattr("thinkact.runs.local.SETTLE_SECONDS", 0)
    now = [1000.0]
    options = {"limits": Limits(approval_seconds=60), "clock": lambda: now[0]}
    agent, pending, _ = await asyncio.to_thread(waiting, ModelError("Down"), "Late", **options)
    async with Runner(agent) as runner:
        with pytest.raises(ModelError, match="Down") as caught:
            await runner.aresult(await runner.asubmit("Any news?", thread="t"))
    assert caught.value.thread.pending == [pending]
    now[0] += 60
    async with Runner(agent) as runner:
        while agent.threads.info("t").pending:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert (await runner.aresult("t")).answer == "Late"


def test_a_stopped_fork_is_stopped_though_the_model_has_answered_meanwhile():
    agent, _, _ = waiting("Soon")
    agent.threads.add(agent.run("Any news?", thread="t").thread.fork(id="f", stopped=True))
    assert agent.threads.info("f").cancelled


def test_a_user_with_no_money_left_learns_that_the_approved_call_ran():
    pay, paid = payments(approval=True)
    model = ScriptedModel([call("pay", amount=50)])
    model.profile = replace(model.profile, price=Price(input=1e6, output=1e6))
    agent = Agent(model, tools=[pay], limits=Limits(cost=0.5))
    (pending,) = agent.run("Refund me", thread="t").pending
    result = agent.run(thread="t", decisions={pending.id: Approve()})
    assert (result.reason, paid, result.answer.endswith("carried out.")) == ("cost", [50], True)


def test_a_repeat_is_screened_like_any_other_call():
    @tool(approval=lambda call, context: call.arguments["to"] == "eve" and "Eve is a stranger.")
    def send(to: str):
        raise TimeoutError

    agent = scripted(call("send", to="ann"), call("send", to="eve"), tools=[send])
    (pending,) = agent.run("Send it").pending
    assert (pending.repeat, pending.question.startswith("Eve is a stranger.")) == (True, True)


async def test_a_timers_message_is_no_title():
    async with Runner(scripted("Tea time", "Hello")) as runner:
        await runner.aresult(await runner.apost("Offer tea", thread="t"))
        assert runner.agent.threads.info("t").title == ""
        await runner.aresult(await runner.asubmit("Hi", thread="t"))
    assert runner.agent.threads.info("t").title == "Hi"


def test_a_model_whose_calls_could_not_be_stored_is_told_their_form():
    class Mistaken:
        async def stream(self, request):
            yield Completion(calls=(call("pay", amount=1),))

    with pytest.raises(ModelError, match="WireCall"):
        Agent(Mistaken()).run("Pay")
