import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from support.serving import HeldModel, Hold, look_up, read_to, until
from thinkact import Agent, Call, Delta, Retrying, tool
from thinkact.core.model import Reasoning, Restart
from thinkact.events import Replied
from thinkact.runs import live

START = {"conversationId": "c", "message": "Go", "stream": True}


def stored(events):
    return [{k: v for k, v in e.items() if k != "sse_id"} for e in events if "position" in e]


def text(events, channel):
    return "".join(e["text"] for e in events if e.get("channel") == channel)


def test_a_stream_is_the_log_in_order_with_sub_agents_inside(serve, shop, tmp_path):
    @tool
    async def slow() -> str:
        """Ends after the lookup that was asked for later."""
        await asyncio.to_thread(until, lambda: shop.lookups)
        return "line\u2028break \ud800"

    clerk = shop.agent(look_up(), "Paid.", name="clerk")
    chunks = [f"{n} " for n in range(999)] + ["end"]
    model = HeldModel([[Call("slow"), Call("clerk", {"task": "Check"})], chunks])
    client = serve(Agent(model, tools=[slow, clerk], journal=tmp_path / "j.db"))
    events = client.all_events("/chat", START)
    assert stored(events) == client.thread()["events"]
    assert [e["sse_id"] for e in events] == [e.get("position") for e in events]
    assert any(e["thread_id"].startswith("c/") for e in stored(events))
    assert text(events, "answer") == events[-1]["answer"] == "".join(chunks)
    assert [e["text"] for e in events if e.get("thread_id") == "c" and e.get("channel") == "text"]
    assert (events[0]["type"], events[-1]["type"]) == ("start", "done")


def test_a_run_outlives_its_connection_and_a_client_catches_up(serve, shop):
    hold = Hold()
    client = serve(shop.agent(look_up(), ["It ", "was ", hold, "paid."]))
    with client.events("/chat", START) as events:
        seen = stored(read_to(events, "call_started"))
        read_to(events, "delta")
    last = {"Last-Event-ID": str(seen[-1]["position"])}
    with client.events("/threads/c/events", headers=last) as events:
        joined = read_to(events, "delta")
        hold.set()
        joined += events
    assert text(joined, "text") == "It was paid."
    assert seen + stored(joined) == client.thread()["events"]


def test_an_event_source_that_reconnects_starts_nothing(serve, shop):
    client = serve(shop.agent("Once."))
    path, accept = "/chat?conversationId=c&message=Go", {"Accept": "text/event-stream"}
    first = stored(client.all_events(path, headers=accept))
    again = client.all_events(path, headers=accept | {"Last-Event-ID": "0"})
    assert (stored(again), again[-1]["answer"]) == (first[1:], "Once.")
    assert client.get(path, headers=accept | {"Last-Event-ID": "2"}).status_code == 204
    assert client.all_events("/threads/c/events?start=99")[-1]["answer"] == "Once."
    assert client.thread()["events"] == first


def test_a_silent_stream_is_kept_alive(serve, shop, monkeypatch):
    monkeypatch.setattr("thinkact.serve.http.bodies.PING_SECONDS", 0.01)
    with serve(shop.agent(Call("deliver"))).stream("POST", "/chat", json=START) as reply:
        assert ": ping" in reply.iter_lines()


def test_a_reader_who_stops_reading_neither_holds_up_the_run_nor_is_buffered_for(serve):
    chunks = [Reasoning("x" * 4000)] * 4000
    client = serve(Agent(HeldModel([[*chunks, Restart("again"), "Done."]])))
    with client.events("/chat", START) as events:
        read_to(events, "message")
        until(lambda: client.get("/threads").json()["threads"][0]["status"] == "answered")
        rest = list(events)
    assert sum(e["type"] == "delta" for e in rest) < len(chunks)
    assert "the reader fell behind" in [e.get("reason") for e in rest]
    assert [e["type"] for e in stored(rest)] == ["reply", "answer"]
    assert rest[-1]["answer"] == "Done."


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(["delta", "delta", "retry", "store", "read", "read"]), max_size=60))
def test_however_far_a_reader_lags_it_sees_the_log_and_a_true_draft(moves):
    async def check():
        run, log, drafts, seen = live.Live(0), [], [""], []
        run._ring = type(run._ring)(maxlen=3)
        draft, allowed = "", asyncio.Semaphore(0)

        async def read(position):
            await allowed.acquire()
            return log[position:]

        async def reader():
            nonlocal draft
            async for at, event in run.follow(0, read):
                assert at == len(seen)
                draft = draft + event.text if isinstance(event, Delta) else ""
                assert any(true.startswith(draft) for true in drafts)
                if isinstance(event, Replied):
                    seen.append(event)
                await allowed.acquire()

        task = asyncio.create_task(reader())
        for number, move in enumerate(moves):
            if move == "read":
                allowed.release()
                await asyncio.sleep(0)
            elif move == "delta":
                drafts[-1] += f"{number},"
                run.publish(Delta("text", f"{number},", "t"))
            else:
                drafts.append("")
                log += [Replied(str(number), thread_id="t")] if move == "store" else []
                run.publish(log[-1] if move == "store" else Retrying("", "t"))
        run.end()
        for _ in range(200):
            allowed.release()
        await task
        assert (seen, draft) == (log, drafts[-1])

    asyncio.run(check())


async def test_gathered_deltas_come_as_one_but_a_texts_start_and_a_runs_end_do_not_wait():
    run = live.Live(0)
    reading = run.follow(0, None)
    waiting = asyncio.ensure_future(anext(reading))
    await asyncio.sleep(0)
    run.publish(Delta("text", "a", "t"), gather=3600)
    assert (await waiting)[1].text == "a"
    for gather, end in [(0.001, lambda: None), (3600, run.end)]:
        waiting = asyncio.ensure_future(anext(reading))
        await asyncio.sleep(0)
        for piece in "bc":
            run.publish(Delta("text", piece, "t"), gather)
        end()
        assert (await waiting)[1].text == "bc"
    await reading.aclose()
