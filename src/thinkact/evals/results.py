"""An evaluation's results: the folder from which a later run resumes, and the pass rates."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from rich.cells import cell_len

from thinkact import StorageError, Usage
from thinkact.evals.trial import Task

FORMAT = 2
_Z = 1.959964  # 95% of a normal distribution lies within this many deviations


Cost = dict[str, Decimal]
"""By currency. Replies with no price count in none."""


class CaseResult(BaseModel):
    """One run of one case."""

    key: str
    """A digest of the case and the configuration."""
    id: str
    tags: list[str]
    configuration: str
    status: Literal["passed", "failed", "error"]
    """"error" means that a model or a check broke. That is no verdict, so it is never reused."""
    problems: list[str]
    thread: str | None
    steps: int
    input_tokens: int
    output_tokens: int
    seconds: float
    run: int = 1
    cost: Cost = {}
    judge_cost: Cost = {}
    expired: bool = False
    """Whether it is kept only as a record, and the case will run again."""


def cost_of(usages: Iterable[Usage]) -> Cost:
    return total({usage.currency: usage.cost} for usage in usages if usage.cost is not None)


def total(costs: Iterable[Cost]) -> Cost:
    sums: Cost = {}
    for cost in costs:
        for currency, amount in cost.items():
            sums[currency] = sums.get(currency, 0) + amount
    return sums


def in_words(cost: Cost, runs: int = 1) -> str:
    """The cost of one of so many runs, or "" if it is not known."""
    return " + ".join(f"{amount / runs:,.4f} {code}" for code, amount in sorted(cost.items()))


class Results:
    """The results folder. Its file has a line for each finished run."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.journal = folder / "threads.db"
        self._path = folder / "results.jsonl"
        self._known: dict[str, CaseResult] = {}
        data = self._path.read_bytes() if self._path.exists() else b""
        self._torn = bool(data) and not data.endswith(b"\n")
        for line in data.splitlines():
            with suppress(ValueError, LookupError, TypeError):  # cut by a crash: it runs again
                record = json.loads(line)
                if record["v"] > FORMAT:
                    raise StorageError(
                        f"{self._path} is in format {record['v']}, and {FORMAT} is the latest "
                        "known. Upgrade thinkact, or give another --results."
                    )
                self._known[record["key"]] = CaseResult.model_validate(record)

    def get(self, key: str) -> CaseResult | None:
        known = self._known.get(key)
        return known if known and known.status != "error" and not known.expired else None

    def expire(self, keys: Iterable[str]) -> None:
        """Keep these results from being reused, even if no new one comes to replace them."""
        for known in filter(None, map(self.get, keys)):
            self.add(known.model_copy(update={"expired": True}))

    def add(self, result: CaseResult) -> None:
        line = json.dumps({"v": FORMAT} | result.model_dump(mode="json"), ensure_ascii=False) + "\n"
        with self._path.open("ab") as file:
            file.write(b"\n" * self._torn + line.encode(errors="replace"))
        self._torn = False
        self._known[result.key] = result


@dataclass(frozen=True, slots=True)
class Summary:
    """Totals for a group of cases. One that lacks a run's result counts only in `unfinished`."""

    configuration: str
    tag: str | None
    passed: int
    """The cases of which every run passed."""
    cases: int
    unfinished: int
    rate: float | None
    interval: tuple[float, float] | None
    input_tokens: int
    output_tokens: int
    seconds: float
    runs: int
    runs_passed: int
    cost: Cost
    judge_cost: Cost


def summarise(
    name: str, tasks: Sequence[Task], results: Sequence[CaseResult], repeat: int = 1
) -> list[Summary]:
    """A summary of all cases, and then one for each tag."""
    runs_of: dict[str, list[CaseResult]] = {task.id: [] for task in tasks}
    for result in results:
        if result.status != "error":
            runs_of[result.id].append(result)
    groups: dict[str | None, list[str]] = {None: [task.id for task in tasks]}
    for tag, case in sorted({(tag, task.id) for task in tasks for tag in task.tags}):
        groups.setdefault(tag, []).append(case)
    rows = []
    for label, ids in groups.items():
        done = [runs_of[case] for case in ids if len(runs_of[case]) == repeat]
        runs = [run for case in done for run in case]
        passed = sum(all(run.status == "passed" for run in case) for case in done)
        rows.append(
            Summary(
                configuration=name,
                tag=label,
                passed=passed,
                cases=len(done),
                unfinished=len(ids) - len(done),
                rate=passed / len(done) if done else None,
                interval=_wilson_interval(passed, len(done)) if done else None,
                input_tokens=sum(run.input_tokens for run in runs),
                output_tokens=sum(run.output_tokens for run in runs),
                seconds=round(sum(run.seconds for run in runs), 3),
                runs=len(runs),
                runs_passed=sum(run.status == "passed" for run in runs),
                cost=total(run.cost for run in runs),
                judge_cost=total(run.judge_cost for run in runs),
            )
        )
    return rows


def _wilson_interval(passed: int, cases: int) -> tuple[float, float]:
    """The 95% score interval, which holds for small samples and for rates near 0 or 1."""
    middle = passed + _Z**2 / 2
    reach = _Z * math.sqrt(passed * (cases - passed) / cases + _Z**2 / 4)
    low, high = (round(abs(end) / (cases + _Z**2), 4) for end in (middle - reach, middle + reach))
    return low, high


def table(summaries: Sequence[Summary]) -> str:
    """A row for each summary. The columns for repeats and cost are there only if any has them."""
    columns: dict[str, Callable[[Summary], str]] = {
        "passed": lambda s: f"{s.passed}/{s.cases}",
        "rate": lambda s: f"{s.rate:.0%}",
        "95% interval": lambda s: "{:.0%} to {:.0%}".format(*s.interval or ()),
        "runs passed": lambda s: f"{s.runs_passed}/{s.runs}",
        "in/run": lambda s: f"{s.input_tokens / s.runs:,.0f}",
        "out/run": lambda s: f"{s.output_tokens / s.runs:,.0f}",
        "s/run": lambda s: f"{s.seconds / s.runs:.1f}",
        "cost/run": lambda s: in_words(s.cost, s.runs) or "-",
    }
    if all(each.runs == each.cases for each in summaries):
        del columns["runs passed"]
    if not any(each.cost for each in summaries):
        del columns["cost/run"]
    rows = [["", *columns]]
    for each in summaries:
        label = each.configuration if each.tag is None else f"  {each.tag}"
        rows.append([label, *(cell(each) if each.cases else "-" for cell in columns.values())])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            [label + " " * (widths[0] - cell_len(label)), *map(str.rjust, figures, widths[1:])]
        )
        for label, *figures in rows
    )
