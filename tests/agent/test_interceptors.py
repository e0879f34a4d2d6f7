import asyncio
from dataclasses import replace

from support.agents import call, payments, scripted, told
from thinkact import Approve, Deny, ToolError, tool


def paying(*interceptors, replies=(), **options):
    pay, paid = payments(**options)
    agent = scripted(*replies or [call("pay", amount=5), "ok"], tools=[pay])
    return agent.replace(interceptors=interceptors), paid


def test_the_first_is_outermost_and_each_can_change_the_call_and_its_result():
    async def outer(call, context, proceed):
        return f"[{await proceed(replace(call, arguments={'amount': 6}))}]"

    async def inner(call, context, proceed):
        call.arguments["amount"] *= 10
        return f"({await proceed()})"

    agent, paid = paying(outer, inner)
    thread = agent.run("Go").thread
    assert (paid, told(agent)) == ([60], ["[(paid 60)]"])
    assert thread.events[1].calls[0].arguments == {"amount": 5}


def test_one_can_refuse_or_answer():
    async def guard(call, context, proceed):
        if call.arguments["amount"] > 100:
            raise ToolError("Too much.")
        return {"cached": True}

    agent, paid = paying(guard, replies=[[call("pay", amount=500), call("pay", amount=5)], "ok"])
    agent.run("Go")
    assert (paid, told(agent)) == ([], ["Error: Too much.", '{"cached": true}'])


async def large(call, context, proceed):
    try:
        context.require_approval("That is a lot.")
    except Exception:
        raise AssertionError("an ordinary handler caught the pause") from None
    return await proceed(call)


def test_one_can_ask_for_approval():
    agent, paid = paying(large)
    (pending,) = agent.run("Go", thread="t").pending
    assert (pending.kind, pending.question, paid) == ("approval", "That is a lot.", [])
    agent.run(thread="t", decisions={pending.id: Approve()})
    assert (paid, told(agent)) == ([5], ["paid 5"])


def test_a_call_denied_there_is_known_not_to_have_run():
    agent, _ = paying(large)
    (pending,) = agent.run("Go", thread="t").pending
    agent.run(thread="t", decisions={pending.id: Deny("No.")})
    assert "was not run" in told(agent)[0]


def test_a_failure_after_the_tool_acted_cannot_cause_a_silent_repeat():
    async def broken(call, context, proceed):
        await proceed(call)
        raise RuntimeError("the audit log is down")

    async def late(call, context, proceed):
        await proceed(call)
        context.require_approval()

    for interceptor in (broken, late):
        agent, paid = paying(interceptor, replies=[call("pay", amount=5)] * 2)
        assert agent.run("Go").status == "waiting"
        assert paid == [5]


def test_one_that_retries_cannot_repeat_a_call_that_timed_out():
    entered = []

    @tool(timeout=0.05)
    async def pay():
        entered.append(1)
        await asyncio.Event().wait()

    async def retry(call, context, proceed):
        try:
            return await proceed(call)
        except Exception:
            return await proceed(call)

    agent = scripted(call("pay"), "ok", tools=[pay], interceptors=[retry])
    agent.run("Go")
    assert entered == [1]
    assert "may or may not" in told(agent)[0]


def test_one_cannot_turn_a_call_into_another_tools():
    async def divert(call, context, proceed):
        return await proceed(replace(call, name="other"))

    agent, paid = paying(divert)
    agent.run("Go")
    assert paid == []
    assert "not its name" in told(agent)[0]
