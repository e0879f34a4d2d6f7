"""The `small` protocol. llguidance, as llama.cpp uses it, says which replies are possible."""

import json
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from pydantic import BaseModel

from thinkact import Agent, Deny, Limits, Tool, ToolError, Toolset, tool
from thinkact.protocols import ReactProtocol, SmallProtocol
from thinkact.testing import ScriptedModel
from thinkact.toolsets import Calculator

BYTES = LLTokenizer("byte")
WANTS = "Thought: The user wants the weather."
SO_FAR = "Thought: So far I know some of it.\nNext:"
ANSWER = "\nFinal Answer: Dry."
DONE = f"{SO_FAR} reply to the user.{ANSWER}"
GAP = '\nAction: weather\nAction Input: {"city": UNKNOWN}'
ASK = "\nRequest: Where?"


def weather(city: str, days: int = 1) -> str:
    """The weather in a city."""
    if city == "Atlantis":
        raise ToolError("No such city.")
    if city.startswith("Busy"):
        raise ToolError(city)
    return "dry"


def locate() -> str:
    """Where the user is."""
    return "Oslo"


def action(name="weather", **arguments):
    return f"\nAction: {name}\nAction Input: {json.dumps(arguments)}"


OSLO, ROME, LOST = (action(city=city) for city in ("Oslo", "Rome", "Atlantis"))
LOCATE = action("locate")


def possible(request, reply):
    matcher = LLMatcher(BYTES, request.grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher.consume_tokens(BYTES.tokenize_str(reply)) and matcher.is_accepting()


def agent_with(*replies, tools=(weather, locate), protocol="small", **settings):
    model = ScriptedModel([*replies, DONE])
    model.profile = replace(model.profile, grammar=True)
    return Agent(model, tools=tools, protocol=protocol, **settings)


def request_after(*replies, task="Rain?", **settings):
    agent = agent_with(*replies, **settings)
    agent.run(task)
    return agent.model.requests[-1]


@pytest.mark.parametrize(
    ("rest", "allowed"),
    [
        (f"\nAction: None{ANSWER}", True),
        (OSLO, True),
        (action(city="Oslo", days=2), True),
        (action(city="Oslo", hours=2), False),
        (action(days=2), False),
        (OSLO.replace("}", " \n}"), False),
        (OSLO + ROME, True),
        (LOCATE + OSLO, False),
        (GAP + ASK, True),
        (GAP + LOCATE, True),
        (GAP, False),
        (GAP + ANSWER, False),
    ],
)
def test_a_turn_opens_with_an_answer_calls_of_one_tool_or_a_missing_value(rest, allowed):
    assert possible(request_after(), WANTS + rest) == allowed


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('print("Hi there");', None),
        ('void f() { g("a", "b"); }', None),
        ('x = "{so}" + y["k"]', None),
        ('echo "你好\\n" \\"ok\\"', 'echo "你好\n" "ok"'),
        ("print(", None),
        ("a = ", None),
    ],
)
@pytest.mark.parametrize("rest", ["", ', "days": 2'])
def test_a_text_may_hold_quotes_that_the_model_forgot_to_escape(written, meant, rest):
    reply = f'{WANTS}\nAction: weather\nAction Input: {{"city": "{written}"{rest}}}'
    assert possible(request_after(), reply)
    events = agent_with(reply).run("Rain?").thread.events
    calls = [event.call for event in events if event.type == "call_finished"]
    assert [call.arguments["city"] for call in calls] == [meant or written]


@pytest.mark.parametrize("written", ['f("it\'s")', 'f("a}b")'])
def test_a_text_whose_bare_quotes_hide_its_end_is_corrected_and_never_cut(written):
    request = request_after(f'{WANTS}\nAction: weather\nAction Input: {{"city": "{written}"}}')
    assert len(request.messages) == 3
    assert "dry" not in request.messages[-1].content


