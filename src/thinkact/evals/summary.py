"""Pass rates, and the table that shows them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from thinkact.evals.results import Outcome
from thinkact.evals.trial import Task

_Z = 1.959964  # 95% of a normal distribution lies within this many deviations


@dataclass(frozen=True, slots=True)
class Summary:
    """Cases without a result count in `unfinished` alone. Tokens and seconds are totals."""

    configuration: str
    tag: str | None
    passed: int
    cases: int
    unfinished: int
    rate: float | None
    interval: tuple[float, float] | None
    input_tokens: int
    output_tokens: int
    seconds: float


def summarise(name: str, tasks: Sequence[Task], outcomes: Sequence[Outcome]) -> list[Summary]:
    """For all cases, and then for each tag."""
    finished = {outcome.id: outcome for outcome in outcomes if outcome.status != "error"}
    groups: dict[str | None, list[str]] = {None: [task.id for task in tasks]}
    for tag, case in sorted({(tag, task.id) for task in tasks for tag in task.tags}):
        groups.setdefault(tag, []).append(case)
    rows = []
    for label, ids in groups.items():
        done = [finished[case] for case in ids if case in finished]
        passed = sum(outcome.status == "passed" for outcome in done)
        rows.append(
            Summary(
                configuration=name,
                tag=label,
                passed=passed,
                cases=len(done),
                unfinished=len(ids) - len(done),
                rate=passed / len(done) if done else None,
                interval=wilson(passed, len(done)) if done else None,
                input_tokens=sum(outcome.input_tokens for outcome in done),
                output_tokens=sum(outcome.output_tokens for outcome in done),
                seconds=round(sum(outcome.seconds for outcome in done), 3),
            )
        )
    return rows


def wilson(passed: int, cases: int) -> tuple[float, float]:
    """The 95% score interval, which holds for small samples and for rates near 0 or 1."""
    middle = passed + _Z**2 / 2
    reach = _Z * math.sqrt(passed * (cases - passed) / cases + _Z**2 / 4)
    low, high = (round(abs(end) / (cases + _Z**2), 4) for end in (middle - reach, middle + reach))
    return low, high


def table(summaries: Sequence[Summary]) -> str:
    rows = [["", "passed", "rate", "95% interval", "in/case", "out/case", "s/case"]]
    for each in summaries:
        label = each.configuration if each.tag is None else f"  {each.tag}"
        figures = ["-"] * 5
        if each.interval:
            figures = [
                f"{each.rate:.0%}",
                "{:.0%} to {:.0%}".format(*each.interval),
                f"{each.input_tokens / each.cases:,.0f}",
                f"{each.output_tokens / each.cases:,.0f}",
                f"{each.seconds / each.cases:.1f}",
            ]
        rows.append([label, f"{each.passed}/{each.cases}", *figures])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            [label + " " * (widths[0] - cell_len(label)), *map(str.rjust, figures, widths[1:])]
        )
        for label, *figures in rows
    )
