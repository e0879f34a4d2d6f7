"""Saves the options that each thread was run with, so that it carries on with the same ones."""

from __future__ import annotations

import json
import logging
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thinkact import StorageError, UsageError
from thinkact.cli.options import Options, data_path, model_variable

if TYPE_CHECKING:
    from thinkact import Thread

FORMAT = 2
KEPT = (
    *("model", "base_url", "protocol", "agent", "mcp", "workspace", "network", "memory"),
    *("max_steps", "max_tokens", "max_seconds", "max_cost"),
    *("timezone", "toolset", "trust_commands"),
)
WITHHELD = "URL"
"""Saved in place of a URL that may hold a secret. The user must give that URL again."""

Record = dict[str, Any]

logger = logging.getLogger("thinkact")


def anchored(options: Options) -> Options:
    """Make the options' paths absolute, so that they mean the same in any folder."""
    paths = {name: getattr(options, name) for name in ("workspace", "journal", "memory", "mcp")}
    changes: Record = {name: _absolute(path) for name, path in paths.items() if path}
    if options.model:
        changes["model"] = anchored_model(options.model)
    if options.toolset:
        changes["toolset"] = [_anchored_toolset(entry) for entry in options.toolset]
    return replace(options, **changes)


def _anchored_toolset(entry: str) -> str:
    name, _, value = entry.partition("=")
    if url := re.match(r"sqlite(?:\+\w+)?:///([^?]+)", value):
        value = url[1]
    return f"{name}={_absolute(value)}" if value and name != "search" else entry


def _absolute(path: str) -> str:
    is_path = "://" not in path and path != ":memory:"
    return os.path.abspath(os.path.expanduser(path)) if is_path else path


def anchored_model(model: str) -> str:
    """Make the path in `local:FILE.gguf` absolute."""
    file = re.fullmatch(r"local:(.+\.gguf)", model, re.I)
    return f"local:{_absolute(file[1])}" if file else model


def without_secret(value: Any) -> Any:
    """The value, or `WITHHELD` for a URL that may hold a password or, in its query, a key."""
    if isinstance(value, list):
        return [without_secret(each) for each in value]
    return WITHHELD if isinstance(value, str) and re.search("://.*[@?]", value) else value


def record_of(options: Options) -> Record:
    given = {name: without_secret(getattr(options, name)) for name in KEPT}
    if options.agent is None:
        given["workspace"] = options.workspace or os.getcwd()
    return {
        "v": FORMAT,
        "folder": os.getcwd(),
        "default_model": anchored_model(model_variable()),
        "options": {name: value for name, value in given.items() if value is not None},
    }


def remember(thread_id: str, began: float | None, record: Record) -> bool:
    """Save a thread's options, and return whether that worked."""
    try:
        path = _path(thread_id, began)
        data_path("options").mkdir(mode=0o700, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.touch(mode=0o600)
        draft.write_text(json.dumps(record))
        draft.replace(path)
    except OSError as error:
        logger.warning("This thread's options could not be saved: %s", error)
        return False
    return True


def recall(thread: Thread) -> Record | None:
    """A thread's saved options, or `None` if this command did not run it."""
    try:
        path = _path(thread.id, thread.began)
        content = path.read_bytes()
    except OSError:
        return None
    try:
        record: Record = json.loads(content)
        if record["v"] > FORMAT:
            raise StorageError(f"{path} is in format {record['v']}. Upgrade thinkact to read it.")
        if not (record.keys() >= {"folder", "default_model"} and {*record["options"]} <= {*KEPT}):
            raise ValueError
    except (ValueError, LookupError, TypeError) as error:
        raise StorageError(
            f"{path} is damaged. Delete it, and give the thread's options again."
        ) from error
    return record


def restore(options: Options, record: Record) -> Options:
    """Fill in the options that were left out, and restore the thread's folder and default model."""
    saved = dict(record["options"])
    earlier_model = saved.get("model") or record["default_model"]
    if options.model and options.model.partition(":")[0] != earlier_model.partition(":")[0]:
        # One provider's key must not go to another's server.
        saved.pop("base_url", None)
        saved.pop("protocol", None)
    defaults = {name: value for name, value in saved.items() if getattr(options, name) is None}
    for name, value in defaults.items():
        if WITHHELD in (value if isinstance(value, list) else [value]):
            raise UsageError(
                f"Give --{name.replace('_', '-')} again: this thread's may hold a secret, "
                "so it was not saved."
            )
    restored = replace(options, **defaults)
    os.environ["THINKACT_MODEL"] = record["default_model"]
    # The user's own agent, and MCP servers, find their code and their files from that folder.
    if restored.agent == saved.get("agent") and (restored.agent or restored.mcp):
        if journal := os.environ.get("THINKACT_JOURNAL"):
            os.environ["THINKACT_JOURNAL"] = _absolute(journal)
        try:
            os.chdir(record["folder"])
        except OSError:
            if restored.agent and not options.agent:
                raise UsageError(
                    f"This thread ran in {record['folder']}, which is gone. "
                    "Name its agent with --agent to carry on here."
                ) from None
    return restored


def _path(thread_id: str, began: float | None) -> Path:
    from thinkact.journal.deleting import options_path  # deleting a thread removes this file

    return options_path(thread_id, began or 0.0)