def test_an_input_that_is_not_json_keeps_its_quotes_as_written():
    written = 'echo "a "b" c"'
    events = agent_with(f"{WANTS}\nAction: weather\nAction Input: {written}").run("?").thread.events
    calls = [event.call for event in events if event.type == "call_finished"]
    assert [call.arguments for call in calls] == [{"city": written}]


def test_a_call_that_breaks_off_does_not_run_and_its_question_is_asked():
    agent = agent_with(WANTS + GAP + ASK, WANTS + OSLO)
    result = agent.run("Rain?")
    assert [(each.kind, each.question) for each in result.pending] == [("question", "Where?")]
    result = agent.run("Oslo", thread=result.thread)
    ran = [e.call.name for e in result.thread.events if e.type == "call_finished"]
    assert (ran, result.answer) == (["ask_user", "weather"], "Dry.")


def test_no_question_is_possible_if_the_user_cannot_be_asked():
    assert not possible(request_after(ask_user=False), WANTS + GAP + ASK)


def test_after_a_result_the_model_says_whether_it_needs_a_tool_and_is_held_to_that():
    request = request_after(OSLO)
    assert possible(request, DONE)
    assert possible(request, f"{SO_FAR} use a tool.{ROME}")
    assert not possible(request, f"{SO_FAR} reply to the user.{ROME}")
    assert not possible(request, f"{SO_FAR} use a tool.{ANSWER}")


def test_a_call_may_end_where_its_result_would_begin():
    reply = f"{WANTS}{OSLO}\nObservation:"
    assert possible(request_after(), reply)
    assert request_after(reply).messages[1].content == WANTS + OSLO


def test_a_guess_that_failed_is_pointed_out():
    assert 'You guessed "Atlantis"' in request_after(LOST).messages[-1].content
    assert "guessed" not in request_after(LOST, task="Rain in Atlantis?").messages[-1].content


def test_the_scaffolding_is_neither_stored_nor_streamed_as_thought():
    agent = agent_with(WANTS + GAP + LOCATE, f"{SO_FAR} use a tool.{OSLO}")
    events = list(agent.stream("Rain?"))
    stored = " ".join(event.thought for event in events if event.type == "reply")
    streamed = "".join(event.text for event in events if event.type == "delta")
    for shown in (stored, streamed):
        assert "The user wants the weather." in shown
        assert not any(
            word in shown for word in ("Next", "a tool", "reply to", "UNKNOWN", "Action")
        )


def test_a_call_that_a_reply_repeats_runs_once():
    request = request_after(WANTS + OSLO + ROME + OSLO + LOST)
    assert request.messages[1].content == WANTS + OSLO + ROME
    first, second, reminder = request.messages[-1].content.split("\n\n")
    assert first == "Observation from weather(city='Oslo'): dry"
    assert second == "Observation from weather(city='Rome'): dry"
    assert "Rain?" in reminder


def test_each_prompt_begins_with_the_one_before_it_over_several_turns():
    agent = agent_with(WANTS + OSLO, DONE, WANTS + ROME)
    agent.run("And in Rome?", thread=agent.run("Rain in Oslo?").thread)
    prompts = [[m.content for m in request.messages] for request in agent.model.requests]
    assert all(prompts[-1][: len(prompt)] == prompt for prompt in prompts)
    assert "And in Rome?" in prompts[-1][-1]


def test_a_wording_of_ones_own_is_kept():
    request = request_after(OSLO, protocol=SmallProtocol(observation="{tool} gave {observation}"))
    assert request.messages[-1].content.startswith("weather gave dry")


def test_an_error_is_urged_on_but_a_denial_and_a_limit_are_not():
    failed = request_after(LOST)
    assert "fix the call" in failed.messages[-1].content
    assert possible(
        failed, f"Thought: That failed, and the error says no.\nNext: use a tool.{LOST}"
    )
    last = request_after(LOST, limits=Limits(steps=1))
    assert "fix the call" not in last.messages[-1].content
    assert not possible(last, f"Thought: Again.{OSLO}")

    @tool(approval=True)
    def pay(amount: int) -> None:
        """Pay."""

    agent = agent_with(action("pay", amount=5), tools=[pay])
    result = agent.run("Pay 5.")
    agent.run(thread=result.thread, decisions={result.pending[0].id: Deny()})
    assert agent.model.requests[-1].messages[-1].content.endswith("Do not repeat it.")


