"""cases.jsonl: model-written, model-labelled replies, shaped after faults seen in the wild."""

import json
from pathlib import Path

import pytest
from support.replies import read_every_way

LINES = Path(__file__).with_name("cases.jsonl").read_text(encoding="utf-8").splitlines()
each_case = pytest.mark.parametrize("case", [*map(json.loads, LINES)], ids=lambda case: case["id"])


def parts(case):
    reply = case["reply"]
    if isinstance(reply, str):
        return reply, []
    return reply["content"] or "", [(c["name"], c["arguments"]) for c in reply["tool_calls"]]


@each_case
def test_reads_the_same_however_it_is_split(case):
    text, wire = parts(case)
    finish = "length" if case["finish_reason"] == "length" else "stop"
    assert read_every_way(case["protocol"], text, wire=wire, finish=finish) == case["expect"]
