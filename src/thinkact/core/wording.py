"""The words that a model reads, kept in words/."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from pathlib import Path

from thinkact.core.messages import Language


@cache
def words_in(name: str) -> dict[str, dict[str, str]]:
    """A file's entries, by table. It is read on first use, to keep start-up fast."""
    import tomllib

    return tomllib.loads((Path(__file__).with_name("words") / f"{name}.toml").read_text("utf-8"))


def wording(language: Language) -> dict[str, dict[str, str]]:
    """The entries of the engine and the protocols, by table."""
    return words_in("zh" if language == "zh" else "en")


def say(language: Language, key: str, /, **values: object) -> str:
    """An entry with its fields filled in. "TOPIC.NAME" is in words/TOPIC.toml, under the language.

    A bare name is in the [engine] table of the language's own file.
    """
    topic, _, name = key.rpartition(".")
    table = words_in(topic)[language] if topic else wording(language)["engine"]
    return table[name].format(**values)


def fill(template: str, **values: str) -> str:
    """Replace each `{name}` in one pass. Other braces stay, so a prompt can show JSON."""
    parts = list(_split(template))
    for at in range(1, len(parts), 2):
        parts[at] = values.get(parts[at][1:-1], parts[at])
    return "".join(parts)


@lru_cache(256)
def _split(template: str) -> tuple[str, ...]:
    return tuple(re.split(r"(\{\w+\})", template))


def clip(text: str, length: int) -> str:
    """The text, cut to at most `length` characters. One that was cut ends in "…"."""
    return text if len(text) <= length else text[: length - 1] + "…"
