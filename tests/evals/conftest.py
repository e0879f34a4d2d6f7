import json
import sys

import pytest

from support.cli import Command
from support.provider import MockProvider, Reply


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    with MockProvider() as provider:
        yield Command(provider, tmp_path, monkeypatch, capsys)
    sys.modules.pop("bot", None)


@pytest.fixture
def evaluate(command):
    """Runs cases on the mock provider. A reply is text, or a call as (name, arguments)."""

    def run(cases, replies=(), *options, model=command.model):
        cases = [cases] if isinstance(cases, dict) else cases
        lines = [json.dumps({"task": "Go."} | case, ensure_ascii=False) + "\n" for case in cases]
        (command.folder / "cases.jsonl").write_text("".join(lines), "utf-8")
        command.provider.add(*(Reply(calls=[r]) if isinstance(r, tuple) else r for r in replies))
        ran = command("eval", "cases.jsonl", "--json", *model, *options)
        ran.cases = [event for event in ran.events if event["type"] == "case"]
        ran.summaries = [event for event in ran.events if event["type"] == "summary"]
        ran.problems = [problem for case in ran.cases for problem in case["problems"]]
        return ran

    return run
