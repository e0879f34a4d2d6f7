"""`thinkact run` and `thinkact chat`, in a pipe."""

import asyncio
import itertools
import json
import re
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.provider import Reply, error

WRITE = Reply("I will write it.", [("write_file", {"path": "a.py", "content": "print('你好')"})])
RUN = Reply(calls=[("run_command", {"command": "cat a.py"})])


def said(request):
    """The user's messages, without the date that comes before each."""
    texts = (m["content"] for m in request.body["messages"] if m["role"] == "user")
    return [text.partition("\n\n")[2] for text in texts]


def test_the_default_agent_works_in_the_workspace_and_stdout_is_just_the_answer(command, tmp_path):
    command.provider.add(WRITE, RUN, "**Done** [red]x[/red]")
    ran = command("run", "Do it", *command.model, "--workspace", tmp_path, "--yes")
    assert (ran.code, ran.out) == (0, "**Done** [red]x[/red]\n")
    assert (tmp_path / "a.py").read_text("utf-8") == "print('你好')"
    assert re.search(
        r"Thought \(\S+s\): I will write it.\nAction: write_file\n  path: a.py", ran.err
    )
    assert re.search(r"Observation \(\S+s\): Exit code 0. Output:\n  print\('你好'\)", ran.err)
    assert ran.err.count("Sandbox: ") == 1
    assert "Done" not in ran.err
    assert "\x1b" not in ran.err


@pytest.mark.parametrize("dash", [[], ["-"]])
def test_the_task_may_come_from_stdin(command, dash):
    command.provider.add("好")
    assert command("run", *dash, *command.model, stdin="\ufeff你好\n").out == "好\n"
    assert said(command.provider.requests[0]) == ["你好"]


def test_a_retracted_answer_never_reaches_stdout(command):
    cut = Reply("Final Answer: wrong and long", drop_last=3)
    command.provider.add(cut, "Final Answer: right")
    ran = command("run", "Go", *command.model, "--protocol", "react")
    assert ran.out == "right\n"
    assert "Retry" in ran.err


def test_json_has_every_field_and_one_result_at_the_end(command, bot):
    calls = [("send", {"to": "a\u202e\x85"}), ("echo", {"text": "晴"})]
    command.provider.add(Reply(calls=calls), "Sent.")
    ran = command("run", "Go", *bot, "--yes", "--json", "--thread", "t")
    assert {event["thread_id"] for event in ran.events} == {"t"}
    assert "晴" in ran.out
    assert "\u202e" not in ran.out
    by_type = {event["type"]: event for event in ran.events}
    assert by_type["paused"]["pending"]["call"]["arguments"] == {"to": "a\u202e\x85", "body": ""}
    assert by_type["decided"]["by"] == "--yes"
    assert by_type["call_finished"]["outcome"] == "ok"
    assert "raw" not in by_type["reply"]
    assert [event for event in ran.events if "result" in event] == ran.events[-1:]
    assert ran.events[-1]["result"] == {
        "thread_id": "t",
        "status": "answered",
        "reason": None,
        "answer": "Sent.",
        "pending": [],
        "steps": 2,
        "usage": {"input_tokens": 20, "output_tokens": 10, "cached_tokens": 0}
        | {"cache_written_tokens": 0, "cost": None, "currency": ""},
        "files": [],
    }


def test_a_failure_ends_the_json_too_and_the_thread_carries_on(command):
    command.provider.add(WRITE, error(400, "No \x1b[2Jsuch model"), "Done.")
    ran = command("run", "Go", *command.model, "--json")
    last = ran.events[-1]
    assert (ran.code, last["type"], last["error"]) == (1, "error", "ModelError")
    assert (last["result"]["status"], last["result"]["steps"]) == ("failed", 1)
    assert "\x1b" not in ran.err
    assert command(*ran.advice[0]).events[-1]["result"]["answer"] == "Done."


