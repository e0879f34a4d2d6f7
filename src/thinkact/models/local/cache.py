"""The folder of models that are ready to load. A model appears in it whole, by one rename."""

from __future__ import annotations

import os
import threading
from pathlib import Path

import platformdirs

from thinkact.core.errors import ModelError
from thinkact.models.local.source import Repository, Source


def cache_root() -> Path:
    root = os.environ.get("THINKACT_CACHE") or platformdirs.user_cache_dir("thinkact", False)
    return Path(root).expanduser()


def folder_of(repository: Repository) -> Path:
    name = repository.id.lower().replace("/", "--")
    return cache_root() / "models" / "v1" / name / (repository.quant or "default")


def ready(repository: Repository) -> Path | None:
    """The model's file, or the first part of a split one."""
    return min(folder_of(repository).glob("*.[gG][gG][uU][fF]"), default=None)


def weights(source: Source, abandoned: threading.Event) -> Path:
    """The GGUF file for `source`, fetched first if need be."""
    if isinstance(source, Path):
        return source
    if path := next(filter(None, map(ready, source)), None):
        return path

    from thinkact.models.local.fetch import fetch

    try:
        return fetch(source, abandoned)
    except OSError as error:
        raise ModelError(
            f"Cannot store the model in {folder_of(source[0]).parents[1]}: {error}. "
            "THINKACT_CACHE names another folder."
        ) from error
