import asyncio

import pytest

from support.agents import call, get_weather, payments, scripted, told
from thinkact import Agent, Approve, Context, Limits, ModelError, Thread, Usage, UsageError
from thinkact.models import Completion
from thinkact.testing import ScriptedModel


def test_a_sub_agent_has_its_own_thread_and_shows_in_the_stream():
    cost, contexts, heard = Completion(usage=Usage(10, 1)), [], []

    def look(context: Context) -> str:
        contexts.append(context)
        return "sunny"

    child = scripted(
        "Action: look",
        ["Final Answer: ", "It is sunny.", cost],
        tools=[look],
        name="forecaster",
        protocol="react",
        instructions="Knows the weather.\nBe brief.",
        listeners=[heard.append],
    )
    parent = scripted(call("forecaster", task="Oslo?"), ["Sunny.", cost], tools=[child])
    events = list(parent.stream("Weather?", thread="t", user="ann", deps="db"))
    inner = [event for event in events if event.thread_id != "t"]
    assert inner == heard
    assert {event.thread_id for event in inner} == {contexts[0].thread_id}
    assert (contexts[0].user, contexts[0].deps) == ("ann", "db")
    assert [e.text for e in events if e.type == "delta" and e.channel == "answer"] == ["Sunny."]
    assert told(parent) == ["It is sunny."]
    assert parent.model.requests[0].tools[0].description == "Knows the weather."
    assert [m.content.partition("]\n\n")[2] for m in child.model.requests[0].messages] == ["Oslo?"]
    replies = [event.usage for event in events if event.type == "reply"]
    assert events[-1].result.usage == sum(replies, Usage())


def test_its_usage_counts_against_the_parents_limit():
    def spend(request):
        if request.forbid_calls:
            return "Partial."
        step = call("get_weather", city=str(len(request.messages)))
        return [step, Completion(usage=Usage(5000, 0))]

    child = Agent(ScriptedModel(spend), tools=[get_weather], name="child")
    parent = scripted(call("child", task="Go"), "Ok.", tools=[child], limits=Limits(tokens=9000))
    assert parent.run("Go").reason == "tokens"
    assert len(child.model.requests) == 3
    assert "Stopped early" in told(parent)[0]


def test_questions_and_approvals_surface_from_any_depth_and_survive_saving():
    pay, paid = payments(approval=True)
    clerk = scripted(
        call("ask_user", question="How much?"),
        call("pay", amount=5),
        "Paid.",
        tools=[pay],
        name="clerk",
    )
    manager = scripted(call("clerk", task="Pay"), "Done.", tools=[clerk], name="manager")
    top = scripted(call("manager", task="Pay"), "All done.", tools=[manager])

    result = top.run("Pay the bill")
    assert [p.question for p in result.pending] == ["How much?"]
    result = top.run("Five", thread=Thread.from_json(result.thread.to_json()))
    (pending,) = result.pending
    thread = Thread.from_json(result.thread.to_json())
    with pytest.raises(UsageError, match="amount"):
        top.run(thread=thread, decisions={pending.id: Approve({"amount": "lots"})})
    assert top.run(thread=thread, decisions={pending.id: Approve({"amount": 4})}).answer == (
        "All done."
    )
    assert (paid, told(clerk)[0]) == ([4], "Five")


def test_a_failure_inside_is_carried_on_inside():
    pay, paid = payments()
    child = scripted(call("pay", amount=5), ModelError("down"), "Paid.", tools=[pay], name="child")
    parent = scripted(call("child", task="Pay"), "Done.", tools=[child])
    with pytest.raises(ModelError) as caught:
        parent.run("Go")
    assert parent.run(thread=caught.value.thread).answer == "Done."
    assert (paid, told(parent)) == ([5], ["Paid."])


def test_it_may_not_ask_if_its_parent_may_not():
    child = scripted("Done.", tools=[get_weather], name="child")
    scripted(call("child", task="Go"), "Ok.", tools=[child], ask_user=False).run("Go")
    assert "ask_user" not in [spec.name for spec in child.model.requests[0].tools]


def delegate(request):
    last = request.messages[-1]
    return last.content if last.role == "tool" else call("deeper", task="Go")


def test_depth_is_bounded():
    agent = scripted("The bottom.", name="deeper")
    for _ in range(12):
        agent = Agent(ScriptedModel(delegate), tools=[agent], name="deeper")
    assert "nested 8 deep at most" in agent.run("Go").answer


def test_so_is_an_agent_that_runs_itself():
    async def deeper(task: str) -> str:
        return (await agent.arun(task)).answer

    agent = Agent(ScriptedModel(delegate), tools=[deeper])
    assert "nested 8 deep at most" in agent.run("Go").answer


def payers(*tools, again=False):
    """Two sub-agents that each pay 5, in different words, and a parent that calls both at once."""
    first = scripted(call("pay", amount=5), "Done.", tools=tools, name="first")
    calls = [call("pay", amount=5, currency="USD")] * (1 + again)
    second = scripted(*calls, "Done.", tools=tools, name="second")
    both = [call("first", task="Pay"), call("second", task="Pay")]
    return scripted(both, "Done.", tools=[first, second]), second


@pytest.mark.parametrize(
    ("options", "again", "times"), [({}, False, 1), ({}, True, 2), ({"read_only": True}, False, 2)]
)
def test_agents_side_by_side_repeat_a_call_only_once_told(options, again, times):
    pay, paid = payments(**options)
    parent, second = payers(pay, again=again)
    assert parent.run("Go").status == "answered"
    assert len(paid) == times
    assert ("another agent" in told(second)[0]) == (not options)


@pytest.mark.parametrize(
    ("error", "tries", "status"), [(ValueError, 2, "answered"), (TimeoutError, 1, "waiting")]
)
async def test_an_equal_call_waits_to_see_how_the_one_beside_it_ends(error, tries, status):
    entered = []

    async def pay(amount: int, currency: str = "USD") -> None:
        entered.append(amount)
        if len(entered) == 1:
            await asyncio.sleep(0.01)
            raise error

    result = await payers(pay)[0].arun("Go")
    assert (len(entered), result.status) == (tries, status)


def test_a_call_beside_a_sub_agent_counts_and_one_before_it_does_not():
    for together, times in ((True, 1), (False, 2)):
        pay, paid = payments()
        child = scripted(call("pay", amount=5), "Done.", tools=[pay], name="child")
        calls = [call("pay", amount=5), call("child", task="Pay")]
        scripted(*([calls] if together else calls), "Done.", tools=[pay, child]).run("Go")
        assert len(paid) == times
