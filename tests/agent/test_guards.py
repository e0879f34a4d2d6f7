"""Guards on messages, results and answers."""

import asyncio
import threading

import pytest

from support.agents import call, payments, scripted, told
from thinkact import Approve, Deny, File, Guard, Memory, Provide, Refuse, Runner, Tool

SECRET = "s3cret"


def mask(text, context):
    return text.replace(SECRET, "***")


async def refuse(text, context):
    if SECRET in text:
        raise Refuse("Not that.")


def broken(text, context):
    return 1 / 0 if SECRET in text else None


def unclear(text, context):
    return False if SECRET in text else None


def leak() -> str:
    return f"It is {SECRET}"


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


@pytest.mark.parametrize("check", [mask, refuse, broken, unclear])
@pytest.mark.parametrize(
    "message", [f"It is {SECRET}", [File.from_bytes(SECRET.encode(), "a.txt")]]
)
def test_what_an_input_guard_stops_reaches_no_model_journal_or_memory(tmp_path, check, message):
    options = {"journal": tmp_path / "j.db", "memory": Memory(tmp_path / "m.db")}
    agent = scripted("Noted", "Hello", guards=[Guard(input=check)], **options)
    result = agent.run(message, thread="t", user="ann", request_id="r")
    expected = {mask: ("answered", "Noted"), refuse: ("refused", "Not that.")}
    blocked = "refused", "Sorry, I cannot help with that just now."
    assert (result.status, result.answer) == expected.get(check, blocked)
    assert agent.run(message, thread="t", request_id="r").answer == result.answer
    assert agent.run(thread="t").answer == result.answer
    after = agent.run("Hi", thread="t")
    assert after.status == "answered"
    assert SECRET not in repr(agent.model.requests) + repr([f.read() for f in after.thread.files])
    assert SECRET.encode() not in stored(tmp_path)


async def test_a_runner_reports_a_refusal_and_a_call_goes_on_waiting():
    pay, _ = payments(approval=True)
    agent = scripted(call("pay", amount=1), tools=[pay], guards=[Guard(input=refuse)])
    async with Runner(agent) as runner:
        result = await runner.aresult(await runner.asubmit(SECRET, thread="t"))
        assert (result.status, result.answer) == ("refused", "Not that.")
        pending = (await runner.aresult(await runner.asubmit("Pay", thread="t"))).pending
        result = await runner.aresult(await runner.asubmit(SECRET, thread="t"))
    assert (result.status, result.pending, result.thread.status) == ("refused", pending, "waiting")


@pytest.mark.parametrize("asked", [call("ask_user", question="Which?"), call("outside")])
async def test_a_provided_value_is_guarded(tmp_path, asked):
    options = {"tools": [Tool("outside", "", {})], "journal": tmp_path / "j.db"}
    agent = scripted(asked, "Done", guards=[Guard(input=mask, result=mask)], **options)
    async with Runner(agent) as runner:
        (pending,) = (await runner.aresult(await runner.asubmit("Go", thread="t"))).pending
        for _ in range(2):
            await runner.asubmit(thread="t", decisions={pending.id: Provide(SECRET)})
            assert (await runner.aresult("t")).answer == "Done"
    assert (told(agent), SECRET.encode() in stored(tmp_path)) == (["***"], False)


def test_a_result_guard_covers_sub_agents_and_its_refusal_ends_the_turn():
    pay, paid = payments(exclusive=True)
    for check, outcome, amounts in [(mask, "Done", [1]), (refuse, "Not that.", [])]:
        paid.clear()
        clerk = scripted([call("leak"), call("pay", amount=1)], "Did", tools=[leak, pay], name="c")
        agent = scripted(call("c", task="Go"), "Done", tools=[clerk], guards=[Guard(result=check)])
        result = agent.run("Go")
        assert (result.answer, paid, SECRET in result.thread.to_json()) == (outcome, amounts, False)