def test_a_limit_exits_4_with_the_best_answer(command):
    command.provider.add(WRITE, "Half done.")
    ran = command("run", "Go", *command.model, "--max-steps", 1)
    assert (ran.code, ran.out) == (4, "Half done.\n")
    assert "the step limit was reached" in ran.err


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--model", "qwn:x"], 2, 'Did you mean "qwen:x"'),
        (["--model", "qwen:qwen-plus"], 1, "DASHSCOPE_API_KEY"),
        (["--base-url", "URL"], 2, "--model compatible:NAME"),
        (["MODEL", "--workspace", "nowhere"], 2, "is not a folder"),
        (["MODEL", "--protocol", "yaml"], 2, "react"),
        (["MODEL", "--thread", ""], 2, "thread's name"),
        (["MODEL", "--journal", "bot.py"], 1, "SQLite"),
        (["MODEL", "--max-steps", "0"], 2, "above 0"),
        (["MODEL", "--max-steps", "many"], 2, "--max-steps"),
        (["--modle", "x"], 2, "--model"),
        (["--agent", "bot"], 2, "module:attribute"),
        (["--agent", "bot:agnet"], 2, "Its agents: agent."),
        (["--agent", "bot:send"], 2, "not an Agent"),
        (["--agent", "absent:agent"], 2, "No module named 'absent'"),
        (["--agent", "absent.py:agent"], 2, "There is no file"),
        (["--agent", "broken.py:agent"], 2, "broken.py, line 2"),
    ],
)
def test_a_mistake_is_named_with_no_traceback(command, bot, arguments, code, words):
    (command.folder / "broken.py").write_text("\n1 / 0")
    stands_for = {"MODEL": command.model, "URL": [command.provider.url]}
    line = [word for given in arguments for word in stands_for.get(given, [given])]
    ran = command("run", "Go", "--json", *line)
    assert ran.code == code
    assert words in ran.err
    assert ran.events[-1]["result"]["status"] == "failed"
    assert not command.provider.requests


def test_an_empty_task_and_a_missing_extra_are_wrong_usage(command, monkeypatch):
    ran = command("run", *command.model, stdin=" \n")
    assert (ran.code, ran.out) == (2, "")
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    ran = command("run", "Go")
    assert ran.code == 2
    assert "pip install" in ran.err


