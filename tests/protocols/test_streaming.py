"""What is shown while a reply arrives, and when generation stops."""

import pytest

from support.replies import BRIEF, CATS, PROTOCOLS, RESULT, RETRY, SEARCH, read, shown, summary
from thinkact.protocols import resolve

OPENINGS = {
    "react": ("Thought: Easy.\nFinal Answer:", ""),
    "xml": ("<thought>Easy.</thought>\n<final_answer>", "</final_answer>"),
    "bracket": ("思考：Easy.\n行动：Finish[", "]"),
    "native": ("<|channel|>analysis<|message|>Easy.<|end|><|channel|>final<|message|>", "<|end|>"),
}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_plain_text_flows_chunk_by_chunk(protocol):
    reader = resolve(protocol).fit(BRIEF).reader(())
    for chunk in ["The", " cat", " went to", " ", "town.\n", "\n", "Then it", " 回家了。"]:
        assert list(reader.feed(chunk)) == [("text", chunk)]


@pytest.mark.parametrize("protocol", ["native", "json"])
def test_a_json_answer_flows_too(protocol):
    reader = resolve(protocol).fit(BRIEF).reader(())
    assert list(reader.feed('{"city": "Ro')) == [("text", '{"city": "Ro')]


@pytest.mark.parametrize("protocol", OPENINGS)
def test_a_marked_answer_flows_without_its_outer_whitespace(protocol):
    opening, closing = OPENINGS[protocol]
    reader = resolve(protocol).fit(BRIEF).reader(())
    assert list(reader.feed(opening + " It")) == [("thought", "Easy."), ("answer", "It")]
    assert list(reader.feed(" is ")) == [("answer", " is")]
    assert list(reader.feed("\n\n")) == []
    assert list(reader.feed("so.\n")) == [("answer", " \n\nso.")]
    assert list(reader.feed(closing)) == []


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_call_markup_is_never_shown(protocol):
    text = f"<think>\nHm.\n</think>\nLet me look.\n{SEARCH[protocol]}\n{SEARCH[protocol]}"
    reading, deltas = read(protocol, list(text))
    assert shown(deltas, "thought") == "Hm."
    assert shown(deltas, "text") == "Let me look.\n"
    assert shown(deltas, "answer") == ""
    assert reading.thought == "Let me look."
    assert read(protocol, list(f"```\n{SEARCH[protocol]}\n```"))[1] == []


def test_an_answer_that_may_be_a_draft_stays_off_the_answer_channel():
    reading, deltas = read("react", list("Hm.\nFinal Answer: 8\n</think>\nFinal Answer: 9"))
    assert shown(deltas, "answer") == "9" == reading.outcome.text


def test_an_answer_after_a_call_is_not_shown():
    reading, deltas = read("react", list(SEARCH["react"] + "\nFinal Answer: many"))
    assert (summary(reading), deltas) == (RETRY, [])


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", ["search", "unknown"])
def test_generation_stops_at_an_invented_result(protocol, name):
    markup = SEARCH[protocol].replace("search", name)
    reader = resolve(protocol).fit(BRIEF).reader(())
    reader.feed(markup + "\n")
    assert not reader.done
    reader.feed(RESULT.get(protocol, "Observation: 9"))
    assert reader.done


def test_the_model_is_not_shown_its_reasoning_or_inventions_again():
    step = "Thought: Look.\n" + SEARCH["react"]
    reading, _ = read("react", f"<think>x</think>\n{step}\nObservation: 9\nFinal Answer: 9")
    assert (summary(reading), reading.written, reading.thought) == (CATS, step, "Look.")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_limits(protocol):
    def problem(text):
        return read(protocol, text)[0].outcome.problem

    assert "2097152" in problem("x" * 3_000_000)
    assert "100 deep" in problem(SEARCH[protocol].replace('"cats"', "[" * 10_000 + "]" * 10_000))
    assert "1000 items" in problem((SEARCH[protocol] + "\n") * 1001)
    reading, _ = read(protocol, SEARCH[protocol].replace("cats", "a\\n" * 500_000))
    assert reading.outcome[0].arguments == {"query": "a\n" * 500_000}