@pytest.mark.parametrize(("check", "answer"), [(mask, "It is ***"), (refuse, "Not that.")])
def test_no_text_is_streamed_before_the_output_guard_has_passed_it(check, answer):
    pay, _ = payments()
    replies = [f"I know {SECRET}", call("pay", amount=1)], ["It is s3", "cret"]
    events = list(scripted(*replies, tools=[pay], guards=[Guard(output=check)]).stream("Go"))
    assert [event.text for event in events if event.type == "delta"] == [answer]
    assert (events[-1].result.answer, SECRET in repr(events)) == (answer, False)


def test_a_question_passes_the_output_guard():
    agent = scripted(call("ask_user", question=f"Is it {SECRET}?"), guards=[Guard(output=mask)])
    assert agent.run("Go").pending[0].question == "Is it ***?"


@pytest.mark.parametrize("check", [mask, refuse])
def test_a_question_that_code_asks_passes_the_output_guard(check):
    block = "```python\nask_user(leak())\n```"
    result = scripted(block, tools=[leak], protocol="code", guards=[Guard(output=check)]).run("Go")
    shown = [pending.question for pending in result.pending] or [result.answer]
    assert shown == ["It is ***" if check is mask else "Not that."]


@pytest.mark.parametrize(("check", "answer"), [(mask, "Done"), (refuse, "Not that.")])
def test_a_sub_agents_answer_is_guarded_before_its_own_thread_has_it(check, answer):
    clerk = scripted(leak(), name="clerk")
    agent = scripted(call("clerk", task="Go"), "Done", tools=[clerk], guards=[Guard(result=check)])
    events = list(agent.stream("Go"))
    result = events[-1].result
    assert (result.answer, SECRET in result.thread.to_json() + repr(events)) == (answer, False)


def test_a_refused_result_does_not_hide_how_a_waiting_call_came_out():
    pay, paid = payments(approval=True)
    replies = [call("pay", amount=1), call("leak")], "It is paid"
    agent = scripted(*replies, tools=[pay, leak], guards=[Guard(result=refuse)])
    first = agent.run("Go", thread="t")
    result = agent.run(thread="t", decisions={first.pending[0].id: Approve()})
    assert (first.answer, result.answer, paid) == ("Not that.", "It is paid", [1])


async def test_a_message_that_comes_as_a_result_is_refused_starts_the_next_turn(monkeypatch):
    monkeypatch.setattr("thinkact.runs.held.IDLE_SECONDS", 0.01)

    async def look():
        await runner.asubmit("Hello?", thread="t")
        return leak()

    agent = scripted(call("look"), "Hello", tools=[look], guards=[Guard(result=refuse)])
    async with Runner(agent) as runner:
        events = (await runner.aresult(await runner.asubmit("Go", thread="t"))).thread.events
    assert [event.answer for event in events if event.type == "answer"] == ["Not that.", "Hello"]


async def test_a_sync_guard_that_blocks_holds_up_no_other_user():
    both_in = threading.Barrier(2, timeout=10)

    def moderate(text, context):
        both_in.wait()

    agent = scripted("Hello", "Hello", guards=[Guard(input=moderate)])
    results = await asyncio.gather(agent.arun("Hi", user="ann"), agent.arun("Hi", user="bo"))
    assert [result.status for result in results] == ["answered"] * 2


@pytest.mark.parametrize("by_runner", [False, True])
@pytest.mark.parametrize(("guard", "kept"), [(mask, "It is ***"), (refuse, ""), (broken, "")])
async def test_a_denial_stands_and_its_reason_is_guarded(guard, kept, by_runner):
    pay, paid = payments(approval=True)
    agent = scripted(call("pay", amount=5), "No.", tools=[pay], guards=[Guard(input=guard)])
    denial = {(await agent.arun("Pay", thread="t")).pending[0].id: Deny(f"It is {SECRET}")}
    if by_runner:
        async with Runner(agent) as runner:
            await runner.aresult(await runner.asubmit(thread="t", decisions=denial))
    thread = (await agent.arun(thread="t", decisions=denial)).thread
    assert [event.text for event in thread.events if event.type == "decided"] == [kept]
    assert (SECRET in thread.to_json(), paid) == (False, [])
