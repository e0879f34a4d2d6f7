"""What an agent file may hold."""

# ruff: noqa: RUF012 (pydantic copies each default)

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, JsonValue, field_validator

from thinkact.config.source import Table
from thinkact.toolsets.sql.toolset import sqlite_path

VERSION = 1


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _is_table(value: Any) -> bool:
    return isinstance(value, dict)


def _by_name(value: Any, table: str) -> dict[str, Any]:
    """A table less what is set to false. A list of names is short for setting each to true."""
    if isinstance(value, dict):
        return {name: None if each is False else each for name, each in value.items()}
    if not all(isinstance(name, str) for name in _as_list(value)):
        raise ValueError(f"Give a list of names, or a [{table}] table.")
    return dict.fromkeys(_as_list(value), True)


def _as_text(value: Any) -> Any:
    """Take a whole number as text, as in PORT = 8080. A float is not: 1.10 would become 1.1."""
    return json.dumps(value) if isinstance(value, int) else value


Name = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Names = Annotated[list[Name], BeforeValidator(_as_list)]
Text = Annotated[str, BeforeValidator(_as_text)]

# Advice for an agent's key found in a table. In TOML, a key below a [table] belongs to it.
_ABOVE = dict.fromkeys(
    (
        *("version", "name", "description", "model", "base_url", "protocol", "instructions"),
        *("memory", "journal", "toolsets", "tools", "ask_user", "timezone", "check_values"),
        *("guards", "handoffs", "budget", "notify", "link", "keep_days"),
    ),
    "It belongs to the agent: move it above this [table].",
)


_PRICE = 'Give each model\'s in a table of its own, as [prices."qwen:qwen-plus"].'


class Section(Table):
    elsewhere: ClassVar[dict[str, str]] = _ABOVE | {"price": _PRICE}


class McpServerTable(Section):
    type: Literal["stdio", "http", "sse"] | None = None
    command: Name | None = None
    args: list[Text] = []
    env: dict[str, Text] = {}
    cwd: Name = "."
    url: Name | None = None
    headers: dict[str, Text] = {}
    timeout: float | None = None
    start_timeout: float | None = None
    include: Names | None = None
    exclude: Names = []
    trusted: bool = False

    @field_validator("type", mode="before")
    @classmethod
    def _one_spelling(cls, value: Any) -> Any:
        value = str(value).strip().lower()
        value = {"local": "stdio", "remote": "http"}.get(value, value)
        return "http" if value.startswith("streamable") else value


class LimitsTable(Section):
    steps: int | None = None
    tokens: int | None = None
    seconds: float | None = None
    cost: float | None = None
    approval_seconds: float | None = None


class BudgetTable(Section):
    short_for = "cost"
    cost: float
    per: Literal["day", "week", "month"] = "day"


class RatesTable(Section):
    input: float
    output: float
    cached: float | None = None
    cache_written: float | None = None


class PriceTable(RatesTable):
    currency: Name = "USD"
    above: dict[str, RatesTable] = {}

    @field_validator("above", mode="before")
    @classmethod
    def _by_tokens(cls, value: Any) -> Any:
        if isinstance(value, dict) and not all(re.fullmatch(r"\d+(_\d+)*", key) for key in value):
            raise ValueError("Its keys are counts of tokens, as in above.128000 = {input = ...}.")
        return value


class GuardsTable(Section):
    short_for = "input"
    input: Names = []
    result: Names = []
    output: Names = []


class PersonTable(Section):
    description: str = ""


class ModelOptions(Section):
    api_key: str | None = None
    api: str | None = None
    headers: dict[str, Text] = {}
    timeout: float | None = None
    retries: int | None = None
    window: int | None = None
    max_concurrency: int | None = None
    thinking: bool | str | dict[str, JsonValue] | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    request: dict[str, JsonValue] = {}


class MemoryTable(Section):
    short_for = "path"
    path: Name
    embed: Name | None = None
    tokens: int | None = None


class ToolsetTable(Section):
    """A toolset's arguments, under their own names."""

    makes: ClassVar[str]
    """Its class in `thinkact.toolsets`."""
    paths: ClassVar[set[str]] = set()
    """The keys that are relative to the file."""


class FilesTable(ToolsetTable):
    makes, short_for, paths = "Files", "root", {"root"}
    root: Name | None = None


class ShellTable(FilesTable):
    makes = "Shell"
    network: bool = False
    trusted: bool = False
    timeout: float | None = None
    sandbox: str | None = None


class SqlTable(ToolsetTable):
    makes, short_for, paths = "SQL", "database", {"database"}
    database: Name | None = None
    max_rows: int | None = None
    timeout: float | None = None
    read_only_account: bool = False

    @field_validator("database")
    @classmethod
    def _sqlite_as_path(cls, value: str) -> str:
        if (path := sqlite_path(value)) == Path() and "://" in value:
            raise ValueError("The URL has no path. Write sqlite:///FILE.db.")
        return str(path or value)