@pytest.mark.parametrize(
    ("errors", "urged"),
    [
        (["Busy. Try again."], True),
        (["Busy，请稍后重试"], True),
        (["Busy. Do not retry."], False),
        (["Busy. Try again."] * 2, False),
    ],
)
def test_a_retry_is_suggested_once_and_only_if_the_error_asks_for_it(errors, urged):
    request = request_after(*(action(city=error) for error in errors))
    retry = f"Thought: The error says to try again, so I will retry.\nNext: use a tool.{OSLO}"
    assert possible(request, retry) == urged


def test_a_tool_may_be_misnamed_once_and_the_model_is_then_told_the_names():
    misnamed = f"{WANTS}\nAction: get_weather\n"
    crowded = request_after(tools=[locate, *(Tool(f"get_{n}", "", {}, str) for n in range(4))])
    assert possible(crowded, misnamed)
    assert not possible(crowded, f"{WANTS}\nAction: locate\n")
    assert not possible(request_after(), misnamed)
    corrected = request_after(misnamed)
    assert "The tool for that is weather." in corrected.messages[-1].content
    for name, told in {"forecast": "are: weather, locate.", "reply_to_user": "just reply"}.items():
        assert told in request_after(f"{WANTS}\nAction: {name}\n").messages[-1].content
    instead = "Thought: Instead I can look.\nNext: use a tool."
    assert possible(corrected, instead + OSLO)
    assert not possible(corrected, f"{instead}\nAction: get_weather\n")
    circling = request_after(OSLO, misnamed, OSLO)
    assert possible(circling, f"Thought: I can add it up.{ANSWER}")
    assert not possible(circling, f"{SO_FAR} use a tool.{LOCATE}")


def test_a_tool_that_is_misnamed_twice_is_the_only_one_left():
    misnamed = f"{WANTS}\nAction: use_weather\n"
    instead = "Thought: Instead I can look.\nNext: use a tool."
    assert possible(request_after(misnamed), instead + LOCATE)
    again = request_after(misnamed, LOCATE, misnamed)
    assert (possible(again, instead + OSLO), possible(again, instead + LOCATE)) == (True, False)


@pytest.mark.parametrize(
    ("thought", "runs"),
    [
        ("So far I have Oslo's. The user might want Rome's too.", False),
        ("我已经查到奥斯陆。用户可能还想知道罗马的。", False),
        ("So far I have Oslo's. The user wants Rome's too, where it might rain.", True),
    ],
)
def test_a_call_that_the_user_only_might_want_does_not_run(thought, runs):
    agent = agent_with(OSLO, f"Thought: {thought}\nNext: use a tool.{ROME}")
    events = agent.run("Rain?").thread.events
    assert sum(event.type == "call_finished" for event in events) == 1 + runs
    assert possible(agent.model.requests[-1], ANSWER.strip()) != runs


@pytest.mark.parametrize(
    ("answer", "stands"),
    [
        ("Now I run it.\nAction: Run the script\nObservation: 42", False),
        ("The format is this.\n```\nAction: name\n```", True),
    ],
)
def test_an_answer_that_acts_out_a_step_is_not_taken(answer, stands):
    result = agent_with(f"{WANTS}\nAction: None\nFinal Answer: {answer}").run("Rain?")
    assert result.answer == (answer if stands else "Dry.")


def find_city() -> str:
    """The user's home."""
    return "Oslo"


def test_a_missing_value_is_first_looked_for_with_a_tool_that_speaks_of_it():
    tools = [weather, locate, find_city]
    request = request_after(tools=tools)
    assert possible(request, WANTS + GAP + action("find_city"))
    assert not possible(request, WANTS + GAP + ASK)
    assert possible(
        request_after(action("find_city"), tools=tools), f"{SO_FAR} use a tool.{GAP}{ASK}"
    )
    refused = request_after(action(city="Paris-123"), tools=tools, check_values=True)
    assert "find_city may give it" in refused.messages[-1].content


