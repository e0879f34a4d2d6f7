"""A stored thread as a replay, and as a case. Neither does again what the thread did."""

import json

import pytest

from thinkact import (
    Agent,
    Approve,
    Call,
    Context,
    Deny,
    File,
    Guard,
    Handoff,
    Limits,
    Memory,
    ModelError,
    Provide,
    Refuse,
    Runner,
    Thread,
    Tool,
    ToolError,
    Toolset,
    UsageError,
    tool,
)
from thinkact.evals import areplay, check, replay
from thinkact.testing import ScriptedModel
from thinkact.toolsets import Reminders

SENT = []
LOOK, SMS = Call("look", {"order": 7}), Call("send_sms", {"to": "555", "text": "It is on its way."})


@pytest.fixture(autouse=True)
def nothing_sent_yet():
    SENT.clear()


def send_sms(to: str, text: str) -> str:
    SENT.append(text)
    return "sent"


@tool(read_only=True)
def look(order: int, context: Context) -> dict:
    SENT.append("looked")
    if order != 7:
        raise ToolError("No such order.")
    return {"phone": "555"}


def scripted(*replies, tools=(look, send_sms), **settings):
    return Agent(ScriptedModel(replies), tools=tools, **settings)


def departure(agent, thread, **options):
    with pytest.raises(AssertionError) as failure:
        replay(agent, thread, **options)
    return str(failure.value)


def test_a_whole_team_is_replayed_and_nothing_is_done_again(tmp_path):
    class Notify(Toolset):
        async def after_turn(self, context):
            SENT.append("hook")

    async def audit(call, context, proceed):
        SENT.append("audit")
        if call.name == "set_reminder":
            context.require_approval()
        return await proceed()

    def texter(reply):
        return Agent(ScriptedModel(reply), name="texter", tools=[send_sms, Notify()])

    block = "```python\nphone = look(order=7)['phone']\nprint(texter(task=phone))\n```"
    inner = texter([SMS, "Texted."])
    coder = scripted(block, "All done.", name="coder", tools=[look, inner], protocol="code")
    remind = Call("set_reminder", {"text": "Tea", "when": "in 2 minutes"})
    memory = Memory(tmp_path / "memory.db")
    agent = scripted(
        [Call("remember", {"fact": "Likes tea"}), remind],
        Call("ask_user", {"question": "Anything else?"}),
        "Fine.",
        Call("transfer_to_coder"),
        tools=[Reminders(), Handoff(coder), Notify()],
        memory=memory,
        journal=tmp_path / "journal.db",
        interceptors=[audit],
        listeners=[lambda event: SENT.append("heard")],
    )
    [pending] = agent.run("I like tea. Remind me.", thread="t").pending
    agent.run(thread="t", decisions={pending.id: Approve()})
    agent.run("No.", thread="t")
    thread = agent.run("Text me about order 7.", thread="t").thread
    assert "It is on its way." in SENT
    memory.erase(None)
    SENT.clear()
    heads = agent.journal.heads()
    answers = [e.answer for e in thread.events if e.type == "answer" and e.thread_id == "t"]
    assert replay(agent, Thread.from_json(thread.to_json())) == answers
    assert answers[-1] == "All done."
    assert (SENT, memory.recent(), agent.journal.heads()) == ([], [], heads)


def test_it_says_where_a_changed_agent_departs():
    agent = scripted("Hello.", LOOK, SMS, "Sent.")
    thread = agent.run("Text me.", thread=agent.run("Hi", thread="t").thread).thread
    SENT.clear()
    assert departure(
        scripted(tools=[look, tool(approval=True)(send_sms)]), thread
    ).splitlines() == [
        "The replay departs from thread 't' in turn 2, \"Text me.\":",
        f'  recorded: {SMS} gave its result: "sent" (event 9)',
        f"  now:      {SMS} waited for approval",
    ]
    assert "no tool named" in departure(scripted(tools=[look]), thread)
    assert "the steps limit was reached" in departure(scripted(limits=Limits(steps=1)), thread)
    shouting = scripted(guards=[Guard(output=lambda text, context: text.upper())])
    assert 'now:      the answer was "HELLO."' in departure(shouting, thread)
    assert SENT == []


def test_an_approval_that_was_dropped_departs():
    agent = scripted(SMS, "Not sent.", tools=[tool(approval=True)(send_sms)])
    result = agent.run("Text me.")
    assert replay(agent, result.thread) == []
    agent.run(thread=result.thread, decisions={result.pending[0].id: Deny("No.")})
    assert replay(agent, result.thread) == ["Not sent."]
    assert "waited for approval (event" in departure(scripted(), result.thread)
    assert SENT == []


async def test_a_live_model_reads_the_recorded_results_and_is_held_to_the_calls():
    wrong = Call("look", {"order": 8})
    thread = (await scripted(wrong, LOOK, SMS, "Sent.").arun("Text me.")).thread
    SENT.clear()
    agent = scripted([LOOK, wrong], SMS, "I have sent it.")
    assert await areplay(agent, thread, live=True) == ["I have sent it."]
    results = [m.content for m in agent.model.requests[-1].messages if m.role == "tool"]
    assert results == ['{"phone": "555"}', "Error: No such order.", "sent"]
    other = Call("send_sms", SMS.arguments | {"to": "666"})
    assert "now:      send_sms(to='666'" in departure(
        scripted(wrong, LOOK, other), thread, live=True
    )
    assert "recorded: send_sms(" in departure(scripted(wrong, LOOK, "No."), thread, live=True)
    with pytest.raises(ModelError):
        replay(scripted(), thread, live=True)
    assert SENT == []


