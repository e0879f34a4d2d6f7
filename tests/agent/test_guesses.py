"""Sums of money, times and vague phrases that a model guesses, and those that it may work out."""

from dataclasses import replace

import pytest

from thinkact import Agent, Call, Tool
from thinkact.testing import ScriptedModel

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
        ("I have moved", "New Address", MOVE, {}),
        ("我搬家了", "新的收货地址", "修改订单的地址。", {}),
        ("Put the dentist in for tomorrow", "10:00", PLAN, {}),
        ("Will it rain?", "New York", "", {"small": True}),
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
        ("Pay half of it", 30, PAY, {"seen": "due: 60"}),
        ("充一百", 100, "充值。", {}),
        ("Pay my bill", 1200, PAY, {"seen": "due: $1,200"}),
        ("Pay my bill", 2000, PAY, {"seen": "due: 20.00"}),
        ("Pay for them all", 50, PAY, {"seen": "2 at 25 each"}),
        ("Pay my bill", 70.17, PAY, {"seen": "3 at 19.99, 5 for postage, 8% tax"}),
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
        ("杭州下雨吗", "杭州市", "", {"small": True}),
        ("下午三点开会", "15:00", PLAN, {}),
        ("Put it in when I am free", "14:30", PLAN, {"seen": "free from 2:30 pm"}),
    ],
)
def test_what_was_given_or_worked_out_runs(task, value, does, more):
    assert outcome_of(task, value, does, **more) == "ok"
