"""Reads a GGUF file's header. The `gguf` package's reader would add seconds to each start."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from thinkact.core.errors import UsageError

# The types of value in a header, and the `struct` code of each kind of number.
STRING, ARRAY = 8, 9
NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
LONGEST_VALUE = 1 << 24  # bytes


@dataclass(frozen=True, slots=True)
class GgufHeader:
    architecture: str
    window: int
    """The context that the model was trained for."""


def read_header(path: Path) -> GgufHeader:
    found = _read(path, "general.architecture")
    if architecture := found.get("general.architecture"):
        key = f"{architecture}.context_length"
        if isinstance(window := _read(path, key).get(key), int) and window > 0:
            return GgufHeader(architecture, window)
    raise UsageError(
        f"{path} is not a language model in GGUF form. Of a split model, name the first part."
    )


def read_vocabulary(path: Path) -> list[tuple[str, int]]:
    """Each token's text and type. A file that gives no types has 0 for them."""
    keys = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
    found = _read(path, *keys)
    texts = found.get(keys[0], ())
    return list(zip(texts, found.get(keys[1]) or [0] * len(texts), strict=False))


def _read(path: Path, *keys: str) -> dict[str, Any]:
    """The header's entries, until it has all of these keys, ends, or proves damaged."""
    found: dict[str, Any] = {}
    try:
        with path.open("rb") as file:
            magic, _version, _tensors, count = struct.unpack("<4sIQQ", file.read(24))
            for _ in range(count if magic == b"GGUF" else 0):
                key = _value(file, STRING)
                found[key] = _value(file, *_numbers(file, "I"))
                if found.keys() >= set(keys):
                    break
    except OSError as error:
        raise UsageError(f"Cannot read the model file {path}: {error.strerror}.") from error
    except (struct.error, KeyError, RecursionError):
        pass
    return found


def _numbers(file: BinaryIO, code: str, count: int = 1) -> tuple[Any, ...]:
    layout = struct.Struct(f"<{count}{code}")
    return layout.unpack(file.read(min(layout.size, LONGEST_VALUE)))


def _value(file: BinaryIO, kind: int) -> Any:
    if kind == STRING:
        [size] = struct.unpack("<Q", file.read(8))
        return file.read(min(size, LONGEST_VALUE)).decode(errors="replace")
    if kind == ARRAY:
        item, count = struct.unpack("<IQ", file.read(12))
        if item in NUMBERS:
            return _numbers(file, NUMBERS[item], count)
        return [_value(file, item) for _ in range(count)]
    return _numbers(file, NUMBERS[kind])[0]
