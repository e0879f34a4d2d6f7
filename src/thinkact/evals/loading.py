"""From what the user names to the cases that will run."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from thinkact import UsageError
from thinkact.config.source import NOT_TEXT, whole_text, without_repeats
from thinkact.evals import bfcl
from thinkact.evals.case import FORMAT, Case
from thinkact.evals.checks import nearest
from thinkact.evals.trial import Task

MAX_BYTES = 100_000_000
MAX_PROBLEMS = 10
HALVES = ("tune", "report")
SUITES = ["tasks", *(f"tasks:{half}" for half in HALVES)]
SUITES += ["everyday", "everyday:dev", "everyday:unseen"]
SUITES += ["bfcl", *(f"bfcl:{category}" for category in bfcl.CATEGORIES)]


def load(source: str, wheel: Path | None = None) -> Sequence[Task]:
    suite, _, part = source.partition(":")
    if source not in SUITES:
        path = Path(source).expanduser()
        if not path.exists() or path.is_dir():
            raise UsageError(f"{source!r} is neither a file nor a suite. {nearest(source, SUITES)}")
        return read_cases(path)
    if suite == "bfcl":
        return bfcl.load([part] if part else bfcl.CATEGORIES, wheel)
    if suite == "everyday":
        return _everyday(part)
    folder = Path(__file__).with_name("tasks")
    halves = [part] if part else HALVES
    return [case for half in halves for case in read_cases(folder / f"{half}.jsonl")]


def _everyday(part: str) -> list[Case]:
    """The `everyday` cases tagged `part`, or all. Each file's cases share its other keys.

    Cases with the same tools and language stay together, so that the model reads their prompt once.
    """
    chosen = []
    for path in sorted(Path(__file__).with_name("everyday").glob("*.toml")):
        shared = tomllib.loads(path.read_text("utf-8"))
        cases = [shared | own for own in shared.pop("cases")]
        for language in ("en", "zh"):
            group = [Case.model_validate(case) for case in cases if language in case["tags"]]
            chosen += [case for case in group if not part or part in case.tags]
    return chosen


def select(tasks: Sequence[Task], only: Sequence[str], sample: int | None, seed: int) -> list[Task]:
    """Choose the cases to run, in order. With one seed, a larger sample holds every smaller one."""
    ids = [task.id for task in tasks]
    for wanted in only:
        if wanted not in ids:
            raise UsageError(f"There is no case {wanted!r}. {nearest(wanted, ids)}")
    drawn = sorted(set(only or ids), key=lambda i: hashlib.sha256(f"{seed}:{i}".encode()).digest())
    chosen = set(drawn[:sample])
    return [task for task in tasks if task.id in chosen]


def as_case(given: Case | Mapping[str, Any]) -> Case:
    if isinstance(given, Case):
        return given
    if not isinstance(given, Mapping):
        raise UsageError(f"A case is a dict with `task` and `expect`, not {given!r:.60}.")
    try:
        return Case.model_validate({"id": str(given.get("task"))[:40] or "case", **given})
    except ValueError as error:
        raise UsageError("\n".join(_explain(error)[:MAX_PROBLEMS])) from None


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """The cases in a JSON Lines file. A wrong line raises `UsageError`, which names it."""
    path = Path(path).expanduser()
    cases: list[Case] = []
    lines: dict[str, int] = {}
    problems: list[str] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", _text_of(path)), 1):
        if not line.strip():
            continue
        try:
            cases.append(case := _parse(line, number, path.absolute().parent))
            if lines.setdefault(case.id, number) != number:
                raise ValueError(f"the id {case.id!r} is on line {lines[case.id]} too")
        except ValueError as error:
            problems += [f"{path}, line {number}: {each}" for each in _explain(error)]
        if len(problems) >= MAX_PROBLEMS:
            break
    if problems or not cases:
        raise UsageError("\n".join(problems[:MAX_PROBLEMS]) or f"{path} holds no case.")
    return cases


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES // 1_000_000} MB. Split it.")
    if (text := whole_text(data, path)) is None:
        raise UsageError(f"{path}: {NOT_TEXT}")
    return text


def _parse(line: str, number: int, folder: Path) -> Case:
    try:
        data = json.loads(line, object_pairs_hook=without_repeats)
        # Python reads NaN and half a surrogate pair, though neither can be sent or stored.
        json.dumps(data, ensure_ascii=False, allow_nan=False).encode()
    except RecursionError:
        raise ValueError("this is nested too deeply") from None
    if not isinstance(data, dict):
        raise ValueError("give one object a line, as JSON Lines has it, with no list round them")
    if isinstance(version := data.get("v"), int) and version > FORMAT:
        raise ValueError(
            f"this is format {version}; {FORMAT} is the latest known. Upgrade thinkact"
        )
    return Case.model_validate({"id": f"line-{number}"} | data, context=folder)


def _explain(error: ValueError) -> list[str]:
    if isinstance(error, json.JSONDecodeError):
        return [f"not JSON at column {error.colno} ({error.msg}). Keep each case on one line."]
    if not isinstance(error, ValidationError):
        return [str(error)]
    problems = []
    for each in error.errors():
        place = ".".join(str(step) for step in each["loc"] if not str(step).startswith("["))
        message = each["msg"].removeprefix("Value error, ")
        if each["type"] == "string_pattern_mismatch":
            message = "give some text"
        problems.append(f"{place}: {message}" if place else message)
    return problems
