"""The few facts that we need from the start of a GGUF file.

The `gguf` package's reader takes seconds over a vocabulary, which every start would pay.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from thinkact.core.errors import UsageError

STRING, ARRAY = 8, 9
NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
LONGEST_STRING = 1 << 24


@dataclass(frozen=True, slots=True)
class Header:
    architecture: str
    window: int
    """The context that the model was trained for."""


def read_header(path: Path) -> Header:
    found: dict[str, str] = {}
    try:
        with path.open("rb") as file:
            magic, _version, _tensors, count = struct.unpack("<4sIQQ", file.read(24))
            for _ in range(count if magic == b"GGUF" else 0):
                key = _value(file, STRING)
                found[key] = _value(file, _number(file, "I"))
                architecture = found.get("general.architecture", "")
                if window := found.get(f"{architecture}.context_length"):
                    return Header(architecture, int(window))
    except OSError as error:
        raise UsageError(f"Cannot read the model file {path}: {error.strerror}.") from error
    except (struct.error, KeyError, ValueError, RecursionError):
        pass
    raise UsageError(
        f"{path} is not a language model in GGUF form. Of a split model, name the first part."
    )


def _number(file: BinaryIO, code: str) -> int:
    return struct.unpack(f"<{code}", file.read(struct.calcsize(f"<{code}")))[0]  # type: ignore[no-any-return]


def _value(file: BinaryIO, kind: int) -> str:
    if kind == STRING:
        return file.read(min(_number(file, "Q"), LONGEST_STRING)).decode(errors="replace")
    if kind == ARRAY:
        item = _number(file, "I")
        for _ in range(_number(file, "Q")):
            _value(file, item)
        return ""
    return str(_number(file, NUMBERS[kind]))
