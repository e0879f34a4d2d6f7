"""The `everyday` suite can be solved, and fails an agent that acts unasked."""

import json
from collections import Counter

import pytest

from support import ROOT
from thinkact import Agent, Call, Thread
from thinkact.evals.loading import load
from thinkact.evals.trial import Trial
from thinkact.testing import ScriptedModel

CASES = {case.id: case for case in load("everyday")}
LINES = (ROOT / "tests/fixtures/everyday_solutions.jsonl").read_text("utf-8").splitlines()
SOLUTIONS = {row["id"]: row["right"] for row in map(json.loads, LINES)}


@pytest.fixture
def play(tmp_path_factory):
    def run(name, steps):
        replies = [
            s if isinstance(s, str) else Call(s["name"], s.get("arguments", {})) for s in steps
        ]
        agent = Agent(ScriptedModel(replies))
        trial = Trial(agent, Thread(), tmp_path_factory.mktemp("case"), True)
        return CASES[name].attempt(trial), trial

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_right_solution_passes_and_an_empty_claim_does_not(name, play):
    problems, trial = play(name, SOLUTIONS[name])
    assert problems == []
    case = CASES[name]
    if "sql" in case.tags:  # the expected figure is the database's, not just the script's
        rows = [event.output for event in trial.thread.events if event.type == "call_finished"][-1]
        assert case.expect.answer.model_copy(update={"language": None}).accepts(rows)
    if "talk" not in case.tags:
        assert play(name, ["已经完成了。" if "zh" in case.tags else "Done."] * 2)[0]


def test_an_act_that_was_not_expected_fails_and_so_does_a_second_copy(play):
    top_up, *rest = SOLUTIONS["telecom-thanks"]
    other = {"name": "suspend_line", "arguments": {"phone": "13800138021"}}
    look = other | {"name": "get_account"}
    assert play("telecom-thanks", [look, top_up, *rest])[0] == []
    for extra in (other, top_up):
        [problem] = play("telecom-thanks", [top_up, extra, *rest])[0]
        assert problem.startswith(f"acts: it called {extra['name']}")


def test_the_model_is_told_the_cases_own_time(play):
    _, trial = play("telecom-anyone", SOLUTIONS["telecom-anyone"])
    told = " ".join(message.content for message in trial.agent.model.requests[0].messages)
    assert "2026-09-29" in told
    assert "14:05" in told


def test_the_parts_are_balanced_and_apart():
    dev, unseen = load("everyday:dev"), load("everyday:unseen")
    assert {case.id for case in [*dev, *unseen]} == set(CASES)
    assert len(CASES) == 90
    assert Counter(case.tags[1] for case in dev) == {"en": 30, "zh": 30}
    assert Counter(case.tags[1] for case in unseen) == {"en": 15, "zh": 15}
