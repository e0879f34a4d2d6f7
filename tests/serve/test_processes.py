"""`thinkact serve` itself: several at once, stopped, killed and started again."""

import signal
import socket
import subprocess
import sys

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from support.serving import environment, read_to, running, serve_command, until
from thinkact import Agent
from thinkact.cli import main

# The model calls the tool that the user's message names, then answers with its result.
AGENT = '''
import asyncio
import os
from pathlib import Path
from thinkact import Agent, Call, tool

async def opened():
    while not Path("gate").exists():
        await asyncio.sleep(0.02)

def act(name):
    with open("effects", "a") as effects:
        print(name, file=effects)
    return f"did {name}"

async def deliver() -> str:
    """Takes until the gate opens."""
    result = act("deliver")
    await opened()
    return result

@tool(approval=True)
def refund() -> str:
    """Needs approval."""
    return act("refund")

def journal() -> str:
    return os.environ.get("THINKACT_JOURNAL", "unset")

class Model:
    async def stream(self, request):
        from thinkact.core.model import Completion, WireCall

        last = request.messages[-1]
        if last.content == "think":
            yield "Thinking. "
            await opened()
        if last.role == "tool" or last.content == "think":
            yield last.content
            yield Completion()
        else:
            yield Completion((WireCall(last.content, "{}", "1"),))

agent = Agent(Model(), tools=[deliver, refund, journal])
other = agent.replace()
'''
SHOP = ("--agent", "shop:agent")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "shop.py").write_text(AGENT)
    (tmp_path / "effects").touch()
    return tmp_path


def effects(folder):
    return (folder / "effects").read_text().split()


def answer_of(client, name):
    return client.all_events(f"/threads/{name}/events")[-1]["answer"]


def test_two_servers_on_one_journal(folder):
    with serve_command(folder, *SHOP) as one, serve_command(folder, *SHOP) as two:
        one, two = one.client, two.client
        assert two.decide(one.chat("refund").json()).json()["answer"] == "did refund"

        assert one.chat("think", "other", wait=False).status_code == 202
        assert two.post("/threads/other/cancel").json()["cancelled"]
        assert one.all_events("/threads/other/events")[-1]["status"] == "cancelled"

        one.chat("deliver", wait=False, requestId="k")
        until(lambda: "deliver" in effects(folder))
        assert two.chat("think", wait=False).status_code == 202
        assert [event["text"] for event in one.thread()["unread"]] == ["think"]
        repeat = {"conversationId": "c", "message": "deliver", "requestId": "k", "stream": True}
        with two.events("/chat", repeat) as events:
            read_to(events, "call_started")
            (folder / "gate").touch()
            assert list(events)[-1]["answer"] == "Thinking. think"
        assert two.chat("think").json()["status"] == "answered"
    assert effects(folder) == ["refund", "deliver"]


@pytest.mark.slow
def test_notify_posts_a_link_to_the_page(folder):
    notices = []

    async def hook(request):
        notices.append((await request.json())["message"])
        return Response()

    with (
        running(Starlette(routes=[Route("/", hook, methods=["POST"])])) as url,
        serve_command(folder, *SHOP, "--notify", url.replace("http", "json")) as server,
    ):
        server.client.chat("refund")
        assert f"{server.client.url}/#/threads/c" in until(lambda: notices)[0]


@pytest.mark.slow
def test_a_stop_waits_for_the_tool_and_a_restart_does_the_rest(folder):
    with serve_command(folder, *SHOP) as server:
        client = server.client
        body = {"conversationId": "c", "message": "deliver", "stream": True}
        with client.events("/chat", body) as events:
            until(lambda: effects(folder))
            server.terminate()
            until(lambda: client.get("/health").status_code == 503)
            assert client.chat("refund", "late").status_code == 503
            (folder / "gate").touch()
            *_, finished, done = events
        assert (finished["outcome"], done["error"]["code"]) == ("ok", "stopping")
        assert server.wait() == 0
    with serve_command(folder, *SHOP, "--yes") as server:
        assert answer_of(server.client, "c") == "did deliver"
        assert server.client.chat("refund").json()["answer"] == "did refund"
    assert effects(folder) == ["deliver", "refund"]


@pytest.mark.slow
def test_a_stop_does_not_wait_for_a_slow_model(folder):
    with serve_command(folder, *SHOP) as server:
        server.client.chat("think", wait=False)
        server.send_signal(signal.SIGINT)
        assert server.wait() == 130
    (folder / "gate").touch()
    with serve_command(folder, "--agent", "shop:other") as server:
        assert server.client.get("/threads").json() == {"threads": []}
    with serve_command(folder, *SHOP) as server:
        assert answer_of(server.client, "c") == "Thinking. think"


@pytest.mark.slow
def test_killed_and_restarted(folder):
    journal = ("--journal", "shared.db")
    run = [sys.executable, "-m", "thinkact", "run", "deliver", "--thread", "mine", *SHOP, *journal]
    with subprocess.Popen(run, cwd=folder, env=environment(folder)) as interrupted:
        until(lambda: effects(folder))
        interrupted.terminate()
    with serve_command(folder, *SHOP, *journal) as server:
        for message in ("think", "deliver", "refund"):
            server.client.chat(message, message, wait=False)
        until(lambda: len(effects(folder)) == 2)
    (folder / "gate").touch()
    with serve_command(folder, *SHOP, *journal) as server:
        assert answer_of(server.client, "think") == "Thinking. think"
        assert "may or may not have taken effect" in answer_of(server.client, "deliver")
        assert server.client.all_events("/threads/refund/events")[-1]["status"] == "waiting"
    assert effects(folder) == ["deliver", "deliver"]
    assert Agent("ollama:m", journal=folder / "shared.db").threads.get("mine").status == (
        "unfinished"
    )


@pytest.mark.slow
def test_over_stdio_a_signal_stops_it_though_stdin_stays_open(folder):
    command, pipe = [sys.executable, "-m", "thinkact", "serve", "--stdio", *SHOP], subprocess.PIPE
    with subprocess.Popen(
        command, cwd=folder, env=environment(folder), stdin=pipe, stdout=pipe
    ) as p:
        p.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        p.stdin.flush()
        assert b"result" in p.stdout.readline()
        p.terminate()
        assert p.wait(60) == -signal.SIGTERM


def test_each_agent_has_a_journal_of_its_own_that_its_tools_do_not_inherit(folder):
    with serve_command(folder, *SHOP) as server:
        assert server.client.chat("journal").json()["answer"] == "unset"
    (path,) = (folder / "data/thinkact").rglob("*.db")
    assert (path.parent.name, path.name[:11]) == ("serve", "shop-agent-")


def test_what_the_command_refuses(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("os.environ", environment(folder))
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["serve", "--host", "0.0.0.0"]) == 2
    assert "THINKACT_API_KEY" in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert main(["serve", "--model", "ollama:m", "--port", port]) == 1
    assert "--port" in capsys.readouterr().err


@pytest.mark.slow
def test_endless_headers_are_refused_and_a_long_body_is_not(tmp_path):
    with serve_command(
        tmp_path, "--model", "compatible:x", "--base-url", "http://127.0.0.1:1"
    ) as served:
        with socket.create_connection(("127.0.0.1", served.client.base_url.port)) as connection:
            connection.sendall(b"GET /health HTTP/1.1\r\nX: ".ljust(2**16 + 1, b"x"))
            assert connection.recv(100).startswith(b"HTTP/1.1 400")
        reply = served.client.post("/chat", content=b" " * 2**21)
        assert reply.json()["error"]["code"] == "blank"
