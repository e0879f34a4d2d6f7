"""Sums of money, times and vague phrases that a model guesses, and those that it may work out."""

from dataclasses import replace

import pytest

from thinkact import Agent, Call, File, Memory, Tool
from thinkact.testing import ScriptedModel
from thinkact.toolsets import Calculator

PAY, MOVE, PLAN = "Pay a bill.", "Change an order's address.", "Add to the calendar."


def outcome_of(task, value, does, *, schema=None, seen="", read_only=False, small=False, **options):
    """What comes of a call with one value, after a look-up that gave `seen`."""
    look = Tool("look", "", {}, lambda: seen, read_only=True)
    parameters = {"properties": {"x": schema or {}}, "required": ["x"]}
    act = Tool("act", does, parameters, lambda x: "ok", read_only=read_only)
    call = Call("act", {"x": value})
    model = ScriptedModel([Call("look"), call, call, "OK."])
    model.profile = replace(model.profile, small=small)
    result = Agent(model, tools=[look, act], check_values=True, **options).run(task)
    _, first, second = (e.outcome for e in result.thread.events if e.type == "call_finished")
    assert first == second  # a refusal quotes the value, and does not vouch for it
    return first


@pytest.mark.parametrize(
    ("task", "value", "does", "more"),
    [
        ("Pay my bill", 50, PAY, {}),
        ("Pay my bill", 0, PAY, {"seen": "due: 23.6, on 3 lines"}),
        ("Pay my bill", 50, PAY, {"seen": "due: 23.6"}),
        ("Pay the bill for A-77 of March 5", 20, PAY, {}),
        ("帮我报销一下打车费", 15.5, "提交报销。", {}),
        ("给 13800138021 充点钱", 100, "", {"schema": {"description": "金额（元）"}}),
        ("周五下午3点付一笔款，千万记得，十分感谢", 5000, PAY, {}),
        ("Pay 500", 5000, PAY, {}),
        ("Pay 500", 700, PAY, {}),
        ("Pay each of my bills", 987.65, PAY, {"seen": "due: 340.50. Next: 1280"}),
        ("Pay my bill", 432.19, PAY, {"seen": " ".join(str(n * n) for n in range(1, 14))}),
        ("Pay INV-2041", 2041, PAY, {"seen": "due: 340.50"}),
        ("Pay my bill", 987.65, PAY, {"seen": "due: 340.50. Next: 1280"}),
        ("Pay my bill", 777, PAY, {"instructions": "Our office is on 0113 496 0000."}),
        ("Pay my bill", 98765, PAY, {"seen": " ".join(str(n * n) for n in range(1, 14))}),
        ("付五百块", 5000, PAY, {}),
        ("Pay five hundred", 5000, PAY, {}),
        ("Pay two thousand three hundred and forty-five", 2354, PAY, {}),
        ("Pay fifteen", 50, PAY, {}),
        ("Make a payment of 500", 5000, PAY, {}),
        ("Pay a bill for me", 50, PAY, {}),
        ("Pay 500", 1000, PAY, {}),
        ("Pay 500", 8765.43, PAY, {}),
        ("Pay 500", 50000, PAY, {"schema": {"type": "number"}}),
        ("Pay my bill", 12800, PAY, {"seen": "due: 1280, on 3 lines"}),
        ("Pay my bill", 1820, PAY, {"seen": "due: 1280, on 3 lines"}),
        ("Pay my bill", 90000, PAY, {"seen": "1280 with 13% VAT", "schema": {"type": "number"}}),
        ("付张三的五花肉钱，三月份的", 9000, PAY, {"seen": "due: 1280"}),
        ("给小王转 1,200 元，给小李转 300 元", 120, PAY, {}),
        ("Pay it at 9:30", 50, PAY, {}),
        ("明天派车，快一点，地点是机场", "2031-01-02T09:00:00", PLAN, {}),
        ("付款", "工商银行 6222 9999 0000 1111", "", {"schema": {"description": "收款账号"}}),
        ("I have moved", "New Address", MOVE, {}),
        ("我搬家了", "新的收货地址", "修改订单的地址。", {}),
        ("Put the dentist in for tomorrow", "10:00", PLAN, {}),
        ("Will it rain?", "New York", "", {"small": True}),
        ("帮我订一间会议室", "会议室", "预订会议室。", {"small": True}),
        ("明天下雨吗", "北京", "", {"small": True, "read_only": True}),
    ],
)
def test_a_guess_does_not_act(task, value, does, more):
    assert outcome_of(task, value, does, **more) == "skipped"


