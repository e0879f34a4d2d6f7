"""Helpers for tests that start MCP servers."""

import sys
import time
from pathlib import Path

SERVER = Path(__file__).with_name("mcp_server.py")


def launch(log, mode="plain"):
    """The settings that start our own server."""
    return {"command": sys.executable, "args": ["-I", str(SERVER), str(log), mode]}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
