"""What a user sees, on an emulated screen."""

import re
import signal
import subprocess

import pytest

from support.cli import Terminal
from support.provider import Reply, wait_until

CTRL_C, CTRL_D, CTRL_U, UP = "\x03", "\x04", "\x15", "\x1b[A"
TRICKS = "\x1b]0;title\x07\x1b[2J[red]x[/red]\u202e"


def hang_up(provider):
    for handler in provider._runner.server.connections:
        provider._loop.call_soon_threadsafe(handler.force_close)


def test_a_reply_streams_and_only_the_final_answer_stays(command, bot):
    stalls = Reply(
        ["Thought: Let me ", "ponder.\nFinal Answer: a wrong one, ", "long\n"],
        then="hang",
        drop_last=3,
    )
    lines = "\n".join(f"row {number};" for number in range(30))
    answer = f"**Bold** List<String> [a link](http://a.example) &#x202E;{TRICKS}\n{lines}"
    command.provider.add(stalls, f"Thought: Now I know.\nFinal Answer: {answer}")
    terminal = Terminal(command, "run", "Go", *bot, "--protocol", "react", rows=12)
    terminal.expect("Thought  Let me ponder.")
    terminal.expect("a wrong one")
    terminal.expect("Writing")
    hang_up(command.provider)
    assert terminal.finish() == 0
    text = terminal.text
    assert not re.search("wrong one|ponder|Writing|Reading", text), text
    assert re.search(r"\n    Thought  Now I know\. +\S+s\n", text)
    assert "\nBold List<String> a link (http://a.example)" in text
    assert text.count(lines) == text.count("row 0;") == 1
    assert "[red]x[/red]" in text
    assert not re.search("\x1b]|\x1b\\[2J|\u202e", terminal.raw.decode())


def test_approvals_and_questions_are_asked_in_place(command, bot, effects):
    body = "\n".join(["Dear Ann,", *(f"line {n}" for n in range(20)), TRICKS + "\u200b\r"])
    calls = [("send", {"to": to, "body": body}) for to in ("ann", "bob", "cy")] + [("locate", {})]
    ask = Reply(calls=[("ask_user", {"question": "Sign as?"})])
    command.provider.add(ask, Reply(calls=calls), "All done.")
    terminal = Terminal(command, "run", "Go", *bot, "--user", "kim", stdout=subprocess.PIPE)
    terminal.prompt(">", "Kim\r")
    terminal.expect("[y]es")
    assert "│ line 19\n" in terminal.text
    assert r"│ \x1b]0;title\x07\x1b[2J[red]x[/red]\u202e\u200b\r" in terminal.text
    terminal.prompt("[y]es", "\r")  # Enter alone decides nothing
    assert effects() == []
    terminal.prompt("[y]es", "y\r")
    terminal.prompt("[y]es", "n\r")
    terminal.prompt("Reason", "He left.\r")
    for arguments in ('{"to": 1}', '{"to": "di"}'):
        terminal.prompt("[y]es", "e\r")
        terminal.expect('Arguments: {"to": "cy"', CTRL_U + arguments + "\r")
        terminal.expect(f"Arguments: {arguments}\n")
    terminal.prompt("[p]rovide", "p\r")
    terminal.prompt("Result", "Paris\r")
    assert terminal.finish() == 0
    assert terminal.child.stdout.read() == "All done.\n"
    assert effects() == ["ann", "di"]
    assert "Approved  by kim" in terminal.text
    results = [m["content"] for m in command.provider.requests[-1].body["messages"][-4:]]
    assert "He left." in results[1]
    assert results[3] == "Paris"


