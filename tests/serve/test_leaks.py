"""Marked text is planted everywhere, and every route that the app has is searched for it."""

import itertools
import re
from contextlib import suppress

import pytest
from starlette.responses import PlainTextResponse

from support.serving import Client, running, to_person, until, upload
from thinkact import (
    Agent,
    Call,
    Context,
    File,
    Guard,
    Handoff,
    Memory,
    ModelError,
    Refuse,
    StorageError,
    ThreadBusy,
    tool,
)
from thinkact.core.model import Reasoning, Restart
from thinkact.engine.admission import Post
from thinkact.journal import InMemoryJournal
from thinkact.serve import create_app
from thinkact.testing import ScriptedModel

STEPS = {
    "instructions",
    "description",
    "memory",
    "reasoning",
    "thought",
    "restart",
    "argument",
    "result",
    "output",
    "notes",
    "exception",
    "task",
    "inner",
    "refund",
    "receipt",
    "record",
    "failure",
    "storage",
    "text",
    "reason",
    "staff",
    "note",
    "timer",
}
NAMES = ("answers", "waits", "denied", "approved", "fails", "asks", "human", "broken", "bobs")
"""Of conversations. The first message of each is its name, which tells the model how to end."""

FOR_STAFF = {f"POST /threads/{{conversationId}}/{verb}" for verb in ("reply", "hand-back")}
MADE, BOBS = (
    File.from_bytes(b"Hers", "made.txt", text="MARK-text"),
    File.from_bytes(b"MARK-bob", "b.txt"),
)


def no_secrets(text, context):
    if "MARK-refused" in text:
        raise Refuse("No.")


def look_up(order: str, context: Context):
    """Find an order. MARK-description"""
    context.show("MARK-output")
    context.notes["seen"] = "MARK-notes"
    return ["MARK-result", MADE]


def explode() -> str:
    """Fail."""
    raise RuntimeError("MARK-exception")


@tool(approval=True)
def refund(why: str) -> str:
    """Give money back."""
    return "MARK-receipt"


def reply(request):
    said = [m.content for m in request.messages if m.role == "user" and m.kind == "said"]
    last = request.messages[-1]
    if "MARK-timer" in said[-1]:
        return "It is time."
    if last.role != "tool":
        calls = [Call("look_up", {"order": "MARK-argument"}), Call("explode")]
        words = [
            "MARK-thought",
            Restart("MARK-restart"),
            Reasoning("MARK-reasoning"),
            "MARK-thought",
        ]
        return [*words, *calls, Call("helper", {"task": "MARK-task"})]
    if last.call.name != "helper" or said[-1] == "answers":
        return [Reasoning("MARK-reasoning"), "All done."]
    if said[-1] == "fails":
        return ModelError("MARK-failure")
    if said[-1] == "human":
        return to_person("MARK-reason")
    if said[-1] == "asks":
        return ["MARK-thought", Call("ask_user", {"question": "Which one?"})]
    return Call("refund", {"why": "MARK-refund"})


class Journal(InMemoryJournal):
    def read(self, thread_id, start=0):
        if thread_id == "broken":
            raise StorageError("MARK-storage")
        return super().read(thread_id, start)

    def append(self, thread_id, token, start, records, head):
        if start and thread_id == "full":
            raise StorageError("MARK-storage")
        super().append(thread_id, token, start, records, head)


@pytest.fixture
def app(tmp_path, staffed, monkeypatch):
    monkeypatch.delenv("THINKACT_API_KEY", raising=False)
    memory = Memory(tmp_path / "memory.db")
    for user in ("ann", "dev"):
        memory.remember("MARK-memory", user=user)
    memory.remember("MARK-bob", user="bob")
    helper = Agent(ScriptedModel(lambda _: ["MARK-", "inner"]), name="helper")
    agent = Agent(
        ScriptedModel(reply),
        tools=[look_up, explode, refund, helper, Handoff.human()],
        guards=[Guard(input=no_secrets)],
        instructions="MARK-instructions",
        memory=memory,
        journal=Journal(),
    )
    staffed["may_decide"] = lambda user, thread, pending: user in ("boss", "MARK-staff")
    app = create_app(agent, stop_seconds=0, **staffed)
    app.state.agent, app.state.memory = agent, memory
    return app


def post_timer(agent):
    """Gives nothing while the server, which has just replied, still holds the thread."""
    with suppress(ThreadBusy):
        return agent.run(["MARK-timer", Post("timer")], thread="answers")


def plant(url, agent, user):
    """Gives the user a conversation in each state, and Bob some with the same names."""
    with Client(url) as client:
        client.headers["Authorization"] = "Bearer bob"
        for name in ("bobs", "waits"):
            client.chat("MARK-bob", name, files=[upload(BOBS.name, BOBS.read())])
        client.chat("human", "human")
        client.chat("MARK-bob", "human")
        client.headers["Authorization"] = f"Bearer {user}"
        outcomes = {name: client.chat(name, name).json() for name in NAMES[:-2]}
        assert client.chat("MARK-refused", "answers").json()["status"] == "refused"
        until(lambda: post_timer(agent))
        client.headers["Authorization"] = "Bearer MARK-staff"
        client.params = {"user": user}
        assert client.post("/threads/human/reply", json={"text": "Hello."}).is_success
        assert client.post("/threads/human/hand-back", json={"note": "MARK-note"}).is_success
        assert client.chat("human", "human", {"Authorization": f"Bearer {user}"}).is_success
        client.headers["Authorization"] = "Bearer boss"
        assert client.decide(outcomes["denied"], "deny", note="MARK-record").status_code == 200
        assert client.decide(outcomes["approved"]).status_code == 200
    return [pending["id"] for outcome in outcomes.values() for pending in outcome["pending"]]


