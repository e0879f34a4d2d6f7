"""The life of the embedded server, on a 135M model."""

import asyncio
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import aiohttp
import pytest

from support.local import FRANCE, TINY, gguf_file, reply
from thinkact.core.errors import ContextOverflow, ModelError, UsageError
from thinkact.core.messages import Message
from thinkact.core.model import Request, Restart
from thinkact.models import connect

ENDLESS = Request("", FRANCE.messages, grammar="%llguidance {}\nstart: /(one two ){4000}/")


@pytest.fixture(scope="module")
def tiny():
    return f"local:{gguf_file(TINY)}"


@pytest.fixture(scope="module")
def model(tiny):
    model = connect(tiny, max_tokens=12)
    yield model
    asyncio.run(model.aclose())


@pytest.fixture
def started(monkeypatch):
    """The address and key of each server started during the test."""
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")  # read at import, and ours comes first
    import xllamacpp

    servers, real = [], xllamacpp.Server

    def watch(params):
        params.endpoint_metrics = True
        server = real(params)
        servers.append((server.listening_address, params.api_keys[0]))
        return server

    monkeypatch.setattr(xllamacpp, "Server", watch)
    return servers


def run(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    return done.returncode, done.stdout, done.stderr


async def test_it_answers_and_reports_the_window_that_it_has(model):
    text, completion = await reply(model)
    assert "Paris" in text
    assert completion.usage.output_tokens > 0
    assert (model.profile.window, model.profile.grammar) == (8192, True)


async def test_requests_in_a_row_need_no_second_attempt(model):
    pieces = [piece for _ in range(5) async for piece in model.stream(FRANCE)]
    assert not [piece for piece in pieces if isinstance(piece, Restart)]


async def test_a_grammar_is_obeyed_and_a_long_reply_is_cut(model):
    text, completion = await reply(model, ENDLESS)
    assert text.startswith("one two one two")
    assert completion.finish == "length"


async def test_closing_a_stream_stops_generation(tiny, started):
    model = connect(tiny, window=2048, max_tokens=1000)
    async with aclosing(model.stream(ENDLESS)) as pieces:
        await anext(pieces)
    # There is one slot, so this reply comes only when the other has ended.
    assert "Paris" in (await reply(model))[0]
    [(address, key)] = started
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {key}"}) as http:
        metrics = await (await http.get(f"{address}/metrics")).text()
    await model.aclose()
    assert int(re.search(r"^llamacpp:n_decode_total (\d+)", metrics, re.M)[1]) < 500


async def test_a_prompt_beyond_the_window(model):
    with pytest.raises(ContextOverflow):
        await reply(model, Request("", [Message("user", "word " * 9000)]))


async def test_one_server_is_shared_locked_freed_and_started_again(tiny, started):
    one, other = (connect(tiny, window=512, max_tokens=n) for n in (11, 12))
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda model: asyncio.run(reply(model)), [one, one, other])
        assert all("Paris" in text for text, _ in replies)
    [(address, _)] = started

    async with aiohttp.ClientSession() as http:
        await one.aclose()
        async with http.post(f"{address}/v1/completions", json={"prompt": "a"}) as response:
            assert response.status == 401
        async with http.get(address) as response:
            assert response.status != 200
    await other.aclose()
    async with aiohttp.ClientSession() as http:
        with pytest.raises(aiohttp.ClientConnectorError):
            await http.get(address)

    assert "Paris" in (await reply(one))[0]
    assert len(started) == 2
    await one.aclose()


def test_constructing_is_light_and_exit_in_mid_reply_is_silent(tiny):
    script = """
import asyncio, contextlib, sys, threading
from thinkact.core.errors import ModelError
from thinkact.core.messages import Message
from thinkact.core.model import Request, Restart
from thinkact.models import connect

model = connect(sys.argv[1], ignore_eos=True, max_tokens=8000)
print(sorted({"xllamacpp", "huggingface_hub", "numpy"} & set(sys.modules)))
writing = threading.Event()

async def main():
    with contextlib.suppress(ModelError):
        async for _ in model.stream(Request("", [Message("user", "Hello")])):
            writing.set()

threading.Thread(target=asyncio.run, args=(main(),), daemon=True).start()
writing.wait()
print("huggingface_hub" in sys.modules)
"""
    assert run(script, tiny) == (0, "[]\nFalse\n", "")


def test_dropping_the_model_in_mid_reply_does_not_hang(tiny):
    script = """
import asyncio, sys
from thinkact.core.messages import Message
from thinkact.core.model import Request
from thinkact.models import connect

async def main():
    model = connect(sys.argv[1], window=2048, ignore_eos=True)
    streams = [model.stream(Request("", [Message("user", "Hello")])) for _ in range(3)]
    tasks = [asyncio.ensure_future(anext(stream)) for stream in streams]
    await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
    await model.aclose()
    await asyncio.gather(*tasks, return_exceptions=True)
    del tasks
    for stream in streams:
        await stream.aclose()

asyncio.run(main())
"""
    assert run(script, tiny) == (0, "", "")


def test_a_missing_extra_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(UsageError, match=r"pip install .*\[local\]"):
        connect("local")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("local:smollm", {}, "OWNER/REPO"),
        ("local:../..", {}, "OWNER/REPO"),
        ("local:a/b:../c", {}, "OWNER/REPO"),
        ("local:a/b--c", {}, "OWNER/REPO"),
        ("local:missing.gguf", {}, "no model file"),
        ("local", {"window": 10}, "window"),
        ("local", {"base_url": "http://127.0.0.1/v1"}, "llamacpp"),
    ],
)
def test_a_mistake_is_refused_at_once(name, options, message):
    with pytest.raises(UsageError, match=message):
        connect(name, **options)


@pytest.mark.parametrize(
    ("size", "error", "message"),
    [(0, UsageError, "GGUF form"), (40, UsageError, "GGUF form"), (3_000_000, ModelError, "cut")],
)
async def test_a_file_cut_short(size, error, message, tmp_path, capfd):
    path = tmp_path / "model.gguf"
    path.write_bytes(gguf_file(TINY).read_bytes()[:size])
    with pytest.raises(error, match=message):
        await reply(connect(f"local:{path}"))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "protocol"),
    [("local", "small"), ("local:ggml-org/SmolLM3-3B-GGUF", "small"), (f"local:{TINY}", "native")],
)
def test_small_is_the_default_only_for_the_model_that_it_was_measured_on(name, protocol):
    profile = connect(name).profile
    assert (profile.protocol, profile.small) == (protocol, True)
