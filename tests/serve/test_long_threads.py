"""A runner and the server read only the end of a long thread, unless a request is an old one."""

import httpx2

from support.long_threads import with_long_thread
from thinkact import Runner
from thinkact.serve import create_app


async def test_a_runner_reads_only_the_end():
    agent, journal = with_long_thread()
    async with Runner(agent) as runner:
        result = await runner.aresult(await runner.asubmit("More", thread="t", user="ann"))
        assert (result.thread.turn.number, journal.whole_reads) == (11, [])
        await runner.asubmit("Pay", thread="t", request_id="first")
        assert (await runner.aresult("t")).thread.events == result.thread.events


async def test_the_server_reads_only_the_end():
    agent, journal = with_long_thread()
    transport = httpx2.ASGITransport(create_app(agent))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        body = {"conversationId": "t", "user": "ann", "message": "More"}
        assert (await http.post("/chat", json=body)).json()["status"] == "answered"
        said = {"messages": [{"role": "user", "content": "And more"}]}
        assert (await http.post("/v1/chat/completions", json=body | said)).is_success
        assert journal.whole_reads == []
        again = await http.post("/chat", json=body | {"requestId": "first"})
        assert again.json()["answer"] == "Not paid."
        late = {"decisions": {"old": {"verdict": "approve"}}}
        refused = await http.post("/threads/t/decisions", json=late)
        assert (refused.status_code, "denied already" in refused.text) == (409, True)
    assert agent.threads.get("t").turn.number == 12
