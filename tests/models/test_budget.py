"""Limits on money, for a turn and for a user."""

import asyncio
import itertools
import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from support.agents import call, get_weather
from support.provider import APIS, Body, Reply, chunk, error, sse
from support.servers import postgres_url, redis_url  # noqa: F401
from thinkact import Agent, Budget, Handoff, Limits, ModelError, Price, Thread, Toolset, Usage
from thinkact.extensions.budget import Meter
from thinkact.journal import InMemoryJournal
from thinkact.journal.ledger import Ledger
from thinkact.models import Completion
from thinkact.testing import ScriptedModel

PRICE = Price(input=0, output=1_000_000)
"""One for each token of output."""


def paid(reply=lambda request: "Done.", **options):
    """A model whose every reply costs 1."""
    model = ScriptedModel(lambda r: [reply(r), Completion(usage=Usage(10, 1))], **options)
    model.profile = replace(model.profile, price=PRICE)
    return model


def endless(**options):
    cities = itertools.count()
    return paid(
        lambda r: "So far." if r.summarises else call("get_weather", city=f"{next(cities)}"),
        **options,
    )


def spent(journal, user=None):
    return sum(charge.usage.cost for charge in Ledger(journal).charges(user=user))


@pytest.mark.parametrize("limit", [7, 8, 9])
def test_a_turn_stops_at_its_limit_with_its_summaries_counted(limit):
    def get_weather(city: str) -> str:
        return "rain " * 250

    model = endless(window=2048)
    result = Agent(model, tools=[get_weather], limits=Limits(cost=limit)).run("Go")
    assert (result.status, result.reason) == ("limit", "cost")
    assert any(request.summarises for request in model.requests)
    assert result.usage.cost == len(model.requests) == limit