class WebTable(ToolsetTable):
    makes = "Web"
    allow: Names = []
    max_bytes: int | None = None
    timeout: float | None = None


class SearchTable(ToolsetTable):
    makes, short_for = "Search", "provider"
    provider: Name
    api_key: Name | None = None
    base_url: Name | None = None
    headers: dict[str, Text] = {}
    max_results: int | None = None
    timeout: float | None = None


class OpenApiTable(ToolsetTable):
    makes, short_for, paths = "OpenAPI", "spec", {"spec"}
    spec: Name
    name: Name | None = None
    base_url: Name | None = None
    headers: dict[str, Text] = {}
    query: dict[str, Text] = {}
    include: Names | None = None
    exclude: Names = []
    read_only: Names = []
    approval: bool = True
    untrusted: bool = False
    max_bytes: int | None = None
    timeout: float | None = None


class DocumentsTable(ToolsetTable):
    makes, short_for, paths = "Documents", "folder", {"folder", "index"}
    folder: Name
    embed: Name | None = None
    untrusted: bool = True
    index: Name | None = None


class RemindersTable(ToolsetTable):
    makes = "Reminders"
    max_reminders: int | None = None
    max_per_day: int | None = None


class CalculatorTable(ToolsetTable):
    makes = "Calculator"


class ChartsTable(ToolsetTable):
    makes = "Charts"


class ReportsTable(ToolsetTable):
    makes = "Reports"


class Toolsets(Section):
    files: FilesTable | None = None
    shell: ShellTable | None = None
    sql: Annotated[list[SqlTable], BeforeValidator(_as_list)] = []
    web: WebTable | None = None
    search: SearchTable | None = None
    openapi: list[OpenApiTable] = []
    documents: DocumentsTable | None = None
    reminders: RemindersTable | None = None
    calculator: CalculatorTable | None = None
    charts: ChartsTable | None = None
    reports: ReportsTable | None = None
    skills: Names = []

    @field_validator("openapi", mode="before")
    @classmethod
    def _one_or_by_name(cls, value: Any) -> Any:
        if isinstance(value, dict) and value and all(map(_is_table, value.values())):
            return [{"name": name} | each for name, each in value.items()]
        return _as_list(value)


NEEDS = {"skills": "FOLDER", "documents": "FOLDER", "openapi": "SPEC", "search": "PROVIDER"}
"""The toolsets for which a name is not enough, and what each needs."""


class AgentTable(Table):
    elsewhere: ClassVar[dict[str, str]] = {
        **dict.fromkeys(LimitsTable.model_fields, "It belongs under [limits]."),
        **dict.fromkeys(ModelOptions.model_fields, "It belongs under [model_options]."),
        **dict.fromkeys(Toolsets.model_fields, "It belongs under [toolsets]."),
        **dict.fromkeys(("prompt", "system", "system_prompt"), "Did you mean 'instructions'?"),
        "max_steps": "Did you mean 'steps', under [limits]?",
        "price": _PRICE,
        **dict.fromkeys(("retention", "retention_days"), "Did you mean 'keep_days'?"),
    }

    version: int = VERSION
    name: Name | None = None
    description: str = ""
    model: Names = []
    base_url: Name | None = None
    model_options: ModelOptions | None = None
    protocol: Name | None = None
    instructions: str = ""
    ask_user: bool = True
    timezone: Name | None = None
    check_values: bool | None = None
    limits: LimitsTable | None = None
    budget: BudgetTable | None = None
    prices: dict[str, PriceTable] = {}
    guards: GuardsTable | None = None
    notify: Annotated[list[Any], BeforeValidator(_as_list)] = []
    link: Name | None = None
    keep_days: Annotated[int, Field(gt=0, le=100_000)] | None = None
    memory: MemoryTable | None = None
    journal: Name | None = None
    toolsets: Toolsets | None = None
    tools: Names = []
    mcp: dict[str, McpServerTable] = {}
    agents: dict[str, Any] = {}
    """Left unchecked until each is built, as an entry may be another file's path."""
    handoffs: dict[str, Any] = {}

    @field_validator("toolsets", mode="before")
    @classmethod
    def _names_or_table(cls, value: Any) -> Any:
        table = _by_name(value, "toolsets")
        for name, needed in NEEDS.items():
            if table.get(name) is True:
                raise ValueError(f'Say which, under [toolsets]: {name} = "{needed}".')
        return table

    @field_validator("handoffs", mode="before")
    @classmethod
    def _agents_or_table(cls, value: Any) -> Any:
        return {
            name: each for name, each in _by_name(value, "handoffs").items() if each is not None
        }

    @field_validator("prices", mode="before")
    @classmethod
    def _by_model(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.keys() & PriceTable.model_fields.keys():
            raise ValueError(_PRICE)
        return value
