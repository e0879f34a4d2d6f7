r"""Running the command as a user would, with its data folder and current folder under tmp_path.

def test_it(command):                      # the fixture is in tests/cli/conftest.py
    command.provider.add("Hello.")
    assert command("run", "Hi", *command.model).out == "Hello.\n"
"""

import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass

from thinkact.cli import main


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def events(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Command:
    def __init__(self, provider, tmp_path, monkeypatch, capsys):
        self.provider, self._patch, self._capsys = provider, monkeypatch, capsys
        self.model = ["--model", "compatible:m", "--base-url", provider.url]
        self.folder, self.data = tmp_path / "work", tmp_path / "data" / "thinkact"
        self.folder.mkdir()
        monkeypatch.chdir(self.folder)
        monkeypatch.setattr(sys, "path", list(sys.path))
        for name in list(os.environ):
            if name.startswith("THINKACT_") or name.endswith(("_API_KEY", "_COLOR")):
                monkeypatch.delenv(name)
        monkeypatch.setenv("XDG_DATA_HOME", str(self.data.parent))
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        self._children = []

    def __call__(self, *arguments, stdin=""):
        """In this process, which is quick."""
        data = stdin if isinstance(stdin, bytes) else stdin.encode()
        self._patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        self._capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        ran = Ran(code, *self._capsys.readouterr())
        assert "Traceback" not in ran.err, ran.err
        return ran

    def start(self, *arguments, **options):
        """In a child process, by default on pipes. It is killed when the test ends."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        line = [sys.executable, "-m", "thinkact", *map(str, arguments)]
        self._children.append(subprocess.Popen(line, encoding="utf-8", **pipes | options))
        return self._children[-1]

    def close(self):
        for child in self._children:
            with child:
                child.kill()
