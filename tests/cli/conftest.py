import sys

import pytest

from support.cli import Command
from support.provider import MockProvider


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    return tmp_path_factory.mktemp("bytecode")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, bytecode):
    if sys.dont_write_bytecode:  # each child would compile every library again
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(bytecode))
    with MockProvider() as provider:
        command = Command(provider, tmp_path, monkeypatch, capsys)
        yield command
        command.close()


BOT = '''
import time
from pathlib import Path

from thinkact import Agent, Limits, Tool, connect, tool


def record(line):
    with open("effects.txt", "a", encoding="utf-8") as file:
        print(line, file=file)


@tool(approval=True)
def send(to: str, body: str = "") -> str:
    """Send a mail."""
    record(to)
    return "sent"


def pay(amount: int) -> str:
    """Pay. It hangs while there is a file named hang."""
    record(amount)
    while Path("hang").exists():
        time.sleep(0.01)
    return "paid"


def echo(text: str) -> str:
    """Say it back."""
    print("a stray print")
    return text


locate = Tool("locate", "Where the user is.", {"type": "object", "properties": {}}, None)
model = connect("compatible:own", base_url="URL")
agent = Agent(model, tools=[send, pay, echo, locate], limits=Limits(steps=7))
'''


@pytest.fixture
def bot(command):
    """The options that run an agent of the user's own, in bot.py, on the mock provider."""
    (command.folder / "bot.py").write_text(BOT.replace("URL", command.provider.url))
    yield ["--agent", "bot:agent"]
    sys.modules.pop("bot", None)


@pytest.fixture
def effects(command):
    """What the tools of `bot` have done."""
    path = command.folder / "effects.txt"
    return lambda: path.read_text("utf-8").splitlines() if path.exists() else []
