"""The SDK's own retries, which carry a count and no key."""

import asyncio
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from support import ROOT
from support.openai_client import WEATHER, result, said, sdk_for, user
from support.serving import Client, HeldModel, ask, in_process, look_up, running, until
from thinkact import Agent, Call, ModelError, Runner, Thread
from thinkact.journal import InMemoryJournal
from thinkact.journal.entries import Entries
from thinkact.serve import create_app

FIRST = {"x-stainless-retry-count": "0"}
RETRY = {"x-stainless-retry-count": "1"}
PAY = [user("Pay")]


def clerk(shop, **options):
    """Takes one step for each message, and its answer says how many it has taken in all."""

    def reply(request):
        last = request.messages[-1]
        if last.role == "user":
            steps = {"Send": Call("deliver"), "Help": ask(), "Sky": Call("weather", {"city": "X"})}
            return steps.get(last.content, look_up())
        return (
            look_up() if last.call.name in ("ask_user", "weather") else f"Done {len(shop.lookups)}."
        )

    return Agent(HeldModel(reply), tools=[shop], name="shop", **options)


class Lossy(httpx2.HTTPTransport):
    """A network that loses the first reply to each request. `between` runs before the retry."""

    def __init__(self, between=lambda: None):
        super().__init__(verify=False)
        self.between, self.port, self.counts = between, None, []

    def handle_request(self, request):
        self.counts.append(count := request.headers["x-stainless-retry-count"])
        if count != "0" and self.port:
            request.url = request.url.copy_with(port=self.port)
        reply = super().handle_request(request)
        if count != "0":
            return reply
        if "event-stream" in reply.headers["content-type"]:
            reply.close()
        else:
            reply.read()
        self.between()
        return httpx2.Response(504, headers={"retry-after-ms": "1"})


@pytest.fixture
def lossy():
    with contextlib.ExitStack() as stack:

        def connect(url, key="unused", **options):
            network = Lossy(**options)
            return sdk_for(stack.enter_context(Client(url, transport=network)), key), network

        yield connect


@pytest.mark.parametrize(("stream", "signed_in"), [(False, False), (True, True)])
@pytest.mark.parametrize("body", [{}, {"conversationId": "c"}])
def test_a_retry_joins_and_the_same_words_again_are_a_new_turn(
    serve, shop, staffed, lossy, stream, signed_in, body
):
    agent = clerk(shop)
    sdk, network = lossy(serve(agent, **staffed if signed_in else {}).url, "ann")
    answers = [said(sdk, PAY, stream=stream, extra_body=body).content for _ in range(2)]
    assert (answers, network.counts) == (["Done 1.", "Done 2."], ["0", "1"] * 2)
    assert (shop.lookups, len(agent.threads.list())) == ([1, 1], 1 if body else 2)


def test_attempts_that_time_out_share_one_running_turn(serve, shop):
    client = serve(clerk(shop))
    counts = []

    def note(request):
        counts.append(request.headers["x-stainless-retry-count"])
        if counts[-1] != "0":
            request.extensions["timeout"]["read"] = 60
            until(lambda: shop.deliveries)

    client.event_hooks = {"request": [note]}
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(
            said, sdk_for(client, timeout=httpx2.Timeout(60, read=0.05)), [user("Send")]
        )
        until(lambda: len(counts) == 2 and shop.deliveries)
        shop.gate.set()
        assert reply.result().content == "Done 0."
    assert shop.deliveries == [1]


def test_a_retry_joins_a_turn_that_runs_on_another_server(serve, shop, lossy, tmp_path):
    first, second = (serve(clerk(shop, journal=tmp_path / "j.db")) for _ in range(2))
    sdk, network = lossy(first.url, between=lambda: until(lambda: shop.deliveries))
    network.port = second.base_url.port
    with sdk.chat.completions.create(model="shop", messages=[user("Send")], stream=True) as chunks:
        shop.gate.set()
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Done 0."
    assert (shop.deliveries, network.counts) == ([1], ["0", "1"])


def test_a_retry_joins_after_a_restart_and_many_other_turns(serve, shop, tmp_path, monkeypatch):
    monkeypatch.setattr("thinkact.serve.tickets.USUAL_PAUSE", 600)
    agent = clerk(shop, journal=tmp_path / "j.db")
    with running(create_app(agent)) as url, Client(url) as client:
        assert said(sdk_for(client), PAY).content == "Done 1."
    for _ in range(70):
        agent.threads.add(
            Thread.from_messages([user("Hi"), {"role": "assistant", "content": "Hi"}])
        )
    sdk = sdk_for(serve(clerk(shop, journal=tmp_path / "j.db")))
    assert (said(sdk, PAY, extra_headers=RETRY).content, shop.lookups) == ("Done 1.", [1])


