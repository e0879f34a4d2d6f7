"""A person sends an equal request again, as a new one."""

import asyncio
import json

import pytest

from support.openai_client import user
from support.serving import HeldModel, in_process, look_up, refund
from thinkact import Agent, Call, ModelError, OutcomeUnknown, Thread, tool
from thinkact.journal import InMemoryJournal
from thinkact.serve import create_app

COMPLETIONS = "/v1/chat/completions"
HELLO = [user("Hi"), {"role": "assistant", "content": "Hello."}]


class Desk:
    """A served agent that takes one step for a message. Its model fails after one while `down`."""

    def __init__(self, shop, journal=None, **options):
        self.shop, self.down = shop, False
        self.orders = []
        self.agent = Agent(
            HeldModel(self._reply), tools=[shop, self.order], name="shop", journal=journal
        )
        self.app = create_app(self.agent, stop_seconds=0, **options)
        self.client = in_process(self.app)
        self.client.headers["Authorization"] = "Bearer ann"

    def order(self) -> str:
        """Order from a supplier who never says whether it worked."""
        self.orders.append(1)
        raise OutcomeUnknown("The line was cut.")

    def _reply(self, request):
        if (last := request.messages[-1]).role == "user":
            steps = {"Pay": look_up(), "Send": Call("deliver"), "Refund": refund()}
            return Call("order") if "Order" in last.content else steps.get(last.content, "Hello.")
        if self.down:
            raise ModelError("down")
        return f"Done {len(self.shop.lookups + self.shop.deliveries + self.shop.refunds)}."

    async def post(self, messages, count=0, **fields):
        headers = {} if count is None else {"x-stainless-retry-count": str(count)}
        body = {"messages": messages, **fields}
        return await self.client.post(COMPLETIONS, json=body, headers=headers)

    async def ask(self, messages, count=0, **fields):
        """The answer, or the error's code."""
        reply = (await self.post(messages, count, **fields)).json()
        return (
            reply["error"]["code"]
            if "error" in reply
            else reply["choices"][0]["message"]["content"]
        )

    async def leave(self, body, path=COMPLETIONS):
        """Send a request, and hang up once its delivery has begun. Gives the request's task."""
        unread, gone = (
            [{"type": "http.request", "body": json.dumps(body).encode()}],
            asyncio.Event(),
        )

        async def receive():
            if unread:
                return unread.pop()
            await self.delivering()
            gone.set()
            return {"type": "http.disconnect"}

        async def send(_):
            pass

        headers = [(b"host", b"localhost"), (b"authorization", b"Bearer ann")]
        scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}
        scope |= {"headers": headers, "client": ("127.0.0.1", 1), "scheme": "http"}
        task = asyncio.create_task(self.app(scope, receive, send))
        await asyncio.wait_for(gone.wait(), 60)
        return task

    async def delivering(self):
        while not self.shop.deliveries:  # noqa: ASYNC110
            await asyncio.sleep(0.005)


@pytest.mark.parametrize(
    ("earlier", "count", "body"),
    [([], 0, {}), (HELLO, 0, {}), (HELLO, None, {}), ([], 0, {"conversationId": "c"})],
)
async def test_a_failed_turn_is_carried_on_and_an_answered_one_runs_again(
    shop, staffed, earlier, count, body
):
    desk, pay = Desk(shop, **staffed), [*earlier, user("Pay")]
    await desk.ask(HELLO[:1])
    desk.down = True
    assert [await desk.ask(pay, count, **body) for _ in range(2)] == ["failed"] * 2
    desk.down = False
    assert [await desk.ask(pay, count, **body) for _ in range(2)] == ["Done 1.", "Done 2."]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ended", [False, True])
async def test_a_turn_whose_client_has_gone_is_joined(shop, stream, ended):
    desk, send = Desk(shop), [*HELLO, user("Send")]
    await desk.ask(HELLO[:1])
    left = await desk.leave({"messages": send, "stream": stream})
    if ended:
        shop.gate.set()
        await desk.app.state.runner.aresult(desk.agent.threads.list()[0].id)
        await left
    asyncio.get_running_loop().call_later(0.05, shop.gate.set)
    assert "Done 1." in (await desk.post(send, stream=stream)).text
    assert await desk.ask(send) == "Done 2."
    await left


async def test_a_call_that_stopped_with_its_server_is_not_made_again(shop):
    journal = InMemoryJournal()
    first, second = Desk(shop, journal), Desk(shop, journal)
    left = await first.leave({"messages": [user("Send")]})
    await first.app.state.runner.stop()
    await left
    shop.gate.set()
    assert (await second.ask([user("Send")]), shop.deliveries) == ("Done 1.", [1])


async def test_a_cancelled_turn_is_carried_on(shop):
    desk = Desk(shop)
    first = asyncio.create_task(desk.ask([user("Send")]))
    await desk.delivering()
    await desk.app.state.runner.acancel(desk.agent.threads.list()[0].id)
    shop.gate.set()
    assert (await first, await desk.ask([user("Send")])) == ("cancelled", "Done 1.")


@pytest.mark.parametrize("api_key", [None, "ann"])
@pytest.mark.parametrize("stream", [False, True])
async def test_equal_requests_whose_clients_all_wait_run_side_by_side(shop, api_key, stream):
    desk = Desk(shop, api_key=api_key)
    requests = asyncio.gather(*(desk.post([user("Send")], stream=stream) for _ in range(3)))
    while len(shop.deliveries) < 3 and not requests.done():  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    shop.gate.set()
    assert all("Done 3." in reply.text for reply in await requests)


