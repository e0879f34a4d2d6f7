"""The package as a user gets it: from a built wheel, and from a git URL."""

import os
import re
import subprocess
import sys

import pytest

from support import ROOT, require
from support.provider import MockProvider, Reply

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def run(*command, cwd=None):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("THINKACT")}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def wheel(folder):
    assert run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT)[0] == 0
    return next(folder.glob("*.whl"))


def git_url(folder):
    require((ROOT / ".git").exists(), "this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


def data_files(package):
    files = (path for path in package.rglob("[!.]*.*") if path.suffix not in (".py", ".pyc"))
    return {path.relative_to(package) for path in files}


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_base_install_works_outside_the_checkout(source, tmp_path):
    tools = tmp_path / "env" / "bin"
    assert run(sys.executable, "-m", "venv", "--without-pip", tools.parent)[0] == 0
    pip = [sys.executable, "-m", "pip", "--python", tools / "python", "install", "--no-compile"]
    code, _, errors = run(*pip, "-c", ROOT / "constraints.txt", source(tmp_path))
    assert code == 0, errors
    (work := tmp_path / "work").mkdir()
    command = [tools / "thinkact", "run", "--journal", tmp_path / "j.db", "Write a.txt"]

    write = Reply(calls=[("write_file", {"path": "a.txt", "content": "你好"})])
    with MockProvider(write, "Written.") as provider:
        options = ["--model", "compatible:m", "--base-url", provider.url]
        assert run(*command, *options, cwd=work)[:2] == (0, "Written.\n")
    assert (work / "a.txt").read_text("utf-8") == "你好"

    code, _, errors = run(*command, cwd=work)
    assert (code, 'pip install "thinkact[local] @ ' in errors) == (2, True)
    (package,) = tools.parent.glob("lib/*/site-packages/thinkact")
    assert not list(package.parent.glob("*llama*"))
    assert data_files(package) == data_files(ROOT / "src/thinkact")

    (work / "a.pdf").write_bytes(b"%PDF-1.4\n")
    with MockProvider("Unread.", "Hello.") as provider:
        command += ["--model", "compatible:m", "--base-url", provider.url]
        assert "Warning: Reading a.pdf needs" in run(*command, "--file", "a.pdf", cwd=work)[2]
        command += ["--toolset", "reminders"]
        advice = re.search('pip install "(.*)"', run(*command, cwd=work)[2])[1]
        assert run(*pip, "-c", ROOT / "constraints.txt", advice)[0] == 0
        assert run(*command, cwd=work)[:2] == (0, "Hello.\n")
