"""Errors, retries and fallbacks."""

import asyncio
import gzip
import re
import socket
import time
import traceback
from contextlib import closing
from email.utils import formatdate

import pytest

from support.provider import KEY, Body, MockProvider, Reply, ask, chunk, error, sse
from thinkact.core.errors import (
    AuthenticationError,
    ContextOverflow,
    ModelError,
    QuotaExceeded,
    ToolsUnsupported,
)
from thinkact.core.messages import Message
from thinkact.models import Reasoning, connect
from thinkact.models.connecting import resolve

RETRIED = "retried"


def quota(period):
    details = [{"violations": [{"quotaId": f"GenerateRequests{period}PerProject"}]}]
    return error(429, "Check your plan and billing", details=details)


ERRORS = [
    *(("groq", error(status), RETRIED) for status in (408, 409, 429, 500, 503, 529)),
    *(("groq", error(status), ModelError) for status in (400, 404, 422)),
    ("groq", Body(b"<html><h1>Bad Gateway</h1></html>", 502), RETRIED),
    ("groq", error(500, headers={"x-should-retry": "false"}), ModelError),
    ("groq", error(400, headers={"x-should-retry": "true"}), RETRIED),
    ("groq", error(401), AuthenticationError),
    ("compatible", Body({"error": "Incorrect API key provided"}, 400), AuthenticationError),
    ("gemini", Body(b'[{"error": {"message": "API key not valid"}}]', 400), AuthenticationError),
    ("deepseek", error(402), QuotaExceeded),
    ("openai", error(429, code="insufficient_quota"), QuotaExceeded),
    ("openai", error(429, type="project_spend_limit_exceeded"), QuotaExceeded),
    ("qwen", error(429, "You exceeded your current quota", code="insufficient_quota"), RETRIED),
    (
        "qwen",
        error(429, "Free allocated quota exceeded.", code="insufficient_quota"),
        QuotaExceeded,
    ),
    ("qwen", error(400, code="Arrearage"), QuotaExceeded),
    ("anthropic", error(400, "Your credit balance is too low"), QuotaExceeded),
    ("anthropic", error(429, details={"error_code": "org_spend_limit_reached"}), QuotaExceeded),
    ("moonshot", error(429, type="exceeded_current_quota_error"), QuotaExceeded),
    ("zhipu", error(429, code="1113"), QuotaExceeded),
    ("zhipu", error(429, code=1302), RETRIED),
    ("gemini", quota("PerDay"), QuotaExceeded),
    ("gemini", quota("PerMinute"), RETRIED),
    ("zhipu", error(400, code="1261"), ContextOverflow),
    ("compatible", error(400, type="too_many_prompt_tokens"), ContextOverflow),
    *(
        ("compatible", error(400, words), ContextOverflow)
        for words in (
            "This model's Maximum Context Length is 8192 tokens",
            "Range of input length should be [1, 30720]",
            "Your request exceeded model token limit: 8192",
            "The input token count exceeds the maximum number of tokens allowed",
            "Please reduce the length of the messages or completion.",
            "The number of tokens to keep is greater than the context length",
            "input is longer than the context length",
        )
    ),
    ("ollama", error(400, "library/gemma:2b does not support tools"), ToolsUnsupported),
    ("llamacpp", error(500, "tools param requires --jinja flag"), ToolsUnsupported),
    ("llamacpp", error(500, "Unsupported param: tools"), ToolsUnsupported),
    ("vllm", error(400, '"auto" tool choice requires --enable-auto-tool-choice'), ToolsUnsupported),
    ("openrouter", error(404, "No endpoints found that support tool use."), ToolsUnsupported),
    ("groq", error(400, "`tool calling` is not supported with this model"), ToolsUnsupported),
    ("deepseek", error(400, "This model does not support Function Calling"), ToolsUnsupported),
    ("compatible", error(400, "This model does not support tools. Pick another"), ToolsUnsupported),
    ("deepseek", error(400, "This model does not support tool_choice"), ModelError),
    ("openrouter", Body({"error": {"code": 402, "message": "Pay"}}), QuotaExceeded),
    ("openrouter", Body(sse(chunk("stop", content="a"), {"error": {"code": 502}})), RETRIED),
    ("zhipu", Body(sse(chunk("network_error"), "[DONE]")), RETRIED),
    ("groq", Body(b"event: error\ndata: Overloaded\n\n"), RETRIED),
    ("groq", Body(b'data: {"choices": [{"del\n\ndata: [DONE]\n\n'), RETRIED),
    ("anthropic", Body(sse({"type": "error", "error": {"type": "overloaded_error"}})), RETRIED),
    ("openai", Body(sse({"type": "error", "code": "invalid_prompt"})), ModelError),
    ("openai", Body(sse({"type": "response.failed", "response": {"error": None}})), RETRIED),
]


