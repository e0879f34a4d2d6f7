import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import support
from support.serving import Hold, ask, look_up, refund, texts, to_person, until, upload
from thinkact import Call, File, Guard, Handoff, ModelError, Refuse
from thinkact.core.model import Reasoning, Restart

MODULES = support.ROOT / ".tools" / "node" / "node_modules"


@pytest.fixture(scope="module")
def run():
    present = shutil.which("node") and (MODULES / "@ag-ui" / "client").is_dir()
    support.require(present, "needs: npm install --prefix .tools/node @ag-ui/client")
    command = ["node", Path(__file__).with_name("ag_ui_client.cjs")]
    env, pipe = os.environ | {"NODE_PATH": str(MODULES)}, subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, encoding="utf-8") as node:

        def run(client=None, user="ann", fails=False, **order):
            if client:
                headers = {"Authorization": f"Bearer {user}"}
                order["connect"] = {
                    "url": f"{client.url}/ag-ui",
                    "threadId": "c",
                    "headers": headers,
                }
            print(json.dumps(order), file=node.stdin, flush=True)
            held = json.loads(node.stdout.readline())
            assert bool(held["error"]) == fails, held["error"]
            return held

        yield run


def user(text):
    return {"id": text, "role": "user", "content": text}


def transcript(held):
    return [
        (
            m["role"],
            m.get("content") or "",
            *(c["function"]["name"] for c in m.get("toolCalls", ())),
        )
        for m in held["messages"]
    ]


def resolving(held, payload):
    return [{"interruptId": held["interrupts"][0]["id"], "status": "resolved", "payload": payload}]


def test_steps_stream_and_what_is_retracted_is_gone(run, serve, shop):
    first = [Reasoning("Hm."), "I will check.", look_up(7)]
    agent = shop.agent(first, ["Unp", Restart("dropped"), "Pa", "id."], "Bye.")
    earlier = [user("Hi"), {"id": "a", "role": "assistant", "content": "Hello."}]
    context = [{"description": "Page", "value": "/orders"}]
    held = run(serve(agent), add=[*earlier, user("7?")], context=context)
    assert transcript(held)[2:] == [
        ("user", "7?"),
        ("reasoning", "Hm."),
        ("assistant", "I will check.", "look_up"),
        ("tool", "order 7 was paid"),
        ("assistant", "Paid."),
    ]
    deltas = [e["delta"] for e in held["events"] if e["type"] == "TEXT_MESSAGE_CONTENT"]
    assert "".join(deltas).endswith("UnpPaid.")
    assert "Page: /orders" in agent.model.requests[0].system
    assert run()["messages"] == held["messages"]
    assert transcript(run(add=[user("Thanks")]))[-1] == ("assistant", "Bye.")
    assert texts(agent.model.requests[-1])[:3] == ["Hi", "Hello.", "7?"]


def test_interrupts_and_resume(run, serve, shop):
    held = run(serve(shop.agent(ask(), refund(5), refund(6), "Done.")), add=[user("Refund")])
    assert held["interrupts"][0]["message"] == "Which order?"
    held = run(resume=resolving(held, "7"))
    assert held["interrupts"][0]["toolCallId"] == held["messages"][-1]["toolCalls"][0]["id"]
    assert "400" in run(resume=resolving(held, "no"), fails=True)["error"]
    held = run(resume=resolving(held, {"approved": True, "editedArgs": {"amount": 3}}))
    held = run(resume=[{"interruptId": held["interrupts"][0]["id"], "status": "cancelled"}])
    assert (transcript(held)[-1], held["interrupts"]) == (("assistant", "Done."), [])
    assert shop.refunds == [(3, None, None)]


def test_a_front_end_tool(run, serve, shop):
    agent = shop.agent(Call("pick_colour"), "Blue it is.")
    tools = [{"name": "pick_colour", "description": "Ask.", "parameters": {"type": "object"}}]
    held = run(serve(agent), add=[user("Paint")], tools=tools)
    [call_id] = held["events"][-1]["outcome"]["pendingToolCallIds"]
    result = {"id": "r", "role": "tool", "toolCallId": call_id, "content": "blue"}
    held = run(add=[result], tools=tools)
    assert transcript(held)[-2:] == [("tool", "blue"), ("assistant", "Blue it is.")]
    assert agent.model.requests[-1].messages[-1].content == "blue"


def test_a_failed_run_carries_on_without_a_second_turn(run, serve, shop):
    agent = shop.agent(look_up(), ["Half", ModelError("down")], "Paid.")
    held = run(serve(agent), add=[user("Check")])
    assert (held["events"][-1]["type"], held["events"][-1]["message"]) == ("RUN_ERROR", "down")
    assert [role for role, *_ in transcript(run())] == ["user", "assistant", "tool", "assistant"]
    assert shop.lookups == [1]


