"""The first thing that a new user tries, on the embedded model."""

import subprocess
import sys
from itertools import pairwise

import pytest

from support.local import SMOLLM3, gguf_file
from thinkact import Thread
from thinkact.events import Replied

pytestmark = [pytest.mark.slow, pytest.mark.model, pytest.mark.timeout(900)]


@pytest.fixture(scope="module", autouse=True)
def _weights():
    """Before `command`, which keeps the hub out of reach."""
    gguf_file(SMOLLM3)


def test_it_writes_hello_world_and_runs_it(command):
    task = "Create hello.py that prints Hello World, then run it"
    child = command.start("run", task, "--model", f"local:{SMOLLM3}", "--yes", "--thread", "hi")
    out, err = child.communicate()
    assert child.returncode == 0, err
    assert out.strip()
    printed = subprocess.check_output([sys.executable, "hello.py"], text=True).strip()
    assert printed.replace(",", "").rstrip("!") == "Hello World"
    assert f"Exit code 0. Output:\n  {printed}\n" in err

    exported, _ = command.start("threads", "export", "hi").communicate()
    spent = [e.usage for e in Thread.from_json(exported).events if isinstance(e, Replied)]
    assert spent[0].input_tokens < 700
    for before, step in pairwise(spent):
        # A reply may be read again, as a grammar can split it into other tokens than a prompt has.
        assert step.cached_tokens >= before.input_tokens
