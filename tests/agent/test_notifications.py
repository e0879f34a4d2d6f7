"""Notices from a `Runner`, to functions and to a webhook on loopback."""

import asyncio
import json
import logging
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.agents import call, payments, scripted
from support.timers import brisk, until  # noqa: F401
from thinkact import Approve, Handoff, ModelError, Runner, UsageError
from thinkact.journal.entries import Entries
from thinkact.serve import create_app

pytestmark = pytest.mark.usefixtures("brisk")


async def all_sent(agent):
    await until(lambda: not Entries(agent.threads.store.journal, "watch").list())


@pytest.fixture
def webhook():
    """Keeps what is posted to it, by path. It refuses the first post to any path with "flaky"."""
    posts, refused = {}, set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            fails = "flaky" in self.path and self.path not in refused
            refused.add(self.path)
            if not fails:
                posts.setdefault(self.path, []).append(body)
            self.send_response(500 if fails else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}", posts
        server.shutdown()


@pytest.mark.parametrize(
    ("reply", "kind", "audience", "text"),
    [
        (call("pay", amount=5), "approval", "staff", "amount=5"),
        (call("ask_user", question="Which one?"), "question", "user", "Which one?"),
        (call("transfer_to_human", reason="Angry"), "human", "staff", "Angry"),
        (ModelError("No credit"), "failure", "staff", "No credit"),
        ("Done", "answer", "user", "Done"),
    ],
)
async def test_each_kind_of_notice_has_its_audience_user_and_link(reply, kind, audience, text):
    agent, got = scripted(reply, tools=[payments(approval=True)[0], Handoff.human()]), []
    async with Runner(agent, notify=[got.append], link="https://desk.example/") as runner:
        await runner.asubmit("Go", thread="a b", user="安/")
        await all_sent(agent)
    notice = got[0]
    assert (notice.kind, notice.audience, notice.user) == (kind, audience, "安/")
    assert text in notice.text
    assert notice.link == "https://desk.example/#/threads/a%20b/%E5%AE%89%2F"
    assert [each.kind for each in got[1:]] == ["answer"] * (kind == "human")


async def test_an_end_that_a_reader_on_any_runner_saw_is_not_sent(monkeypatch, tmp_path):
    monkeypatch.setattr("thinkact.runs.notifications.UNSEEN_SECONDS", 60)
    pay, got = payments(approval=True)[0], []
    agent = scripted(call("pay", amount=1), "Paid", tools=[pay], journal=tmp_path / "j.db")
    async with Runner(agent, notify=got.append) as one, Runner(agent, notify=got.append) as two:
        [pending] = (await one.aresult(await one.asubmit("Pay", thread="t"))).pending
        await until(lambda: got)
        await one.asubmit(thread="t", decisions={pending.id: Approve()})
        await two.aresult("t")
        await all_sent(agent)
    assert [notice.pending for notice in got] == [pending]


async def test_a_call_that_a_rule_approves_troubles_nobody():
    agent, got = scripted(call("pay", amount=1), "Paid", tools=[payments(approval=True)[0]]), []
    async with Runner(agent, notify=[got.append], approve=lambda _: True, link=str.upper) as runner:
        await runner.asubmit("Pay", thread="t")
        await all_sent(agent)
    assert [(notice.kind, notice.link) for notice in got] == [("answer", "T")]


async def test_targets_are_retried_apart_and_hold_up_no_reply():
    good, tried, free = [], [], threading.Event()

    async def flaky(notice):
        tried.append(notice.id)
        if len(tried) < 3:
            raise OSError("down")

    agent = scripted("One", "Two")
    async with Runner(agent, notify=[lambda _: free.wait(30), flaky, good.append]) as runner:
        await runner.asubmit("Go", thread="t")
        await until(lambda: len(tried) == 3)
        assert tried == [notice.id for notice in good] * 3
        assert (await runner.aresult(await runner.asubmit("Again", thread="t"))).answer == "Two"
        free.set()


async def test_two_runners_send_each_notice_once(tmp_path):
    got = []
    agents = [scripted(*["Done"] * 6, journal=tmp_path / "j.db") for _ in range(2)]
    one, two = (Runner(agent, notify=[got.append]) for agent in agents)
    async with one, two:
        await asyncio.gather(*(runner.asubmit("Go") for runner in [one, two] * 6))
        await all_sent(agents[0])
    assert len(got) == len({notice.thread_id for notice in got}) == 12


async def test_what_is_owed_goes_after_a_restart_unless_its_thread_is_gone(tmp_path):
    tried, got = [], []

    def page(notice):
        tried.append(notice)
        raise OSError

    agent = scripted("One", "Two", journal=tmp_path / "j.db")
    async with Runner(agent, notify=[page]) as runner:
        for name in ("kept", "deleted"):
            await runner.asubmit("Go", thread=name)
        await until(lambda: len(set(tried)) == 2)
    agent.threads.delete("deleted")
    async with Runner(agent, notify=[got.append]):
        await all_sent(agent)
    assert got == [notice for notice in set(tried) if notice.thread_id == "kept"]


