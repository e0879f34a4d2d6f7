import asyncio
import json
import os
import re
import subprocess
import sys
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator

from support.agents import call, get_weather, payments, scripted
from thinkact import Approve, Deny, Image, Provide, Thread, Tool, UsageError, tool
from thinkact.engine import code_block


def block(*lines):
    return "\n".join(["I will run this.", "```python", *lines, "```"])


def coding(*replies, **options):
    return scripted(*replies, "Done", protocol="code", **options)


def seen(agent):
    return agent.model.requests[-1].messages[-1].content


def test_tools_are_functions_whose_values_keep_their_types():
    tools = [
        tool(name="get-order")(lambda number: {"items": [{"价": 5}, {"价": number}]}),
        tool(name="open")(lambda: "42"),
        tool(name="nothing")(lambda: None),
    ]
    code = block(
        "fetch = get_order",
        "print(sum(item['价'] for item in fetch(7)['items']))",
        "[open_tool(), nothing()]",
    )
    agent = coding(code, tools=tools)
    events = list(agent.stream("Go"))
    assert seen(agent) == 'Observation: 12\n["42", null]'
    assert "get_order(number" in agent.model.requests[0].system
    assert "fetch" not in "".join(event.text for event in events if event.type == "delta")


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("```py\nprint(1)\n```\nObservation: 2\nIt is 2.", "Observation: 1"),
        ("Run: ```Python\r\n  x = 1\r\n  print(x)```", "Observation: 1"),
        ("```python\nx = 1\n```\nThen:\n```python\nprint(x + 1)\n```", "Observation: 2"),
        ("````python\nprint(len('''\n```\n'''))\n````", "Observation: 5"),
        ("<think>\n```python\nprint(0)\n```\n</think>\n" + block("print(1)"), "Observation: 1"),
        ("```python\nprint(1)", "closing ``` is missing"),
        (block("print(1)") + "\nFinal Answer: 1", "before seeing its result"),
        ("Write it as:\n```text\nprint(1)\n```", None),
        ("Use ```python fences, or `print(1)`.", None),
    ],
)
def test_how_a_reply_is_read(reply, expected, size):
    agent = coding([reply[at : at + size] for at in range(0, len(reply), size)])
    answer = agent.run("Go").answer
    assert answer == reply if expected is None else expected in seen(agent)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("open(SECRET).read()", "PermissionError"),
        ("import os; os.environ", "not supported"),
        ("import subprocess", "ModuleNotFoundError"),
        ("earlier_variable", "starts afresh"),
        ("def broken(:", "SyntaxError"),
        ("get_weather()", "city: Field required"),
        ("get_weather('a', 'b')", "too many values"),
        ("while True: pass", "time limit"),
        ("x = 'a' * 10**9", "MemoryError"),
    ],
)
def test_a_block_cannot_reach_the_host_and_its_mistakes_are_observations(
    line, words, tmp_path, monkeypatch
):
    monkeypatch.setitem(code_block.LIMITS, "max_feed_duration_secs", 1)
    (tmp_path / "secret").write_text("hidden")
    agent = coding(
        block(line.replace("SECRET", repr(str(tmp_path / "secret")))), tools=[get_weather]
    )
    assert agent.run("Go").answer == "Done"
    assert words in seen(agent)


def test_each_call_passes_through_the_interceptors_and_a_failure_lists_those_made():
    names = []

    async def log(call, context, proceed):
        names.append(call.name)
        return await proceed(call)

    pay, paid = payments()
    agent = coding(block("print('hi')", "pay(1); pay(2)", "1 / 0"), tools=[pay], interceptors=[log])
    agent.run("Go")
    assert (names, paid) == (["pay", "pay"], [1, 2])
    assert all(words in seen(agent) for words in ("ZeroDivision", "pay(amount=2) -> paid 2", "hi"))


def test_a_block_waits_for_decisions_and_answers_and_goes_on_from_there():
    pay, paid = payments(approval=True)
    code = block(
        "import random",
        "n = random.randint(1, 10**9)",
        "print('start')",
        "pay(n)",
        "try: pay(2)",
        "except PermissionError: print('denied')",
        "print(n, ask_user('Name?'), locate() + 1)",
    )
    agent = coding(code, tools=[pay, Tool("locate", "", {})])
    result = agent.run("Go")
    for decision in (Approve(), Deny("No"), Provide("Li"), Provide(41)):
        thread = Thread.from_json(result.thread.to_json())
        assert agent.run(thread=thread).pending == result.pending
        result = agent.run(thread=thread, decisions={result.pending[0].id: decision})
    assert len(paid) == 1
    assert seen(agent) == f"Observation: start\ndenied\n{paid[0]} Li 42"