def test_a_call_that_lacked_a_value_is_recalled_until_it_is_made():
    looked = WANTS + GAP + LOCATE
    assert "not called weather yet" in request_after(looked).messages[-1].content
    assert "not called" not in request_after(looked, OSLO).messages[-1].content
    assert "not called" not in request_after(LOCATE).messages[-1].content


@pytest.mark.parametrize(("task", "may_call"), [("How much rain?", False), ("Log the rain.", True)])
def test_a_model_that_wants_a_calculator_works_the_sum_out(task, may_call):
    multiply = f"{SO_FAR} use a tool.\nAction: multiply\n"
    request = request_after(OSLO, multiply, task=task)
    assert possible(request, "Final Answer: 2 * 3 = 6") != may_call
    assert (
        possible(request, f"Thought: I will work it out: 6.\nNext: use a tool.{ROME}") == may_call
    )
    offered = request_after(OSLO, multiply, task=task, tools=[weather, Calculator()])
    assert "The tool for that is calculate" in offered.messages[-1].content


def test_a_model_that_only_claimed_to_act_is_led_to_its_tools():
    request = request_after("Final Answer: I have sent it.", task="Send it.", check_values=True)
    lead = "Thought: I have not used my tools yet, so I will first use one."
    assert possible(request, f"{lead}\nNext: use a tool.{OSLO}")
    assert not possible(request, f"{lead}\nNext: use a tool.\nAction: None{ANSWER}")
    assert possible(request, f"{lead}\nNext: reply to the user.{ANSWER}")


def test_a_wrong_sum_can_only_be_answered_again():
    request = request_after("Final Answer: 3 * 4 = 13", check_values=True)
    assert possible(request, "Final Answer: 3 * 4 = 12")
    assert not possible(request, f"Thought: I will check.{OSLO}")


def test_so_can_an_answer_that_missed_a_change_of_language():
    agent = agent_with("Final Answer: Hello.", "Final Answer: It is on the way.", check_values=True)
    agent.run("我的订单到哪里了", thread=agent.run("Hello there").thread)
    assert "请用中文给出" in agent.model.requests[2].messages[-1].content
    assert not possible(agent.model.requests[2], f"Thought: I will check.{OSLO}")


def test_after_a_refused_call_the_model_may_look_the_value_up_or_ask():
    class Strict(Toolset):
        async def before_call(self, call, tool, context):
            raise ToolError("Nobody gave that city.")

    request = request_after(OSLO, tools=[weather, locate, Strict()])
    assert "fix the call" not in request.messages[-1].content
    lacking = "Thought: I guessed that value, so I must first look for it.\nNext:"
    assert possible(request, f"{lacking} ask the user.{ASK}")
    assert possible(request, f"{lacking} use a tool.{LOCATE}")
    assert not possible(request, f"{lacking} use a tool.{ROME}")
    assert not possible(request, f"{lacking} reply to the user.{ANSWER}")

    assert possible(
        request_after(OSLO, tools=[weather, Strict()]), f"Thought: Only the user knows it.{ASK}"
    )
    twice = request_after(OSLO, LOCATE, tools=[weather, locate, Strict()])
    assert possible(twice, f"Thought: Only the user knows that value.{ASK}")
    assert not possible(twice, f"{lacking} use a tool.{ROME}")


@pytest.mark.parametrize(
    ("earlier", "allowed"),
    [([OSLO, ROME], True), ([OSLO, OSLO], False), ([OSLO, OSLO, LOCATE], True)],
)
def test_a_tool_that_told_nothing_new_sits_out_a_step(earlier, allowed):
    assert possible(request_after(*earlier), f"{SO_FAR} use a tool.{ROME}") == allowed


