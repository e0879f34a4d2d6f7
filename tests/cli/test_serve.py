"""What `thinkact serve` says as it starts."""

import sys

import pytest

from thinkact.serve import server


@pytest.fixture(autouse=True)
def _stops_at_once(monkeypatch):
    monkeypatch.setattr(server.Server, "run", lambda *_: None)


def test_it_announces_mcp_only_if_that_extra_is_installed(command, bot, monkeypatch):
    serve = ["serve", "--port", "0", *bot]
    assert "(OpenAI: /v1, AG-UI: /ag-ui, MCP: /mcp)" in command(*serve).err

    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "thinkact.serve.adapters.mcp", raising=False)
    assert "(OpenAI: /v1, AG-UI: /ag-ui)" in command(*serve).err
    ran = command(*serve, "--api", "mcp")
    assert (ran.code, "needs the 'mcp' extra" in ran.err) == (2, True)
