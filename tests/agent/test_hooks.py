"""What a toolset can do in a run, through its hooks alone."""

import asyncio
from dataclasses import replace

import pytest

from support.agents import call, get_weather, payments, said, scripted, told
from thinkact import (
    Agent,
    Approve,
    Compact,
    Context,
    ModelError,
    ThinkactError,
    Toolset,
    UsageError,
    Window,
    tool,
)
from thinkact.protocols import NativeProtocol
from thinkact.testing import ScriptedModel


def listed(request):
    return [spec.name for spec in request.tools]


def test_a_tool_that_is_not_enabled_is_neither_listed_nor_callable():
    pay, paid = payments(enabled=lambda context: context.user == "boss")
    agent = scripted(*[call("pay", amount=5), "Done"] * 2, tools=[pay, get_weather])
    agent.run("Pay", user="ann")
    assert ("pay" in listed(agent.model.requests[0]), paid) == (False, [])
    agent.run("Pay", user="boss")
    assert ("pay" in listed(agent.model.requests[-1]), paid) == (True, [5])


def test_an_approved_call_does_not_run_once_its_tool_is_disabled():
    async def is_open(context):
        return context.deps["open"]

    pay, paid = payments(approval=True, enabled=is_open)
    agent = scripted(call("pay", amount=5), "Done", tools=[pay])
    (pending,) = agent.run("Pay", thread="t", deps={"open": True}).pending
    agent.run(thread="t", decisions={pending.id: Approve()}, deps={})  # the function raises
    assert ("no longer available" in told(agent)[0], paid) == (True, [])


def test_enabled_takes_a_function():
    with pytest.raises(UsageError, match="function of the Context"):
        scripted(tools=[payments(enabled=False)[0]])


def test_a_toolset_chooses_the_tools_and_what_the_model_sees():
    class Careful(Toolset):
        async def tools_for(self, tools, context):
            return [each for each in tools if each.name != "pay" or "pay" in context.task]

        def view(self, message, context):
            return replace(message, content=message.content.replace("22", "XX"))

    agent = scripted(
        call("get_weather", city="Oslo"), "Mild", tools=[payments()[0], get_weather, Careful()]
    )
    thread = agent.run("Weather?").thread
    assert "pay" not in listed(agent.model.requests[0])
    assert "XX°C" in told(agent)[0]
    assert "22°C" in thread.to_json()


def test_after_turn_hears_of_an_answer_a_pause_and_a_failure():
    seen = []

    class Watcher(Toolset):
        async def after_turn(self, context):
            seen.append((context.turn, context.thread.status))
            raise RuntimeError("This breaks nothing.")

    replies = "Hi", call("ask_user", question="Where?"), ModelError("down")
    agent = scripted(*replies, tools=[Watcher()])
    agent.run("Hi", thread="t")
    agent.run("Go", thread="t")
    with pytest.raises(ModelError):
        agent.run("Oslo", thread="t")
    assert seen == [(1, "answered"), (2, "waiting"), (2, "failed")]


async def test_every_model_call_is_wrapped_and_pinned_text_outlives_a_summary():
    class Plan(Toolset):
        async def pinned(self, context):
            return f"Plan: {context.notes['plan']}"

        async def around_model(self, request, context, proceed):
            async for piece in proceed(replace(request, system=request.system + " [seen]")):
                yield piece

        @tool
        def plan(self, text: str, context: Context):
            context.notes["plan"] = text

    def reply(request):
        if "<text>" in request.messages[0].content:
            return "They chatted."
        return call("plan", text="rest") if len(said(request)) == 1 else "word " * 300

    agent = Agent(model := ScriptedModel(reply, window=3000), tools=[Plan()])
    for _ in range(6):
        thread = (await agent.arun("More", thread="t")).thread
    assert "compacted" in [event.type for event in thread.events]
    assert all(request.system.endswith("[seen]") for request in model.requests)
    assert any("Plan: rest" in message.content for message in model.requests[-1].messages)
    assert (await agent.aprompt(thread, 1)).system.endswith("[seen]")


def test_a_hooks_own_error_is_not_blamed_on_the_model():
    class Broke(Toolset):
        def around_model(self, request, context, proceed):
            raise ThinkactError("The budget is spent.")

    with pytest.raises(ThinkactError, match=r"^The budget is spent") as failure:
        scripted("Hi", tools=[Broke()]).run("Hi")
    assert failure.value.thread.failure.message == "The budget is spent."


def test_a_protocol_is_asked_what_it_can_do_and_not_its_name():
    class Mine:
        name, native_calls, fit = "mine", True, NativeProtocol().fit

    agent = scripted("Hi", tools=[get_weather], protocol=Mine())
    agent.run("Hi")
    assert "read_result" in listed(agent.model.requests[0])


def test_a_reply_records_the_model_that_wrote_it():
    first, second = ScriptedModel([ModelError("down")]), ScriptedModel(["Hi"])
    second.profile = replace(second.profile, name="spare:small")
    assert Agent([first, second]).run("Hi").thread.events[1].model == "spare:small"


@pytest.mark.parametrize("history", [Compact(), Window(2)])
@pytest.mark.parametrize("protocol", ["native", "react"])
def test_what_a_view_hides_reaches_the_model_by_no_path(history, protocol):
    class Hide(Toolset):
        def view(self, message, context):
            return replace(message, content=message.content.replace("555-0199", "[phone]"))

    def page(number: int):
        return "word " * 300

    def reply(request):
        step = len(model.requests)
        if request.summarises or step >= 12:
            return "Done."
        written = f'Thought: 555-0199\nAction: page\nAction Input: {{"number": {step}}}'
        return call("page", number=step) if request.tools else written

    model = ScriptedModel(reply, window=3000)
    Agent(model, tools=[page, Hide()], history=history, protocol=protocol).run("Ring 555-0199")
    assert "[phone]" in str(model.requests[-1])
    assert "555-0199" not in str(model.requests)


def test_a_hook_cannot_set_notes_that_would_be_lost():
    class Writer(Toolset):
        async def before_turn(self, context):
            context.notes["seen"] = True

    with pytest.raises(UsageError, match="Only a tool"):
        scripted("Hi", tools=[Writer()]).run("Hi")


async def test_sync_rules_leave_the_event_loop_free():
    loop, asked = asyncio.get_running_loop(), []

    def rule(*_):
        asked.append(asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "free"), loop).result(5))
        return True

    pay, _ = payments(approval=rule, enabled=rule)
    result = await scripted(call("pay", amount=5), tools=[pay]).arun("Go")
    assert (result.status, asked) == ("waiting", ["free", "free"])


def test_a_toolset_with_nothing_to_screen_sees_no_call():
    class Later(Toolset):
        def screens(self, thread):
            return any(event.type == "call_finished" for event in thread.events)

        async def before_call(self, call, tool, context):
            return "Check it."

    pay, paid = payments(exclusive=True)
    replies = [call("pay", amount=1), call("pay", amount=2)], call("pay", amount=3)
    assert scripted(*replies, tools=[pay, Later()]).run("Go").status == "waiting"
    assert paid == [1, 2]