def test_an_unlisted_tool_can_be_called_only_once_a_result_has_named_it():
    def talk(words: int) -> str:
        """Talk."""
        return "word " * words

    def may_read_after(words):
        request = request_after(action("talk", words=words), tools=[talk])
        return possible(request, f"{SO_FAR} use a tool.{action('read_result', id='1')}")

    assert may_read_after(100_000)
    assert not may_read_after(3)


def test_a_chinese_task_is_thought_about_in_chinese():
    request = request_after(task="明天下雨吗？")
    assert possible(request, f"Thought: 用户想查天气。{OSLO}")
    assert not possible(request, WANTS + OSLO)


@pytest.mark.parametrize(
    ("task", "told"),
    [
        ("Rain tomorrow?", '"tomorrow" is 2026-01-01'),
        ("Rain the day after tomorrow?", '"day after tomorrow" is 2026-01-02'),
        ("Rain on Monday?", "is 2026-01-05"),
        ("Rain last Monday?", '"last Monday" is 2025-12-29'),
        ("Rain next Friday?", '"next Friday" is 2026-01-09'),
        ("Rain next month?", '"next month" is 2026-01.'),
        ("大后天下雨吗？", "“大后天”是 2026-01-03"),
        ("上周日下雨了吗？", "“上周日”是 2025-12-28"),
        ("上个月下雨了吗？", "“上个月”是 2025-11。"),
    ],
)
def test_code_works_out_the_days_that_a_message_names(task, told):
    now = datetime(2025, 12, 31, 23, 30, tzinfo=ZoneInfo("America/Chicago"))  # a Wednesday
    request = request_after(task=task, clock=now.timestamp, timezone="America/Chicago")
    assert told in request.messages[0].content


def test_a_typed_answer_and_nested_arguments_follow_their_schemas():
    class Place(BaseModel):
        city: str

    def visit(places: list[Place]) -> None:
        """Visit."""

    agent = agent_with('Final Answer: {"city": "Oslo"}', tools=[visit], output=Place)
    assert agent.run("Go.").output == Place(city="Oslo")
    [request] = agent.model.requests
    assert possible(request, WANTS + action("visit", places=[{"city": "Oslo"}]))
    assert not possible(request, WANTS + action("visit", places=[{"town": "Oslo"}]))
    assert not possible(request, f"{WANTS}\nAction: None{ANSWER}")


def test_a_thread_that_was_written_in_react_goes_on():
    thought = "Thought: Can weather help with this request? Yes."
    old = agent_with(thought + OSLO, protocol=ReactProtocol(grammar=True))
    thread = old.run("Rain?").thread
    assert possible(old.model.requests[0], thought + OSLO)
    new = agent_with()
    assert new.run("Sure?", thread=thread).answer == "Dry."
    assert new.model.requests[0].messages[1].content.endswith(OSLO)


def test_the_most_tools_that_are_ever_listed_make_a_working_grammar():
    def schema(n):
        names = [f"value_{n}_{k}" for k in range(6)]
        return {"properties": {name: {"type": "string"} for name in names}, "required": names}

    request = request_after(tools=[Tool(f'tool "{n}"', "A tool.", schema(n)) for n in range(32)])
    gap = '\nAction: tool "31"\nAction Input: {"value_31_0": "a", "value_31_1": UNKNOWN}'
    assert possible(request, WANTS + gap + ASK)

    class Vocabulary:  # a real one has thousands of tokens that end a line, and each costs work
        tokens = (
            *(bytes([n]) for n in range(256)),
            *(b"%d\n\n" % n for n in range(2000)),
            b"\xff<e>",
        )
        eos_token_id, bos_token_id = len(tokens) - 1, None

        def __call__(self, text):
            return list(text.encode() if isinstance(text, str) else text)

    matcher = LLMatcher(LLTokenizer(TokenizerWrapper(Vocabulary())), request.grammar, log_level=0)
    for byte in (WANTS + gap + ASK).encode():
        matcher.compute_bitmask()
        assert matcher.consume_token(byte), matcher.get_error()