def bodies(path, pendings):
    """What a route is sent. A route that is new here is sent an empty object."""
    yield {}
    if path.endswith(("decisions", "approvals")):
        for pending, verdict in itertools.product(pendings, ("approve", "provide")):
            decisions = {"decisions": {pending: {"verdict": verdict, "value": "7"}}}
            yield decisions | ({"conversationId": "approved"} if path == "/approvals" else {})
        mine = {"decisions": {pendings[0]: {"verdict": "deny"}}}
        yield mine | ({"conversationId": "waits"} if path == "/approvals" else {"stream": True})
    if path.endswith("resume"):
        yield {"stream": True}
    if path.endswith("}"):
        yield {"text": "Mine"} if "fact" in path else {"title": "Mine"}
    if path.endswith("reply"):
        yield {"text": "Mine"}
    for word, stream in itertools.product(
        ("answers", "waits", "fails", "asks", "human"), (False, True)
    ):
        message = {"id": word, "role": "user", "content": word}
        if path == "/chat":
            yield {"message": word, "stream": stream}
        if path.startswith("/v1"):
            yield {"messages": [message], "stream": stream}
        if path == "/ag-ui":  # a new thread, and one that is replayed
            yield {"threadId": word + "-new" * stream, "runId": "r", "messages": [message] * stream}
        if path == "/mcp":
            arguments = {"message": word} if stream else {"conversationId": word}
            params = {"name": "agent", "arguments": arguments, "_meta": {"progressToken": 1}}
            yield {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    if path == "/mcp":
        yield {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    if path == "/chat":
        yield {"conversationId": "full", "message": "Hi", "stream": True}


def requests(route, method, pendings, app):
    """Each parameter of the path takes every name and id of its kind, or many positions."""
    bobs = [info.id for info in app.state.agent.threads.list(user="bob")]
    facts = [f.id for user in ("ann", "dev", "bob") for f in app.state.memory.facts(user=user)]
    known = {"position": range(40), "digest": [MADE.digest, BOBS.digest], "factId": facts}
    values = [known.get(name, [*NAMES, "agent", *bobs]) for name in route.param_convertors]
    queries = [{}, {"user": "bob"}]
    if method == "GET" and not values:
        queries += [{"message": "waits", "stream": "true"}, {"q": "MARK"}]
    for filled in itertools.product(*values):
        if (
            "position" in route.path and filled[0] != "fails"
        ):  # one conversation's positions are enough
            continue
        path = route.path_format.format(**dict(zip(route.param_convertors, filled, strict=True)))
        sent = [None] if method in ("GET", "DELETE") else list(bodies(route.path, pendings))
        yield from ((path, {}, body) for body in sent)
        yield from ((path, query, sent[-1]) for query in queries[1:])


def walk(app, user):
    """The marks that the user finds, by route; and the routes that never gave her a success."""
    found, tried, served = {}, set(), set()
    routes = [(r, method) for r in app.routes for method in r.methods - {"HEAD"}]
    accept = {"Accept": "application/json, text/event-stream"}
    with running(app) as url, Client(url, headers={"Authorization": f"Bearer {user}"}) as client:
        pendings = plant(url, app.state.agent, user)
        # Reading comes first, while things still wait; deleting comes last.
        for route, method in sorted(routes, key=lambda r: (r[1] != "GET", r[1] == "DELETE")):
            tried.add(name := f"{method} {route.path_format}")
            for path, query, body in requests(route, method, pendings, app):
                headers = accept if path == "/mcp" else {}
                got = client.request(method, path, params=query, json=body, headers=headers)
                if got.is_success:
                    served.add(name)
                for mark in re.findall(r"MARK-([a-z]+)", f"{got.headers} {got.text}"):
                    found.setdefault(name, set()).add(mark)
    return found, tried - served


def test_a_customer_finds_nothing_on_any_route(app):
    found, refused = walk(app, "ann")
    assert found == {"GET /memory": {"memory"}}  # her own facts
    # Any other route that never worked was not really searched: give it a body above.
    assert refused == {*FOR_STAFF, "GET /threads/{conversationId}/prompt/{position}"}


@pytest.mark.slow
def test_an_inspector_finds_every_step_but_no_other_users_thread(app):
    found, refused = walk(app, "dev")
    assert (set().union(*found.values()), refused) == (STEPS, FOR_STAFF)


@pytest.mark.slow
def test_a_route_that_skips_the_filter_is_caught(app):
    async def export(request):
        threads = app.state.agent.threads
        named = [info.id for info in threads.list() if info.id == request.path_params["name"]]
        return PlainTextResponse("".join(threads.get(name).to_json() for name in named))

    app.router.routes[:] = [
        r for r in app.routes if r.path.endswith(("/chat", "/decisions", "/reply", "/hand-back"))
    ]
    app.add_route("/export/{name}", export)
    found, _ = walk(app, "ann")
    assert list(found) == ["GET /export/{name}"]
    assert found["GET /export/{name}"] >= {"thought", "result", "exception", "bob"}
