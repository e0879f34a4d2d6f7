"""From an agent file's checked tables to models and toolsets."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from thinkact import toolsets
from thinkact.config.schema import AgentTable, FilesTable, Toolsets
from thinkact.config.source import Source
from thinkact.core.errors import UsageError
from thinkact.core.model import Model
from thinkact.models import connect
from thinkact.toolsets.sql.toolset import sqlite_path


def make_models(table: AgentTable, source: Source) -> list[Model]:
    """The model, and those to fall back on."""
    options = table.model_options.given() if table.model_options else {}
    options |= options.pop("request", {})
    if table.base_url:
        options["base_url"] = table.base_url
    names = table.model or [default_model()]
    if options.keys() & {"base_url", "api_key", "headers"} and len({*map(provider, names)}) > 1:
        raise UsageError(
            "`base_url`, `api_key` and `headers` are one provider's, and `model` names several. "
            "Leave each key to its provider's own variable."
        )
    return [connect(anchored(name, source.folder), **options) for name in names]


def default_model() -> str:
    return os.environ.get("THINKACT_MODEL", "").strip() or "local"


def provider(model: object) -> str | None:
    return model.partition(":")[0].strip().lower() if isinstance(model, str) else None


def anchored(model: str, folder: Path) -> str:
    """Only `local` takes a path. A llama.cpp server's model is often named like one."""
    if provider(model) == "local" and model.lower().endswith(".gguf"):
        return f"local:{folder / os.path.expanduser(model.partition(':')[2].strip())}"
    return model


def make_toolsets(
    table: Toolsets, source: Source, workspace: str | os.PathLike[str] | None
) -> list[object]:
    def root(own: FilesTable) -> Any:
        return workspace or (source.locate(own.root) if own.root else ".")

    made: list[object] = []
    if table.files:
        made.append(toolsets.Files(root(table.files)))
    if table.shell:
        made.append(toolsets.Shell(root(table.shell), **table.shell.given("root")))
    for sql in table.sql:
        database = source.locate(str(sqlite_path(sql.database) or sql.database))
        made.append(toolsets.SQL(database, **sql.given("database")))
    if table.web:
        made.append(toolsets.Web(**table.web.given()))
    if table.skills:
        made.append(toolsets.Skills(*map(source.locate, table.skills)))
    return made
