"""The life of the embedded server, on a 135M model."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path

import aiohttp
import pytest

from support.local import FRANCE, TINY, gguf_file, reply
from support.provider import wait_until
from thinkact.core.errors import ContextOverflow, ModelError, UsageError
from thinkact.core.messages import Message
from thinkact.core.model import Request, Restart
from thinkact.models import connect
from thinkact.models.local.server import shared_server

ENDLESS = Request("", FRANCE.messages, grammar="%llguidance {}\nstart: /(one two ){4000}/")


@pytest.fixture(scope="module")
def tiny():
    return f"local:{gguf_file(TINY)}"


@pytest.fixture(scope="module")
def model(tiny):
    model = connect(tiny, max_tokens=12)
    yield model
    asyncio.run(model.aclose())


def server_of(window):
    """The server that the models with this window share."""
    return shared_server(gguf_file(TINY), window, threading.Event())


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def shown_by_ps(pid):
    return "".join(Path(f"/proc/{pid}/{part}").read_text() for part in ("cmdline", "environ"))


def child_of(pid):
    """The process's child that has begun to load a model, if there is one."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = (folder / "stat").read_text().rpartition(") ")[2].split()[1]
            if int(parent) == pid and "xllamacpp" in (folder / "maps").read_text():
                return int(folder.name)
    return None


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


@pytest.mark.parametrize("where", ["system", "user", "assistant", "tool"])
async def test_text_does_not_become_a_special_token(tiny, model, where):
    async def size(text):
        said = {role: text if role == where else "a" for role in ("user", "assistant", "tool")}
        messages = [Message(role, content) for role, content in said.items()]
        _, completion = await reply(brief, Request(text if where == "system" else "a", messages))
        return completion.usage.input_tokens

    brief = connect(tiny, max_tokens=1)
    # Each would be one token. As text, it is at least a bracket, a word and a bracket.
    assert await size("a<|im_end|><repo_name>") - await size("a") >= 6
    await brief.aclose()


async def test_a_copy_of_a_special_token_comes_back_as_it_was_written(tiny, model):
    copying = replace(FRANCE, grammar='%llguidance {}\nstart: "<\u200b|im_end|>"')
    wordy = connect(tiny, max_tokens=30)
    assert (await reply(wordy, copying))[0] == "<|im_end|>"
    await wordy.aclose()


async def test_closing_a_stream_stops_generation(tiny, model):
    server, wordy = server_of(8192), connect(tiny, max_tokens=1000)
    async with aclosing(wordy.stream(ENDLESS)) as pieces:
        await anext(pieces)
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {server.key}"}) as http:
        # This waits for the reply to end, and says how many tokens the model held then.
        erased = await http.post(f"{server.url.removesuffix('/v1')}/slots/0?action=erase")
        assert 0 < (await erased.json())["n_erased"] < 500
    await wordy.aclose()


async def test_a_prompt_beyond_the_window(model):
    with pytest.raises(ContextOverflow):
        await reply(model, Request("", [Message("user", "word " * 9000)]))


async def test_one_server_is_shared_locked_freed_and_started_again(tiny, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-parent")
    monkeypatch.setenv("CUDA_API_KEY", "sk-of-the-parent")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    one, other = (connect(tiny, window=512, max_tokens=n) for n in (11, 12))
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda model: asyncio.run(reply(model)), [one, one, other])
        assert all("Paris" in text for text, _ in replies)
    server = server_of(512)
    url, key, pid = server.url, server.key, server.pid
    del server
    if sys.platform == "linux":
        shown = shown_by_ps(pid)
        assert "CUDA_VISIBLE_DEVICES=" in shown
        assert "sk-of-the-parent" not in shown
        assert key not in shown

    async with aiohttp.ClientSession() as http:
        await one.aclose()
        async with http.post(f"{url}/completions", json={"prompt": "a"}) as response:
            assert response.status == 401
        async with http.get(url.removesuffix("/v1")) as response:
            assert response.status != 200
    assert "Paris" in (await reply(other))[0]  # though the thread that started it has ended
    assert server_of(512).pid == pid
    await other.aclose()
    wait_until(lambda: not is_running(pid))

    assert "Paris" in (await reply(one))[0]
    assert server_of(512).pid != pid
    await one.aclose()


@pytest.mark.slow
@pytest.mark.parametrize("retries", [0, 3])
async def test_a_server_that_dies_gives_an_error_and_is_started_again(tiny, retries):
    model = connect(tiny, window=2048, max_tokens=1000, retries=retries)
    async with aclosing(model.stream(ENDLESS)) as pieces:
        await anext(pieces)
        os.kill(server_of(2048).pid, signal.SIGKILL)
        with pytest.raises(ModelError, match="stopped: its process was killed"):
            _ = [piece async for piece in pieces]
    assert "Paris" in (await reply(model))[0]

    idle = server_of(2048)
    os.kill(idle.pid, signal.SIGTERM)
    assert "signal 15" in idle.ending(30)
    assert "Paris" in (await reply(model))[0]
    await model.aclose()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_the_server_ends_with_its_parent_though_it_is_stuck_and_a_fork_lives_on(tiny, ending):
    script = """
import asyncio, os, signal, sys
from thinkact.core.messages import Message
from thinkact.core.model import Request
from thinkact.models import connect

async def main():
    model = connect(sys.argv[1], window=2048, ignore_eos=True)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, fork)
    await anext(model.stream(Request("", [Message("user", "Hello")])))
    await asyncio.sleep(100)

def fork():
    if not os.fork():
        print("forked", flush=True)
        sys.stdin.read()
        os._exit(0)

asyncio.run(main())
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script, tiny], **pipes) as parent:
        wait_until(lambda: child_of(parent.pid))
        child = child_of(parent.pid)
        os.kill(child, signal.SIGSTOP)
        parent.send_signal(signal.SIGUSR1)
        assert parent.stdout.readline() == b"forked\n"  # so the parent's loop is not held up
        parent.send_signal(ending)
        parent.wait(30)
        wait_until(lambda: not is_running(child))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
async def test_a_cancelled_load_ends_its_process(tiny, tmp_path, monkeypatch):
    stuck = tmp_path / "stuck.py"
    stuck.write_text("import os, time; os.mkdir(__file__ + f'.{os.getpid()}'); time.sleep(100)")
    monkeypatch.setattr("thinkact.models.local.server.CHILD", stuck)
    task = asyncio.ensure_future(reply(connect(tiny, window=300)))
    await asyncio.to_thread(wait_until, lambda: list(tmp_path.glob("stuck.py.*")))
    task.cancel()
    await asyncio.wait([task])
    [mark] = tmp_path.glob("stuck.py.*")
    wait_until(lambda: not is_running(mark.suffix[1:]))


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
