"""The recipes that serve an agent do what their pages say, when called as the pages say."""

import re

import pytest

from support import ROOT
from support.serving import Client, running
from thinkact import Call
from thinkact.models.http_model import HttpModel
from thinkact.serve import create_app
from thinkact.testing import ScriptedModel

PAGE = (ROOT / "docs/recipes.md").read_text("utf-8")


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Runs the program under a heading, and gives its names and its scripted `model`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DASHSCOPE_API_KEY", "not-a-real-key")
    monkeypatch.delenv("THINKACT_API_KEY", raising=False)

    def recipe(heading, *replies):
        names = {"model": (model := ScriptedModel(replies))}
        monkeypatch.setattr(HttpModel, "stream", lambda _, request: model.stream(request))
        exec(re.search(rf"## {heading}\n.*?```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
        return names

    return recipe


def test_inside_fastapi_only_the_manager_approves(recipe):
    names = recipe("Inside FastAPI", Call("cancel_order", {"number": 7}), "Cancelled.")
    with running(names["app"]) as url, Client(f"{url}/bot") as client:
        assert client.chat("Cancel order 7").status_code == 401
        as_curl = {"content-type": "application/x-www-form-urlencoded"}
        body = re.search(r"curl .* -d '(.*)'", PAGE)[1]
        outcome = client.signed_in("ann-token").post("/chat", content=body, headers=as_curl).json()
        assert client.decide(outcome).status_code == 403
        assert (
            client.signed_in("mia-token").decide(outcome, user="ann").json()["answer"]
            == "Cancelled."
        )


def test_behind_open_webui_each_user_has_their_own_memory(recipe):
    names = recipe("Behind Open WebUI", "Noted.", "Oolong.", "No idea.")
    turns = [("ann", "My drink is oolong"), ("ann", "Which drink?"), ("bob", "Which drink?")]
    with running(create_app(names["agent"], api_key="a-long-secret")) as url, Client(url) as client:
        listed = client.signed_in("a-long-secret").get("/v1/models").json()["data"]
        assert [model["id"] for model in listed] == ["helper"]
        for user, text in turns:
            body = {"model": "helper", "messages": [{"role": "user", "content": text}]}
            client.post("/v1/chat/completions", json=body, headers={"X-OpenWebUI-User-Id": user})
    assert ["oolong" in repr(request) for request in names["model"].requests] == [True, True, False]
