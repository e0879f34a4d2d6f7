"""Comparing, sampling, resuming, and what the command reports."""

import shlex
import shutil

import pytest

from support import ROOT
from support.provider import error
from thinkact.evals.results import Results


def cases(number, answer="yes"):
    return [{"id": f"c{n}", "tools": [], "expect": {"answer": answer}} for n in range(number)]


def test_the_report_and_the_failures_thread(evaluate, command):
    tagged = [case | {"tags": ["难" if n < 2 else "easy"]} for n, case in enumerate(cases(10))]
    ran = evaluate(tagged, ["no \x1b[31m", "no", *["yes"] * 8])
    assert ran.code == 1
    total, easy, hard = ran.summaries
    # The textbook figures for 8 of 10, and for the two extremes.
    assert total["interval"] == pytest.approx([0.4902, 0.9433])
    assert (easy["tag"], easy["interval"][1], hard["interval"][0]) == ("easy", 1, 0)
    assert (total["passed"], total["input_tokens"], total["output_tokens"]) == (8, 100, 50)

    ran = command("eval", "cases.jsonl", *command.model, "--min-pass", "80%")
    assert ran.code == 0
    assert ran.out.splitlines()[1].split()[:7] == [
        "compatible:m",
        "auto",
        "8/10",
        "80%",
        "49%",
        "to",
        "94%",
    ]
    assert 'answer: "no" is not "yes"' in ran.err
    assert "\x1b" not in ran.err
    shows = [line for line in ran.err.splitlines() if "threads show" in line]
    assert len(shows) == 2
    shown = command(*shlex.split(shows[1])[1:], "--json")
    assert shown.events[-1]["answer"] == "no"
    assert command("eval", "cases.jsonl", *command.model, "--min-pass", "0.81").code == 1


def test_each_model_meets_each_protocol(evaluate, command):
    options = ["-m", "compatible:b", "--protocol", "native", "--protocol", "react"]
    ran = evaluate(cases(1), ["yes", "Final Answer: yes", "yes", "Final Answer: no"], *options)
    assert [(each["configuration"], each["rate"]) for each in ran.summaries] == [
        ("compatible:m native", 1),
        ("compatible:m react", 1),
        ("compatible:b native", 1),
        ("compatible:b react", 0),
    ]
    sent = [(r.body["model"], "Final Answer" in str(r.body)) for r in command.provider.requests]
    assert sent == [("m", False), ("m", True), ("b", False), ("b", True)]
    assert ran.code == 1


def test_only_an_unchanged_case_under_unchanged_settings_is_reused(evaluate, command):
    command.provider.default = "yes"

    def reused(given, *options):
        return [case["reused"] for case in evaluate(given, [], *options).cases]

    assert reused(cases(2)) == [False, False]
    assert reused(cases(3)) == [True, True, False]
    assert reused([cases(1)[0], cases(2, "no")[1]]) == [True, False]
    for change in ["--max-steps=3", "--protocol=json", "--yes", "--fresh", "--results=other"]:
        assert reused(cases(1), change) == [False], change
    assert len(command.provider.requests) == 9


def test_an_edit_to_the_agent_is_not_reused(evaluate, command):
    command.provider.default = "yes"
    bot = command.folder / "agent.py"
    (rules := command.folder / "shop_rules.py").write_text("DAYS = 30\n")
    bot.write_text("import shop_rules\nfrom thinkact import Agent\nagent = Agent('ollama:x')\n")

    def reused():
        return evaluate(cases(1), [], "--agent", "agent.py:agent").cases[0]["reused"]

    assert [reused(), reused()] == [False, True]
    bot.write_text(bot.read_text() + "TEMPERATURE = 1\n")
    assert not reused()
    rules.write_text("DAYS = 14\n")
    assert not reused()


@pytest.mark.parametrize("reads", ["tools=[stock]", "instructions=lambda context: stock()"])
def test_a_finished_evaluation_is_not_reused_for_an_agent_that_reads_data(evaluate, command, reads):
    (command.folder / "agent.py").write_text(
        "from thinkact import Agent\ndef stock() -> str:\n    return '3'\n"
        f"agent = Agent('ollama:x', {reads})\n"
    )

    def outcome(*replies):
        ran = evaluate([{"expect": {"answer": "yes"}}] * 2, replies, "--agent", "agent.py:agent")
        return ran.code, [case["reused"] for case in ran.cases]

    assert outcome("yes", "yes") == (0, [False, False])
    assert outcome("no", error(401)) == (3, [False, False])
    assert outcome("yes") == (1, [True, False])
    assert outcome("yes", "yes") == (0, [False, False])


def test_an_outage_is_no_failure_and_is_retried(evaluate, command):
    ran = evaluate(cases(6), ["yes"], "--min-pass=0")  # and then the provider only gives errors
    assert ran.code == 3
    assert [case["status"] for case in ran.cases] == ["passed", "error", "error", "error"]
    assert [ran.summaries[0][key] for key in ("cases", "unfinished", "rate")] == [1, 5, 1]
    ran = evaluate(cases(6), ["yes"] * 5)
    assert (ran.code, ran.summaries[0]["passed"], command.provider.replies) == (0, 6, [])


def test_carrying_on_after_fresh_reuses_nothing_older(evaluate):
    assert evaluate(cases(2), ["yes", "yes"]).code == 0
    assert evaluate(cases(2), ["yes", error(401)], "--fresh").code == 3
    ran = evaluate(cases(2), ["no"])
    assert (ran.code, [case["reused"] for case in ran.cases]) == (1, [True, False])


def test_a_wrong_key_stops_at_once(evaluate):
    ran = evaluate(cases(3), [error(401)])
    assert (ran.code, len(ran.cases), ran.summaries[0]["rate"]) == (3, 1, None)


def test_samples_are_seeded_and_nested(evaluate, command):
    command.provider.default = "yes"

    def ids(*options):
        return {case["id"] for case in evaluate(cases(30), [], *options).cases}

    three = ids("--sample=3")
    assert len(three) == 3
    assert three == ids("--sample=3") < ids("--sample=5")
    assert three != ids("--sample=3", "--seed=1")
    assert ids("--only=c7", "--only=c2") == {"c2", "c7"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tasks:tun"], "Did you mean 'tasks:tune'?"),
        (["tasks", "--only", "umbrela"], "Did you mean 'umbrella'?"),
        (["tasks", "--min-pass", "80"], "0.8 or 80%"),
        (["tasks", "--protocol", "react", "--protocol", "xlm"], "xlm"),
    ],
)
def test_a_slip_is_refused_before_anything_runs(command, arguments, message):
    ran = command("eval", *arguments, *command.model)
    assert (ran.code, command.provider.requests) == (2, [])
    assert message in ran.err


def test_results_of_format_1_load_and_a_torn_line_costs_only_itself(evaluate, command):
    (folder := command.folder / "out").mkdir()
    path = shutil.copy(ROOT / "tests/fixtures/eval_results_v1.jsonl", folder / "results.jsonl")
    path.write_text(path.read_text() + '{"v": 1, "key": "ab')
    assert evaluate(cases(1), ["yes"], "--results=out").code == 0
    assert evaluate(cases(1), [], "--results=out").cases[0]["reused"]
    assert Results(folder).get("5d41402abc4b2a76b9719d91").thread == "sum.0a1b2c"

    path.write_text('{"v": 3}\n')
    assert "Upgrade thinkact" in evaluate(cases(1), [], "--results=out").err