@pytest.mark.parametrize("protocol", ["native", "react", "xml"])
def test_replies_are_put_in_the_protocol_that_the_agent_has_now(protocol):
    replies = ["Action: nope", 'Action: look\nAction Input: {"order": 7}', "Final Answer: 555"]
    thread = scripted(*replies[protocol != "react" :], protocol="react").run("Phone?").thread
    assert replay(scripted(protocol=protocol), thread) == ["555"]
    assert replay(scripted(protocol=protocol), Thread.from_messages(thread.messages)) == ["555"]


async def test_what_came_from_outside_is_taken_as_recorded():
    def check_answer(text, context):
        if "secret" in text:
            raise Refuse("I cannot say.")
        return text + "!" if text == "Back" else None

    async def slow() -> str:
        await runner.asubmit("Make it order 7.", thread="t")
        return "waited"

    replies = [Call("slow"), LOOK, ModelError("down"), "Found.", "A secret."]
    replies += [Call("locate"), Call("transfer_to_human"), "Back"]
    tools = [slow, look, Tool("locate", "", {}), Handoff.human()]
    agent = scripted(*replies, tools=tools, guards=[Guard(output=check_answer)])
    async with Runner(agent) as runner:
        with pytest.raises(ModelError):
            await runner.aresult(await runner.asubmit("Look.", thread="t"))
        await agent.arun(thread="t")
        await agent.arun("Tell me.", thread="t")
        [pending] = (await agent.arun("Where am I?", thread="t")).pending
        await agent.arun(thread="t", decisions={pending.id: Provide("Oslo")})
        await runner.areply("t", "Hello from staff.")
        await runner.ahand_back("t")
        thread = (await agent.arun("Hello?", thread="t")).thread
    SENT.clear()
    assert {"Found.", "Back!"} <= set(await areplay(agent, thread))
    assert SENT == []


def test_a_thread_with_nothing_to_replay_is_no_pass():
    for thread in (Thread(), "t"):
        with pytest.raises(UsageError):
            replay(scripted(), thread)


BOT = """
from thinkact import Agent, tool
from thinkact.testing import ScriptedModel

def send_sms(to: str, text: str) -> str:
    raise SystemExit("it ran")

def look(order: int) -> dict:
    raise SystemExit("it ran")

agent = Agent(ScriptedModel([]), tools=[look, tool(approval=True)(send_sms)], journal="desk.db")
careless = agent.replace(tools=[look, send_sms])
"""


def test_the_commands_replay_a_thread_and_make_a_case_of_it(command):
    (command.folder / "bot.py").write_text(BOT)
    replies = [Call("ask_user", {"question": "Which?"}), Call("look", {"order": 8}), LOOK]
    replies += [SMS, SMS, "Sent.", "Bye."]
    tools = [look, tool(approval=True)(send_sms)]
    agent = scripted(*replies, tools=tools, journal="desk.db", clock=lambda: 1_773_195_600)
    receipt = File.from_bytes("订单".encode(), "receipt.txt")
    agent.run(["Text me.", receipt], thread="t", user="ann", timezone="Asia/Shanghai")
    result = agent.run("Order 7.", thread="t")
    for decision in (Deny("Wait."), Approve()):
        result = agent.run(thread="t", decisions={result.pending[0].id: decision})
    agent.run("Thanks.", thread="t")
    SENT.clear()

    ran = command("replay", "t", "--agent", "bot:agent")
    assert (ran.code, ran.out) == (0, "Sent.\nBye.\n")
    ran = command("replay", "t", "--agent", "bot:careless")
    assert (ran.code, "waited for approval" in ran.err) == (1, True)

    case = json.loads(command("case", "t", "--journal", "desk.db").out)
    assert (case["user"], case["now"]) == ("ann", "2026-03-11T10:20:00+08:00")
    assert case["decisions"] == {"send_sms": [{"deny": "Wait."}, "approve"]}
    reworded = Call("send_sms", {"to": "555", "text": "Your order has left."})
    again = scripted(*replies[:3], reworded, reworded, *replies[5:], tools=tools)
    check(again, case)
    told = [message.content for message in again.model.requests[-1].messages]
    assert {"Order 7.", "Error: No such order.", "sent", "Thanks."} <= set(told)
    assert "2026-03-11 10:20, Asia/Shanghai" in told[0]
    assert "订单" in told[1]
    with pytest.raises(AssertionError, match="no call of send_sms"):
        check(scripted(*replies[:3], "No.", "Bye.", tools=tools), case)
    assert SENT == []


def test_a_case_ends_where_the_thread_cannot_be_scripted(command):
    agent = scripted(Call("transfer_to_human"), tools=[Handoff.human()], journal="desk.db")
    agent.run("A person, please.", thread="t")
    agent.run("Hello?", thread="t")
    ran = command("case", "t", "--journal", "desk.db")
    case = json.loads(ran.out)
    assert ("replies" in case, case["expect"]["status"]) == (False, "human")
    assert "only the start" in ran.err
    check(agent.replace(model=ScriptedModel([Call("transfer_to_human")])), case)
