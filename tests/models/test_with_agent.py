"""The HTTP models under a real agent."""

import json

import pytest

from support.provider import Reply, error
from thinkact import Agent, QuotaExceeded, Retrying, Thread, tool


@tool(name="查天气")
def weather(city: str) -> str:
    """Today's weather."""
    return f"{city} 晴"


def call_first_tool(request):
    sent = request.body["tools"][0]
    return Reply("Looking.", [(sent.get("function", sent)["name"], {"city": "北京"})], "hm")


def answer_of(events):
    """As a reader is meant to assemble it."""
    text = ""
    for event in events:
        if isinstance(event, Retrying):
            text = ""
        elif event.type == "delta" and event.channel == "answer":
            text += event.text
    return text


def test_a_tool_run_whose_reasoning_survives_saving(provider, api):
    provider.add(call_first_tool, "晴。", "不客气。")
    with Agent(provider.connect(api), tools=[weather], ask_user=False) as agent:
        result = agent.run("北京天气？")
        assert (result.answer, result.usage.input_tokens) == ("晴。", 20)
        agent.run("谢谢", thread=Thread.from_json(result.thread.to_json()))
    second, third = (r.body.get("messages") or r.body["input"] for r in provider.requests[1:])
    assert "北京 晴" in json.dumps(second[-1], ensure_ascii=False)
    assert '"hm"' in json.dumps(second)
    assert third[: len(second)] == second


@pytest.mark.parametrize("protocol", ["native", "react"])
def test_each_message_is_encoded_once(provider, monkeypatch, protocol):
    from thinkact.models.formats.chat import Chat

    encoded, encode = [], Chat._assistant
    monkeypatch.setattr(Chat, "_assistant", lambda *args: encoded.append(1) or encode(*args))
    action = 'Action: 查天气\nAction Input: {"city": "%d"}'
    for step in range(5):
        native = Reply(calls=[("查天气", {"city": str(step)})])
        provider.add(native if protocol == "native" else action % step)
    provider.add("晴。")
    assert Agent(provider.connect(), tools=[weather], protocol=protocol).run("?").answer == "晴。"
    assert len(encoded) == 5


def test_a_cut_stream_runs_nothing_and_is_taken_back(provider, api, no_backoff):
    ran = []

    def pay() -> None:
        """Pay."""
        ran.append(1)

    provider.add(Reply("Paying.", [("pay", {})], drop_last=3 if api == "chat" else 1), "Whole.")
    events = list(Agent(provider.connect(api), tools=[pay]).stream("Pay"))
    assert [event.type for event in events].count("retrying") == 1
    assert (answer_of(events), events[-1].result.answer, ran) == ("Whole.", "Whole.", [])


def test_a_thread_falls_back_to_another_format(provider):
    provider.add(call_first_tool, Reply("Half an ans", drop_last=3), "晴。")
    models = [provider.connect("responses", retries=0), provider.connect("anthropic")]
    events = list(Agent(models, tools=[weather], ask_user=False).stream("北京天气？"))
    assert answer_of(events) == "晴。"
    last = provider.requests[-1]
    assert last.path == "/v1/messages"
    assert "sealed" not in json.dumps(last.body)
    assert last.body["messages"][-1]["content"][0]["tool_use_id"] == "call_1"


def test_a_server_without_tools_moves_the_agent_to_react(provider):
    provider.add(error(400, "m does not support tools"), "Final Answer: 晴。")
    assert Agent(provider.connect("ollama:m"), tools=[weather]).run("天气？").answer == "晴。"
    assert ["tools" in request.body for request in provider.requests] == [True, False]


def test_a_failure_leaves_the_thread_ready_to_carry_on(provider):
    provider.add(error(402), "Hello.")
    agent = Agent(provider.connect())
    with pytest.raises(QuotaExceeded) as caught:
        agent.run("Hi")
    assert agent.run(thread=caught.value.thread).answer == "Hello."
