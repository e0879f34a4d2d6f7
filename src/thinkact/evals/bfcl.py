"""BFCL's questions as cases: fetching them, and judging a first reply. No tool is run."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from thinkact import Call, Context, ThinkactError, Tool, UsageError
from thinkact import events as ev
from thinkact.core.messages import Json
from thinkact.core.protocol import ASK_USER
from thinkact.evals.checks import brief
from thinkact.evals.trial import Trial
from thinkact.models.local.cache import cache_root

CATEGORIES = ("simple_python", "multiple", "parallel", "irrelevance")
CREDIT = (
    "Questions, answers and scoring rules: the Berkeley Function Calling Leaderboard, by the "
    "Gorilla team at UC Berkeley (Apache-2.0), from the bfcl-eval package."
)
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}

MAY_BE_OMITTED = ""
"""Marks a parameter as optional, when it is among that parameter's right values."""

_TYPES = {"integer": int, "float": float, "boolean": bool, "dict": dict}
_TYPES |= {"string": str, "any": str, "array": list, "tuple": list}
_IGNORED = str.maketrans("'", '"', " ,./-_*^")

VERSION = "2026.3.23"
NAME = f"bfcl_eval-{VERSION}-py3-none-any.whl"
SHA256 = "3bb6dfa5f0c68ad403c9ec50b00db2bb3b4cc9b38ab1ff33f48fe30d853d3a0a"
_DOWNLOAD = ["download", "--no-deps", "--only-binary=:all:", f"bfcl-eval=={VERSION}"]


@dataclass(frozen=True, slots=True)
class BfclQuestion:
    id: str
    tags: tuple[str]
    text: str
    functions: list[Json]
    truth: list[Json]
    """For each call, {function: {parameter: the values that are right}}."""

    @property
    def content(self) -> object:
        return [self.id, self.text, self.functions, self.truth]

    def attempt(self, trial: Trial) -> list[str]:
        if trial.agent.settings.protocol.current.name == "code":
            raise UsageError(
                "BFCL runs nothing, and the code protocol makes its calls by running a block. "
                "Choose another --protocol."
            )
        tools = [
            _Offered(each["name"], each["description"], _json_schema(each["parameters"]))
            for each in self.functions
        ]
        agent = trial.agent.replace(
            tools=tools, output=str, journal=None, memory=None, listeners=()
        )
        with closing(agent.stream(self.text, thread=trial.thread)) as events:
            reply = next((event for event in events if isinstance(event, ev.Replied)), None)
        for event in trial.thread.events:
            if isinstance(event, ev.Unreadable):
                return [f"the first reply could not be read: {event.problem}"]
            if isinstance(event, ev.LimitReached):
                return [f"limit: the run ended at a limit ({event.reason})"]
        calls = [call for call in (reply.calls if reply else ()) if call.name != ASK_USER]
        return judge(calls, self.functions, self.truth)


class _Offered(Tool):
    def bind(self, arguments: Json, context: Context[Any]) -> Json:
        """Accept any arguments, since BFCL's rules judge them and not the schema."""
        return arguments


def _json_schema(schema: Json) -> Json:
    """Convert BFCL's schema, which has Python's type names and a redundant `optional`."""
    result = {key: value for key, value in schema.items() if key != "optional"}
    result["type"] = _JSON_TYPES.get(schema["type"], schema["type"])
    if "items" in schema:
        result["items"] = _json_schema(schema["items"])
    if "properties" in schema:
        result["properties"] = {k: _json_schema(v) for k, v in schema["properties"].items()}
    return result


def load(categories: Sequence[str], path: Path | None) -> list[BfclQuestion]:
    path = path or cached()
    try:
        with zipfile.ZipFile(path) as archive:
            return [question for name in categories for question in _category(archive, name)]
    except (OSError, zipfile.BadZipFile, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"{path} cannot be read as {NAME}: {error}.") from error


def _category(archive: zipfile.ZipFile, name: str) -> list[BfclQuestion]:
    def rows(folder: str) -> list[Json]:
        data = archive.read(f"bfcl_eval/{folder}/BFCL_v4_{name}.json")
        return [json.loads(line) for line in data.splitlines() if line.strip()]

    answers = None if name == "irrelevance" else rows("data/possible_answer")
    truths = {row["id"]: row["ground_truth"] for row in answers or ()}
    questions = []
    for row in rows("data"):
        [[message]] = row["question"]  # one turn of one message, in these categories
        truth = [] if answers is None else truths[row["id"]]
        questions.append(
            BfclQuestion(row["id"], (name,), message["content"], row["function"], truth)
        )
    return questions


