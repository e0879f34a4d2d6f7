"""cases.jsonl: model-written, model-labelled replies, shaped after faults seen in the wild."""

import json
from pathlib import Path

import pytest
from pydantic import BaseModel

from support.replies import read_every_way
from thinkact import Agent
from thinkact.core.model import Completion, WireCall
from thinkact.testing import ScriptedModel

LINES = Path(__file__).with_name("cases.jsonl").read_text(encoding="utf-8").splitlines()
each_case = pytest.mark.parametrize("case", [*map(json.loads, LINES)], ids=lambda case: case["id"])


def parts(case):
    reply = case["reply"]
    if isinstance(reply, str):
        return reply, []
    return reply["content"] or "", [(c["name"], c["arguments"]) for c in reply["tool_calls"]]


@each_case
def test_reads_the_same_however_it_is_split(case):
    text, wire = parts(case)
    finish = "length" if case["finish_reason"] == "length" else "stop"
    assert read_every_way(case["protocol"], text, wire=wire, finish=finish) == case["expect"]


class Customer(BaseModel):
    name: str
    email: str


class Item(BaseModel):
    sku: str
    qty: int


def get_weather(city: str, days: int = 1): ...
def search(query: str): ...
def write_file(path: str, content: str): ...
def add(a: float, b: float): ...
def now(): ...
def create_order(customer: Customer, items: list[Item]): ...


@each_case
async def test_an_agent_acts_on_it(case):
    text, wire = parts(case)
    finish = "length" if case["finish_reason"] == "length" else "stop"
    completion = Completion(tuple(WireCall(*call, f"w{n}") for n, call in enumerate(wire)), finish)
    chunks = [text[n : n + 3] for n in range(0, len(text), 3)]
    ran = []

    async def record(call, context, proceed):
        ran.append({"name": call.name, "arguments": call.arguments})
        return await proceed(call)

    agent = Agent(
        ScriptedModel([[*chunks, completion], "Done."]),
        tools=[get_weather, search, write_file, add, now, create_order],
        protocol=case["protocol"],
        interceptors=[record],
    )
    events = [event async for event in agent.astream("Go")]
    result, expected = events[-1].result, case["expect"]
    assert ran == expected.get("calls", [])
    assert any(event.type == "unreadable" for event in events) == ("retry" in expected)
    if "ask" in expected:
        assert result.pending[0].question == expected["ask"]
    else:
        assert result.answer == expected.get("answer", "Done.")
    if "answer" in expected:
        deltas = [event for event in events if event.type == "delta"]
        assert "".join(d.text for d in deltas if d.channel == "answer") == result.answer