def test_each_user_has_a_budget_for_each_day_of_their_own_zone():
    now = [1_900_000_000 // 86400 * 86400 + 15.5 * 3600]  # 23:30 in Shanghai
    agent = Agent(paid(), budget=Budget(2), timezone="Asia/Shanghai", clock=lambda: now[0])
    reasons = [agent.run("Hi", user=user).reason for user in ("ann", "ann", "ann", "bo", None)]
    assert reasons == [None, None, "cost", None, None]
    assert len(agent.model.requests) == 4
    now[0] += 3600
    assert agent.run("Hi", user="ann", timezone="UTC").reason == "cost"
    assert agent.run("Hi", user="ann").status == "answered"


@pytest.mark.parametrize("own", [None, Budget(5), Budget(50), Budget(50, "month")])
@pytest.mark.parametrize("handed", [False, True])
def test_sub_agents_and_hand_offs_are_counted_once(own, handed):
    inner = Agent(endless(), tools=[get_weather], name="inner", budget=own)
    first = call("transfer_to_inner") if handed else call("inner", task="Go")
    tools = [Handoff(inner) if handed else inner]
    outer = Agent(paid(lambda _: first), tools=tools, budget=Budget(5))
    result = outer.run("Go", user="ann")
    assert (result.reason, result.usage.cost) == ("cost", 5)


def test_a_new_budget_counts_what_came_before_and_deleting_refunds_nothing(tmp_path):
    free = Agent(paid(), journal=tmp_path / "j.db")
    thread = free.run("Hi", user="ann").thread
    assert len(free.journal.heads()) == 1, "with no budget, nothing is written but the thread"
    free.threads.add(thread.fork())
    free.threads.delete(free.run("Hi", user="ann").thread.id)
    capped = Agent(paid(), journal=tmp_path / "j.db", budget=Budget(3, per="week"))
    assert capped.run("Hi", user="ann").status == "answered"
    for info in capped.threads.list():
        capped.threads.delete(info.id)
    assert capped.run("Hi", user="ann").reason == "cost"
    assert spent(capped.journal) == 3


def test_a_run_that_keeps_no_thread_can_count_in_a_journal():
    journal = InMemoryJournal()
    Agent(paid(), tools=[Meter(Budget(1), journal)]).run("A title, please", user="ann")
    assert spent(journal, "ann") == 1
    assert Agent(paid(), journal=journal, budget=Budget(1)).run("Hi", user="ann").reason == "cost"


@pytest.mark.parametrize("budget", [None, Budget(50)])
def test_leaving_a_stream_does_not_make_its_reply_free(provider, tmp_path, budget):
    provider.add(Reply("word " * 60, then="hang", drop_last=3))
    agent = Agent(provider.connect(price=PRICE), journal=tmp_path / "j.db", budget=budget)
    stream = agent.stream("Hi", user="ann")
    next(event for event in stream if event.type == "delta")
    stream.close()
    assert spent(agent.journal, "ann") == 100
    assert agent.replace(budget=Budget(50)).run("Hi", user="ann").reason == "cost"


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("broken", [Reply("word " * 60), Reply(calls=[("f", "word " * 60)])])
def test_an_attempt_that_breaks_off_is_paid_for(provider, monkeypatch, api, broken):
    monkeypatch.setattr("thinkact.models.faults.Fault.delay", lambda *_: 0)
    broken = replace(broken, drop_last=1 if api == "responses" else 3)
    provider.add(error(500), broken, Reply("Done.", usage=(10, 5)))
    agent = Agent(provider.connect(api, price=PRICE), journal=":memory:", budget=Budget(105))
    result = agent.run("Hi", user="ann")
    assert (result.answer, result.usage.output_tokens, result.usage.cost) == ("Done.", 105, 105)
    assert Thread.from_json(result.thread.to_json()).turn.usage == result.usage
    assert spent(agent.journal, "ann") == 105
    assert agent.run("Hi", user="ann").reason == "cost"


def counted(text, tokens):
    return chunk(content=text) | {"usage": {"prompt_tokens": 10, "completion_tokens": tokens}}


LONG = "word " * 60
ALL_BUT_THE_STOP = [
    {"type": "message_start", "message": {"usage": {"input_tokens": 10, "output_tokens": 1}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": LONG}},
    {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 60}},
]
FAILED = [
    {"type": "response.output_text.delta", "output_index": 0, "delta": LONG},
    {"type": "response.failed", "response": {"usage": {"input_tokens": 10, "output_tokens": 60}}},
]
FILTERED = {"error": {"code": "data_inspection_failed", "message": "Output data is barred."}}


@pytest.mark.parametrize(
    ("api", "events", "tokens"),
    [
        ("chat", [counted("Hello.", 10)], 10),
        ("chat", [counted(LONG, 60)], 60),
        ("chat", [counted("Hel", 500), chunk(content="lo.")], 500),
        ("chat", [counted("", 1), chunk(content=LONG)], 100),
        ("chat", [counted("Hello.", 10), FILTERED], 10),
        ("responses", FAILED, 60),
        ("anthropic", ALL_BUT_THE_STOP, 60),
        ("anthropic", ALL_BUT_THE_STOP[:2], 100),
    ],
)
def test_a_broken_attempt_has_the_providers_count_as_far_as_that_goes(
    provider, api, events, tokens
):
    provider.add(Body(sse(*events)))
    agent = Agent([provider.connect(api, price=PRICE, retries=0), paid()], journal=":memory:")
    assert agent.run("Hi").usage.cost == spent(agent.journal) == tokens + 1


@pytest.mark.parametrize("money", [{"limits": Limits(cost=1)}, {"budget": Budget(1)}])
def test_a_scripted_model_needs_no_price_in_any_currency(money):
    inner = paid()
    inner.profile = replace(inner.profile, price=replace(PRICE, currency="CNY"))
    agent = Agent(inner, tools=[Agent(inner, name="inner")], **money)
    assert agent.run("Hi").usage.cost == 1
    result = agent.replace(model=ScriptedModel(["Free."])).run("Hi")
    assert (result.answer, result.usage.cost) == ("Free.", None)


def breaking(*errors):
    """A model that writes 100 tokens before each error, and whose reply after those costs 1."""
    replies = [["word " * 60, each] for each in errors]
    model = ScriptedModel([*replies, ["Done.", Completion(usage=Usage(10, 1))]])
    model.profile = replace(model.profile, price=PRICE)
    return model


def test_a_fallback_pays_the_failed_model_its_own_price():
    dear = breaking(ModelError("down"))
    dear.profile = replace(dear.profile, name="dear", price=Price(input=0, output=7_000_000))
    agent = Agent([dear, paid()], journal=":memory:")
    assert agent.run("Hi").usage.cost == 701
    charges = Ledger(agent.journal).charges()
    assert {each.model: each.usage.cost for each in charges} == {"dear": 700, "scripted": 1}


def test_attempts_that_a_hook_makes_again_are_counted_once():
    class Again(Toolset):
        async def around_model(self, request, context, proceed):
            with suppress(ModelError):
                [piece async for piece in proceed(request)]
            async for piece in proceed(request):
                yield piece

    model = breaking(ModelError("down"))
    agent = Agent(model, tools=[Again()], journal=":memory:", budget=Budget(102))
    assert agent.run("Hi").usage.cost == spent(agent.journal) == 101
    later = agent.replace(model=paid(), tools=[])
    assert [later.run("Hi").reason for _ in range(2)] == [None, "cost"]


@pytest.mark.parametrize("inside", [False, True])
def test_a_request_that_fails_counts_towards_its_turns_limit(inside):
    model, tools = breaking(ModelError("down")), []
    if inside:
        model, tools = paid(lambda _: call("inner", task="Go")), [Agent(model, name="inner")]
    agent = Agent(model, tools=tools, journal=":memory:", limits=Limits(cost=50))
    with pytest.raises(ModelError):
        agent.run("Hi", thread="t")
    result = agent.run(thread="t")
    assert (result.reason, result.usage.cost) == ("cost", 100 + inside)
    assert spent(agent.journal) == result.usage.cost


def test_a_charge_that_loses_its_claim_is_written_again():
    class Stalling(InMemoryJournal):
        appends = itertools.count()

        def append(self, thread_id, token, start, records, head):
            if head and head.status == "budget" and next(self.appends) % 2 == 0:
                self.release(thread_id, token)
            super().append(thread_id, token, start, records, head)

    agent = Agent(paid(), journal=Stalling(), budget=Budget(2))
    assert [agent.run("Hi").reason for _ in range(3)] == [None, None, "cost"]


CROWD = """
import asyncio, json, sys
from thinkact import Agent, Budget, Price, connect

async def look(n: int) -> str:
    return "nothing yet"

async def main():
    model = connect("compatible:m", base_url=sys.argv[1], price=Price(input=0, output=1_000_000))
    async with Agent(model, tools=[look], journal=sys.argv[2], budget=Budget(120)) as agent:
        results = await asyncio.gather(*(agent.arun("Go", user="ann") for _ in range(25)))
    print(json.dumps([[result.reason, int(result.usage.cost)] for result in results]))

asyncio.run(main())
"""
SERVERS = [pytest.param(name, marks=pytest.mark.slow) for name in ("postgres_url", "redis_url")]


@pytest.mark.parametrize("where", ["sqlite", *SERVERS])
def test_50_runs_on_two_processes_pass_a_budget_only_by_replies_under_way(
    provider, where, request, tmp_path
):
    journal = str(tmp_path / "j.db") if where == "sqlite" else request.getfixturevalue(where)
    numbers, deadline = itertools.count(), time.monotonic() + 60

    async def reply(_):
        while len(provider.requests) < 50:  # so all 50 must be under way at once
            assert time.monotonic() < deadline
            await asyncio.sleep(0.01)
        return Reply(calls=[("look", {"n": next(numbers)})], usage=(10, 1))

    provider.default = reply
    line = [sys.executable, "-c", CROWD, provider.url, journal]
    children = [subprocess.Popen(line, stdout=subprocess.PIPE) for _ in range(2)]
    results = [each for child in children for each in json.loads(child.communicate()[0])]
    replies = len(provider.requests)
    assert [reason for reason, _ in results] == ["cost"] * 50
    assert 120 <= sum(cost for _, cost in results) == replies <= 119 + 50
    with Agent(paid(), journal=journal, budget=Budget(replies + 1)) as agent:
        assert spent(agent.journal, "ann") == replies
        assert [agent.run("Hi", user="ann").reason for _ in range(2)] == [None, "cost"]


@pytest.mark.parametrize(("again", "offer"), [("A person!", "write again"), ("转人工", "再发一条")])
def test_a_user_whose_budget_is_spent_can_reach_a_person(again, offer):
    agent = Agent(paid(), tools=[Handoff.human()], budget=Budget(1))
    agent.run("Hi", thread="t", user="ann")
    notice = agent.run(again, thread="t")
    assert (notice.status, notice.reason) == ("limit", "cost")
    assert offer in notice.answer
    assert agent.run(thread="t").status == "limit"
    assert agent.run("Yes", thread="t").status == "human"
    assert len(agent.model.requests) == 1


def test_no_person_is_offered_where_there_is_none_or_the_next_turn_has_money():
    alone = Agent(paid(), budget=Budget(0))
    limited = Agent(endless(), tools=[get_weather, Handoff.human()], limits=Limits(cost=1))
    for agent in (alone, limited):
        for result in [agent.run("Help", thread="t") for _ in range(2)]:
            assert (result.status, "person" in result.answer) == ("limit", False)


def test_fallbacks_inside_a_model_of_ones_own_are_charged_as_the_one_that_replied():
    def down(request):
        raise ModelError("down")

    dear = paid()
    dear.profile = replace(dear.profile, price=Price(input=0, output=7_000_000))
    inner = Agent([paid(down), dear]).model
    wrapper = SimpleNamespace(profile=inner.profile, stream=inner.stream)
    assert Agent(wrapper).run("Hi").usage.cost == 7
