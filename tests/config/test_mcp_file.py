import asyncio
import json

import pytest

from support.calling import agent_calling, call
from thinkact import Call, UsageError
from thinkact.config import load_mcp


def test_the_common_file(shop):
    stock, docs = load_mcp(shop / "mcp.json", cautious=True)
    assert (stock.name, docs.name) == ("stock", "docs")
    assert not (shop / "stock.log").exists()
    assert json.loads(call(stock, "environment").output)["REGION"] == "北京"
    assert agent_calling(stock, Call("change")).run("Go.").status == "waiting"
    assert (shop / "stock.log").exists()
    asyncio.run(stock.aclose())


def test_other_programs_spellings(write):
    text = '{"theme": 1, "servers": {"a": {"serverUrl": "http://localhost/mcp", "env": null}}}'
    assert [server.name for server in load_mcp(write(text, "mcp.json", "utf-8-sig"))] == ["a"]


@pytest.mark.parametrize(
    ("servers", "advice"),
    [
        ('"a": {"command": "x", "arg": []}', "In `a`: Unknown key 'arg'. Did you mean 'args'?"),
        ('"a": {"command": "x"}, "a": {"command": "y"}', "'a' is given twice"),
        ('"a": {"command": "x", "disabled": "false"}', "true or false"),
        ('"a": {"command": "x", "args": "-y"}', "`a.args` must be a list"),
        ('"a": {"type": "sse", "url": "http://localhost/sse"}', "SSE transport is not supported"),
        ('"a": {"command": "${NOT_SET}"}', "NOT_SET is not set"),
        ('"a": {"command": "x"}, // a comment', "not JSON"),
        ('"a": "x"', "must be an object"),
        ('}, "servers": {', "should hold one"),
    ],
)
def test_mistakes_are_named(write, servers, advice):
    with pytest.raises(UsageError) as raised:
        load_mcp(write(f'{{"mcpServers": {{{servers}}}}}', "mcp.json"))
    assert advice in str(raised.value)


def test_a_misspelt_list_is_not_an_empty_one(write):
    with pytest.raises(UsageError, match="It has 'mcpserver'"):
        load_mcp(write('{"mcpserver": {}}', "mcp.json"))