def test_the_customer_is_not_asked_to_approve_and_cannot(run, serve, shop, staffed):
    client = serve(shop.agent(refund(), "Refunded."), **staffed)
    held = run(client, add=[user("Refund")])
    assert (held["interrupts"], held["events"][-1]["result"]) == ([], {"status": "waiting"})
    client.headers["Authorization"] = "Bearer boss"
    [waiting] = client.get("/approvals").json()["approvals"]
    assert "403" in run(resume=resolving({"interrupts": [waiting]}, True), fails=True)["error"]
    assert shop.refunds == []
    decisions = {waiting["id"]: {"verdict": "approve"}}
    client.post("/approvals", json={"user": "ann", "conversationId": "c", "decisions": decisions})
    client.headers["Authorization"] = "Bearer ann"
    until(lambda: not client.thread()["running"])
    assert transcript(run()) == [("user", "Refund"), ("assistant", "Refunded.")]


def test_a_server_that_lost_the_thread_goes_on_from_the_clients_messages(run, serve, shop):
    held = run(serve(shop.agent(look_up(), look_up(2), "Paid.")), add=[user("Check")])
    fresh = shop.agent(look_up(3), "Also paid.")
    again = run(serve(fresh), add=[*held["messages"], user("And 3?")])
    assert transcript(again)[:6] == transcript(held)
    assert transcript(again)[-2:] == [("tool", "order 3 was paid"), ("assistant", "Also paid.")]
    assert shop.lookups == [1, 2, 3]


def test_a_customer_gets_the_answer_once_and_no_steps(run, serve, shop, staffed):
    agent = shop.agent([Reasoning("Hm."), "I will check.", look_up(7)], ["Pa", "id."])
    held = run(serve(agent, **staffed), add=[user("7?")])
    assert "STEP_STARTED" in [event["type"] for event in held["events"]]
    assert transcript(held) == transcript(run()) == [("user", "7?"), ("assistant", "Paid.")]


@pytest.mark.parametrize("leave", ["abort", "running"])
@pytest.mark.parametrize("name", ["ann", "dev"])
def test_a_second_message_steers_and_the_draft_is_gone(run, serve, shop, staffed, leave, name):
    hold = Hold()
    agent = shop.agent(
        ["Final Answer: For one", hold, "."], "Final Answer: For two.", protocol="react"
    )
    client = serve(agent, **staffed).signed_in(name)
    assert transcript(run(client, name, add=[user("One")], leave=leave))[-1][0] == "assistant"
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(run, add=[user("No, two")])
        until(lambda: client.thread()["unread"])
        hold.set()
    for held in (second.result(), run()):
        said = [message for message in transcript(held) if message[0] != "reasoning"]
        assert said == [("user", "One"), ("user", "No, two"), ("assistant", "For two.")]
    assert len(agent.model.requests) == 2


def test_what_was_said_between_runs_arrives_once(run, serve, shop, staffed):
    def no_rivals(text, context):
        if "Acme" in text:
            raise Refuse("Only ours.")

    replies = (refund(), "Not yet.", "Refunded.", to_person(), "Back.", "Bye.")
    options = {"tools": [shop, Handoff.human()], "guards": [Guard(input=no_rivals)]}
    client = serve(shop.agent(*replies, **options), **staffed).signed_in("boss")
    run(client, add=[user("Refund")])
    run(add=[user("News?")])
    client.decide(client.thread("c?user=ann"), user="ann")
    assert run(add=[user("A person")])["events"][-1]["result"] == {"status": "human"}
    client.post("/threads/c/reply?user=ann", json={"text": "Mia here."})
    assert transcript(run())[-1] == ("assistant", "Mia here.")
    run(add=[user("Hello")])
    client.post("/threads/c/hand-back?user=ann")
    assert run(add=[user("Acme?")])["events"][-1]["result"] == {"status": "refused"}
    assert [text for role, text in transcript(run(add=[user("Bye")])) if role == "assistant"] == [
        "Not yet.",
        "Refunded.",
        "I have passed this on to a person, who will reply here.",
        "Mia here.",
        "Back.",
        "Only ours.",
        "Bye.",
    ]


def test_a_document_goes_in_and_a_link_comes_out(run, serve, shop):
    def report() -> File:
        return File.from_bytes(b"Total: 7", "report.txt")

    agent = shop.agent(Call("report"), "Here.", tools=[report])
    source = {"type": "data", "value": upload("", b"a,b")["data"], "mimeType": "text/csv"}
    message = user("See") | {"content": [{"type": "document", "source": source}]}
    client = serve(agent)
    held = run(client, add=[message], forwardedProps={"timezone": "Asia/Tokyo"})
    assert client.get(held["messages"][-1]["content"].split("](")[1][:-1]).text == "Total: 7"
    assert run()["messages"] == held["messages"]
    thread = agent.threads.get("c")
    assert (thread.files[0].name, thread.timezone) == ("file.csv", "Asia/Tokyo")
