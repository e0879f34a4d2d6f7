import sys

import pytest
from support.cli import Command
from support.provider import MockProvider


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    return tmp_path_factory.mktemp("bytecode")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, bytecode):
    if sys.dont_write_bytecode:  # each child would compile every library again
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(bytecode))
    with MockProvider() as provider:
        command = Command(provider, tmp_path, monkeypatch, capsys)
        yield command
        command.close()
