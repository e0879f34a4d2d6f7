"""The first thing that a new user tries, on the embedded model."""

import subprocess
import sys

import pytest

from support.local import SMOLLM3, gguf_file

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module", autouse=True)
def _weights():
    """Before `command`, which keeps the hub out of reach."""
    gguf_file(SMOLLM3)


def test_it_writes_hello_world_and_runs_it(command):
    task = "Create hello.py that prints Hello World, then run it"
    child = command.start("run", task, "--model", f"local:{SMOLLM3}", "--yes")
    out, err = child.communicate()
    assert child.returncode == 0, err
    assert out.strip()
    printed = subprocess.check_output([sys.executable, "hello.py"], text=True).strip()
    assert printed.replace(",", "").rstrip("!") == "Hello World"
    assert f"Exit code 0. Output:\n  {printed}\n" in err