@pytest.mark.parametrize("signed_in", [False, True])
@pytest.mark.parametrize("body", [{}, {"conversationId": "c"}])
def test_retried_replies_and_results_act_once(serve, shop, staffed, lossy, signed_in, body):
    sdk, _ = lossy(serve(clerk(shop), **staffed if signed_in else {}).url, "ann")
    options = {"tools": [WEATHER], "extra_body": body}
    question = said(sdk, [user("Help")], **options)
    assert said(sdk, [user("Help"), question, user("7")], **options).content == "Done 1."
    asking = said(sdk, [user("Sky")], **options)
    given = [user("Sky"), asking, result(asking.tool_calls[0], "blue")]
    assert said(sdk, given, **options).content == "Done 2."
    assert shop.lookups == [1, 1]


@pytest.mark.parametrize("body", [{}, {"conversationId": "c"}])
def test_a_retried_history_that_ends_in_another_servers_call(serve, shop, lossy, body):
    agent = clerk(shop)
    sdk, _ = lossy(serve(agent).url)
    call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    messages = [
        user("Sky"),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "blue"},
    ]
    assert said(sdk, messages, tools=[WEATHER], stream=True, extra_body=body).content == "Done 1."
    assert (shop.lookups, len(agent.threads.list())) == ([1], 1)


def test_a_retry_joins_no_other_users_turn_and_no_other_request(serve, shop, staffed):
    keyed = sdk_for(serve(clerk(shop), api_key="key"), "key")
    said(keyed, PAY, user="ann")
    bob = {"X-OpenWebUI-User-Id": "bob"}
    others = [
        said(keyed, PAY, user="ann", extra_headers=RETRY | bob),
        said(keyed, PAY, extra_headers=RETRY),
        said(keyed, PAY, user="ann", metadata={"order": "8"}, extra_headers=RETRY),
    ]
    assert [reply.content for reply in others] == ["Done 2.", "Done 3.", "Done 4."]
    client = serve(clerk(shop), **staffed)
    said(sdk_for(client, "ann"), PAY, user="ann")
    assert said(sdk_for(client, "bob"), PAY, user="ann", extra_headers=RETRY).content == "Done 6."


HELLO = [user("Hi"), {"role": "assistant", "content": "Done 1."}]
COMPLETIONS = "/v1/chat/completions"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (COMPLETIONS, {"messages": PAY}),
        (COMPLETIONS, {"messages": PAY, "conversationId": "c"}),
        (COMPLETIONS, {"messages": [*HELLO, *PAY]}),
        (COMPLETIONS, {"messages": [user("Trimmed"), HELLO[1], *PAY]}),
        ("/chat", {"message": "Pay", "requestId": "k"}),
        ("/ag-ui", {"threadId": "c", "runId": "r", "messages": [PAY[0] | {"id": "m"}]}),
    ],
)
async def test_a_retry_on_another_server_overtakes_an_unsaved_attempt(shop, path, body):
    entered, go, journal = asyncio.Event(), asyncio.Event(), InMemoryJournal()

    async def stall(_):
        if shop.lookups:
            entered.set()
            await go.wait()

    apps = (
        create_app(clerk(shop, journal=journal), deps=stall),
        create_app(clerk(shop, journal=journal)),
    )
    first, second = map(in_process, apps)
    await first.post(COMPLETIONS, json={"messages": HELLO[:1]})
    attempt = asyncio.create_task(first.post(path, json=body, headers=FIRST))
    await entered.wait()
    # It is newer and has said the same, so a search would choose it.
    apps[1].state.runner.agent.threads.add(Thread.from_messages(HELLO))
    retry = await second.post(path, json=body, headers=RETRY)
    go.set()
    assert ("Done 2." in retry.text, "Done 2." in (await attempt).text) == (True, True)
    assert shop.lookups == [1, 1]


async def test_two_runners_take_one_request_once(shop):
    agent = clerk(shop, journal=InMemoryJournal())
    async with Runner(agent) as one, Runner(agent.replace()) as other:
        threads = await asyncio.gather(*(r.asubmit("Pay", request_id="k") for r in (one, other)))
        assert [(await one.aresult(thread)).answer for thread in threads] == ["Done 1."] * 2
    assert shop.lookups == [1]