def test_pictures_and_the_count_of_calls_outlast_a_pause(monkeypatch):
    monkeypatch.setattr(code_block, "MAX_CALLS", 3)
    picture = Image.from_bytes(b"dot", "image/png")
    pay, paid = payments(approval=lambda call, _: call.arguments["amount"] == 1)
    blocks = block("draw(); pay(1)"), block("for n in range(9): pay(n)")
    agent = coding(*blocks, tools=[pay, tool(name="draw")(lambda: picture)])
    result = agent.run("Go")
    while result.pending:
        result = agent.run(thread=result.thread, decisions={result.pending[0].id: Approve()})
    assert agent.model.requests[1].messages[-1].images == (picture,)
    assert paid == [1, 0, 1, 2]
    assert "may make 3 calls" in seen(agent)


def test_a_validator_that_breaks_does_not_hide_the_calls_made():
    def ship(to: Annotated[str, AfterValidator(lambda name: {}[name])]): ...

    agent = coding(block("pay(1); ship('Mars')"), tools=[payments()[0], ship])
    agent.run("Go")
    assert "pay(amount=1) -> paid 1" in seen(agent)


def test_two_tools_cannot_share_a_name_in_code():
    tools = [tool(name=name)(lambda: 1) for name in ("get-sum", "get_sum")]
    with pytest.raises(UsageError, match="both be get_sum"):
        coding(tools=tools).run("Go")


def test_it_goes_on_in_another_process(tmp_path):
    pay, _ = payments(approval=True)
    coding(block("x = 6", "print(pay(5), x * 7)"), tools=[pay], journal=tmp_path / "j.db").run(
        "Go", thread="t"
    )
    script = """
from support.agents import payments
from thinkact import Agent, Approve
from thinkact.testing import ScriptedModel
model = ScriptedModel(lambda request: request.messages[-1].content)
agent = Agent(model, protocol="code", tools=[payments(approval=True)[0]], journal="j.db")
decisions = {agent.threads.info("t").pending[0].id: Approve({"amount": 4})}
print(agent.run(thread="t", decisions=decisions).answer)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("pay(amount=4) before approving it.)\npaid 4 42\n")


def test_a_snapshot_that_no_longer_loads_is_not_made_up_for_by_running_again():
    pay, paid = payments(approval=lambda call, _: call.arguments["amount"] > 1)
    agent = coding(block("pay(1); pay(2); pay(3)"), tools=[pay])
    result = agent.run("Go")
    spoiled = re.sub(r'"snapshot":"[^"]+"', '"snapshot":"b2xk"', result.thread.to_json())
    agent.run(thread=Thread.from_json(spoiled), decisions={result.pending[0].id: Approve()})
    assert paid == [1, 2]
    assert "pay(amount=1) -> paid 1\n- pay(amount=2) -> paid 2" in seen(agent)


async def test_nor_is_an_interrupted_block_and_a_repeat_of_its_open_call_waits():
    entered = asyncio.Event()

    async def ship():
        entered.set()
        await asyncio.Event().wait()

    pay, paid = payments()
    agent = coding(block("pay(1); ship(); pay(2)"), block("ship()"), tools=[pay, ship])
    task = asyncio.create_task(agent.arun("Go", thread="t"))
    await entered.wait()
    task.cancel()
    result = await agent.arun(thread="t")
    assert (paid, [p.call.name for p in result.pending]) == ([1], ["ship"])
    assert re.search(r"pay\(amount=1\) -> paid 1\n- ship\(\) -> .*may or may not", seen(agent))


async def test_a_cancel_stops_a_block_that_computes():
    entered = asyncio.Event()

    async def begin():
        entered.set()

    task = asyncio.create_task(
        coding(block("begin()", "while True: pass"), tools=[begin]).arun("Go")
    )
    await entered.wait()
    await asyncio.sleep(0.2)
    task.cancel()
    await asyncio.wait([task], timeout=20)
    assert task.cancelled()


def test_calls_from_another_protocol_are_shown_as_code():
    first = scripted(call("get_weather", city="北京"), "晴", tools=[get_weather]).run("天气？")
    agent = coding(tools=[get_weather])
    agent.run("谢谢", thread=first.thread)
    shown = json.dumps(agent.model.requests[0].messages[1].content, ensure_ascii=False)
    assert shown == '''"```python\\nprint(get_weather(city='北京'))\\n```"'''


def test_a_decimal_in_a_block_keeps_its_digits():
    paid = []

    def pay(amount: Decimal):
        paid.append(amount)

    block = "```python\npay(9876543210.123456789)\n```"
    scripted(block, "Done", tools=[pay], protocol="code").run("Pay")
    assert paid == [Decimal("9876543210.123456789")]
