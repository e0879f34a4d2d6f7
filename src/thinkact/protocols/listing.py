"""Tools as a text prompt lists them, and as a grammar allows them to be called."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from thinkact.core.messages import Json
from thinkact.core.model import ToolSpec
from thinkact.core.protocol import python_name
from thinkact.protocols.reading.calls import alternatives
from thinkact.tools.schema import resolved

_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", None: "any"}
_MAX_DEPTH = 6


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def list_tools(tools: Iterable[ToolSpec], *, python: bool = False) -> str:
    """One signature for each tool: far fewer tokens than a schema, and each costs time on a CPU.

    With `python`, tools have the names by which a block of code calls them.
    """
    if python:
        tools = (replace(tool, name=python_name(tool.name)) for tool in tools)
    return "\n".join(map(_entry, tools))


def _entry(tool: ToolSpec) -> str:
    root = tool.parameters
    notes: list[str] = []

    def fields(schema: Json, path: tuple[str, ...], inside: tuple[object, ...]) -> str:
        listed = []
        for name, declared in schema.get("properties", {}).items():
            field = resolved(declared, root)
            if description := field.get("description"):
                notes.append(f"\n  {'.'.join((*path, name))}: {' '.join(description.split())}")
            mark = "" if name in schema.get("required", ()) else "?"
            default = "" if field.get("default") in (None, "") else f" = {dumps(field['default'])}"
            listed.append(f"{name}{mark}: {union(field, (*path, name), inside)}{default}")
        return ", ".join(listed)

    def union(schema: Any, path: tuple[str, ...], inside: tuple[object, ...]) -> str:
        shapes = (shape(option, path, inside) for option in alternatives(schema, root))
        return "|".join(dict.fromkeys(shapes))

    def shape(schema: Json, path: tuple[str, ...], inside: tuple[object, ...]) -> str:
        kind = schema.get("type")
        if "const" in schema or "enum" in schema:
            return "|".join(map(dumps, schema.get("enum") or [schema.get("const")]))
        if kind not in ("object", "array"):
            name = _NAMES.get(kind, str(kind))
            return f"{name}({schema['format']})" if "format" in schema else name
        if schema in inside or len(inside) > _MAX_DEPTH:
            return str(kind)
        inside = (*inside, schema)
        if kind == "array":
            if heads := schema.get("prefixItems"):
                return f"[{', '.join(union(head, path, inside) for head in heads)}]"
            return f"list[{union(schema.get('items'), path, inside)}]"
        if schema.get("properties"):
            return f"{{{fields(schema, path, inside)}}}"
        return f"dict[str, {union(schema.get('additionalProperties'), path, inside)}]"

    signature = f"- {tool.name}({fields(resolved(root, root), (), ())})"
    return f"{signature}: {' '.join(tool.description.split())}".removesuffix(": ") + "".join(notes)


# Pieces of the Lark grammars, in llguidance's dialect, that constrain a model to a format.


GAP = r"/\n{1,2}/"
"""Allows a blank line between parts. A model that is refused one never ends its line."""
LINE = r"/[^\n]{1,1000}/"
ANYTHING = r"/(.|\n)+/"


def literal(text: str) -> str:
    return dumps(text)


def value(schema: Any, root: Json | None = None) -> str:
    """A rule for any JSON that fits a schema, which may be a part of `root`."""
    definitions = {key: root[key] for key in ("$defs", "definitions") if root and key in root}
    text = json.dumps(_plain_patterns(definitions | (schema if isinstance(schema, dict) else {})))
    closed = json.loads(text, object_hook=None if '"allOf"' in text else _closed)
    # Given any freedom over whitespace, a small model can fill its whole reply with it.
    spacing = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    options = {"lenient": True} | spacing
    return "%json " + json.dumps(closed | {"x-guidance": options}, ensure_ascii=False)


_ESCAPE = r"\\(?:[dDwWsSnrtf]|[ -/:;=?@\[-`{-~]|x[0-9a-fA-F]{2}|u(?![dD][89a-fA-F])[0-9a-fA-F]{4})"
_CLASS = rf"\[\^?+(?:{_ESCAPE}|(?!&&|--|~~)[^\[\]\\])++\]"
_ITEM = rf"(?:{_ESCAPE}|{_CLASS}|[^\\\[\]{{}}()*+?^$|]|\))(?:(?:[*+?]|\{{\d+(?:,\d*)?\}})\??)?+"
_BRANCH = rf"(?:{_ITEM}|\((?:\?:)?+|\|)*+"
_PLAIN_PATTERN = rf"\^?{_BRANCH}(?:\$\|\^{_BRANCH})*+\$?"
"""Syntax that llguidance is known to take: no look-around, flags, references or inner anchors."""


def _plain_patterns(schema: Any) -> Any:
    """Leave out the patterns for which llguidance might refuse the whole grammar.

    The arguments are still checked against them afterwards.
    """
    if isinstance(schema, list):
        return [_plain_patterns(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, item in schema.items():
        if key in ("const", "enum"):
            kept[key] = item
        elif key in ("properties", "$defs", "definitions") and isinstance(item, dict):
            kept[key] = {name: _plain_patterns(part) for name, part in item.items()}
        elif key != "pattern" or re.fullmatch(_PLAIN_PATTERN, str(item)):
            kept[key] = _plain_patterns(item)
    keys = list(kept.get("patternProperties") or ())
    if keys and (keys[1:] or not re.fullmatch(_PLAIN_PATTERN, keys[0])):  # several may overlap
        del kept["patternProperties"]
        kept["additionalProperties"] = True
    return kept


def _closed(schema: Json) -> Json:
    """Forbid unlisted keys, since small models invent them wherever they may."""
    listed = schema.get("type") == "object" and "properties" in schema
    return {"additionalProperties": False} | schema if listed else schema


def arguments(tool: ToolSpec) -> str:
    return value({"type": "object"} | tool.parameters)


def lark(
    start: str, answer: str, tools: Sequence[ToolSpec], call: Callable[[ToolSpec], str]
) -> str:
    """A whole grammar. `start` uses the rule `move`: the answer, or a call of one of the tools."""
    choices = [answer, *map(call, tools)]
    rules = [f"start: {start}", "move: " + " | ".join(f"m{n}" for n in range(len(choices)))]
    return "\n".join(rules + [f"m{n}: {choice}" for n, choice in enumerate(choices)])