@pytest.mark.parametrize(("name", "response", "outcome"), ERRORS)
async def test_what_each_error_means(provider, no_backoff, name, response, outcome):
    provider.add(response, "ok")
    model = provider.connect(f"{name}:m")
    if outcome is RETRIED:
        heard = await ask(model)
        assert (heard.text, len(heard.restarts)) == ("ok", 1)
    else:
        with pytest.raises(ModelError, match=f"{name}:m") as caught:
            await ask(model)
        assert (type(caught.value), len(provider.requests)) == (outcome, 1)


@pytest.fixture
def waits(monkeypatch):
    """The client's sleeps, which are skipped."""
    asked = []

    class Clock:
        def __getattr__(self, name):
            return getattr(asyncio, name)

        @staticmethod
        async def sleep(seconds):
            asked.append(seconds)

    monkeypatch.setattr("thinkact.models.client.asyncio", Clock())
    return asked


async def test_backoff_doubles_and_ends_in_the_last_error(provider, waits):
    provider.default = error(503, "Busy", {"x-request-id": "req_7"})
    with pytest.raises(ModelError, match="HTTP 503: Busy") as caught:
        await ask(provider.connect(retries=6))
    assert (caught.value.status, caught.value.request_id) == (503, "req_7")
    assert all(
        0.75 * full <= w <= full for w, full in zip(waits, [0.5, 1, 2, 4, 8, 8], strict=True)
    )


async def test_the_servers_wait_is_honoured(provider, waits):
    provider.add(
        error(503, headers={"retry-after-ms": "1500", "retry-after": "9"}),
        error(503, headers={"retry-after": "2.5"}),
        error(503, headers={}, details=[{"retryDelay": "26s"}]),
        lambda _: error(503, headers={"retry-after": formatdate(time.time() + 100, usegmt=True)}),
        error(503, headers={"retry-after": "nan"}),
        error(429, headers={"retry-after": "3600"}),
    )
    with pytest.raises(ModelError, match="wait of 3600 s"):
        await ask(provider.connect(retries=9))
    assert waits == [1.5, 2.5, 26, pytest.approx(80, abs=20), pytest.approx(7, abs=1)]


@pytest.mark.parametrize("then", ["end", "cut", "hang", "ping"])
async def test_a_cut_or_stalled_stream_is_retried_and_none_of_it_kept(
    provider, no_backoff, api, then
):
    provider.add(Reply("lost", [("f", {})], "lost", drop_last=3, then=then))
    provider.default = "whole"
    heard = await ask(provider.connect(api, timeout=0.05, retries=200))
    assert heard.restarts
    assert (heard.text, heard.calls, heard.end.raw) == ("whole", [], None)


async def test_a_server_that_never_answers_times_out(provider):
    provider.add(lambda _: asyncio.Event().wait())
    with pytest.raises(ModelError, match="timed out"):
        await ask(provider.connect(timeout=0.05, retries=0))


@pytest.mark.parametrize("then", ["end", "cut", "hang"])
async def test_a_finish_reason_is_enough(provider, monkeypatch, then):
    monkeypatch.setattr("thinkact.models.pool._TRAILER_SECONDS", 0.05)
    provider.add(Reply("whole", drop_last=2, then=then))
    assert (await ask(provider.connect(retries=0))).text == "whole"


async def test_no_server_names_the_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=url):
            await ask(connect("ollama:m", base_url=url, retries=0))


async def test_a_web_page_points_at_base_url(provider):
    provider.add(Body(b"<!doctype html>\n<title>Welcome</title>"))
    with pytest.raises(ModelError, match="base_url"):
        await ask(provider.connect(retries=0))


