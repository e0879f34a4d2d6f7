"""What is sent, and that a strict provider would accept it."""

import itertools
import json
import logging
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.provider import APIS, Body, Reply, ask, error
from thinkact.core.messages import Call, Image, Message
from thinkact.core.model import Request, ToolSpec
from thinkact.models.formats import FORMATS
from thinkact.models.providers import PROVIDERS

TOOLS = (ToolSpec("f", "Does it.", {"type": "object", "properties": {}}),)
HI = Message("user", "Hi")
PICTURE = Image.from_bytes(b"png", "image/png")


def steps(body):
    """Any format's history as (what, value) pairs: user, assistant, call and result."""
    for item in body.get("messages") or body["input"]:
        role, content = item.get("role"), item.get("content")
        if item.get("type") == "function_call":
            yield "call", item["call_id"]
        elif item.get("type") == "function_call_output":
            yield "result", item["call_id"]
        elif role == "tool":
            yield "result", item["tool_call_id"]
        elif role in ("user", "assistant"):
            assert content or item["tool_calls"]
            for block in [{"text": content}] if isinstance(content, str) and content else content:
                if block.get("type") == "tool_use":
                    yield "call", block["id"]
                elif block.get("type") == "tool_result":
                    yield "result", block["tool_use_id"]
                else:
                    yield role, block.get("text", block.get("type"))
            yield from (("call", call["id"]) for call in item.get("tool_calls", ()))


def assert_acceptable(api, body):
    seen, waiting, last = set(), [], None
    for last, value in steps(body):
        assert value.strip()
        if last == "call":
            assert value not in seen
            assert api == "chat" or re.fullmatch(r"[\w-]{1,64}", value, re.ASCII)
            assert api != "anthropic" or body["tools"]
            seen.add(value)
            waiting.append(value)
        elif last == "result":
            assert value == waiting.pop(0)
        else:
            assert not waiting
    assert not waiting
    assert last in ("user", "result")
    roles = [m["role"] for m in body.get("messages", ())]
    assert all(a != b or a == "tool" for a, b in itertools.pairwise(roles))
    assert api != "anthropic" or roles[0] == "user"