@pytest.mark.parametrize(
    ("task", "value", "does", "more"),
    [
        ("Pay fifty", 50, PAY, {}),
        ("Pay a dollar", 100, PAY, {}),
        ("Pay two thousand three hundred and forty-five", 2345, PAY, {}),
        ("Pay one million two hundred thousand", 1200000, PAY, {}),
        ("Pay twenty-five hundred", 2500, PAY, {}),
        ("Pay a hundred and fifty", 150, PAY, {}),
        ("Pay twelve fifty", 12.5, PAY, {}),
        ("Pay five grand", 5000, PAY, {}),
        ("Pay 1.5 million", 1500000, PAY, {}),
        ("Pay half a million", 500000, PAY, {}),
        ("Pay a couple of hundred", 200, PAY, {}),
        ("Pay for two dozen", 120, PAY, {"seen": "price: 5"}),
        ("Pay for three nights", 360, PAY, {"seen": "120 a night"}),
        ("Pay half of it", 30, PAY, {"seen": "due: 60"}),
        ("充一百", 100, "充值。", {}),
        ("转叁仟元整", 3000, PAY, {}),
        ("转一点五万", 15000, PAY, {}),
        ("Pay 500", 50000, PAY, {"schema": {"description": "In cents"}}),
        ("Pay 500 a month for the year", 6000, PAY, {}),
        ("Pay 10 times 500", 5000, PAY, {}),
        ("Pay for 3 nights at 120, and 40 for cleaning", 400, PAY, {}),
        ("Pay it with 20% off", 200, PAY, {"seen": "due: 250"}),
        ("Pay it", 1100, PAY, {"seen": "20 kg at 28, 9 kg at 60"}),
        ("Pay the rest", 700, PAY, {"seen": "due: 1500, paid: 500 and 300"}),
        ("Pay a third", 400, PAY, {"seen": "due: 1200"}),
        ("和隔壁平摊", 600, PAY, {"seen": "1200 元"}),
        ("付款", 1800, PAY, {"seen": "2000 元，老客户九折"}),
        ("付款", 1200, PAY, {"seen": "壹仟贰佰元整"}),
        ("Pay it", 1200, PAY, {"seen": "1.200,00 EUR"}),
        ("付两千五百块", 2500, PAY, {}),
        ("付一万二千块", 12000, PAY, {}),
        ("付十二块五", 12.5, PAY, {}),
        ("Pay for 4", 100, PAY, {"seen": "25 each"}),
        ("Pay CNY500", 500, PAY, {}),
        ("Pay 1000000", 1000000, PAY, {}),
        ("Pay them all", 2300, PAY, {"seen": "7: 1280.5, 8: 936, 9: 83.5"}),
        (["Pay this", File.from_bytes(b"due: 500", "bill.txt")], 500, PAY, {}),
        (
            "付到6222999900001111",
            "工行 6222 9999 0000 1111",
            "",
            {"schema": {"description": "账号"}},
        ),
        ("明天一点接我", "2031-01-02T13:00:00", PLAN, {}),
        ("Block out tomorrow", "2031-01-02T00:00:00", PLAN, {}),
        ("Pay my bill", 1200, PAY, {"seen": "due: $1,200"}),
        ("Pay my bill", 2000, PAY, {"seen": "due: 20.00"}),
        ("Pay for them all", 50, PAY, {"seen": "2 at 25 each"}),
        ("Pay my bill", 70.17, PAY, {"seen": "3 at 19.99, 5 for postage, 8% tax"}),
        ("Pay all but the gas", 467.85, PAY, {"seen": "rent 400, gas 31, water 22.75, tv 45.1"}),
        ("Pay my bill", 153.23, PAY, {"seen": "2 at 19.99, 3 at 15.25, 9 at 7.5"}),
        ("Pay it in yuan", 142.53, PAY, {"seen": "19.99 USD, at 7.13"}),
        ("Pay the usual", 30, PAY, {"instructions": "The usual is 30."}),
        ("Show my payments", 10, "List recent payments.", {}),
        ("What would it cost?", 100, PAY, {"read_only": True}),
        ("Is it warm in Paris?", 48.85, "The weather at a latitude.", {}),
        ("Tell Ann that I have moved", "New address", "Send a mail.", {}),
        ("Put lunch in for noon", "12:00", PLAN, {}),
        ("Will it rain?", "New York", "", {}),
        ("Will it rain?", "Oslo", "", {"small": True, "seen": "lives in oslo"}),
        ("Rain in the capital of France?", "Paris", "", {"small": True}),
        ("北京下雨吗", "Beijing", "", {"small": True}),
        ("rain in beijing?", "北京", "", {"small": True}),
        ("Go dark", "dark", "Make the screen light or dark.", {"small": True}),
        ("杭州下雨吗", "杭州市", "", {"small": True}),
        ("下午三点开会", "15:00", PLAN, {}),
        ("Put it in when I am free", "14:30", PLAN, {"seen": "free from 2:30 pm"}),
    ],
)
def test_what_was_given_or_worked_out_runs(task, value, does, more):
    assert outcome_of(task, value, does, **more) == "ok"


