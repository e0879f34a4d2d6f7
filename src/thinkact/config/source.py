"""Reading a file of settings (`Source`), and checking the tables in it (`Table`)."""

from __future__ import annotations

import difflib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from thinkact import ThinkactError, UsageError
from thinkact.core.decoding import find_encoding
from thinkact.models.endpoint import read_dotenv

MAX_BYTES = 1_000_000
_VARIABLE = re.compile(
    r"\$\$\{|\$\{(?:(?:env:)?(input:\w[\w.-]*|[A-Za-z_]\w*|/)(?::-([^{}]*))?\})?"
)
_SHORTEST_HIDDEN = 4  # shorter values turn up in any sentence
NOT_TEXT = "The file is not text in a known encoding. Save it as UTF-8."

logger = logging.getLogger("thinkact")

_KINDS = {
    "string_type": "text, in quotes",
    "int_type": "a whole number, without quotes",
    "float_type": "a number, without quotes",
    "bool_type": "true or false, without quotes",
    "list_type": "a list, in [ ]",
    "dict_type": "a table of names and values",
    "model_type": "a table of names and values",
}


def whole_text(data: bytes, path: object) -> str | None:
    """A file's text, or None if any of it could not be read. An unclear encoding is logged."""
    encoding = find_encoding(data)
    text = encoding.text(data)
    is_damaged = text.count("\ufffd") > data.count("\ufffd".encode()) and encoding.name == "utf_8"
    if is_damaged or "\0" in text:
        return None
    if encoding.doubt:
        logger.warning("%s: %s", path, encoding.doubt)
    return text


class Source:
    """A file of settings: its text, its variables and its paths."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))
        self.folder = self.path.parent
        self.defaults: Mapping[str, str] = {}
        """The values of variables that are not set."""
        self._used: dict[str, str] = {}

    def text(self) -> str:
        try:
            with self.path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"{error.strerror}.") from None
        if len(content) > MAX_BYTES:
            raise UsageError("The file is over 1 MB.")
        if (text := whole_text(content, self.path)) is None:
            raise UsageError(NOT_TEXT)
        return text

    def locate(self, path: str) -> str:
        """Resolve a path against the file's folder. A URL stays as it is."""
        if "://" in path or path == ":memory:":
            return path
        return str(self.folder / os.path.expanduser(path))

    def expand(self, value: Any) -> Any:
        """Fill in each `${NAME}`. Done after parsing, so a value cannot change the structure."""
        if isinstance(value, dict):
            return {key: self.expand(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item) for item in value]
        return _VARIABLE.sub(self._fill, value) if isinstance(value, str) else value

    @cached_property
    def _dotenvs(self) -> list[Mapping[str, str | None]]:
        return [
            read_dotenv(folder)
            for folder in dict.fromkeys([self.path.parent, self.folder, Path.cwd()])
        ]

    def _fill(self, found: re.Match[str]) -> str:
        name, default = found.groups()
        if found[0] == "$${":
            return "${"
        if name is None:
            raise UsageError("A variable is written ${NAME}. For the text ${ itself, write $${.")
        default = self.defaults.get(name, default)
        if name.startswith("input:"):  # an editor would ask for it: api-key is read from API_KEY
            name = re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name.removeprefix("input:")).upper()
        if value := os.environ.get(name, "").strip() or self._from_dotenv(name):
            self._used[name] = value
            return value
        if default is None:
            raise UsageError(
                f"The variable {name} is not set, or is empty. "
                "Set it in the environment or in a .env file."
            )
        return str(default)

    def _from_dotenv(self, name: str) -> str:
        for values in self._dotenvs:
            value = (values.get(name) or "").strip()
            if "\ufffd" in value or any("\0" in key for key in values):
                raise UsageError(f"{name} cannot be read from .env. Save that file as UTF-8.")
            if value:
                return value
        return ""

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Add this file's name to any error, and hide each variable's value behind its name."""
        try:
            yield
        except RecursionError:
            raise UsageError(f"{self.path}: Its values are nested too deeply.") from None
        except ThinkactError as error:
            text = str(error)
            for name, value in sorted(self._used.items(), key=lambda item: -len(item[1])):
                if len(value) >= _SHORTEST_HIDDEN:
                    text = re.sub(re.escape(value), f"${{{name}}}", text, flags=re.I)
            error.args = (f"{self.path}: {text}",)
            raise error from (None if self._used else error.__cause__)


class Table(BaseModel):
    """A checked table of settings. Its errors show keys and never values, which may be secret."""

    model_config = ConfigDict(strict=True, defer_build=True, hide_input_in_errors=True)

    elsewhere: ClassVar[dict[str, str]] = {}
    """Keys that people put in this table by mistake, and what to tell them."""
    short_for: ClassVar[str | None] = None
    """The key that a bare value, in place of the table, stands for."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if data is True:
            return {}
        if not isinstance(data, dict):
            return {cls.short_for: data} if cls.short_for else data
        for key in data:
            if key not in cls.model_fields:
                advice = cls.elsewhere.get(key) or nearest(key, cls.model_fields)
                raise ValueError(f"Unknown key {key!r:.60}. {advice}")
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def read(cls, data: Any, where: str = "") -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problem = error.errors()[0]
        place = ".".join(map(str, filter(lambda part: part != "", [where, *problem["loc"]])))
        if problem["type"] == "missing":
            raise UsageError(f"`{place}` is missing.")
        if problem["type"] in _KINDS:
            raise UsageError(f"`{place}` must be {_KINDS[problem['type']]}.")
        text = problem["msg"].removeprefix("Value error, ").removesuffix(".")
        text += "" if text.endswith("?") else "."
        raise UsageError(f"In `{place}`: {text}" if place else text)

    def given(self, *without: str) -> dict[str, Any]:
        """The keys that the file sets. The rest keep the defaults of the code that takes them."""
        return {key: getattr(self, key) for key in self.model_fields_set if key not in without}


def nearest(key: str, known: Iterable[str]) -> str:
    """Advice for an unknown key: the closest known one, or else all of them."""
    known = list(known)
    plain = key.lower().replace("-", "_")
    near = difflib.get_close_matches(plain, known, n=1)
    near += [name for name in known if name in plain]
    if near:
        return f"Did you mean {near[0]!r}?"
    return f"The keys are {', '.join(known)}." if known else "It has no keys: set it to true."


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a dict, refusing a repeated key, of which `json.loads` would keep the last."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise UsageError(f"The key {key!r} is given twice. Keep one.")
        table[key] = value
    return table
