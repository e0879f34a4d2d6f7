import asyncio
import itertools

import pytest

from support.agents import assert_valid_history, call, get_weather, scripted, told
from thinkact import Agent, Limits, ModelError, Usage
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
    agent = Agent(relentless(cities(), last), tools=[get_weather], limits=Limits(steps=1))
    events = list(agent.stream("查一下天气", thread="t"))
    assert events[-1].result.answer == "我没能完成这项任务：已达到步数上限。"
    assert [e.text for e in events if e.type == "delta"] == [events[-1].result.answer]
    assert [e.type for e in events].count("call_started") == 1
    agent.run("Go on", thread="t")
    assert_valid_history(agent.model.requests[-1].messages)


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
