"""A runner and the server read only the end of a long thread, unless a request is an old one."""

import asyncio

from support.long_threads import with_long_thread
from support.openai_client import user
from support.serving import in_process
from thinkact import Runner
from thinkact.serve import create_app


async def test_a_runner_reads_only_the_end():
    agent, journal = with_long_thread()
    async with Runner(agent) as runner:
        result = await runner.aresult(await runner.asubmit("More", thread="t", user="ann"))
        assert (result.thread.turn.number, journal.whole_reads) == (11, [])
        await runner.asubmit("Pay", thread="t", request_id="first")
        assert (await runner.aresult("t")).thread.events == result.thread.events


async def test_a_notice_is_made_from_the_end():
    (agent, journal), notices = with_long_thread(), asyncio.Queue()
    async with Runner(agent, notify=[notices.put]) as runner:
        await runner.apost("Ring", thread="t", user="ann")
        assert ((await notices.get()).kind, journal.whole_reads) == ("timer", [])


async def test_the_server_reads_only_the_end():
    agent, journal = with_long_thread()
    async with in_process(create_app(agent)) as http:
        run = {"threadId": "t", "runId": "r", "messages": [{"id": "m", **user("Again")}]}
        assert '"answered"' in (await http.post("/ag-ui", json=run)).text
        assert "done" in (await http.get("/threads/t/events?start=26")).text
        body = {"conversationId": "t", "user": "ann", "message": "More"}
        assert (await http.post("/chat", json=body)).json()["status"] == "answered"
        said = body | {"messages": [user("And more")]}
        for count in "01":
            headers = {"x-stainless-retry-count": count}
            assert (await http.post("/v1/chat/completions", json=said, headers=headers)).is_success
        assert journal.whole_reads == []
        again = await http.post("/chat", json=body | {"requestId": "first"})
        assert again.json()["answer"] == "Not paid."
        late = {"decisions": {"old": {"verdict": "approve"}}}
        refused = await http.post("/threads/t/decisions", json=late)
        assert (refused.status_code, "denied already" in refused.text) == (409, True)
    assert agent.threads.get("t").turn.number == 13
