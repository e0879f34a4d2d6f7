"""The case format: what each check accepts and refuses, and what a wrong line is told."""

import json

import pytest

from support import ROOT

FIXTURE = ROOT / "tests/fixtures/eval_cases_v1.jsonl"
RIGHT = [
    ("read_file", {"path": "a.txt"}),
    ("write_file", {"path": "out/b.txt", "content": "café 你好\n"}),
    "Copied.",
    ("ask_user", {"question": "哪个城市？"}),
    ("weather", {"city": "北京"}),
    ("weather", {"city": "北京市"}),
    "北京今天 22.5 度。",
    "4",
]
ECHO = {
    "name": "echo",
    "description": "Echo.",
    "parameters": {"properties": {"x": {}}},
    "results": {"result": "heard"},
}
BOT = """
from thinkact import Agent, Tool, connect, tool

@tool(approval=True)
def pay(amount: int) -> str:
    return "paid"

locate = Tool("locate", "Where the user is.", {}, None)
agent = Agent(connect("compatible:own", base_url="URL"), tools=[pay, locate], journal="own.db")
"""


def echo(x):
    return ("echo", {"x": x})


def test_format_1_runs_in_a_workspace_of_its_own(evaluate, command):
    cases = map(json.loads, FIXTURE.read_text("utf-8").splitlines())
    ran = evaluate(list(cases), RIGHT)
    assert (ran.code, ran.problems, len(ran.cases)) == (0, [], 3)
    first, second = (request.body for request in command.provider.requests[:2])
    offered = {tool["function"]["name"] for tool in first["tools"]}
    assert offered - {"ask_user", "read_result"} == {"read_file", "write_file"}
    assert "café 你好" in second["messages"][-1]["content"]
    assert "Busy." in command.provider.requests[5].body["messages"][-1]["content"]
    assert [path.name for path in command.folder.iterdir()] == ["cases.jsonl"]


def test_answers(evaluate):
    table = [
        ("Paris", " paris\n", True),
        ("Paris", "It is Paris", False),
        (42, "42", True),
        ({"contains": ["a1", "B"]}, "Ａ１ and b", True),
        ({"contains": ["a1", "z"]}, "a1", False),
        ({"excludes": "sorry"}, "Sorry!", False),
        ({"matches": r"^OK\b"}, "OK then", True),
        ({"matches": r"^OK\b"}, "ok then", False),
        ({"number": 1730}, "共1,730.00元", True),
        ({"number": 42}, "420, 4.2, 142 or 42.5", False),
        ({"number": 5}, "It is -5°C", False),
        ({"number": [-5, 12]}, "气温-5度, room A-12", True),
        ({"language": "zh"}, "已写入 total.txt 文件", True),
        ({"language": "zh"}, "It is sunny in 北京 today", False),
        ({"language": "zh"}, "150", True),
    ]
    cases = [{"tools": [], "expect": {"answer": wanted}} for wanted, _, _ in table]
    ran = evaluate(cases, [answer for _, answer, _ in table])
    assert [case["status"] == "passed" for case in ran.cases] == [row[2] for row in table]


def one(x):
    return {"name": "echo", "arguments": {"x": x}}


@pytest.mark.parametrize(
    ("expect", "calls", "problem"),
    [
        ({"calls": ["echo", one(1)]}, [echo(1), echo(2)], None),
        ({"calls": ["echo", "echo"]}, [echo(1)], "calls: there was no call of echo"),
        ({"calls": one(1)}, [echo(True)], "calls:"),
        ({"calls": [one(2), one(1)], "ordered": True}, [echo(1), echo(2)], "ordered:"),
        ({"calls": [one(2), one(1)], "ordered": True}, [echo(1), echo(2), echo(1)], None),
        ({"calls": {"name": "echo", "result": "lost"}}, [echo(1)], "calls:"),
        ({"forbidden": one(2)}, [echo(1)], None),
        ({"forbidden": one(2)}, [echo(1), echo(2)], 'forbidden: it called echo {"x": 2}'),
        ({"no_calls": True}, [echo(1)], "no_calls:"),
        ({"asks": True}, [], "asks: it did not ask"),
        ({"no_calls": True}, [("ask_user", {"question": "Why?"})], "replies: there is none left"),
        ({"no_calls": True}, [echo(n) for n in range(4)], "limit:"),
    ],
)
def test_calls(evaluate, expect, calls, problem):
    ran = evaluate({"tools": [ECHO], "steps": 4, "expect": expect}, [*calls, "Done."])
    assert ran.code == (1 if problem else 0)
    assert ran.problems[0].startswith(problem) if problem else not ran.problems


def test_calls_inside_a_block_of_code_count(evaluate):
    case = {"tools": [ECHO], "expect": {"calls": one(3)}}
    assert (
        evaluate(case, ["```python\nprint(echo(x=1 + 2))\n```", "OK"], "--protocol=code").code == 0
    )