def test_the_key_comes_from_dot_env_and_is_kept_nowhere(command):
    (command.folder / ".env").write_text("DASHSCOPE_API_KEY=sk-from-the-file")
    command.provider.add("Hi.")
    ran = command("run", "Go", "--model", "qwen:qwen-plus", "--base-url", command.provider.url)
    assert command.provider.requests[0].headers["authorization"] == "Bearer sk-from-the-file"
    kept = [path for path in command.data.rglob("*") if path.is_file()]
    assert len(kept) >= 2
    assert not any(b"sk-from" in path.read_bytes() for path in kept)
    assert "sk-from" not in ran.err
    for path in [command.data, *command.data.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_options_win_over_the_agents_own(command, bot, tmp_path):
    with open("bot.py", "a") as file:
        file.write("from thinkact.toolsets import Files\n")
        file.write("agent = agent.replace(tools=[Files('.')], journal='own.db')\n")
    command.provider.add(WRITE, "One.", "Two.")
    command("run", "Go", "--agent", "bot.py:agent", "--workspace", tmp_path, "--thread", "own")
    assert (tmp_path / "a.py").exists()
    command("run", "Go", *bot, *command.model, "--journal", "j.db", "--protocol", "xml", "-t", "j")
    first, _, last = (request.body for request in command.provider.requests)
    assert (first["model"], last["model"]) == ("own", "m")
    assert "tools" in first
    assert "tools" not in last
    assert command("threads", "list", *bot).out.split()[0] == "own"
    assert command("threads", "list", "--journal", "j.db").out.split()[0] == "j"
    assert command("threads", "list").out == ""


def test_with_no_sandbox_a_command_waits_for_approval(command, monkeypatch):
    monkeypatch.setenv("THINKACT_SANDBOX", "none")
    command.provider.add(Reply(calls=[("run_command", {"command": "touch made"})]))
    ran = command("run", "Go", *command.model)
    assert ran.code == 3
    assert "Sandbox: none, so each command needs approval" in ran.err
    assert not (command.folder / "made").exists()


def test_yes_stops_after_a_download_and_names_the_way_to_trust_commands(command):
    steps = [Reply(calls=[("run_command", {"command": f"touch {name}"})]) for name in "ab"]
    command.provider.add(*steps)
    ran = command("run", "Go", *command.model, "--network", "--yes")
    assert (ran.code, (command.folder / "b").exists()) == (3, False)
    assert "--trust-commands" in ran.err
    command.provider.add(*steps, "Done.")
    ran = command("run", "Go", *command.model, "--network", "--yes", "--trust-commands")
    assert (ran.code, (command.folder / "b").exists()) == (0, True)


def test_the_network_is_for_commands_only_when_allowed(command):
    if "Sandbox: none" in command("run", "Go", *command.model).err:
        pytest.skip("no sandbox works here")
    port = command.provider.url.split(":")[2].partition("/")[0]
    reach = Reply(calls=[("run_command", {"command": f": </dev/tcp/127.0.0.1/{port}"})])
    for option, outcome in (("--no-network", "error"), ("--network", "ok")):
        command.provider.add(reach, "Tried.")
        events = command("run", "Go", *command.model, option, "--json").events
        assert [event["outcome"] for event in events if "outcome" in event] == [outcome]


TEAM = """
from thinkact import Agent, connect
from thinkact.toolsets import Files, Shell

model = connect("compatible:m", base_url="URL")
tools = [Files(".").write_file, Shell(".", network=True)]
agent = Agent(model, tools=[Agent(model, name="clerk", tools=tools)])
"""


def test_workspace_and_no_network_reach_a_sub_agent(command):
    if "Sandbox: none" in command("run", "Go", *command.model).err:
        pytest.skip("no sandbox works here")
    (command.folder / "crew.py").write_text(TEAM.replace("URL", command.provider.url))
    (command.folder / "inner").mkdir()
    port = command.provider.url.split(":")[2].partition("/")[0]
    calls = [
        ("clerk", {"task": "Go"}),
        ("write_file", {"path": "a.txt", "content": "a"}),
        ("run_command", {"command": f": </dev/tcp/127.0.0.1/{port}"}),
    ]
    command.provider.add(*(Reply(calls=[call]) for call in calls), "Tried.", "Tried.")
    options = ["--agent", "crew.py:agent", "--workspace", "inner", "--no-network", "--json"]
    events = command("run", "Go", *options).events
    assert [event["outcome"] for event in events if "outcome" in event] == ["ok", "error", "ok"]
    assert list(command.folder.rglob("a.txt")) == [command.folder / "inner/a.txt"]


def test_memory_carries_over_between_threads_of_one_user(command):
    command.provider.add("Noted.", "Tea.", "No idea.")
    shared = [*command.model, "--memory", "m.db", "--user"]
    command("run", "My favourite drink is oolong", *shared, "ann")
    command("run", "What is my favourite drink?", *shared, "ann", "--thread", "t")
    command("run", "What is my favourite drink?", *shared, "bob")
    recalled = ["oolong" in json.dumps(request.body) for request in command.provider.requests]
    assert recalled == [True, True, False]
    assert command("resume", "t").out == "Tea.\n"  # its options were found, though a note is first


def test_a_library_warning_is_one_neat_line(command):
    command.provider.add(error(400, "m does not support tools"), "Final Answer: Hi.")
    ran = command("run", "Go", *command.model)
    assert ran.out == "Hi.\n"
    assert "\nWarning: compatible:m has no native tool calling" in ran.err


def test_a_closed_pipe_ends_the_command_quietly(command):
    command.provider.add("Hi.")
    child = command.start("run", "Go", *command.model, "--json")
    child.stdout.close()
    err = child.stderr.read()
    assert child.wait() == 1
    assert not re.search("Traceback|Error|Exception", err), err


def test_help_loads_no_heavy_library(command):
    code = "import sys, thinkact.cli; thinkact.cli.main(['--help']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"run", "chat", "resume", "threads"} <= set(words)
    heavy = {"aiohttp", "pydantic", "rich", "prompt_toolkit", "asyncio", "thinkact.engine"}
    assert not heavy & set(words)
    assert re.fullmatch(r"thinkact \d\S+\n", command("--version").out)


def test_a_piped_chat_takes_a_message_from_each_line(command):
    command.provider.add("Hi.", Reply(calls=[("ask_user", {"question": "哪个城市？"})]), "晴")
    ran = command("chat", *command.model, stdin="Hello\r\n\n天气？\n北京\n/exit\nunread\n")
    assert (ran.code, ran.out) == (0, "Hi.\n晴\n")
    assert "哪个城市？" in ran.err
    assert ran.err.count("Sandbox: ") == 1
    last = command.provider.requests[-1]
    assert said(last) == ["Hello", "天气？"]
    assert last.body["messages"][-1]["content"] == "北京"


def test_no_line_of_a_piped_chat_approves_a_call(command, bot, effects):
    command.provider.add(Reply(calls=[("send", {"to": "ann"})]), "It waits.", "It still does.")
    ran = command("chat", *bot, stdin="Mail Ann\ny\nyes\n")
    assert (ran.code, ran.out, effects()) == (3, "It waits.\nIt still does.\n", [])
    assert "--approve" in ran.advice[0]


def test_the_time_limit_holds_across_approvals(command, bot, effects, monkeypatch):
    clock = SimpleNamespace(monotonic=itertools.count(step=1000).__next__)
    monkeypatch.setattr("thinkact.runs.foreground.time", clock)  # each stretch takes 1,000 s

    async def reply(request):
        await asyncio.sleep(0.01)
        over = request.body.get("tool_choice") == "none"
        return "Out of time." if over else Reply(calls=[("send", {"to": str(len(effects()))})])

    command.provider.default = reply
    ran = command("run", "Go", *bot, "--yes", "--max-seconds", 900, "--json")
    assert (ran.code, ran.events[-1]["result"]["reason"]) == (4, "seconds")
