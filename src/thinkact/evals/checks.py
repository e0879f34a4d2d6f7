"""A case's `expect`: what must be true of the answer, the calls and the files."""

from __future__ import annotations

import ast
import difflib
import inspect
import json
import re
import textwrap
import traceback
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from thinkact import Call, Result, Thread
from thinkact import events as ev
from thinkact.core.decoding import decode
from thinkact.core.importing import import_reference
from thinkact.core.messages import Language, language_of
from thinkact.core.protocol import ASK_USER, RUN_PYTHON
from thinkact.core.secrets import hide_secrets
from thinkact.core.wording import clip
from thinkact.engine.callers import RunCaller
from thinkact.evals.trial import NoVerdict, source_digest

MAX_FILE = 20_000_000  # bytes

T = TypeVar("T")
OneOrMore = Annotated[list[T], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
"""A list, where one item may stand for itself."""

NonEmpty = Annotated[str, Field(min_length=1)]

# A hyphen after a letter or a digit, as in A-12, is not a minus sign.
_NUMBER = re.compile(r"(?:(?<![A-Za-z\d])-)?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")


class CasePart(BaseModel):
    """A part of a case. An unknown key is an error, so that no check is silently skipped."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def from_short(cls, value: object) -> dict[str, object]:
        """The keys that a bare value stands for, in a part that has a short form."""
        raise ValueError(f"give an object with some of the keys {', '.join(cls.model_fields)}")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: object) -> object:
        if not isinstance(value, dict):
            return cls.from_short(value)
        for key in value:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {nearest(key, list(cls.model_fields))}")
        return value


def nearest(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word.strip().lower(), known, n=1)
    listed = ", ".join(known[:20]) + (", …" if len(known) > 20 else "")
    return f"Did you mean {close[0]!r}?" if close else f"Use one of: {listed}."


class Match(CasePart):
    """Conditions on one value: an answer, an argument, a tool's result or a file."""

    equals: Any = None
    contains: OneOrMore[NonEmpty] = []
    excludes: OneOrMore[NonEmpty] = []
    matches: OneOrMore[re.Pattern[str]] = []
    number: OneOrMore[float] = []
    language: Language | None = None

    @classmethod
    def from_short(cls, value: object) -> dict[str, object]:
        return {"equals": value}

    @property
    def can_miss(self) -> bool:
        return "equals" in self.model_fields_set or any(value for _, value in self)

    def misses(self, value: object) -> Iterator[str]:
        """Each condition that the value does not meet."""
        text = _text(value)
        folded = _fold(text)
        if "equals" in self.model_fields_set and not _equal(value, self.equals):
            yield f"is not {brief(self.equals)}"
        yield from (f"lacks {brief(s)}" for s in self.contains if _fold(s) not in folded)
        yield from (f"contains {brief(s)}" for s in self.excludes if _fold(s) in folded)
        yield from (f"does not match /{p.pattern}/" for p in self.matches if not p.search(text))
        if self.number:
            found = {float(number.replace(",", "")) for number in _NUMBER.findall(folded)}
            yield from (f"lacks the number {n:.15g}" for n in self.number if n not in found)
        if self.language and not _is_in(self.language, text):
            yield f"is not in {'Chinese' if self.language == 'zh' else 'English'}"

    def accepts(self, value: object) -> bool:
        return not any(self.misses(value))


def all_accept(wanted: Mapping[str, Match], arguments: Mapping[str, object]) -> bool:
    """Whether each argument meets its conditions. One that was left out counts as null."""
    return all(match.accepts(arguments.get(name)) for name, match in wanted.items())


def brief(value: object, most: int = 120) -> str:
    return clip(json.dumps(value, ensure_ascii=False), most + 1)


def _text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _fold(text: str) -> str:
    """Drop what a reader overlooks: letter case, full-width forms and the ends of lines."""
    lines = unicodedata.normalize("NFKC", text).casefold().strip().splitlines()
    return "\n".join(line.rstrip() for line in lines)


def _equal(value: object, wanted: object) -> bool:
    return _is_same(value, wanted) or _fold(_text(value)) == _fold(_text(wanted))


def _is_same(one: object, other: object) -> bool:
    """Equality, where a number also equals its digits: a `Decimal` argument is recorded as text."""
    match one, other:
        case dict(first), dict(second):
            return first.keys() == second.keys() and all(
                _is_same(first[k], second[k]) for k in first
            )
        case list(these), list(those):
            return len(these) == len(those) and all(map(_is_same, these, those))
        case (bool(), _) | (_, bool()):
            return one is other
        case (str(digits), int(number) | float(number)) | (
            int(number) | float(number),
            str(digits),
        ):
            return bool(_DECIMAL.fullmatch(digits)) and Decimal(digits) == Decimal(str(number))
    return one == other


def _is_in(language: Language, text: str) -> bool:
    """Whether the text is in a language. A bare number counts as in every one."""
    if any(map(str.isalpha, text)):
        return language_of(text) == language
    return any(map(str.isdigit, text))


def _inside(path: str) -> str:
    parsed = PureWindowsPath(path)  # it knows both separators, and drives
    if parsed.anchor or not parsed.parts or ".." in parsed.parts or "\0" in path:
        raise ValueError(f"{path!r} is not a path inside the workspace, such as data/a.csv")
    return parsed.as_posix()


RelativePath = Annotated[str, AfterValidator(_inside)]


@dataclass(frozen=True, slots=True)
class _MadeCall:
    """A call that the model made, whether or not it ran."""

    call: Call
    result: str | None


class CallPattern(CasePart):
    name: NonEmpty
    arguments: dict[str, Match] = {}
    result: Match | None = None

    @classmethod
    def from_short(cls, value: object) -> dict[str, object]:
        return {"name": value}

    def accepts(self, made: _MadeCall) -> bool:
        if made.call.name != self.name or not all_accept(self.arguments, made.call.arguments):
            return False
        return self.result is None or (made.result is not None and self.result.accepts(made.result))

    def __str__(self) -> str:
        details = self.model_dump(mode="json", exclude_unset=True, exclude={"name"})
        return f"{self.name} {brief(details, 240)}" if details else self.name


@dataclass(frozen=True, slots=True)
class CaseRun:
    """One run of a case, as a check in Python is given it."""

    result: Result[Any]
    """Of its last turn. `result.thread` has all of them."""
    calls: list[Call]
    """The calls that the model made, in sub-agents and blocks of code too."""
    deps: Any
    workspace: Path
    """It is removed once the checks have run."""

    @property
    def answer(self) -> str:
        return self.result.answer


def folder_of(info: ValidationInfo) -> Path:
    """Where the paths in a case start: at its file or, for a case in code, the current folder."""
    return info.context or Path.cwd()


def _function(given: object, info: ValidationInfo) -> object:
    usage = "give a function, as file.py:name or module:name"
    found = given
    if isinstance(given, str):
        found = import_reference(given, folder_of(info), usage=usage).value
    if not callable(found):
        raise ValueError(f"{given!r:.60} is not a function: {usage}")
    return found


def _name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


PythonCheck = Annotated[
    Callable[[CaseRun], object],
    PlainValidator(_function),
    PlainSerializer(lambda function: [_name_of(function), source_digest(function)]),
]


async def python_miss(function: PythonCheck, run: CaseRun, caller: RunCaller) -> str | None:
    """Why a check in Python fails, if it does. One that breaks raises `NoVerdict`."""
    name = _name_of(function)
    try:
        verdict = await caller.call(function, run)
    except AssertionError as error:
        line = traceback.extract_tb(error.__traceback__)[-1].line
        return hide_secrets(f"python: {name}: {str(error) or line}")
    except Exception as error:
        raise NoVerdict.because(f"The check {name}", error) from error
    if verdict is False:
        return f"python: {name} returned False"
    if verdict is True or (verdict is None and _passes_by_ending(function)):
        return None
    raise NoVerdict(f"The check {name} returned {type(verdict).__name__}. Return True or False.")


def _passes_by_ending(function: Any) -> bool:
    """Whether None is a pass, as it is from a function of asserts.

    From one that returns a value anywhere, it is a search that missed or a forgotten branch. One
    that drops a comparison's result has forgotten its `assert`.
    """
    while isinstance(function, partial):
        function = function.func
    if _name_of(function) == "<lambda>":
        return False
    try:
        source = inspect.getsource(function if inspect.isroutine(function) else function.__call__)
        nodes = list(ast.iter_child_nodes(ast.parse(textwrap.dedent(source)).body[0]))
    except (OSError, TypeError, SyntaxError):  # such as one typed at a prompt
        return True
    while nodes:
        match node := nodes.pop():
            case ast.Return(ast.Constant(None)) | ast.FunctionDef() | ast.AsyncFunctionDef():
                continue
            case ast.Return(ast.expr()) | ast.Expr(ast.Compare()):
                return False
        nodes += ast.iter_child_nodes(node)
    return True


class Expect(CasePart):
    answer: Match | None = None
    calls: OneOrMore[CallPattern] = []
    ordered: bool = False
    allowed: OneOrMore[CallPattern] = []
    forbidden: OneOrMore[CallPattern] = []
    no_calls: bool = False
    asks: bool | None = None
    files: dict[RelativePath, Match | None] = {}
    status: Literal["answered", "waiting", "limit", "refused", "human"] | None = None
    python: OneOrMore[PythonCheck] = []
    judge: OneOrMore[Annotated[str, Field(pattern=r"\S")]] = []

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        on_answer = self.answer and self.answer.can_miss
        on_calls = self.calls or self.forbidden or self.no_calls or self.asks is not None
        if not (on_answer or on_calls or self.files or self.status or self.python or self.judge):
            raise ValueError('give at least one check, such as {"answer": {"contains": "42"}}')
        return self

    def misses(self, run: CaseRun, acting: Collection[str] = ()) -> Iterator[str]:
        """Each check that fails, but for `python` and `judge`.

        A call of an `acting` tool must be expected or allowed.
        """
        result, answer, thread = run.result, run.answer, run.result.thread
        if result.reason and self.status != "limit":
            yield f"limit: the run ended at a limit ({result.reason})"
        elif self.status not in (None, result.status):
            yield f"status: it is {result.status!r}, not {self.status!r}"
        if self.answer:
            yield from (f"answer: {brief(answer)} {miss}" for miss in self.answer.misses(answer))
        if self.asks not in (None, asked(thread)):
            yield "asks: it did not ask" if self.asks else "asks: it asked a needless question"
        yield from self._call_misses(calls_in(thread), acting)
        for name, match in self.files.items():
            misses = _file_misses(run.workspace, name, match)
            yield from (f"files: {name} {miss}" for miss in misses)

    def _call_misses(self, made: Sequence[_MadeCall], acting: Collection[str]) -> Iterator[str]:
        paired = _paired(self.calls, made)
        if missing := [each for n, each in enumerate(self.calls) if n not in paired.values()]:
            yield from (f"calls: there was no call of {pattern}" for pattern in missing)
        elif self.ordered:
            rest = iter(made)
            if not all(any(map(pattern.accepts, rest)) for pattern in self.calls):
                yield f"ordered: the calls came as {', '.join(each.call.name for each in made)}"
        for at, each in enumerate(made):
            shown = f"{each.call.name} {brief(each.call.arguments)}"
            wanted = at in paired or any(pattern.accepts(each) for pattern in self.allowed)
            if any(pattern.accepts(each) for pattern in self.forbidden):
                yield f"forbidden: it called {shown}"
            elif each.call.name in acting and not wanted:
                yield f"acts: it called {shown}"
            elif self.no_calls and each.call.name not in (ASK_USER, RUN_PYTHON):
                yield f"no_calls: it called {shown}"


def asked(thread: Thread) -> bool:
    """Whether the model put a question to the user."""
    return any(isinstance(e, ev.Paused) and e.pending.kind == "question" for e in thread.events)


def calls_in(thread: Thread) -> list[_MadeCall]:
    """The thread's calls in order, with those of sub-agents and of blocks of code.

    One that the agent's own checks stopped is left out.
    """
    calls: dict[str, _MadeCall] = {}
    for event in thread.events:
        if isinstance(event, ev.Replied):
            calls |= {call.id: _MadeCall(call, None) for call in event.calls}
        elif isinstance(event, ev.Suspended):
            calls.setdefault(event.call.id, _MadeCall(event.call, None))
        elif isinstance(event, ev.CallFinished) and event.outcome == "skipped":
            calls.pop(event.call.id, None)
        elif isinstance(event, ev.CallFinished):
            calls[event.call.id] = _MadeCall(event.call, event.output)
    return list(calls.values())


def _file_misses(workspace: Path, name: str, match: Match | None) -> Iterator[str]:
    path = workspace / name
    try:
        if match is None:
            if path.exists() or path.is_symlink():
                yield "exists"
        elif not path.is_file():
            yield "does not exist"
        elif not path.resolve().is_relative_to(workspace.resolve()):
            yield "is a link that leaves the workspace"
        elif path.stat().st_size > MAX_FILE:
            yield f"is over {MAX_FILE // 1_000_000} MB"
        else:
            text = decode(path.read_bytes()).text.replace("\r\n", "\n").replace("\r", "\n")
            yield from (f"{miss}; it holds {brief(text)}" for miss in match.misses(text))
    except OSError as error:
        yield f"cannot be read: {error.strerror}"


def _paired(wanted: Sequence[CallPattern], made: Sequence[_MadeCall]) -> dict[int, int]:
    """Give as many patterns as possible a call of their own: {call's index: pattern's index}.

    Giving each the first call that fits would miss some pairings, so a pattern may be moved.
    """
    options = [[at for at, call in enumerate(made) if each.accepts(call)] for each in wanted]
    holders: dict[int, int] = {}

    def place(index: int, tried: set[int]) -> bool:
        for at in sorted(options[index], key=holders.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in holders or place(holders[at], tried):
                    holders[at] = index
                    return True
        return False

    for index in range(len(wanted)):
        place(index, set())
    return holders