async def test_an_echoed_key_shows_nowhere(provider, api, caplog):
    provider.add(error(500, f"Bearer {KEY}"), error(401, f"\x1b[2J{'x' * 990}{KEY}"))
    provider.add(error(400, KEY, code="tool_use_failed"), error(500, KEY), "ok")
    model = provider.connect(api)
    with pytest.raises(AuthenticationError, match="_API_KEY") as caught:
        await ask(model)
    shown = [traceback.format_exception(caught.value), await ask(model), await ask(model), model]
    assert KEY[:5] not in f"{shown}{caplog.text}"
    assert "\x1b" not in str(caught.value)


async def test_a_redirect_is_not_followed(provider):
    with MockProvider("ok") as elsewhere:
        provider.add(Body(status=307, headers={"location": elsewhere.url}))
        with pytest.raises(ModelError, match=f"redirects to {elsewhere.url}"):
            await ask(provider.connect())
        assert not elsewhere.requests


async def test_stale_thinking_is_dropped_from_then_on(provider):
    stale = error(400, "The thinking block is bound to a different conversation.")
    provider.add(stale, "ok", stale)
    model = provider.connect("anthropic", retries=0)
    assert (await ask(model)).text == "ok"
    with pytest.raises(ModelError, match="bound to"):
        await ask(model)
    first, second, third = provider.requests
    assert "thinking" not in first.body
    assert second.headers["anthropic-beta"] == "thinking-binding-controls-2026-08-01"
    assert third.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}


async def test_a_server_that_refuses_stream_options_goes_without(provider):
    provider.add(error(422, "Extra inputs are not permitted: stream_options"), "ok")
    assert (await ask(provider.connect())).text == "ok"
    assert "stream_options" not in provider.requests[1].body


@pytest.mark.parametrize(
    ("read", "warnings"), [((3000, 3800, 4600), 0), ((3000, 3000, 2990), 1), ((900, 950, 990), 1)]
)
async def test_ollama_truncating_gives_one_warning(provider, caplog, read, warnings):
    model, history = provider.connect("ollama:m"), [Message("user", "word " * 2400)]
    for tokens in read:
        provider.add(Reply("ok", usage=(tokens, 1)))
        await ask(model, *history)
        history += [Message("assistant", "ok"), Message("user", "word " * 600)]
    assert caplog.text.count("OLLAMA_CONTEXT_LENGTH") == warnings


async def test_fallbacks_are_tried_in_order(provider):
    provider.add(error(401), Reply("lost", drop_last=3), "third", "first")
    model = resolve([provider.connect(f"vllm:{name}", retries=0) for name in "abc"])
    heard = await ask(model)
    assert (heard.text, len(heard.restarts)) == ("third", 2)
    assert (await ask(model)).text == "first"
    assert [request.body["model"] for request in provider.requests] == list("abca")


async def test_when_all_fail_the_error_that_can_be_cured_is_raised(provider):
    provider.add(error(400, "prompt is too long"), error(402, "Pay up"))
    with pytest.raises(ContextOverflow) as caught:
        await ask(resolve([provider.connect(), provider.connect()]))
    assert "Pay up" in caught.value.__notes__[0]


GZIPPED = gzip.compress(b"".join(sse(chunk("stop", content="ok"), "[DONE]")))


@pytest.mark.parametrize(
    ("answer", "size", "outcome"),
    [
        (b"103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n", 1, "^ok"),
        (b"401 No\r\nContent-Length: 0\r\n\r\n", 2**23, "HTTP 401"),
        (b"is not HTTP\r\n\r\n", 1, "no reply from"),
    ],
)
async def test_odd_answers_that_come_before_the_request_is_read(answer, size, outcome):
    heard = asyncio.Event()

    async def serve(reader, writer):
        with closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 " + answer + GZIPPED * (b"gzip" in answer))
            writer.write_eof()
            await heard.wait()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        model = connect("vllm:m", base_url=url, retries=0, window=99)
        try:
            said = (await ask(model, Message("user", "x" * size))).text
        except ModelError as failure:
            said = str(failure)
        heard.set()
        await asyncio.sleep(0)
    assert re.search(outcome, said)


async def test_chunks_that_come_together_can_be_joined(provider):
    deltas = [chunk(reasoning="a"), chunk(reasoning="b"), chunk(content="c"), chunk(content="d")]
    provider.default = Body(b"".join(sse(*deltas, chunk("stop"), "[DONE]")))
    heard = await ask(provider.connect("chat"), joined=True)
    assert heard.pieces[:-1] == [Reasoning("ab"), "cd"]