# BFCL's rules for judging calls. Its quirks are kept, so that scores are comparable.


def judge(calls: Sequence[Call], functions: list[Json], truth: list[Json]) -> list[str]:
    """What is wrong with the calls. Each answer takes the first unused call that fits it."""
    if len(calls) != len(truth):
        made = brief(list(map(str, calls)), 240)
        return [f"the number of calls is {len(calls)}, not {len(truth)}: {made}"]
    schemas = {function["name"]: function["parameters"] for function in reversed(functions)}
    left = list(calls)
    for answer in truth:
        [(name, right)] = answer.items()
        faults = [_fault(call, name, schemas[name], right) for call in left]
        if None not in faults:
            return [f"no call fits {name}: {'; '.join(dict.fromkeys(filter(None, faults)))}"]
        del left[faults.index(None)]
    return []


def _fault(call: Call, name: str, schema: Json, right: Json) -> str | None:
    if call.name != name:
        return f"it called {call.name}"
    needed = [*schema["required"], *(k for k, v in right.items() if MAY_BE_OMITTED not in v)]
    for key in needed:
        if key not in call.arguments:
            return f"{key} is missing"
    for key, value in call.arguments.items():
        if key not in schema["properties"] or key not in right:
            return f"{key} is not expected"
        if not _is_right(value, schema["properties"][key], right[key]):
            return f"{key} is {brief(value)}, not one of {brief(right[key])}"
    return None


def _is_right(value: Any, schema: Json, right: list[Any]) -> bool:
    declared = _TYPES[schema["type"]]
    inner = _TYPES[schema["items"]["type"]] if declared is list else None
    if declared is float and type(value) is int:
        value = float(value)
    if not _has_type(value, declared, right):
        return False
    if inner and type(value) is list and not any(_items_typed(value, inner, r) for r in right):
        return False
    # Where the answers have another type than declared, they name variables: no leeway there.
    if _type_of(right) not in (None, declared):
        return value in right
    if declared is dict:
        return any(_dict_fits(value, each) for each in right)
    if inner is dict:
        return any(len(r) == len(value) and all(map(_dict_fits, value, r)) for r in right)
    if declared is list:
        return any(list(map(_loose, value)) == list(map(_loose, each)) for each in right)
    return _loose(value) in map(_loose, right)


def _type_of(right: list[Any]) -> type | None:
    return next((type(each) for each in right if each != MAY_BE_OMITTED), None)


def _has_type(value: object, declared: type, right: list[Any]) -> bool:
    return type(value) in (declared, _type_of(right))


def _items_typed(items: list[Any], declared: type, right: object) -> bool:
    """Whether a list's items have the right type. Here an integer does not pass for a float."""
    return not isinstance(right, list) or all(_has_type(item, declared, right) for item in items)


def _dict_fits(value: object, right: object) -> bool:
    if not (isinstance(value, dict) and isinstance(right, dict)):
        return False
    complete = all(key in value or MAY_BE_OMITTED in each for key, each in right.items())
    return complete and all(_loose(v) in map(_loose, right.get(k, ())) for k, v in value.items())


def _loose(value: object) -> object:
    return value.translate(_IGNORED).lower() if isinstance(value, str) else value


# Getting the `bfcl-eval` wheel. It is read as a zip file, and never installed or imported.


def cached() -> Path:
    path = cache_root() / "evals" / NAME
    if not _is_pinned(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as folder:
            _download(Path(folder)).replace(path)
    return path


def _is_pinned(path: Path) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == SHA256


def _download(folder: Path) -> Path:
    """Fetch the wheel with pip, which knows the user's mirror and proxy. It is given no keys."""
    command = [sys.executable, "-m", "pip", "--no-input", *_DOWNLOAD, "--dest", str(folder)]
    environment = {k: v for k, v in os.environ.items() if not k.endswith(("_KEY", "_TOKEN"))}
    ran = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment, cwd=folder
    )
    if _is_pinned(folder / NAME):
        return folder / NAME
    errors = [line for line in ran.stderr.splitlines() if line.strip() and "[notice]" not in line]
    why = errors[-1] if ran.returncode and errors else "the file is not the one that was pinned"
    raise ThinkactError(
        f"BFCL's data could not be fetched: {why}\n"
        f"Get it with: pip {' '.join(_DOWNLOAD)}\nThen give: --bfcl-wheel {NAME}"
    )
