import json
from pathlib import Path

import pytest

from support.serving import texts, upload
from thinkact import Call, File
from thinkact.journal.entries import Entries

PAGE = File.from_bytes(b"<script>alert(1)</script>", '报告 "1";.html', text="For the model")


def report():
    """Write it up."""
    return ["Hidden words", PAGE]


def address(file, name="c"):
    return f"/threads/{name}/files/{file['digest']}"


def test_a_customer_sends_files_and_gets_those_that_tools_return(serve, shop, staffed, tmp_path):
    agent = shop.agent(Call("report"), "Here.", "Bye.", tools=[report], journal=tmp_path / "j.db")
    client = serve(agent, **staffed).signed_in("ann")
    table = "订单,状态\n七号,已经付款\n".encode("gbk")
    picture = {"name": "../a.png", "data": "data:image/png;base64,iVBORw0KGgo="}
    [made] = client.chat("", files=[upload("订单.csv", table), picture]).json()["files"]
    assert "已经付款" in texts(agent.model.requests[0])[0]
    assert client.chat("Thanks").json()["files"] == []

    shown = client.get("/threads/c")
    message, returned = (event for event in shown.json()["events"] if event.get("files"))
    assert (returned["type"], returned["files"], message["images"]) == ("files", [made], [])
    assert not any(words in shown.text for words in ("Hidden", "For the model", "已经付款"))
    sent, picture, page = (client.get(address(file)) for file in (*message["files"], made))
    assert (sent.content, page.content) == (table, PAGE.read())
    assert picture.headers["content-type"] == "image/png"
    assert picture.headers["content-disposition"].startswith('inline; filename="a.png"')
    assert page.headers["content-disposition"] == (
        'attachment; filename="__ _1__.html"; '
        "filename*=UTF-8''%E6%8A%A5%E5%91%8A%20%221%22%3B.html"
    )

    for user in ("bob", "boss", "dev"):
        assert client.signed_in(user).get(address(made), params={"user": "ann"}).status_code == 404
    client.signed_in("bob").chat("Hi")
    assert client.get(address(made)).status_code == 404


@pytest.mark.parametrize("name", ["a.html", "a.svg", "a.js"])
def test_no_file_is_served_as_a_page_or_to_another_sites_page(serve, shop, name):
    client = serve(shop.agent("Got it."))
    client.chat("See", "a/files/b", files=[upload(name, b"<svg onload='alert(1)'/>")])
    path = address(client.thread("a/files/b")["events"][0]["files"][0], "a/files/b")

    def from_afar(destination):
        return client.get(
            path, headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}
        )

    headers = from_afar("document").headers
    assert (headers["content-type"], headers["x-content-type-options"]) == (
        "application/octet-stream",
        "nosniff",
    )
    assert headers["content-disposition"].startswith("attachment")
    assert {from_afar(each).status_code for each in ("image", "script", "iframe", "empty")} == {403}


def test_wrong_files_are_refused_and_leave_nothing(serve, shop, staffed):
    client = serve(shop.agent("Got it."), max_body=100_000, **staffed).signed_in("ann")
    for files, status, words in [
        ([{"name": "a.txt", "data": "not base64!"}], 400, "as base64"),
        ([upload("a.png", b"<svg/>")], 400, "a.png is damaged"),
        ([upload("..", b"a")], 400, "needs a name"),
        ([upload("a.txt", b"a")] * 21, 400, "at most 20"),
        ([upload("a.txt", b"a" * 80_000)], 413, "100,000"),
    ]:
        reply = client.chat("See", files=files)
        assert (reply.status_code, words in reply.json()["error"]["message"]) == (status, True)
    assert client.get("/threads").json() == {"threads": []}
    largest = b"a" * client.get("/agent").json()["maxFileBytes"]
    assert client.chat("See", files=[upload("a.txt", largest)]).is_success


def test_a_file_that_is_not_base64_is_read_whole_or_refused(serve, shop):
    agent = shop.agent("Read.")
    client = serve(agent)

    def send(data):
        return client.post(
            "/chat", json={"message": "", "files": [{"name": "a.txt", "data": data}]}
        )

    assert "as base64" in send("room,price\n7,1200").json()["error"]["message"]
    thread = agent.threads.get(send("data:text/plain,room%207,1200").json()["conversationId"])
    assert thread.files[0].read() == b"room 7,1200"
    assert "as base64" in client.post("/chat", files={"files": b"7"}).json()["error"]["message"]


def test_staff_who_leave_out_the_owner_are_told_to_name_her(serve, shop, staffed):
    boss = serve(shop.agent(), **staffed).signed_in("boss")
    assert "?user=" in boss.get("/threads/c/files/0").json()["error"]["message"]


def link_from(client, **headers):
    body = {"messages": [{"role": "user", "content": "Report"}], "user": "ann"}
    reply = client.post("/v1/chat/completions", json=body, headers=headers).json()
    return reply["files"][0]["url"].removeprefix(client.url), reply["conversationId"]


def test_a_link_opens_just_its_file_with_no_key_and_only_for_a_time(serve, shop, monkeypatch):
    def two():
        return [PAGE, File.from_bytes(b"Other", "b.txt")]

    agent = shop.agent(*[Call("two"), "Here."] * 2, tools=[two])
    client = serve(agent, api_key="key")
    link, name = link_from(client, authorization="Bearer key")
    assert serve(agent, api_key="key").get(link).content == PAGE.read()
    assert serve(agent, api_key="changed").get(link).status_code == 401
    other = agent.threads.get(name).files[1].digest
    for part, forged in [
        (PAGE.digest, other),
        (f"/files/{PAGE.digest}", ""),
        (name, "c"),
        ("user=ann", "user=bob"),
        ("expires=", "expires=1"),
        ("signature=", "signature=中"),
    ]:
        assert client.get(link.replace(part, forged)).status_code == 401
    agent.threads.erase("ann")
    assert client.get(link).status_code == 404

    monkeypatch.setattr("thinkact.serve.http.signing.LINK_SECONDS", -1)
    link, _ = link_from(client, authorization="Bearer key")
    assert "expired" in client.get(link).json()["error"]["message"]
    assert client.signed_in("key").get(link).is_success


def test_a_link_for_a_user_with_a_cookie_needs_that_cookie(serve, shop):
    agent = shop.agent(Call("report"), "Here.", tools=[report])
    client = serve(agent, authenticate=lambda request: request.cookies.get("user"))
    link, _ = link_from(client, cookie="user=ann")
    assert client.get(link, headers={"cookie": "user=ann"}).is_success
    assert client.get(link).status_code == 401


def test_a_link_that_was_signed_with_a_stored_secret_still_opens(serve, shop):
    saved = json.loads((Path(__file__).parents[1] / "fixtures/link_secret_v1.json").read_text())
    agent = shop.agent("Got it.")
    agent.run(["See", PAGE], thread="c", user="ann")
    Entries(agent.threads.store.journal, "secret").update("links", lambda _: saved["entry"])
    assert serve(agent, api_key="key").get(saved["link"]).content == PAGE.read()
