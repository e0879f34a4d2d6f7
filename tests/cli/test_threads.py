"""`thinkact threads`."""

import json
import sqlite3
from contextlib import closing

import pytest

from support.provider import Reply

HISTORY = [{"role": "user", "content": "你好"}, {"role": "assistant", "content": "你好！"}]


@pytest.fixture(autouse=True)
def _two_threads(command, bot):
    long = "\n".join(f"line {number}" for number in range(30))
    command.provider.add(Reply("Echo it.", [("echo", {"text": long})]), "Done \x1b[2J.")
    command("run", "First\ttask\x1b[2J", *bot, "--thread", "done", "--user", "ann")
    command.provider.add(Reply(calls=[("send", {"to": "bob"})]))
    command("run", "写信", *bot, "--thread", "waits")


def names(command, *options):
    return [info["id"] for info in command("threads", "list", "--json", *options).events]


def test_list(command):
    rows = [line.split("\t") for line in command("threads", "list").out.splitlines()]
    assert [(name, status, title) for name, status, _, title in rows] == [
        ("waits", "waiting", "写信"),
        ("done", "answered", r"First task\x1b[2J"),
    ]
    assert names(command, "--status", "waiting") == names(command, "--limit", 1) == ["waits"]
    assert names(command, "--user", "ann") == ["done"]
    assert command("threads", "list", "--status", "nice").code == 2


def test_show_cuts_nothing_and_says_what_waits(command):
    shown = command("threads", "show", "done").out
    assert shown.count("line 29") == 2
    assert r"Answer: Done \x1b[2J." in shown
    paused = command("threads", "show", "waits", "--json").events[-1]
    assert paused["pending"]["id"] in command("threads", "show", "waits").out


def test_an_export_resumes_in_another_journal(command, effects):
    exported = command("threads", "export", "waits").out
    for _ in range(2):
        assert (
            command("threads", "import", "-", "--journal", "b.db", stdin=exported).out == "waits\n"
        )
    assert command("threads", "export", "waits", "--journal", "b.db").out == exported
    command.provider.add("已发送")
    assert command("resume", "--journal", "b.db", "--yes").out == "已发送\n"
    assert effects() == ["bob"]
    assert "--name" in command("threads", "import", "-", "--journal", "b.db", stdin=exported).err
    assert command("threads", "import", "-", "--name", "copy", stdin=exported).out == "copy\n"


@pytest.mark.parametrize(
    ("data", "encoding"), [(HISTORY, "utf-8-sig"), ({"messages": HISTORY}, "utf-16")]
)
def test_import_takes_openai_messages(command, data, encoding):
    (command.folder / "h.json").write_text(json.dumps(data, ensure_ascii=False), encoding)
    name = command("threads", "import", "h.json").out.strip()
    assert json.loads(command("threads", "export", name, "--messages").out) == HISTORY


@pytest.mark.parametrize(
    "content",
    ["", "{", "[]", "3", "[3]", '[{"role": "x"}]', '{"v": 99}', '{"messages": 1}', "[" * 9999],
    ids=lambda content: content[:20],
)
def test_a_bad_import_adds_nothing(command, content):
    ran = command("threads", "import", "-", stdin=content)
    assert ran.code in (1, 2)
    assert ran.err.startswith("Error: ")
    assert names(command) == ["waits", "done"]


def test_a_fork_goes_its_own_way_with_the_same_agent(command):
    assert command("threads", "fork", "done", "--step", 1, "--name", "other").out == "other\n"
    command.provider.add("Another end.")
    assert command("resume", "other").out == "Another end.\n"
    assert "Another end." not in command("threads", "show", "done").out
    assert command("threads", "fork", "done", "--name", "waits").code == 2
    assert command("threads", "fork", "done", "--step", 9).code == 2


def test_delete_takes_all_or_none_and_damaged_threads_too(command):
    assert command("threads", "delete", "done", "mistyped").code == 2
    assert command("threads", "delete", "waits").code == 0
    assert names(command) == ["done"]
    assert len(list((command.data / "options").iterdir())) == 1
    with closing(sqlite3.connect(command.data / "journal.db")) as db, db:
        db.execute("UPDATE journal_events SET record = '{' WHERE position = 1")
    assert "damaged" in command("threads", "show", "done").err
    assert command("threads", "delete", "done").code == 0
    assert names(command) == []