def test_a_first_attempt_that_arrives_after_its_retry_does_not_run(serve, shop):
    client = serve(clerk(shop))
    sdk = sdk_for(client)
    assert said(sdk, PAY, extra_headers=RETRY).content == "Done 1."
    late = client.post(COMPLETIONS, json={"model": "shop", "messages": PAY}, headers=FIRST)
    assert (late.status_code, late.json()["error"]["code"]) == (409, "unclear_retry")
    assert said(sdk, PAY, extra_headers={"x-stainless-retry-count": "2"}).content == "Done 1."
    # If it was a new request after all, its SDK comes back.
    assert said(sdk, PAY, extra_headers=RETRY).content == "Done 2."
    assert said(sdk_for(client, max_retries=0), PAY).content == "Done 3."


def test_a_stored_ticket_is_honoured_and_old_ones_are_removed(serve, shop):
    saved = json.loads((ROOT / "tests/fixtures/ticket_v1.json").read_text())
    agent = clerk(shop)
    agent.run("Pay", thread="c", request_id=saved["entry"]["key"])
    tickets = Entries(agent.threads.store.journal, "ticket")
    tickets.update(saved["fingerprint"], lambda _: saved["entry"])
    tickets.update("old", lambda _: saved["entry"] | {"time": 1}, at=1)
    reply = serve(agent).post(COMPLETIONS, json=saved["request"], headers=RETRY)
    assert (reply.json()["conversationId"], shop.lookups) == ("c", [1])
    assert [entry.key for entry in tickets.list()] == [saved["fingerprint"]]


def test_the_retry_of_a_refused_request_is_a_new_turn(serve, shop):
    client = serve(clerk(shop), max_runs=1)
    sdk = sdk_for(client)
    said(sdk, PAY)
    with ThreadPoolExecutor() as pool:
        busy = pool.submit(said, sdk, [user("Send")])
        until(lambda: shop.deliveries)
        with pytest.raises(openai.RateLimitError):
            said(sdk_for(client, max_retries=0), PAY)
        shop.gate.set()
        busy.result()
    until(lambda: not client.get("/threads?status=running").json()["threads"])
    assert said(sdk, PAY, extra_headers=RETRY).content == "Done 2."


def test_a_turn_that_the_client_has_moved_on_from_is_neither_joined_nor_run_again(serve, shop):
    sdk, named = sdk_for(serve(clerk(shop))), {"extra_body": {"conversationId": "c"}}
    for text in ("Yes", "No"):
        said(sdk, [user(text)], **named)
    timed_out = RETRY | {"x-stainless-read-timeout": "0.001"}
    with pytest.raises(openai.ConflictError, match="send it again"):
        said(sdk.with_options(max_retries=0), [user("Yes")], extra_headers=RETRY, **named)
    assert said(sdk, [user("Yes")], extra_headers=timed_out, **named).content == "Done 1."
    assert said(sdk, [user("Yes")], **named).content == "Done 3."


def test_a_turn_from_before_the_first_attempt_is_not_joined(serve, shop, monkeypatch):
    monkeypatch.setattr("thinkact.serve.tickets.LONGEST_PAUSE", 0)
    sdk = sdk_for(serve(clerk(shop)))
    said(sdk, PAY)
    quick = RETRY | {"x-stainless-read-timeout": "1e-9"}
    assert said(sdk, PAY, extra_headers=quick).content == "Done 2."


def test_the_retry_of_a_failed_turn_repeats_no_step(serve, shop, lossy):
    sdk, _ = lossy(serve(shop.agent(look_up(), ModelError("down"), "Paid.")).url)
    assert (said(sdk, PAY).content, shop.lookups) == ("Paid.", [1])


def test_a_retry_does_not_resume_a_cancelled_turn(serve, shop, lossy):
    agent = clerk(shop)
    client = serve(agent)

    def cancel():
        until(lambda: shop.deliveries)
        assert client.post("/threads/c/cancel").json()["cancelled"]

    sdk, _ = lossy(client.url, between=cancel)
    with pytest.raises(openai.APIError, match="cancelled"):
        said(sdk, [user("Send")], stream=True, extra_body={"conversationId": "c"})
    assert (shop.deliveries, len(agent.model.requests)) == ([1], 1)


def test_odd_retry_headers_do_no_harm(serve, shop):
    sdk = sdk_for(serve(clerk(shop)))
    for count, value in enumerate(["many", "-1", "nan", "inf", "1e308", ""], 1):
        headers = {"x-stainless-retry-count": value, "x-stainless-read-timeout": value}
        assert said(sdk, [user(f"Pay {count}")], extra_headers=headers).content == f"Done {count}."