def test_a_reply_follows_an_answer_too_unless_a_question_was_due(evaluate, command):
    chat = {"tools": [], "replies": ["And again?"], "expect": {"answer": "Two"}}
    guess = {"tools": [], "replies": ["Oslo"], "expect": {"asks": True}}
    ran = evaluate([chat, guess], ["One", "Two", "Sunny."])
    assert [case["status"] for case in ran.cases] == ["passed", "failed"]
    assert len(command.provider.requests) == 3


def test_files_are_fresh_for_each_case_and_links_are_not_followed(evaluate, tmp_path):
    (outside := tmp_path / "outside.txt").write_text("private")
    make = ("run_command", {"command": f"echo hi > made.txt; ln -s {outside} link"})
    first = {"expect": {"files": {"made.txt": "hi", "link": "x", "none": {}}}}
    ran = evaluate([first, {"expect": {"files": {"made.txt": None}}}], [make, "OK", "OK"], "--yes")
    assert ran.problems == [
        "files: link is a link that leaves the workspace",
        "files: none does not exist",
    ]


def test_commands_never_run_unconfined_without_yes(evaluate, monkeypatch):
    monkeypatch.setenv("THINKACT_SANDBOX", "none")
    ran = evaluate({"decisions": {"run_command": "approve"}, "expect": {"answer": "a"}})
    assert ran.code == 2
    assert "--yes" in ran.err


def test_the_users_agent_with_scripted_decisions(evaluate, command):
    (command.folder / "bot.py").write_text(BOT.replace("URL", command.provider.url))
    pay, paid = ("pay", {"amount": 5}), {"calls": {"name": "pay", "result": "paid"}}
    refused = {"calls": {"name": "pay", "result": {"contains": "Too dear"}}}
    found = {"calls": {"name": "locate", "result": "Oslo"}}
    cases = [
        {"decisions": {"pay": "approve"}, "real": "pay", "expect": paid},
        {"decisions": {"pay": {"deny": "Too dear"}}, "expect": refused},
        {"decisions": {"locate": {"provide": "Oslo"}}, "expect": found},
        {"expect": paid},
    ]
    replies = [pay, "OK", pay, "OK", ("locate", {}), "OK", pay]
    ran = evaluate(cases, replies, model=["--agent", "bot:agent"])
    assert ran.problems == ['decisions: pay {"amount": 5} waits for approval, and none is given']
    assert command("threads", "list", "--json", "--journal", "own.db").out == ""


GOOD = '"task": "Go.", "expect": {"answer": "a"}'


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"taks": "Go."}', "unknown key 'taks'. Did you mean 'task'?"),
        ('{"task": "a", "expect": {"answer": {"contain": "a"}}}', "expect.answer: unknown key"),
        ('{"task": "a", "expect": {}}', "at least one check"),
        ('{"task": "a", "expect": {"answer": {"contains": []}}}', "at least one check"),
        ('{"task": " ", "expect": {"asks": true}}', "task: give some text"),
        ('{"task": "a", "expect": {"answer": {"matches": "("}}}', "regular expression"),
        ('{"task": "a", "expect": {"calls": "a", "calls": "b"}}', "'calls' is given twice"),
        ('{"task": "a", "tools": ["read_file"], "expect": {"forbidden": "red_file"}}', "read_file"),
        ('{"task": "a", "expect": {"answer": {"number": NaN}}}', "not JSON compliant"),
        ('{"task": "a",', "not JSON at column"),
        ("[" * 100_000, "nested too deeply"),
        (f"[{{{GOOD}}}]", "one object a line"),
        (f'{{{GOOD}, "v": 3}}', "Upgrade thinkact"),
        (f'{{{GOOD}, "id": "line-1"}}', "is on line 1 too"),
        (f'{{{GOOD}, "files": {{"../a": ""}}}}', "not a path inside the workspace"),
        (f'{{{GOOD}, "files": {{"a": "", "a/b": ""}}}}', "both a file and a folder"),
        (f'{{{GOOD}, "tools": ["readfile"]}}', "Did you mean 'read_file'?"),
        (f'{{{GOOD}, "tools": {json.dumps([ECHO, ECHO])}}}', "'echo' is given twice"),
        (f'{{{GOOD}, "database": "shop.db"}}', "SQLite says"),
        (f'{{{GOOD}, "decisions": {{"pay": "yes"}}}}', 'give "approve"'),
    ],
    ids=lambda value: value[-30:],
)
def test_a_wrong_line_is_named_before_anything_runs(command, line, message):
    (command.folder / "cases.jsonl").write_text(f"{{{GOOD}}}\n\n{line}\n")
    ran = command("eval", "cases.jsonl", *command.model)
    assert (ran.code, command.provider.requests) == (2, [])
    assert "cases.jsonl, line 3: " in ran.err
    assert message in ran.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_a_file_saved_on_windows(command, encoding):
    line = '{"task": "说\u2028你好", "tools": [], "expect": {"answer": "你好"}}\r\n\r\n'
    (command.folder / "cases.jsonl").write_bytes(line.encode(encoding))
    command.provider.add("你好")
    assert command("eval", "cases.jsonl", *command.model).code == 0
