import json
import sqlite3
from contextlib import closing

import pytest

from support.agents import call, payments, scripted
from thinkact import Approve
from thinkact.cli import main
from thinkact.journal import open_journal
from thinkact.memory import Memory


@pytest.fixture
def copy(capsys):
    def run(*places):
        code = main(["copy", "--json", *map(str, places)])
        out, err = capsys.readouterr()
        report = json.loads(out)
        counts = {name: n for name, n in report.get("threads", {}).items() if n}
        return code, counts, report.get("memory"), err

    return run


def say(journal, thread, answer="A"):
    with scripted(answer, journal=journal) as agent:
        return agent.run("Hi", thread=thread).thread


def test_threads_and_memory_move_to_postgres_and_carry_on(copy, tmp_path, postgres_url):
    journal, notes = tmp_path / "agent.db", tmp_path / "memory.db"
    pay, paid = payments(approval=True)
    with scripted(call("pay", amount=5), tools=[pay], journal=journal) as agent:
        agent.run("付款", thread="t", user="ann")
        listed = agent.threads.list()
    with Memory(notes) as memory:
        memory.remember("我住在北京", user="ann")
    assert copy(journal, notes, postgres_url) == (0, {"new": 1}, 1, "")
    with scripted("Done", tools=[pay], journal=postgres_url) as agent:
        assert agent.threads.list() == listed
        assert agent.run(thread="t", decisions={listed[0].pending[0].id: Approve()}).answer
        assert copy(journal, notes, postgres_url) == (0, {"unchanged": 1}, 0, "")
        assert (paid, agent.threads.info("t").status) == ([5], "answered")
    with Memory(postgres_url) as memory:
        assert [entry.text for entry in memory.search("北京", user="ann")] == ["我住在北京"]
    assert copy(postgres_url, journal) == (0, {"extended": 1}, 1, "")


def test_a_repeat_extends_and_never_overwrites(copy, tmp_path, redis_url):
    path = tmp_path / "agent.db"
    for name in ("same", "grown", "split", "held", "damaged"):
        say(path, name)
    assert copy(path, redis_url) == (0, {"new": 5}, 0, "")
    grown, theirs = say(path, "grown"), say(redis_url, "split", "Theirs")
    say(path, "split", "Ours")
    say(path, "held")
    open_journal(redis_url).claim("held", "someone", 60)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM journal_events WHERE thread = 5 AND position = 1")
    code, counts, _, err = copy(path, redis_url)
    assert (code, counts) == (1, {"extended": 1, "unchanged": 1, "skipped": 3})
    assert all(f"Skipped: '{name}'" in err for name in ("split", "held", "damaged"))
    threads = scripted(journal=redis_url).threads
    assert (threads.get("grown").events, threads.get("split").events) == (
        grown.events,
        theirs.events,
    )


def test_a_wrong_source_is_refused_and_nothing_is_made(copy, tmp_path, postgres_url):
    for source, advice in [(tmp_path / "typo.db", "no file"), (postgres_url, "target comes last")]:
        code, _, _, err = copy(source, tmp_path / "target.db")
        assert (code, advice in err, list(tmp_path.iterdir())) == (2, True, [])