CALLS = st.builds(
    Call,
    st.sampled_from(["f", "a.b"]),
    id=st.sampled_from(["1", "2", "3/3"]),
    wire_id=st.sampled_from([None, "", "call_1", "functions.f:0", "x" * 99]),
)
TEXTS = st.sampled_from(["", " \n", "text", "\ud83d"])
IMAGES = st.sampled_from([(), (PICTURE,)])
MESSAGES = (
    st.builds(Message, st.just("user"), TEXTS, images=IMAGES)
    | st.builds(Message, st.just("assistant"), TEXTS, st.lists(CALLS, max_size=3).map(tuple))
    | st.builds(Message, st.just("tool"), TEXTS, call=CALLS, images=IMAGES)
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(APIS), st.lists(MESSAGES, max_size=8), st.sampled_from([(), TOOLS]))
def test_any_history_is_acceptable_and_growing_it_equals_starting_afresh(api, messages, tools):
    wire = FORMATS[api](PROVIDERS["compatible"], "compatible:m", None, {})
    for size in [*range(len(messages) + 1), len(messages), len(messages) // 2]:
        (body,) = wire.body(Request("", messages[:size], tools))
        assert_acceptable(api, json.loads(body.decode()))
        assert [body] == wire.body(Request("", [replace(m) for m in messages[:size]], tools))


async def test_an_edited_history_is_not_served_from_the_cache(provider, api):
    provider.default, model = "ok", provider.connect(api)
    rest = [Message("assistant", "Hello"), Message("user", "Bye")]
    await ask(model, Message("user", "secret"), *rest)
    await ask(model, Message("user", "hidden"), *rest)
    assert next(steps(provider.requests[1].body)) == ("user", "hidden")


async def test_a_large_prompt_arrives_whole(provider, recwarn):
    provider.add("ok")
    await ask(provider.connect(), Message("user", "长" * 1_000_000))
    [request] = provider.requests
    assert request.body["messages"][0]["content"] == "长" * 1_000_000
    assert "transfer-encoding" not in request.headers
    assert not [warning for warning in recwarn if "large body" in str(warning.message)]


async def test_a_prompt_that_grows_long_arrives_whole_at_every_step(provider, api):
    provider.default, model, messages = "ok", provider.connect(api), []
    for size in (10, 300_000, 10, 200_000, 200_000):
        messages.append(Message("user", "x" * size))
        await ask(model, *messages)
        assert list(steps(provider.requests[-1].body)) == [(m.role, m.content) for m in messages]
        messages.append(Message("assistant", "ok"))


async def test_only_what_was_set_is_sent(provider, api):
    provider.add("ok")
    await ask(provider.connect(api), forbid_calls=True)
    needed = {
        "chat": {"messages", "stream_options"},
        "responses": {"input", "store", "prompt_cache_key"},
        "anthropic": {"messages", "max_tokens", "cache_control"},
    }
    assert set(provider.requests[0].body) == {"model", "stream"} | needed[api]


async def test_forbidding_calls_keeps_the_tools(provider, api):
    provider.default, model = "ok", provider.connect(api)
    await ask(model, tools=TOOLS, system="Be brief.")
    await ask(model, tools=TOOLS, system="Be brief.", forbid_calls=True)
    free, forbidden = (request.body for request in provider.requests)
    assert forbidden.pop("tool_choice") == ({"type": "none"} if api == "anthropic" else "none")
    assert forbidden == free
    first = (free.get("system") or free.get("input") or free["messages"])[0]
    assert (
        first
        == {
            "chat": {"role": "system", "content": "Be brief."},
            "responses": {"role": "developer", "content": "Be brief."},
            "anthropic": {
                "type": "text",
                "text": "Be brief.",
                "cache_control": {"type": "ephemeral"},
            },
        }[api]
    )


async def test_the_providers_id_is_kept_until_it_repeats(provider, api):
    provider.add("ok")
    first, second = Call("f", wire_id="c1"), Call("f", id="ours", wire_id="c1")
    history = [HI]
    for call in (first, second):
        history += [Message("assistant", calls=(call,)), Message("tool", "1", call=call)]
    await ask(provider.connect(api), *history, tools=TOOLS)
    ids = [value for _, value in steps(provider.requests[0].body)][1:]
    assert ids == ["c1", "c1", "call_ours", "call_ours"]


async def test_repaired_calls_and_text_win_over_what_the_model_sent(provider, api):
    provider.add(Reply("secret", [("F", "{", "c1"), ("cut", "{", "c2")], "hm"), "ok")
    model = provider.connect(api)
    raw = (await ask(model)).end.raw
    calls = (Call("f", wire_id="c1"), Call("f", {"a": 1}, id="found"))
    results = [Message("tool", "1", call=call) for call in calls]
    await ask(model, HI, Message("assistant", "clean", calls, raw=raw), *results, tools=TOOLS)
    body = provider.requests[1].body
    assert_acceptable(api, body)
    assert [value for what, value in steps(body) if what == "call"] == ["c1", "call_found"]
    sent = json.dumps(body)
    assert all(word in sent for word in ('"hm"', '"clean"'))
    assert not any(word in sent for word in ('"F"', '"cut"', "secret"))


async def test_reasoning_is_not_replayed_without_the_item_it_led_to(provider):
    provider.add(Reply(reasoning="hm", truncated=True), "ok")
    model = provider.connect("responses")
    await ask(model, HI, *(await ask(model)).messages(), HI)
    assert "sealed" not in json.dumps(provider.requests[1].body)


async def test_deepseek_gets_reasoning_content_on_anothers_calls(provider):
    provider.add("ok")
    await ask(provider.connect("deepseek:m"), HI, Message("assistant", calls=(Call("f"),)))
    assert provider.requests[0].body["messages"][1]["reasoning_content"] == ""


async def test_images_from_the_user_and_from_a_tool(provider, api):
    provider.add("ok")
    call, linked = Call("f"), Image("https://example.com/a.png")
    history = [
        Message("user", "Look", images=(linked,)),
        Message("assistant", calls=(call,)),
        Message("tool", "no", call=call, images=(PICTURE,), failed=True),
    ]
    await ask(provider.connect(api), *history, tools=TOOLS)
    body = provider.requests[0].body
    first, *_, last = body.get("messages") or body["input"]
    assert linked.url in json.dumps(first["content"][1])
    if api == "chat":
        assert (last["role"], last["content"][1]["image_url"]) == ("user", {"url": PICTURE.url})
    elif api == "responses":
        assert last["output"][1]["image_url"] == PICTURE.url
    else:
        [result] = last["content"]
        source = {"type": "base64", "media_type": "image/png", "data": "cG5n"}
        assert (result["is_error"], result["content"][1]["source"]) == (True, source)


async def test_names_are_mapped_there_and_back(provider, api):
    names = ["查天气", "查股价", "fs.read", "fs/read", "fs_read", "1st", "x" * 70, "x" * 71]
    tools = tuple(ToolSpec(name, "", {}) for name in names)

    def call_all(request):
        return Reply(calls=[(t.get("function", t)["name"], {}) for t in request.body["tools"]])

    provider.add(call_all, "ok")
    model = provider.connect(api)
    heard = await ask(model, tools=tools)
    assert [name for name, _ in heard.calls] == names
    await ask(model, HI, *heard.messages(), tools=tools)
    sent = re.findall(r'"name": "(.*?)"', json.dumps(provider.requests[1].body))
    assert sent[:8] == sent[8:]
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in sent)