async def test_a_turn_that_the_user_has_gone_on_from(shop):
    desk, pay = Desk(shop), [user("Pay")]
    desk.down = True
    assert [await desk.ask(pay), await desk.ask(pay * 2)] == ["ModelError"] * 2
    assert (await desk.ask(pay), shop.lookups) == ("unclear_repeat", [1, 1])
    desk.down = False
    assert [await desk.ask(pay * 2), await desk.ask(pay)] == ["Done 2.", "Done 3."]


async def test_people_who_share_a_key_are_refused_each_others_turns(shop):
    desk, pay = Desk(shop, api_key="ann"), [user("Pay")]
    desk.down = True
    first = (await desk.post(pay)).json()["conversationId"]
    desk.down = False
    for count in (0, 1):
        refused = await desk.post(pay, count)
        assert (refused.status_code, refused.headers["x-should-retry"]) == (409, "false")
        assert ("Idempotency-Key" in refused.text, first in refused.text) == (True, False)
    assert await desk.ask(pay, user="bob") == "Done 2."
    assert [await desk.ask(HELLO[:1], count) for count in (0, 0, 1)] == ["Hello."] * 3


async def test_a_strangers_turn_that_failed_before_it_acted_is_not_in_the_way(shop):
    agent = shop.agent(ModelError("down"), "Hello.")
    client = in_process(create_app(agent, api_key="key"))
    request = {"json": {"messages": HELLO[:1]}, "headers": {"Authorization": "Bearer key"}}
    first, second = [(await client.post(COMPLETIONS, **request)).json() for _ in range(2)]
    assert (second["status"], "error" in first) == ("answered", True)
    assert first["conversationId"] != second["conversationId"]


async def test_a_repeat_whose_first_attempt_never_came(shop, monkeypatch):
    desk, pay = Desk(shop), [user("Pay")]
    assert [await desk.ask(pay, 1) for _ in range(2)] == ["Done 1.", "Done 2."]
    monkeypatch.setattr("thinkact.serve.tickets.USUAL_PAUSE", 0)
    answers = [await desk.ask(pay, count, user="ann") for count in (0, 1, 1)]
    assert answers == ["Done 3.", "unclear_repeat", "Done 4."]


@pytest.mark.parametrize("earlier", [[], HELLO])
async def test_a_regenerate_keeps_a_call_whose_outcome_is_unknown(shop, staffed, earlier):
    desk, order = Desk(shop, **staffed), [*earlier, user("Order")]
    await desk.ask(HELLO[:1])
    states = [(await desk.post(order)).json()["status"] for _ in range(3)]
    assert (states, desk.orders) == (["answered", "waiting", "waiting"], [1])


@pytest.mark.parametrize("earlier", [HELLO, [HELLO[0], HELLO[1] | {"content": "Edited."}]])
async def test_an_edit_keeps_a_call_whose_outcome_is_unknown(shop, staffed, earlier):
    desk = Desk(shop, **staffed)
    await desk.ask(HELLO[:1])
    first = (await desk.post([*HELLO, user("Order")])).json()
    edited = (await desk.post([*earlier, user("Order, please")])).json()
    assert (edited["status"], desk.orders) == ("waiting", [1])
    assert edited["conversationId"] != first["conversationId"]


async def test_a_fork_from_before_a_running_call_holds_up_its_repeat(shop):
    desk = Desk(shop)
    await desk.client.post("/chat", json={"conversationId": "c", "message": "Send", "wait": False})
    await desk.delivering()
    fork = (await desk.client.post("/threads/c/fork", json={"step": 0})).json()["conversationId"]
    shop.gate.set()
    resumed = (await desk.client.post(f"/threads/{fork}/resume")).json()
    assert (resumed["status"], shop.deliveries) == ("waiting", [1])
    decisions = {resumed["pending"][0]["id"]: {"verdict": "approve"}}
    await desk.client.post(f"/threads/{fork}/decisions", json={"decisions": decisions})
    assert await desk.ask([user("Send")], conversationId=fork) == "Done 3."


@pytest.mark.parametrize("step", [0, None])
@pytest.mark.parametrize("idempotent", [False, True])
def test_a_saved_fork_of_a_fork_keeps_an_unknown_outcome(shop, step, idempotent):
    desk = Desk(shop)
    agent = desk.agent.replace(tools=[tool(desk.order, idempotent=idempotent)])
    fork = Thread.from_json(agent.run("Order").thread.fork(step).fork().to_json())
    assert (agent.run("Order", thread=fork).pending[0].repeat, desk.orders) == (True, [1])


async def test_a_strangers_regenerate_is_refused_while_an_outcome_is_unknown(shop):
    desk = Desk(shop, api_key="ann")
    answers = [await desk.ask([user("Order")], count) for count in (0, 0, 1, 0)]
    assert (answers, desk.orders) == (["Done 0.", *["unclear_repeat"] * 3], [1])


@pytest.mark.parametrize("stream", [False, True])
async def test_chat_joins_a_first_message_whose_client_has_gone(shop, stream):
    desk, body = Desk(shop), {"message": "Send", "stream": stream}
    left = await desk.leave(body, "/chat")
    shop.gate.set()
    await left
    for answer in ("Done 1.", "Done 2."):
        assert answer in (await desk.client.post("/chat", json=body)).text


async def test_ag_ui_carries_a_failed_turn_on(shop):
    desk = Desk(shop)
    body = {"threadId": "c", "runId": "r", "messages": [user("Pay") | {"id": "m"}]}
    desk.down = True
    assert "RUN_ERROR" in (await desk.client.post("/ag-ui", json=body)).text
    desk.down = False
    again = await desk.client.post("/ag-ui", json=body | {"runId": "s"})
    assert ("RUN_FINISHED" in again.text, shop.lookups) == (True, [1])
