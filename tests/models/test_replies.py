"""Reading what servers send."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.provider import Body, Reply, ask, chunk, sse
from thinkact.core.errors import ContextOverflow, ModelError
from thinkact.core.messages import Message, Usage
from thinkact.core.model import Request, ToolSpec
from thinkact.models.faults import Fault
from thinkact.models.formats import FORMATS
from thinkact.models.providers import PROVIDERS

TOOLS = (ToolSpec("f", "", {}), ToolSpec("g", "", {}), ToolSpec("get_time", "", {}))


async def test_text_reasoning_calls_and_usage(provider, api):
    provider.add(Reply(["北京\u2028", "晴"], [("f", {"a": 1}), ("g", "")], "hm", usage=(7, 3)))
    heard = await ask(provider.connect(api))
    assert (heard.text, heard.reasoning) == ("北京\u2028晴", "hm")
    assert heard.calls == [("f", {"a": 1}), ("g", {})]
    assert (heard.end.finish, heard.end.usage) == ("stop", Usage(7, 3))


async def test_a_plain_reply_has_nothing_raw(provider, api):
    provider.add(Reply("Looking.", [("f", {})]))
    assert (await ask(provider.connect(api))).end.raw is None


async def test_the_token_limit_is_reported(provider, api):
    provider.add(Reply("Half", [("f", '{"a": ')], truncated=True))
    assert (await ask(provider.connect(api))).end.finish == "length"


async def test_a_character_split_between_utf16_halves_is_joined(provider, api):
    provider.add(Reply(["a\ud83d", "\ude00b\udc00"], reasoning="\ud800"))
    heard = await ask(provider.connect(api))
    assert heard.text == "a😀b\ufffd"
    json.dumps(heard.end.raw.data, ensure_ascii=False).encode()


async def test_a_10_mb_reply_passes(provider, api):
    provider.add(Reply(["x" * 5000] * 1000 + ["y" * 5_000_000]))
    assert len((await ask(provider.connect(api))).text) == 10_000_000


async def test_an_endless_reply_is_refused(provider, api, monkeypatch):
    monkeypatch.setattr("thinkact.models.formats.reader.MAX_CHARACTERS", 1000)
    provider.add(Reply(["x" * 600] * 2))
    with pytest.raises(ModelError, match="over 1,000 characters"):
        await ask(provider.connect(api))


UNSTREAMED = {
    "chat": {
        "choices": [
            {
                "message": {
                    "content": "Hello",
                    "reasoning": "hm",
                    "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": {"a": 1}}}],
                }
            }
        ],
        "usage": {"prompt_tokens": 3, "completion_tokens": 2, "prompt_cache_hit_tokens": 1},
    },
    "responses": {
        "status": "completed",
        "error": None,
        "output": [
            {"type": "reasoning", "summary": [{"text": "hm"}]},
            {"type": "message", "content": [{"type": "output_text", "text": "Hello"}]},
            {"type": "function_call", "call_id": "a", "name": "f", "arguments": '{"a": 1}'},
        ],
        "usage": {
            "input_tokens": 3,
            "output_tokens": 2,
            "input_tokens_details": {"cached_tokens": 1},
        },
    },
    "anthropic": {
        "type": "message",
        "content": [
            {"type": "thinking", "thinking": "hm", "signature": "s"},
            {"type": "text", "text": "Hello"},
            {"type": "tool_use", "id": "a", "name": "f", "input": {"a": 1}},
        ],
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 2, "output_tokens": 2, "cache_read_input_tokens": 1},
    },
}


async def test_an_unstreamed_body(provider, api):
    provider.add(Body([b"\n \n", json.dumps(UNSTREAMED[api], indent=1).encode()]))
    heard = await ask(provider.connect(api))
    assert (heard.text, heard.reasoning, heard.calls) == ("Hello", "hm", [("f", {"a": 1})])
    assert heard.end.usage == Usage(3, 2, 1)


async def test_loose_event_framing(provider):
    stream = (
        b'\xef\xbb\xbf: hello\n\nid: 1\ndata:{"choices":\ndata: [{"delta":{"content":"a"}}]}\n\n'
        b'data: keep-alive\n\ndata: {"new": 1}\n\ndata:\n\n'
        b'data: {"choices":[{"delta":{"content":"b"}}]}\ndata: [DONE]'
    )
    provider.add(Body(stream))
    assert (await ask(provider.connect())).text == "ab"


def part(index=None, id=None, name=None, arguments=None, **extra):  # noqa: A002
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **extra}


ONE, TWO = [("f", {"a": 1})], [("f", {"a": 1}), ("f", {"a": 2})]
DELTAS = {
    "no index": ([part(None, "x", "f", '{"a":'), part(arguments="1}")], ONE),
    "no index, two ids": ([part(None, "x", "f", '{"a":1}'), part(None, "y", "f", '{"a":2}')], TWO),
    "blank id and name": ([part(0, "x", "f", '{"a":'), part(0, "", "", "1}")], ONE),
    "a new id each time": ([part(0, "x", "f", '{"a":'), part(0, "y", None, "1}")], ONE),
    "all at index 0": ([part(0, None, "f", '{"a":1}'), part(0, None, "f", '{"a":2}')], TWO),
    "one id twice": ([part(0, "x", "f", '{"a":1}'), part(1, "x", "f", '{"a":2}')], TWO),
    "interleaved": (
        [part(0, "x", "f", '{"a"'), part(1, "y", "f", '{"a":2}'), part(0, arguments=":1}")],
        TWO,
    ),
    "name repeated": (
        [part(0, "x", "f", '{"a":'), part(0, "x", "f", "1}"), part(0, "x", "f", "")],
        ONE,
    ),
    "name in fragments": ([part(0, "x", "get_"), part(0, None, "time")], [("get_time", {})]),
    "no arguments": ([part(0, None, "f", ""), part(0, None, "g", "")], [("f", {}), ("g", {})]),
    "an object": ([part(0, "x", "f", {"a": 1})], ONE),
}


@pytest.mark.parametrize("quirk", DELTAS)
async def test_call_deltas(provider, quirk):
    deltas, calls = DELTAS[quirk]
    provider.add(Body(sse(*(chunk(tool_calls=[delta]) for delta in deltas), chunk("stop"))))
    heard = await ask(provider.connect(), tools=TOOLS)
    assert heard.calls == calls
    assert all(call.id for call in heard.end.calls)


@pytest.mark.parametrize("index", [None, 0, 1])
async def test_geminis_signature_goes_back_and_a_foreign_call_gets_the_stand_in(provider, index):
    signed = {"google": {"thought_signature": "sig"}}
    usage = {"usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 20}}
    deltas = [part(0, "x", "f", "{}"), {"index": index, "extra_content": signed}]
    provider.add(Body(sse(*(chunk(tool_calls=[d]) | usage for d in deltas), "[DONE]")), "", "")
    heard = await ask(provider.connect("gemini:a"))
    assert heard.end.usage == Usage(5, 15)
    for name, signature in [("gemini:a", "sig"), ("gemini:b", "skip_thought_signature_validator")]:
        await ask(provider.connect(name), Message("user", "Hi"), *heard.messages())
        [call] = provider.requests[-1].body["messages"][1]["tool_calls"]
        assert call["extra_content"] == {"google": {"thought_signature": signature}}


def stopped(reason, *content):
    return Body({"type": "message", "content": list(content), "stop_reason": reason})


REFUSAL = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}


@pytest.mark.parametrize(
    ("api", "body", "finish", "detail"),
    [
        ("chat", Body(sse(chunk(refusal="No."), chunk("stop"))), "refused", "No."),
        ("chat", Body(sse(chunk("sensitive"), chunk("stop"))), "refused", "sensitive"),
        ("chat", Body(sse(chunk("something_new"))), "stop", ""),
        ("responses", Body({"output": [REFUSAL]}), "refused", "No."),
        ("anthropic", stopped("refusal"), "refused", "refusal"),
        (
            "anthropic",
            stopped("schema_enforcement_failed"),
            "malformed",
            "schema_enforcement_failed",
        ),
    ],
)
async def test_vetoes(provider, api, body, finish, detail):
    provider.add(body)
    end = (await ask(provider.connect(api))).end
    assert (end.finish, end.detail) == (finish, detail)


async def test_running_into_the_window_is_an_overflow(provider):
    provider.add(stopped("model_context_window_exceeded"))
    with pytest.raises(ContextOverflow):
        await ask(provider.connect("anthropic"))


async def test_a_paused_turn_is_sent_back_and_carried_on(provider):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    provider.add(stopped("pause_turn", {"type": "text", "text": "One. "}, search), "Two.")
    server_tool = {"type": "web_search_20250305", "name": "web_search"}
    heard = await ask(provider.connect("anthropic", tools=[server_tool]))
    assert (heard.text, heard.restarts) == ("One. Two.", [])
    assert provider.requests[1].body["tools"] == [server_tool]
    assert provider.requests[1].body["messages"][-1]["content"][-1] == search


KEYS = (
    "type choices delta message content tool_calls function name arguments index id usage error "
    "finish_reason reasoning_details response output item output_index content_block text status"
)
WORDS = (
    "message message_start message_delta message_stop content_block_start content_block_delta "
    "response.completed response.output_item.done response.output_text.delta function_call tool_use"
)
VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(WORDS.split()),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(VALUES, max_size=3), st.binary(max_size=8))
def test_any_stream_is_a_reply_or_a_fault(events, noise):
    stream = b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)
    for wire in FORMATS.values():
        reader = wire(PROVIDERS["compatible"], "compatible:m", None, {}).reader(Request(""))
        try:
            pieces = [*reader.feed(stream + noise + b"\n\ndata: [DONE]\n\n"), *reader.feed(b"")]
            end = reader.finish()
        except Fault:
            continue
        assert all(isinstance(getattr(piece, "text", piece), str) for piece in pieces)
        assert all(isinstance(call.name, str) for call in end.calls)