async def test_schemas_are_made_portable(provider):
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    properties = {
        "root": {"$ref": "#/$defs/Node", "description": "Top."},
        "definitions": {"type": "string", "maxLength": 100_000, "minLength": 1},
        "tags": {"type": "array", "default": [{"$id": 1}]},
    }
    provider.add("ok")
    tool = ToolSpec("f", "", {"$defs": {"Node": node}, "properties": properties})
    await ask(provider.connect(), tools=(tool,))
    assert provider.requests[0].body["tools"][0]["function"]["parameters"] == {
        "type": "object",
        "properties": {
            "root": {**node, "properties": {"next": {"type": "object"}}, "description": "Top."},
            "definitions": {"type": "string", "minLength": 1},
            "tags": {"type": "array", "default": [{"$id": 1}], "items": {}},
        },
    }


@pytest.mark.parametrize(
    ("name", "options", "fields"),
    [
        ("qwen:m", {"thinking": False}, {"enable_thinking": False}),
        ("deepseek:m", {"thinking": False}, {"thinking": {"type": "disabled"}}),
        ("zhipu:m", {"thinking": True}, {"thinking": {"type": "enabled", "clear_thinking": False}}),
        ("openrouter:m", {"thinking": "high"}, {"reasoning": {"effort": "high"}}),
        ("ollama:m", {"thinking": False}, {"reasoning_effort": "none"}),
        ("openai:m", {"thinking": "low"}, {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("anthropic:m", {"thinking": "low"}, {"output_config": {"effort": "low"}}),
        (
            "vllm:m",
            {"thinking": True, "chat_template_kwargs": {"a": 1}},
            {"chat_template_kwargs": {"enable_thinking": True, "a": 1}},
        ),
        ("deepseek:m", {"max_tokens": 9, "temperature": 0}, {"max_tokens": 9, "temperature": 0}),
        ("openai:m", {"max_tokens": 9}, {"max_output_tokens": 9}),
        ("openai:m", {"max_tokens": 9, "api": "chat"}, {"max_completion_tokens": 9}),
        ("groq:m", {"seed": 1, "stream_options": None}, {"seed": 1, "stream_options": "absent"}),
    ],
)
async def test_options_in_each_providers_words(provider, name, options, fields):
    provider.add("ok")
    await ask(provider.connect(name, **options))
    assert {key: provider.requests[0].body.get(key, "absent") for key in fields} == fields


async def test_anthropics_version_is_one_that_takes_the_fields(provider):
    provider.default = "ok"
    for options in ({}, {"temperature": 0}, {"headers": {"Anthropic-Version": "mine"}}):
        await ask(provider.connect("anthropic", **options))
    versions = [request.headers["anthropic-version"] for request in provider.requests]
    assert versions == ["2026-10-21", "2023-06-01", "mine"]


LARK = 'start: "a"'


async def test_grammars(provider):
    provider.default = "a"
    for name in ("llamacpp:m", "vllm:m", "ollama:m"):
        await ask(provider.connect(name), grammar=LARK)
    await ask(provider.connect("llamacpp:m"), grammar=LARK, tools=TOOLS)
    llama, vllm, *others = (request.body for request in provider.requests)
    assert llama["grammar"] == "%llguidance {}\n" + LARK
    assert vllm["structured_outputs"] == {"grammar": LARK}
    assert "start" not in json.dumps(others)


@pytest.mark.parametrize("stock_build", [True, False])
async def test_a_grammar_that_cannot_be_taken_is_dropped(provider, caplog, stock_build):
    if stock_build:  # It would abort on the grammar, so it has to be asked first.
        provider.pages["/props"] = {"default_generation_settings": {}}
        provider.add(Body({"generation_settings": {"grammar": 'root ::= "true" | "false"'}}))
    else:
        provider.add(error(400, "Failed to parse grammar"))
    provider.default, model = "a", provider.connect("llamacpp:m", retries=0)
    for _ in range(2):
        assert (await ask(model, grammar=LARK)).text == "a"
    assert ["grammar" in r.body for r in provider.requests] == [not stock_build, False, False]
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
