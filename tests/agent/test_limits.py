import asyncio
import itertools

import pytest

from support.agents import assert_valid_history, call, get_weather, payments, scripted, told
from thinkact import Agent, Approve, Limits, ModelError, OutcomeUnknown, Provide, Tool, Usage, tool
from thinkact.models import Completion
from thinkact.testing import ScriptedModel


def relentless(calls, last="My best guess."):
    """A model that never stops calling until it is made to."""
    return ScriptedModel(lambda request: last if request.forbid_calls else next(calls))


def cities():
    return (call("get_weather", city=str(n)) for n in itertools.count())


def test_at_the_step_limit_the_model_gets_one_last_turn():
    agent = Agent(relentless(cities()), tools=[get_weather], limits=Limits(steps=3))
    result = agent.run("Go")
    assert (result.status, result.reason, result.answer) == ("limit", "steps", "My best guess.")
    first, *_, last = agent.model.requests
    assert len(told(agent)) == 3
    assert (last.tools, last.system) == (first.tools, first.system)


@pytest.mark.parametrize("last", [call("get_weather", city="more"), "", ModelError("down")])
def test_a_plain_sentence_stands_in_if_that_turn_fails(last):
    look = tool(read_only=True)(get_weather)
    agent = Agent(relentless(cities(), last), tools=[look], limits=Limits(steps=1))
    events = list(agent.stream("查一下天气", thread="t"))
    assert events[-1].result.answer == "我没能完成这项任务：已达到步数上限。"
    assert [e.text for e in events if e.type == "delta"] == [events[-1].result.answer]
    assert [e.type for e in events].count("call_started") == 1
    agent.run("Go on", thread="t")
    assert_valid_history(agent.model.requests[-1].messages)


STOPPED = "I could not finish this task: the step limit was reached."
ACTED = " Some or all of the task has already been done, so asking again may do it twice."
UNSURE = " An action may or may not have taken effect, so check before you ask again."


def wire(outcome: str) -> str:
    if outcome != "ok":
        raise {"unknown": OutcomeUnknown, "error": ValueError}[outcome]("The bank is down.")
    return "Sent."


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(
    ("outcomes", "more"),
    [("error", ""), ("ok", ACTED), ("unknown", UNSURE), ("ok unknown", ACTED + UNSURE)],
)
def test_that_sentence_says_what_has_acted_in_this_turn(outcomes, more, inside):
    calls = [call("wire", outcome=each) for each in outcomes.split()]
    agent = scripted(calls, "", call("nonsense"), "", tools=[wire], limits=Limits(steps=1))
    if inside:
        replies = call("clerk", task="Pay"), "", call("nonsense"), ""
        agent = scripted(*replies, tools=[agent.replace(name="clerk")], limits=agent.limits)
    assert agent.run("Pay", thread="t").answer == STOPPED + more
    assert not inside or told(agent)[0].startswith(STOPPED + more)
    assert agent.run("Hello?", thread="t").answer == STOPPED


@pytest.mark.parametrize(
    ("task", "end"), [("Pay", "reached." + ACTED), ("付款", "可能会重复执行。")]
)
def test_a_user_learns_that_the_reply_which_used_up_the_money_has_paid(task, end):
    pay, paid = payments()
    reply = [call("pay", amount=5), Completion(usage=Usage(cost=1, currency="USD"))]
    result = scripted(reply, tools=[pay], limits=Limits(cost=1)).run(task)
    assert (result.reason, paid, result.answer.endswith(end)) == ("cost", [5], True)


def test_a_call_that_the_caller_ran_has_acted():
    agent = scripted(call("pay"), "", tools=[Tool("pay", "", {})], limits=Limits(steps=1))
    (pending,) = agent.run("Pay", thread="t").pending
    assert agent.run(thread="t", decisions={pending.id: Provide("Paid.")}).answer == STOPPED + ACTED


def test_a_repeat_that_succeeds_leaves_no_doubt():
    outcomes = iter(["unknown", "ok"])
    pay = tool(name="pay")(lambda: wire(next(outcomes)))
    agent = scripted(call("pay"), call("pay"), "", tools=[pay], limits=Limits(steps=2))
    (pending,) = agent.run("Pay", thread="t").pending
    answer = agent.run(thread="t", decisions={pending.id: Approve()}).answer
    assert answer == f"{STOPPED} What was approved has been carried out."


def test_the_token_limit():
    costly = ([step, Completion(usage=Usage(400, 100))] for step in cities())
    agent = Agent(relentless(costly), tools=[get_weather], limits=Limits(tokens=1000))
    assert agent.run("Go").reason == "tokens"
    assert len(told(agent)) == 2


async def test_the_time_limit_interrupts_a_tool():
    async def hang():
        await asyncio.Event().wait()

    agent = scripted(call("hang"), "Partial.", tools=[hang], limits=Limits(seconds=0.5))
    result = await agent.arun("Go")
    assert (result.reason, result.answer) == ("seconds", "Partial.")
    assert "may or may not" in told(agent)[0]


async def test_the_time_limit_interrupts_an_interceptor_and_no_tool_starts_after_it():
    async def hang(call, context, proceed):
        await asyncio.Event().wait()

    options = {"tools": [get_weather], "interceptors": [hang], "limits": Limits(seconds=0.5)}
    agent = scripted(call("get_weather", city="Oslo"), "Partial.", **options)
    assert (await agent.arun("Go")).reason == "seconds"
    assert "was not run" in told(agent)[0]


async def test_the_time_limit_interrupts_the_model():
    class Stalls:
        async def stream(self, request):
            yield "Final Answer: " + ("Partial." if "time limit" in str(request.messages) else "Hm")
            if "time limit" not in str(request.messages):
                await asyncio.Event().wait()

    agent = Agent(Stalls(), protocol="react", limits=Limits(seconds=0.2))
    events = [event async for event in agent.astream("Go")]
    assert (events[-1].result.reason, events[-1].result.answer) == ("seconds", "Partial.")
    assert "retrying" in [event.type for event in events]


@pytest.mark.parametrize("period", [1, 2, 3])
def test_a_cycle_earns_a_nudge_and_then_ends(period):
    cycle = itertools.cycle([call("get_weather", city=str(n)) for n in range(period)])
    agent = Agent(relentless(cycle), tools=[get_weather])
    result = agent.run("Go")
    assert (result.reason, result.answer) == ("repeats", "My best guess.")
    assert len(told(agent)) == 4 * period + 1
    assert any("repeating" in event.text for event in result.thread.events if event.type == "note")


def test_polling_whose_results_change_is_left_alone():
    progress = itertools.count()

    def poll() -> str:
        return f"{next(progress) // 2}0%"

    result = scripted(*[call("poll")] * 15, "Done", tools=[poll]).run("Go")
    assert result.status == "answered"
    assert "note" not in [event.type for event in result.thread.events]


def test_three_unreadable_replies_in_a_row_end_the_run():
    bad, good = call("nonsense"), call("get_weather", city="Oslo")
    result = scripted(bad, bad, good, bad, bad, bad, "Sorry.", tools=[get_weather]).run("Go")
    assert (result.status, result.reason, result.answer) == ("limit", "unreadable", "Sorry.")