def test_in_a_chat_ctrl_c_stops_the_turn_only(command, bot):
    command.provider.add(Reply("Once upon", then="hang", drop_last=3), "Short story.")
    terminal = Terminal(command, "chat", *bot)
    terminal.prompt(">", "Tell a story\r")
    terminal.expect("Once upon", CTRL_C)
    terminal.expect("Interrupted.")
    wait_until(lambda: command.provider.connections == 0)
    terminal.prompt(">", "never mind" + CTRL_C)
    terminal.expect("never mind\n\n>", UP)
    terminal.prompt("> Tell a story", " please\r")
    terminal.expect("Short story.")
    terminal.prompt(">", "More\r")
    terminal.expect("script has run out")
    terminal.prompt(">", CTRL_D)
    assert terminal.finish() == 0
    assert command.provider.requests[1].body["messages"][-1]["content"].endswith("story please")


@pytest.mark.slow
def test_the_arrow_keys_give_only_this_users_messages_in_threads_that_are_kept(command):
    command.provider.default = "Yes."
    for user, name in (("ann", "kept"), ("ann", "deleted"), ("bob", "bob's")):
        command("run", f"In {name}", *command.model, "--user", user, "--thread", name)
    command("threads", "delete", "deleted")
    terminal = Terminal(command, "chat", *command.model, "--user", "ann")
    terminal.expect("\n>", UP)
    terminal.prompt("> In", ", Mine\r")
    terminal.expect("Yes.")
    terminal.prompt(">", CTRL_D)
    assert terminal.finish() == 0
    assert command.provider.requests[-1].body["messages"][-1]["content"].endswith("In kept, Mine")
    command("threads", "erase", "ann", "--yes")
    files = [path for path in command.data.rglob("*") if path.is_file()]
    assert [path for path in files if b"Mine" in path.read_bytes()] == []


@pytest.mark.slow
def test_sigterm_ends_a_chat(command, bot):
    terminal = Terminal(command, "chat", *bot)
    terminal.expect("\n>")
    terminal.child.send_signal(signal.SIGTERM)
    assert terminal.finish() == 130


@pytest.mark.slow
def test_a_chinese_answer_fills_its_lines_and_none_starts_with_punctuation(command):
    words = "先让 helper 下载文件然后检查内容是否完整再向用户汇报结果以及后续安排。"
    command.provider.add(f"{words}\n\n- {'好' * 20}，**再见**")
    terminal = Terminal(command, "run", "请回答", *command.model, columns=44)
    assert terminal.finish() == 0
    assert f"\n{words[:26]}\n{words[26:]}\n" in terminal.text
    assert f"\n • {'好' * 19}\n   好，再见\n" in terminal.text


@pytest.mark.slow
def test_chinese_a_sub_agent_and_a_progress_bar_on_a_narrow_screen(command, bot):
    with open("bot.py", "a") as file:
        file.write(
            '''
def fetch() -> str:
    """Download."""
    import threading
    from thinkact.models.local.progress import progress
    with progress("Fetching", 2, threading.Event()) as advance:
        while not Path("half").exists():
            time.sleep(0.01)
        advance(2)
    return "好了"

agent = Agent(model, tools=[Agent(model, tools=[fetch], name="helper")])
'''
        )
    thought = "先让 helper 下载文件，然后检查文件内容是否完整，最后再向用户汇报结果。"
    delegate = Reply(thought, [("helper", {"task": "下载"})])
    command.provider.add(delegate, Reply(calls=[("fetch", {})]), "下载完毕", "完成")
    terminal = Terminal(command, "run", "请下载", *bot, columns=44)
    terminal.expect("0/2 bytes")
    while terminal.raw.count(b"Fetching") < 8:  # long enough for a spinner to cut in
        assert terminal.read()
    (command.folder / "half").touch()
    assert terminal.finish() == 0
    text = terminal.text
    assert (
        "\n  先让 helper 下载文件，然后检查文件内容是否\n  完整，最后再向用户汇报结果。\n" in text
    )
    assert re.search(
        r"\n┆ 行动\n┆   fetch\nFetching .* 2/2 bytes \S+\n┆ 观察 +\S+s\n┆   好了\n", text
    ), text
    assert text.count("Fetching") == text.count("下载完毕") == 1
