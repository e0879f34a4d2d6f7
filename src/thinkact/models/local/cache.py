"""What the name after "local:" stands for, and where that model is kept once it is fetched."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from thinkact.core.errors import UsageError

_NAME = r"\w+(?:[.-]\w+)*"
_REPOSITORY = re.compile(rf"(?P<repo>{_NAME}/{_NAME})(?::(?P<quant>{_NAME}))?", re.ASCII)


class Abandoned(BaseException):
    """Stops work that nobody waits for any more. Not an `Exception`, so no library retries it."""


@dataclass(frozen=True, slots=True)
class HubRepository:
    id: str
    quant: str | None = None


Source = Path | tuple[HubRepository, ...]
"""A file, or the repositories that hold the model, best first."""

DEFAULT_NAME = "SmolLM3-3B"
_DEFAULT = (HubRepository("ggml-org/SmolLM3-3B-GGUF"), HubRepository("HuggingFaceTB/SmolLM3-3B"))


def parse(name: str) -> Source:
    """The file or repositories that a name stands for. The empty name is the default model."""
    if not name:
        return _DEFAULT
    if name.lower().endswith(".gguf"):
        path = Path(name).expanduser().absolute()
        if not path.is_file():
            raise UsageError(f"There is no model file {path}.")
        return path
    if match := _REPOSITORY.fullmatch(name):
        return (HubRepository(match["repo"], match["quant"] and match["quant"].upper()),)
    raise UsageError(
        f"'local:{name}' names no model. Write local, local:PATH.gguf, "
        "or local:OWNER/REPO[:QUANT] for a Hugging Face repository."
    )


def cache_root() -> Path:
    root = os.environ.get("THINKACT_CACHE") or platformdirs.user_cache_dir("thinkact", False)
    return Path(root).expanduser()


def folder_of(repository: HubRepository) -> Path:
    name = repository.id.lower().replace("/", "--")
    return cache_root() / "models" / "v1" / name / (repository.quant or "default")


def ready(repository: HubRepository) -> Path | None:
    """The cached model's file (of a split model, the first part), or `None` if it is not there.

    A model's folder appears by one rename, so a file that is there is whole.
    """
    return min(folder_of(repository).glob("*.[gG][gG][uU][fF]"), default=None)
