"""Two servers that other people wrote."""

import asyncio
import json
import shutil
import subprocess
from importlib.util import find_spec

import pytest

from support import ROOT, require
from support.calling import agent_calling, call, finished
from thinkact import Call
from thinkact.toolsets import MCP

EVERYTHING = ROOT / ".tools/node/node_modules/@modelcontextprotocol/server-everything/dist/index.js"


@pytest.mark.slow
def test_git(root):
    require(find_spec("mcp_server_git"), "mcp-server-git is not installed")
    subprocess.run(["git", "init", "-q", root], check=True)
    (root / "a.txt").write_text("one")
    here = {"repo_path": str(root)}
    with agent_calling(
        server := MCP(command="mcp-server-git", args=["--repository", root]),
        [
            Call("git_add", here | {"files": ["a.txt"]}),
            Call("git_commit", here | {"message": "首次"}),
        ],
        Call("git_log", here),
        Call("git_show", here | {"revision": "absent"}),
    ) as agent:
        events = finished(agent.run("Go."))
        tools = {tool.name: tool for tool in asyncio.run(server.discover())}
    assert [event.outcome for event in events] == ["ok", "ok", "ok", "error"]
    assert "首次" in events[2].output
    assert (tools["git_log"].idempotent, tools["git_commit"].idempotent) == (True, False)


@pytest.fixture(scope="module")
def everything():
    require(shutil.which("node") and EVERYTHING.exists(), "server-everything is not installed")
    server = MCP("node", [EVERYTHING, "stdio"], elicit=lambda message, schema: {"name": "李雷"})
    yield server
    asyncio.run(server.aclose())


def test_everything_gives_text_images_and_data(everything):
    assert "5" in call(everything, "get-sum", a=2, b=3).output
    assert call(everything, "get-resource-reference", resourceId=-1).outcome == "error"
    assert call(everything, "get-tiny-image").images[0].url.startswith("data:image/png;base64,iVBO")
    weather = call(everything, "get-structured-content", location="Chicago").output
    assert "temperature" in json.loads(weather)
    assert "demo://" in call(everything, "get-resource-links", count=2).output
    assert "plaintext resource" in call(everything, "get-resource-reference").output


def test_everything_asks_the_user(everything):
    assert "李雷" in call(everything, "trigger-elicitation-request").output
