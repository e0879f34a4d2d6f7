"""Pieces of the Lark grammars, in llguidance's dialect, that constrain a model to a format."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from thinkact.core.messages import Json
from thinkact.core.model import ToolSpec

GAP = r"/\n{1,2}/"
"""Models want a blank line between parts. Denied one, they cannot end a line and ramble on."""
LINE = r"/[^\n]{1,1000}/"
ANYTHING = r"/(.|\n)+/"


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def value(schema: Any, root: Json | None = None) -> str:
    """Any JSON that fits a schema, which may be a part of `root`."""
    definitions = {key: root[key] for key in ("$defs", "definitions") if root and key in root}
    text = json.dumps(definitions | (schema if isinstance(schema, dict) else {}))
    closed = json.loads(text, object_hook=None if '"allOf"' in text else _closed)
    # Given any freedom over whitespace, a small model can fill its whole reply with it.
    spacing = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    options = {"lenient": True} | spacing
    return "%json " + json.dumps(closed | {"x-guidance": options}, ensure_ascii=False)


def _closed(schema: Json) -> Json:
    """Small models invent keys wherever they are allowed to."""
    listed = schema.get("type") == "object" and "properties" in schema
    return {"additionalProperties": False} | schema if listed else schema


def arguments(tool: ToolSpec) -> str:
    return value({"type": "object"} | tool.parameters)


def lark(
    start: str, answer: str, tools: Sequence[ToolSpec], call: Callable[[ToolSpec], str], *moves: str
) -> str:
    """`start` refers to `move`: the answer, a call of one of the tools, or one of `moves`."""
    choices = [answer, *moves, *map(call, tools)]
    rules = [f"start: {start}", "move: " + " | ".join(f"m{n}" for n in range(len(choices)))]
    return "\n".join(rules + [f"m{n}: {choice}" for n, choice in enumerate(choices)])
