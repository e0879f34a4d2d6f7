"""Which of a repository's files make up a model."""

from __future__ import annotations

import re
from collections.abc import Collection

from thinkact.core.errors import UsageError
from thinkact.models.local.source import Repository

PREFERRED = ("Q4_K_M", "Q4_0", "Q5_K_M", "Q8_0")
CONVERTIBLE = ("Q4_0", "Q8_0", "F16")
SETTINGS = ("config.json", "tokenizer.json", "tokenizer_config.json")
TEMPLATE = "chat_template.jinja"

PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.\w+$)")
QUANT = re.compile(r"(?<![A-Z0-9])(?:[IT]?Q\d(?:_[A-Z0-9]+)*|B?FP?(?:16|32)|MXFP4)(?![A-Z0-9])")
SHARD = re.compile(r"model(-\d{5}-of-\d{5})?\.safetensors")


def select(repository: Repository, files: Collection[str]) -> list[str]:
    """The parts of one GGUF model in order, or else all that a conversion reads."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        # A projector or an importance matrix is a GGUF file too, but no model.
        if file.lower().endswith(".gguf") and not re.search("mmproj|imatrix", file, re.I):
            models.setdefault(PART.sub("", file), []).append(file)
    if models:
        return _whole(repository, models[_choose(repository, models)])

    shards = sorted(filter(SHARD.fullmatch, files))
    if not shards or any(name not in files for name in SETTINGS):
        raise UsageError(
            f"{repository.id} holds neither a GGUF file nor a chat model's safetensors. "
            "Name a GGUF repository."
        )
    if repository.quant and repository.quant not in CONVERTIBLE:
        raise UsageError(
            f"{repository.id} has no GGUF file, and can be converted to "
            f"{', '.join(CONVERTIBLE)} but not to {repository.quant}."
        )
    return [*SETTINGS, *([TEMPLATE] if TEMPLATE in files else []), *_whole(repository, shards)]


def _choose(repository: Repository, models: Collection[str]) -> str:
    labels = {_quant(name): name for name in sorted(models, key=len, reverse=True)}
    for quant in [repository.quant] if repository.quant else PREFERRED:
        if quant in labels:
            return labels[quant]
    if not repository.quant and len(labels) == 1:
        return next(iter(labels.values()))
    raise UsageError(
        f"{repository.id} has no {repository.quant or PREFERRED[0]} file. "
        f"Write local:{repository.id}:QUANT with one of {', '.join(sorted(labels))}."
    )


def _quant(file: str) -> str:
    stem = file.upper().removesuffix(".GGUF")
    return str((QUANT.findall(stem) or [stem.rpartition("/")[2]])[-1])


def _whole(repository: Repository, parts: list[str]) -> list[str]:
    if (match := PART.search(parts[0])) and int(match[1]) != len(parts):
        raise UsageError(f"{repository.id} lacks some of the parts that go with {parts[0]}.")
    return parts