def pay(amount: int) -> str:
    """Pay a bill."""
    return "paid"


PAYS, CLERK = Call("pay", {"amount": 5000}), Call("clerk", {"task": "Pay 5000"})


@pytest.mark.parametrize("one_thread", [True, False])
@pytest.mark.parametrize(
    ("before", "task", "calls", "paid"),
    [
        ("Hello", "Pay my bill", [], False),
        ("Book 2 nights", "Pay my bill", [], False),
        ("Hello", "Pay my bill", [Call("calculate", {"expression": "5000"})], False),
        ("Hello", "Pay my bill", [CLERK], False),
        ("Hello", "Pay 5k", [CLERK], True),
        ("The rent is 2,500 and I owe 2 months", "Pay the rent", [CLERK], True),
        ("房租是五千", "付房租", [], True),
    ],
)
def test_only_a_sum_that_bears_on_it_lets_a_payment_run(
    before, task, calls, paid, one_thread, tmp_path
):
    model = ScriptedModel(["OK.", *calls, PAYS, "OK.", "OK."])
    tools = [pay, Calculator(), Agent(model, name="clerk", tools=[pay])]
    memory = None if one_thread else Memory(tmp_path / "m.db")
    with Agent(model, tools=tools, memory=memory, check_values=True) as agent:
        thread = agent.run(before).thread
        events = agent.run(task, thread=thread if one_thread else None).thread.events
    assert any(e.type == "call_started" and e.call.name == "pay" for e in events) == paid


def test_a_noun_that_the_user_says_again_is_a_name():
    schema = {"properties": {"x": {}}, "required": ["x"]}
    turn_on = Tool("turn_on", "Turn on the lights.", schema, lambda x: "On.")
    call = Call("turn_on", {"x": "lights"})
    model = ScriptedModel([call, "Which?", call, "OK."])
    model.profile = replace(model.profile, small=True)
    agent = Agent(model, tools=[turn_on], check_values=True)
    thread = agent.run("Just the lights", thread=agent.run("Lights, please").thread).thread
    assert [e.outcome for e in thread.events if e.type == "call_finished"] == ["skipped", "ok"]


@pytest.mark.parametrize("calculates", [True, False])
def test_a_long_calculation_is_paid_once_the_calculator_has_made_it(calculates):
    bills = Tool("bills", "", {}, lambda: [n * n for n in range(11, 24)], read_only=True)
    steps = [Call("calculate", {"expression": "121 + 169 + 289 + 361 + 529"})] * calculates
    model = ScriptedModel([Call("bills"), *steps, Call("pay", {"amount": 1469}), "OK."])
    agent = Agent(model, tools=[bills, pay, Calculator()], check_values=True)
    events = agent.run("Pay the urgent bills").thread.events
    assert any(e.type == "call_started" and e.call.name == "pay" for e in events) == calculates


def test_a_sum_that_the_user_agreed_to_runs():
    agent = Agent(ScriptedModel(["Is 5000 right?", PAYS, "OK."]), tools=[pay], check_values=True)
    thread = agent.run("Yes", thread=agent.run("Pay my bill").thread).thread
    assert [e.outcome for e in thread.events if e.type == "call_finished"] == ["ok"]


@pytest.mark.parametrize(("amount", "paid"), [("sum(bills())", True), ("5000", False)])
def test_a_block_of_code_pays_only_what_it_worked_out(amount, paid):
    bills = Tool("bills", "", {}, lambda: [1280, 936, 84], read_only=True)
    model = ScriptedModel([f"```python\npay({amount})\n```", "OK.", "OK."])
    with Agent(model, tools=[pay, bills], protocol="code", check_values=True) as agent:
        events = agent.run("Pay my bills").thread.events
    assert any(e.type == "call_started" and e.call.name == "pay" for e in events) == paid
