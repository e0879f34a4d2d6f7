"""What the name after "local:" stands for."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from thinkact.core.errors import UsageError

NAME = r"\w+(?:[.-]\w+)*"
REPOSITORY = re.compile(rf"(?P<repo>{NAME}/{NAME})(?::(?P<quant>{NAME}))?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Repository:
    id: str
    quant: str | None = None


Source = Path | tuple[Repository, ...]
"""A file, or the repositories that hold the model, best first."""

DEFAULT_NAME = "SmolLM3-3B"
DEFAULT = (Repository("ggml-org/SmolLM3-3B-GGUF"), Repository("HuggingFaceTB/SmolLM3-3B"))


def parse(name: str) -> Source:
    if not name:
        return DEFAULT
    if name.lower().endswith(".gguf"):
        path = Path(name).expanduser().absolute()
        if not path.is_file():
            raise UsageError(f"There is no model file {path}.")
        return path
    if match := REPOSITORY.fullmatch(name):
        return (Repository(match["repo"], match["quant"] and match["quant"].upper()),)
    raise UsageError(
        f"'local:{name}' names no model. Write local, local:PATH.gguf, "
        "or local:OWNER/REPO[:QUANT] for a Hugging Face repository."
    )