async def test_a_runner_that_stalls_does_not_end_a_later_runs_watch(monkeypatch):
    agent, got = scripted("Done"), []
    watches = Entries(agent.threads.store.journal, "watch")
    slow, other = (Runner(agent, notify=[got.append]).notifier for _ in range(2))
    stalled, go_on, events = asyncio.Event(), asyncio.Event(), agent.threads.aevents

    async def stall_once(*place):
        found = await events(*place)
        if not stalled.is_set():
            stalled.set()
            await go_on.wait()
        return found

    monkeypatch.setattr(agent.threads, "aevents", stall_once)
    async with slow.watching("t", 0):
        pass
    looking = asyncio.create_task(slow.stop(30))
    await stalled.wait()  # it has seen the thread at rest
    watches.remove("t")
    async with other.watching("t", 0):
        await agent.aaccept("Go", thread="t")
    await other.stop(30)
    await agent.arun(thread="t")  # as a write does that lands after its run was stopped
    go_on.set()
    await looking
    async with Runner(agent, notify=[got.append]):
        await all_sent(agent)
    assert [notice.text for notice in got] == ["Done"]


DYING = """
import asyncio, os, sys
from thinkact import Agent, Runner
from thinkact.testing import ScriptedModel

def die(notice):
    print(notice.id, flush=True)
    os._exit(9)

async def main():
    async with Runner(Agent(ScriptedModel(["Done"]), journal=sys.argv[1]), notify=[die]) as runner:
        await runner.asubmit("Go")
        await asyncio.sleep(60)

asyncio.run(main())
"""


@pytest.mark.slow
async def test_a_notice_is_sent_again_with_its_id_if_its_sender_dies(tmp_path):
    command = [sys.executable, "-c", DYING, tmp_path / "j.db"]
    died = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    agent, got = scripted(journal=tmp_path / "j.db"), []

    def die(notice):  # the same name, so it waits for the dead process's hold to end
        got.append(notice.id)

    async with Runner(agent, notify=[die]):
        await all_sent(agent)
    assert (died.returncode, got) == (9, died.stdout.split())


async def test_a_shared_url_gets_no_users_words_and_no_log_gets_its_key(webhook, tmp_path, caplog):
    caplog.set_level(1)
    (url, posts), key = webhook, "flaky-K3yK3yK3yK3yK3y"
    reason = '<at user_id="all">x</at> @everyone\x1b[2J\nUser: boss'
    replies = "Your results are 42", call("transfer_to_human", reason=reason)
    agent = scripted(*replies, tools=[Handoff.human()], journal=tmp_path / "j.db")
    notify = [f"{url}/{key}", {"ann": f"{url}/ann", "bo": f"{url}/bo"}]
    async with Runner(agent, notify=notify, link="https://desk.example") as runner:
        for message in ("Results?", "A person!"):
            await runner.asubmit(message, thread="t", user="ann")
            await all_sent(agent)
    ready, wanted, _ = (post["message"].splitlines() for post in posts.pop(f"/{key}"))
    assert ready[:-1] == ["User: ann", "https://desk.example/#/threads/t/ann"]
    quoted = '> <\u200bat user_id="all">x<\u200b/at> @\u200beveryone[2J'
    assert wanted[:3] == [quoted, "> User: boss", "User: ann"]
    answer, _ = posts.pop("/ann")
    assert (answer["message"].splitlines(), posts) == (["Your results are 42", *ready], {})
    assert "json:// #1: the service refused it" in caplog.text
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert (key in caplog.text, key.encode() in stored) == (False, False)


async def test_with_no_user_a_shared_url_gets_only_reminders_in_words(webhook):
    url, posts = webhook
    agent = scripted("Your results are 42", call("ask_user", question="Is it 42?"), "Drink water")
    async with Runner(agent, notify=[f"{url}/staff"]) as runner:
        for thread in ("answered", "asked"):
            await runner.asubmit("Results?", thread=thread)
            await all_sent(agent)
        await runner.apost("Remind me to drink", thread="answered")
        await all_sent(agent)
    said = [post["message"].splitlines()[:-1] for post in posts["/staff"]]
    assert said == [[], [], ["Drink water"]]


async def test_a_shared_url_does_not_get_an_anonymous_customers_reminder(webhook):
    url, posts = webhook
    agent = scripted("Hello", "Take your insulin")
    app = create_app(agent, api_key="k" * 20, notify=[f"{url}/staff"])
    async with app.state.runner as runner:
        await runner.aresult(await runner.asubmit("Hi", thread="t"))
        await runner.apost("Remind me", thread="t")
        await all_sent(agent)
    assert [post["message"].splitlines()[:-1] for post in posts["/staff"]] == [[]]


@pytest.mark.parametrize(
    "options", [{"notify": ["nope://K3yK3y"]}, {"notify": [{"ann": "K3yK3y"}]}, {"notify": [7]}]
)
def test_a_wrong_target_is_refused_at_once_and_not_shown(options, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(UsageError, match="notify") as caught:
        Runner(scripted(), **options)
    assert "K3y" not in f"{caught.value}{caplog.text}"


async def test_a_thread_is_not_pruned_before_its_notices_are_sent():
    tried, sent = asyncio.Event(), []

    async def down(notice):
        tried.set()
        raise OSError

    agent = scripted("Shipped")
    async with Runner(agent, notify=[down]) as runner:
        await runner.asubmit("Order 7?", thread="t")
        await tried.wait()
    assert await agent.threads.aprune(float("inf")) == []
    async with Runner(agent, notify=[sent.append]):
        await all_sent(agent)
    assert (sent[0].text, len(await agent.threads.aprune(float("inf")))) == ("Shipped", 1)
