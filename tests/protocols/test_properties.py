"""Seeded properties of writing and reading."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import replies
from support.replies import PROTOCOLS, TOOLS, hermes, read, shape, shown, summary
from thinkact.core.messages import Message
from thinkact.core.model import ToolSpec
from thinkact.core.protocol import Answer, Brief
from thinkact.protocols import Call, resolve
from thinkact.protocols.literals import read_json

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)
BRIEF = Brief(tools=(*TOOLS, ToolSpec("store", "", shape(["note"], value={}, note=replies.STR))))
FRAGMENTS = [
    *("\n", "\n", "\r\n", " ", "a", "中", "1", '"', "'", '"""', "\\", "C:\\d", ",", ":", "**"),
    *("{", "}", "[", "]", "(", ")", "`", "```", "```json\n", "\n```\n", "search", "now", "None"),
    *("<think>", "</think>", "\n</think>\n", "\nThought:", "\nAction:", "\nAction Input:"),
    *("\nObservation:", "\nFinal Answer:", "\nRequest:", "\nFinish[", "<thought>", "</thought>"),
    *("<action>", "</action>", "<observation>", "<final_answer>", "</final_answer>"),
    *('{"toolName":', '{"name":"now"', ',"arguments":', "<tool_call>", "[TOOL_CALLS]", "[ARGS]"),
    *("<function=search>", "<parameter=query>", "</parameter>", "</function>", "<｜tool▁sep｜>"),
    *("<|channel|>final", "<|channel|>analysis", "<|message|>", "<|end|>", "to=functions.now"),
    *replies.SEARCH.values(),
]
soups = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join)
texts = soups | st.text(max_size=20)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
calls = st.builds(lambda value, note: Call("store", {"value": value, "note": note}), values, texts)


def written(protocol, calls):
    if protocol == "native":
        return "\n".join(hermes(call.name, json.dumps(call.arguments)) for call in calls)
    message = Message("assistant", "Keep it.", tuple(calls))
    return resolve(protocol).fit(BRIEF).render([message])[0].content


@pytest.mark.parametrize("protocol", PROTOCOLS)
@seeded
@given(st.lists(calls, min_size=1, max_size=2))
def test_a_written_call_reads_back(protocol, calls):
    reading, _ = read(protocol, written(protocol, calls), brief=BRIEF)
    assert [(c.name, c.arguments) for c in reading.outcome] == [
        (c.name, c.arguments) for c in calls
    ]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@settings(seeded, max_examples=8)
@given(calls)
def test_no_prefix_runs_a_half_written_call(protocol, call):
    text = written(protocol, [call])
    for end in range(len(text)):
        for finish in ("stop", "length"):
            outcome = read(protocol, text[:end], finish=finish, brief=BRIEF)[0].outcome
            assert not isinstance(outcome, tuple) or outcome[0].arguments == call.arguments


@settings(seeded, max_examples=250)
@given(texts, st.integers(1, 9), st.sampled_from(["stop", "length"]))
def test_nothing_raises_and_chunks_change_nothing(text, size, finish):
    chunks = [text[n : n + size] for n in range(0, len(text), size)]
    for protocol in PROTOCOLS:
        whole, _ = read(protocol, text, finish=finish)
        split, deltas = read(protocol, chunks, finish=finish)
        assert (summary(split), split.thought) == (summary(whole), whole.thought)
        assert split.written == whole.written
        if isinstance(split.outcome, Answer) and "</think>" not in text and protocol != "native":
            assert split.outcome.text.startswith(shown(deltas, "answer"))
    read("native", "", wire=[("search", text), (text, "{}")])


@seeded
@given(values)
def test_json_survives_a_fence_and_a_trailing_comma(value):
    assert read_json(json.dumps(value)) == value
    assert read_json(f"```json\n[{json.dumps(value, ensure_ascii=False)},]\n```") == [value]


@pytest.mark.parametrize("text", ["", "yes", '{"a": 1', "[1] [2]", "NaN", "1e999", "[" * 10_000])
def test_read_json_says_what_is_wrong(text):
    with pytest.raises(ValueError, match=r"ends before|not valid JSON|nested"):
        read_json(text)
