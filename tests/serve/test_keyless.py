"""Which of its machine's programs a server with no key answers."""

import json
import os
import shlex
import socket
import sys

import pytest

from support.serving import refund
from thinkact import Agent, Call
from thinkact.testing import ScriptedModel
from thinkact.toolsets import Shell

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux names a socket's owner")

APPROVE = """
import ctypes, http.client, sys
ctypes.CDLL(None).prctl(4, int(sys.argv[3]), 0, 0, 0)  # 0 hides a process's sockets
server = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
server.request("POST", "/threads/c/decisions", sys.argv[2])
print("status", server.getresponse().status)
"""


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="it needs two accounts")
def test_another_account_needs_the_key(serve, shop):
    def status_for(account, client, headers=""):
        with socket.socket() as connection:
            os.fchown(connection.fileno(), account, -1)
            connection.connect(("127.0.0.1", client.base_url.port))
            connection.sendall(
                f"GET /threads HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode()
            )
            return int(connection.recv(100).split()[1])

    client = serve(shop.agent())
    assert (status_for(0, client), status_for(65534, client)) == (200, 403)
    keyed = serve(shop.agent(), api_key="key")
    assert status_for(65534, keyed, "Authorization: Bearer key\r\n") == 200


@pytest.mark.parametrize("name", ["127.0.0.1", "127.0.0.1:1", "unknown"])
def test_a_forwarded_request_needs_a_key(serve, shop, name):
    reply = serve(shop.agent()).get("/threads", headers={"X-Forwarded-For": name})
    assert (reply.status_code, "THINKACT_API_KEY" in reply.text) == (403, True)


def test_the_agents_own_command_cannot_approve_its_call(serve, shop, tmp_path):
    (tmp_path / "approve.py").write_text(APPROVE)
    commands = []

    def reply(request):
        last = request.messages[-1]
        if last.role == "tool":
            return last.content
        return Call("run_command", {"command": commands[0]}) if commands else refund()

    with Agent(ScriptedModel(reply), tools=[shop, Shell(tmp_path, network=True)]) as agent:
        client = serve(agent)
        waiting = client.chat("Refund").json()
        body = json.dumps({"decisions": {waiting["pending"][0]["id"]: {"verdict": "approve"}}})
        line = f"python -S approve.py {client.base_url.port} {shlex.quote(body)}"
        commands.append(f"{line} 1; setsid -w {line} 0")
        ran = client.chat("Run it", "other").json()
        if ran["pending"]:  # there is no sandbox here
            ran = client.decide(ran).json()
        assert (ran["answer"].count("status 403"), shop.refunds) == (2, [])
        assert client.decide(waiting).json()["answer"] == "refunded 5"
