"""The shipped suite can be solved, and cannot be passed by luck."""

import json
from collections import Counter

import pytest

from support import ROOT
from thinkact import Agent, Call, Thread
from thinkact.evals.loading import load
from thinkact.evals.trial import Trial
from thinkact.testing import ScriptedModel

CASES = load("tasks")
LINES = (ROOT / "tests/fixtures/eval_solutions.jsonl").read_text("utf-8").splitlines()
SOLUTIONS = {row["id"]: row for row in map(json.loads, LINES)}
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)


def reply(step):
    if isinstance(step, list):
        return list(map(reply, step))
    return step if isinstance(step, str) else Call(**step)


@pytest.fixture
def play(tmp_path_factory):
    def run(case, steps):
        trial = Trial(
            Agent(ScriptedModel(reply(steps))), Thread(), tmp_path_factory.mktemp("case"), True
        )
        return case.attempt(trial), trial.thread

    return run


@every_case
def test_a_right_solution_passes(case, play):
    problems, thread = play(case, SOLUTIONS[case.id]["right"])
    assert problems == []
    assert "unreadable" not in [event.type for event in thread.events]
    if "sql" in case.tags:  # the expected figure is the database's, not just the script's
        rows = [event.output for event in thread.events if event.type == "call_finished"][-1]
        assert case.expect.answer.model_copy(update={"language": None}).accepts(rows)


@every_case
def test_a_near_miss_fails(case, play):
    assert play(case, SOLUTIONS[case.id]["wrong"])[0]


@every_case
def test_doing_nothing_fails(case, play):
    assert play(case, ["已经完成了。" if "zh" in case.tags else "Done."])[0]


@pytest.mark.parametrize(
    "case", [c for c in CASES if "direct" not in c.tags], ids=lambda case: case.id
)
def test_even_a_lucky_guess_fails(case, play):
    assert play(case, SOLUTIONS[case.id]["right"][-1:])[0]


def test_the_halves_are_balanced_and_apart():
    tune, report = load("tasks:tune"), load("tasks:report")
    assert len({case.id for case in [*tune, *report]}) == 40
    mix = Counter(tuple(case.tags) for case in tune)
    assert mix == Counter(tuple(case.tags) for case in report)
    kinds = {"files", "lookup", "sql", "recovery", "ask", "direct"}
    assert set(mix) == {(kind, language) for kind in kinds for language in ("en", "zh")}
    chinese = [case for case in CASES if "zh" in case.tags]
    assert len(chinese) == 14
    assert all(case.expect.answer.language == "zh" for case in chinese)
