import pytest

from support.agents import call, get_weather, scripted, told
from thinkact import Approve, Tool, Toolset

THINGS = ["invoice", "ticket", "user", "order", "report", "device", "coupon", "branch"]
VERBS = ["create", "delete", "list", "archive", "export"]
NUMBER = {"properties": {"number": {"type": "integer"}}, "required": ["number"]}


def many_tools():
    tools = [
        Tool(f"{verb}_{thing}_{n}", f"{verb.title()} a {thing}.", NUMBER, lambda number: "other")
        for verb in VERBS
        for thing in THINGS
        for n in range(5)
    ]
    refund = Tool(
        "pay-back", "Refunds a payment. 给订单退款。", NUMBER, lambda number: number, approval=True
    )
    return [*tools, refund]


@pytest.mark.parametrize("query", ["refunding an order", "退款", "pay-back"])
@pytest.mark.parametrize(
    "use", [call("call_tool", name="pay-back", arguments={"number": 7}), call("pay-back", number=7)]
)
def test_the_model_searches_and_the_prefix_stays_fixed(query, use):
    agent = scripted(call("find_tools", query=query), use, "Done", tools=many_tools())
    (pending,) = agent.run("Refund order 7", thread="t").pending
    assert pending.call.name == "pay-back"
    agent.run(thread="t", decisions={pending.id: Approve()})
    assert told(agent)[0].splitlines()[1].startswith("- pay-back(number: int)")
    assert told(agent)[1] == "7"
    first, *_, last = agent.model.requests
    assert (first.system, first.tools) == (last.system, last.tools)
    assert len(first.tools) == 4


def test_in_a_text_protocol_a_found_tool_is_called_by_its_name():
    replies = [
        "Action: find_tools\nAction Input: export coupons",
        "Action: export_coupon_0\nAction Input: 7",
    ]
    agent = scripted(*replies, "Done", tools=many_tools(), protocol="react")
    agent.run("Go")
    last = agent.model.requests[-1]
    assert "coupon" not in last.system
    assert last.messages[2].content.count("- export_coupon_") == 5
    assert last.messages[-1].content == "Observation: other"


def test_misses_are_explained():
    replies = [call("find_tools", query="zebra"), call("call_tool", name="zebra", arguments={})]
    agent = scripted(*replies, "Sorry", tools=many_tools())
    agent.run("Go")
    assert "invoice" in told(agent)[0]
    assert "no tool named 'zebra'" in told(agent)[1]


def test_tools_given_by_hand_stay_listed_beside_many_discovered_ones():
    class Server(Toolset):
        found = many_tools()

        async def discover(self):
            return self.found

    agent = scripted("Hi", tools=[get_weather, Server()])
    agent.run("Hi")
    assert [spec.name for spec in agent.model.requests[0].tools[:2]] == [
        "get_weather",
        "find_tools",
    ]
