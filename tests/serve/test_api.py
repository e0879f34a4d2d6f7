import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from support.provider import KEY, MockProvider, error
from support.serving import Hold, ask, look_up, read_to, refund, to_person, until, upload
from thinkact import Agent, Call, Handoff, Limits, Memory, ModelError, StorageError, Thread
from thinkact.journal import InMemoryJournal


def test_a_question_and_its_reply(serve, shop):
    client = serve(shop.agent(ask("哪个订单？"), look_up(7), "已付款"))
    asked = client.chat("查订单").json()
    assert (asked["status"], asked["pending"][0]["question"]) == ("waiting", "哪个订单？")
    answered = client.get("/chat", params={"conversationId": "c", "message": "7"}).json()
    assert answered == {
        "conversationId": "c",
        "status": "answered",
        "answer": "已付款",
        "pending": [],
        "files": [],
        "steered": False,
    }
    assert shop.lookups == [7]


@pytest.mark.parametrize("name", [None, 42, "订单/7 ?#"])
def test_any_conversation_id_leads_back_to_its_thread(serve, shop, name):
    client = serve(shop.agent("One.", "Two."))
    given = client.chat("1", name).json()["conversationId"]
    client.chat("2", given)
    quoted = "".join(f"%{byte:02x}" for byte in given.encode())
    assert [m["content"] for m in client.thread(quoted)["messages"]] == ["1", "One.", "2", "Two."]


def test_an_edited_approval_acts_once_however_often_it_is_sent(serve, shop):
    client = serve(shop.agent(refund(5), "Done.", ModelError("down"), "Never."))
    waiting = client.chat("Refund").json()
    assert client.decide(waiting, arguments={"amount": "x"}).status_code == 400
    first = client.decide(waiting, arguments={"amount": 3}, by="ann").json()
    assert client.chat("More").status_code == 502
    assert client.decide(waiting, arguments={"amount": 3}, by="ann").json() == first
    for other in (client.decide(waiting), client.decide(waiting, "deny")):
        standing = other.json()["error"]["standing"]
        assert (other.status_code, standing["by"], standing["arguments"]) == (
            409,
            "ann",
            {"amount": 3},
        )
    assert (first["answer"], shop.refunds) == ("Done.", [(3, None, None)])
    thread = client.thread()
    assert [e["by"] for e in thread["events"] if e["type"] == "decided"] == ["ann"]
    assert thread["status"] == "failed"


def test_one_key_starts_one_turn(serve, shop, tmp_path):
    client = serve(shop.agent(Call("deliver"), "Sent.", "Later.", journal=tmp_path / "j.db"))

    def send():
        return client.chat("Send", None, {"Idempotency-Key": "k"}).json()

    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(send) for _ in range(4)]
        until(lambda: shop.deliveries)
        assert client.chat("Send", None, requestId="k", wait=False).status_code == 202
        shop.gate.set()
    first = replies[0].result()
    client.chat("And now?", first["conversationId"])
    assert [reply.result() for reply in replies] + [send()] == [first] * 5
    assert (first["answer"], shop.deliveries) == ("Sent.", [1])


def test_busy_then_cancel_then_resume(serve, shop):
    client = serve(shop.agent(["Hm", Hold()], "Back."), max_runs=1)
    with client.events("/chat", {"conversationId": "c", "message": "1", "stream": True}) as events:
        read_to(events, "delta")
        assert client.thread()["running"]
        assert client.post("/threads/c/resume").status_code == 409
        assert client.delete("/threads/c").status_code == 409
        refused = client.chat("2", "other")
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert client.post("/threads/c/cancel").json()["cancelled"]
        assert list(events)[-1]["status"] == "cancelled"
    assert client.post("/threads/c/resume").json()["answer"] == "Back."
    assert [t["conversationId"] for t in client.get("/threads").json()["threads"]] == ["c"]


def test_a_limit_is_reported(serve, shop):
    client = serve(shop.agent(look_up(), "So far.", limits=Limits(steps=1)))
    outcome = client.chat("Go").json()
    assert (outcome["status"], outcome["answer"]) == ("limit", "So far.")


def test_a_failure_is_json_without_the_key(serve):
    with MockProvider(error(401, f"Incorrect API key provided: {KEY}")) as provider:
        client = serve(Agent(provider.connect()))
        reply = client.chat("Hi")
        assert (reply.status_code, reply.json()["status"]) == (502, "failed")
        assert reply.json()["error"]["code"] == "AuthenticationError"
        assert KEY not in reply.text + client.get("/threads/c").text


