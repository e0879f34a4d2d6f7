"""The embedded model's saved prompts, on a 135M model. Each `ask` has a new server process."""

import asyncio
import json
import os
import shutil
import stat
import threading
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest

from support import ROOT
from support.local import TINY, gguf_file, reply
from thinkact import Agent, connect
from thinkact.core.clock import date_note
from thinkact.core.messages import Message
from thinkact.core.model import Request
from thinkact.models.local import saved_prompts
from thinkact.models.local.server import shared_server
from thinkact.protocols import ReactProtocol

RULES = "You answer for a shop that sells tea. Be brief, be kind, and never guess a price. " * 2


@pytest.fixture(scope="module")
def weights():
    return gguf_file(TINY)


@pytest.fixture
def folder(weights, tmp_path, monkeypatch):
    monkeypatch.setenv("THINKACT_CACHE", str(tmp_path))
    return tmp_path / "prompts"


async def ask(weights, system=RULES, question="Hello", window=400):
    """The reply, and how many of the prompt's tokens were there without being read for it."""
    model = connect(f"local:{weights}", window=window, max_tokens=3)
    text, completion = await reply(
        model, Request(system, [Message("user", question)], impersonal=system)
    )
    await model.aclose()
    return text, completion.usage.cached_tokens


@pytest.fixture
def posts(monkeypatch):
    """The requests made for saved prompts, by the last word of their path."""
    made, post = [], saved_prompts.SavedPrompts._post

    def watch(self, path, body):
        answer = post(self, path, body)
        made.append((path.replace("=", "/").rpartition("/")[2], answer))
        return answer

    monkeypatch.setattr(saved_prompts.SavedPrompts, "_post", watch)
    return made


def tokens_in(path):
    return json.loads(path.read_bytes().partition(b"\n")[0])["tokens"]


async def test_the_next_process_restores_the_system_prompt_from_a_private_file(
    weights, folder, posts
):
    first = await ask(weights, question="My card number is 4111 1111 1111 1111.")
    [file] = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, file)] == [0o700, 0o600]
    assert dict(posts)["save"]["n_saved"] == len(tokens_in(file)) == first[1]
    posts.clear()
    assert await ask(weights, question="My card number is 4111 1111 1111 1111.") == first
    assert dict(posts).keys() == {"apply-template", "tokenize", "restore"}


@pytest.mark.slow
async def test_a_prompt_that_ends_differently_reads_only_its_end(weights, folder, posts):
    await ask(weights, f"{RULES}The folder is /one.")
    [older] = folder.iterdir()
    await ask(weights, f"{RULES}The folder is /two.")
    timings = dict(posts)["completion"]["timings"]
    assert timings["prompt_n"] < 10 < timings["cache_n"]

    await ask(weights, f"{RULES}The folder is /one.")
    assert max(folder.iterdir(), key=os.path.getmtime) == older


@pytest.mark.slow
async def test_the_date_is_saved_too_in_one_file_for_all_days(weights, folder, monkeypatch):
    _, undated = await ask(weights)
    for now in (1e9, 2e9):
        monkeypatch.setattr(saved_prompts, "time", SimpleNamespace(time=lambda now=now: now))
        _, dated = await ask(weights, question=f"{date_note(now, None, 'en')} Hello")
        [file] = folder.iterdir()
        assert undated + 10 < dated == len(tokens_in(file))


@pytest.mark.slow
@pytest.mark.parametrize("where", ["instructions", "template"])
async def test_what_is_made_for_one_user_is_not_saved(weights, folder, where):
    secret = "Ann owes 4111 pounds."
    ending = "{user_input}" if where == "template" else ""
    agent = Agent(
        connect(f"local:{weights}", window=2048, max_tokens=1),
        protocol=ReactProtocol(template=RULES + ending),
        instructions=(lambda context: secret) if where == "instructions" else "",
    )
    await agent.arun(secret)
    [file] = folder.iterdir()
    server = shared_server(weights, 2048, threading.Event())
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {server.key}"}) as http:
        url = f"{server.url.removesuffix('/v1')}/detokenize"
        text = await (await http.post(url, json={"tokens": tokens_in(file)})).text()
    await agent.aclose()
    assert "tea" in text
    assert "Ann" not in text


@pytest.mark.slow
async def test_damaged_and_foreign_files_are_ignored(weights, folder, posts):
    first = await ask(weights)
    [file] = folder.iterdir()
    whole = file.read_bytes()
    others = {
        "cut": whole[:5000],
        "changed": whole[:-100] + bytes(100),
        "empty": b"",
        "list": b"[]\n",
        "newer": whole.replace(b'"version": 1', b'"version": 2', 1),
        "foreign": (ROOT / "tests/fixtures/saved_prompt_v1.prompt").read_bytes(),
    }
    file.unlink()
    for name, content in others.items():
        file.with_stem(f"{file.stem}{name}").write_bytes(content)
    assert await ask(weights) == first
    assert "restore" not in dict(posts)
    assert file.read_bytes() == whole


@pytest.mark.slow
async def test_weights_that_changed_under_their_name_restore_nothing(weights, folder, posts):
    copy = Path(shutil.copy2(weights, folder.parent))
    await ask(copy)
    await asyncio.to_thread(copy.write_bytes, weights.read_bytes()[:-100] + bytes(100))
    shutil.copystat(weights, copy)
    await ask(copy)
    assert "restore" not in dict(posts)
    assert len(list(folder.iterdir())) == 2


@pytest.mark.slow
async def test_servers_that_save_at_once_keep_the_folder_within_bounds(weights, folder):
    folder.mkdir(0o755)
    for number in range(10):
        (folder / f"{number}.prompt").touch()
        os.utime(folder / f"{number}.prompt", (number, number))
    (folder / "left.partial").touch()
    os.utime(folder / "left.partial", (0, 0))
    await asyncio.gather(ask(weights, window=400), ask(weights, window=401))
    assert [path.stem for path in sorted(folder.glob("?.prompt"))] == list("456789")
    assert len(list(folder.iterdir())) == 8
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    os.truncate(folder / "9.prompt", 2**30)
    os.utime(folder / "9.prompt", (9, 9))
    await ask(weights, window=402)
    assert len(list(folder.iterdir())) == 3


@pytest.mark.slow
async def test_a_folder_that_cannot_be_made_fails_no_run(weights, folder):
    folder.touch()
    text, cached = await ask(weights)
    assert (bool(text), cached) == (True, 0)
