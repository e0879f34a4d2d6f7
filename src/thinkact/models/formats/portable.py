"""Tool names and schemas in a form that every provider accepts."""

from __future__ import annotations

import re
import zlib
from typing import Any
from urllib.parse import unquote

from thinkact.core.messages import Json
from thinkact.core.model import ToolSpec

_SAFE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_MAX_INLINED = 1000  # Definitions that each use the next one twice would grow without bound.
_MAX_DEPTH = 64
_MAX_REPEAT = 1000  # llama.cpp unrolls a length bound into that many grammar rules.
_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems")
_NAMED = ("properties", "patternProperties", "dependentSchemas")
_DATA = ("const", "default", "enum", "examples")
_DROPPED = ("$defs", "definitions", "$schema", "$id", "$ref", "discriminator")


def wire_name(name: str) -> str:
    """Depends on the name alone, so a history reads the same whatever tools come and go."""
    if _SAFE_NAME.fullmatch(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_")
    stem = stem if stem[:1].isalpha() else f"tool_{stem}".rstrip("_")
    return f"{stem[:55]}_{zlib.crc32(name.encode(errors='replace')):08x}"


def portable_tool(tool: ToolSpec) -> ToolSpec:
    name = wire_name(tool.name)
    # The instructions may speak of the tool by its real name.
    description = tool.description if name == tool.name else f"{tool.name}: {tool.description}"
    schema = _Inliner(tool.parameters).inline(tool.parameters, ("#",), 0)
    return ToolSpec(name, description, {"type": "object", "properties": {}, **schema})


class _Inliner:
    """Only loosens a schema, and arguments are still checked against the original."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._inlined = 0

    def inline(self, schema: Any, within: tuple[str, ...], depth: int) -> Any:
        if isinstance(schema, list):
            return [self.inline(each, within, depth + 1) for each in schema]
        if not isinstance(schema, dict):
            return schema
        if depth > _MAX_DEPTH:
            return {}
        result: Json = {}
        if isinstance(reference := schema.get("$ref"), str):
            target = self._follow(reference)
            self._inlined += 1
            if reference in within or self._inlined > _MAX_INLINED:
                result = {key: target[key] for key in ("type", "description") if key in target}
            else:
                result = self.inline(target, (*within, reference), depth + 1)
        for key, value in schema.items():
            large = key in _BOUNDS and isinstance(value, int) and value > _MAX_REPEAT
            if key in _NAMED and isinstance(value, dict):
                result[key] = {k: self.inline(v, within, depth + 1) for k, v in value.items()}
            elif key not in _DROPPED and not large:
                result[key] = value if key in _DATA else self.inline(value, within, depth + 1)
        if result.get("type") == "array":
            result.setdefault("items", {})  # OpenAI and Gemini insist.
        return result

    def _follow(self, reference: str) -> Json:
        node: Any = self._root if reference.startswith("#") else {}
        try:
            for step in unquote(reference).split("/")[1:]:
                name = step.replace("~1", "/").replace("~0", "~")
                node = node[int(name) if isinstance(node, list) else name]
        except (LookupError, TypeError, ValueError):
            return {}
        return node if isinstance(node, dict) else {}