def test_every_reply_fits_the_openapi_document(serve, shop, tmp_path):
    fact = (memory := Memory(tmp_path / "memory.db")).remember("Likes tea.")
    replies = (look_up(), refund(), "Done.", "Otherwise.", to_person())
    tools = [shop, Handoff.human()]
    client = serve(shop.agent(*replies, instructions="Be brief.", tools=tools, memory=memory))
    document = client.get("/openapi.json").json()
    unused = {(m, p) for p, item in document["paths"].items() for m in item} - {("get", "/health")}

    def call(method, path, name="c", **options):
        unused.discard((method, path))
        filled = path.format(conversationId=name, factId=name, position=2)
        reply = client.request(method, filled, **options)
        described = document["paths"][path][method]["responses"][str(reply.status_code)]
        schema = described["content"]["application/json"]["schema"]
        jsonschema.validate(reply.json(), schema | {"components": document["components"]})
        return reply.json()

    one = "/threads/{conversationId}"
    replying = document["paths"][f"{one}/reply"]["post"]
    names = [each["name"] for each in replying["parameters"]]
    assert (names, replying["requestBody"]["required"]) == (
        ["conversationId", "user", "Idempotency-Key"],
        True,
    )
    assert call("get", "/agent").items() > {"name": "shop", "user": None, "memory": True}.items()
    pending = call("post", "/chat", json={"conversationId": "c", "message": "Hi"})["pending"][0]
    assert call("get", one)["mayDecide"] == [pending["id"]]
    assert len(call("get", "/threads", params={"status": "waiting"})["threads"]) == 1
    assert call("get", "/threads", params={"status": "answered"})["threads"] == []
    assert call("get", "/approvals")["approvals"][0]["call"]["name"] == "refund"
    decisions = {"decisions": {pending["id"]: {"verdict": "deny", "reason": "No."}}}
    assert call("post", f"{one}/decisions", json=decisions)["answer"] == "Done."
    call("post", "/approvals", json={"conversationId": "c", **decisions})
    assert call("get", "/approvals/decided")["approvals"][0]["outcome"] == "denied"
    assert "Be brief." in call("get", one + "/prompt/{position}")["system"]
    fork = call("post", f"{one}/fork", json={"step": 1})
    assert (fork["status"], fork["running"]) == ("cancelled", False)
    assert call("post", f"{one}/resume", fork["conversationId"])["answer"] == "Otherwise."
    assert not call("post", f"{one}/cancel")["cancelled"]
    message = {"conversationId": "c", "files": [upload("a.txt", b"Help")]}
    assert call("post", "/chat", json=message)["status"] == "human"
    assert call("get", "/handoffs")["handoffs"][0]["reason"] == "She is upset."
    assert call("post", f"{one}/reply", json={"text": "Here."})["status"] == "human"
    assert call("get", one)["mayReply"]
    assert call("post", f"{one}/hand-back")["status"] == "answered"
    assert len(call("get", "/memory")["facts"]) == 1
    edited = call("patch", "/memory/{factId}", fact.id, json={"text": "Likes coffee."})
    assert call("delete", "/memory/{factId}", edited["id"])["deleted"]
    assert call("patch", one, json={"title": "Mine"})["title"] == "Mine"
    assert call("delete", one)["deleted"]
    assert client.get("/threads/c").status_code == 404
    assert unused == {("get", "/chat"), ("get", f"{one}/events"), ("get", one + "/files/{digest}")}
    assert shop.lookups == [1]


def test_wrong_requests_are_refused_in_json_and_leave_nothing(serve, shop):
    client = serve(shop.agent(), max_body=20_000)
    cases = [
        (client.post("/chat", content=b"{"), 400, "Invalid JSON"),
        (client.post("/chat", content=b'{"message":' + b"[" * 9000), 400, "recursion"),
        (
            client.post("/chat", json={"conversationID": "c", "message": "Hi"}),
            400,
            "conversationID",
        ),
        (client.get("/chat"), 400, "message"),
        (client.chat("  "), 400, "empty"),
        (client.chat("Hi", "c" * 201), 400, "200 characters"),
        (client.chat("Hi", "a\nb"), 400, "control"),
        (client.chat("Hi", images=["file.png"]), 400, "URL"),
        (client.get("/threads?status=nope"), 400, "waiting"),
        (client.chat("x" * 20_000), 413, "20,000"),
        (client.post("/chat", content=iter([b" " * 15_000] * 2)), 413, "20,000"),
        (client.post("/v1/chat/completions", content=b" " * 30_000), 413, "20,000"),
        (client.post("/threads/none/resume"), 404, "none"),
        (client.put("/chat"), 405, "Method"),
        (client.get("/nowhere"), 404, "openapi.json"),
    ]
    for reply, status, words in cases:
        assert (reply.status_code, words in reply.json()["error"]["message"]) == (status, True)
    assert client.get("/threads").json() == {"threads": []}


def test_a_resumed_run_is_busy_and_can_be_stopped_before_its_model_speaks(serve, shop):
    client = serve(shop.agent(ModelError("down"), [Hold()], "Back."))
    client.chat("Hi")
    assert client.post("/threads/c/resume", json={"wait": False}).status_code == 202
    assert client.delete("/threads/c").status_code == 409
    assert client.post("/threads/c/cancel").json()["cancelled"]
    assert client.post("/threads/c/resume").json()["answer"] == "Back."


def test_replies_are_json_that_a_browser_can_parse(serve, shop):
    history = [{"id": "1", "function": {"name": "scale", "arguments": '{"by": NaN}'}}]
    agent = shop.agent()
    agent.threads.add(Thread.from_messages([{"role": "assistant", "tool_calls": history}], id="c"))
    thread = json.loads(serve(agent).get("/threads/c").text, parse_constant=pytest.fail)
    assert thread["events"][0]["calls"][0]["arguments"] == {"by": "NaN"}


def test_a_message_that_the_journal_could_not_keep_is_not_accepted(serve, shop):
    class Full(InMemoryJournal):
        def append(self, thread_id, token, start, records, head):
            if start or thread_id == "first":
                raise StorageError("The disk is full.")
            super().append(thread_id, token, start, records, head)

    client = serve(shop.agent(look_up(), journal=Full()))
    assert client.chat("Hi", "first", stream=True).status_code == 503
    done = client.all_events("/chat", {"message": "Hi", "stream": True})[-1]
    assert (done["status"], done["error"]["code"], shop.lookups) == ("unfinished", "storage", [])


def test_the_prompt_says_when_calls_were_forbidden(serve, shop):
    client = serve(shop.agent(look_up(), "Paid.", limits=Limits(steps=1)))
    client.chat("Hi")
    replies = [event["position"] for event in client.thread()["events"] if event["type"] == "reply"]
    prompts = [client.get(f"/threads/c/prompt/{position}").json() for position in replies]
    assert [(p["forbidCalls"], p["grammar"]) for p in prompts] == [(False, None), (True, None)]
