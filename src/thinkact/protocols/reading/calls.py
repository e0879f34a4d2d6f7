"""Turns a name and arguments, as a model wrote them, into a call of a real tool."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from thinkact.core.messages import Json
from thinkact.core.model import ToolSpec
from thinkact.core.wording import clip
from thinkact.protocols.literals import MAX_DEPTH, MAX_VALUES, NUMBER, Literals, decode, plain
from thinkact.protocols.problems import UnreadableReply
from thinkact.tools.digits import Real
from thinkact.tools.patterns import matches
from thinkact.tools.schema import resolved

_MAX_NAMED = 40  # tools that a correction lists
_MAX_QUOTED = 60  # characters of the reply that a correction repeats


class ToolFinder:
    def __init__(self, tools: Iterable[ToolSpec]) -> None:
        self._exact = {tool.name: tool for tool in tools}
        self._loose = [(_loose(name), tool) for name, tool in self._exact.items()]
        self._folded: dict[str, ToolSpec | None] = {}
        for name, tool in self._exact.items():
            self._folded[name.lower()] = None if name.lower() in self._folded else tool

    def get(self, name: str) -> ToolSpec | None:
        """Find a tool despite letter case, markdown or a prefix, but never by a similar name."""
        if name in self._exact:
            return self._exact[name]
        name = name.partition("<|channel|>")[0].replace("\\_", "_").strip().strip("`*[] ")
        bare = re.sub(r"(?i)\Afunctions\.", "", re.sub(r"\A__(.+)__\Z", r"\1", name)).strip("`*")
        return self._exact.get(name) or self._exact.get(bare) or self._folded.get(bare.lower())

    def named_in(self, text: str) -> list[ToolSpec]:
        """The tools whose names the text may hold. This is only a quick first sieve."""
        text = _loose(text)
        return [tool for name, tool in self._loose if name in text]

    def begins_a_name(self, text: str) -> bool:
        return any(name.startswith(text) for name in self._exact)

    def find(self, name: object) -> ToolSpec:
        """As `get`, but raises a correction that lists the tools."""
        if isinstance(name, str) and (tool := self.get(name)):
            return tool
        if not self._exact:
            raise UnreadableReply("no_tools")
        names = list(self._exact)
        listed = ", ".join(names[:_MAX_NAMED]) + (", …" if len(names) > _MAX_NAMED else "")
        raise UnreadableReply(
            "unknown_tool", name=clip(str(name or "").strip(), _MAX_QUOTED), tools=listed
        )


def _loose(text: str) -> str:
    return text.lower().replace("-", "_").replace("\\", "")


def parameters(tool: ToolSpec) -> tuple[list[str], list[str]]:
    """The names of all parameters, in order, and of the required ones."""
    schema = resolved(tool.parameters, tool.parameters)
    return list(schema.get("properties", ())), list(schema.get("required", ()))


def from_object(value: Any) -> Json:
    """Arguments given as an object, which may be encoded, even twice, or absent."""
    for _ in range(3):
        if isinstance(value, str):
            value = decode(value) if value.strip() else None
    if isinstance(value, dict):
        return value
    if value is None or value == []:
        return {}
    raise UnreadableReply("not_object")


def from_positions(tool: ToolSpec, values: Sequence[Any], named: Json) -> Json:
    names, _ = parameters(tool)
    if len(values) > len(names):
        raise UnreadableReply("too_many_values", count=len(values), names=", ".join(names))
    arguments = dict(zip(names, values, strict=False))
    if repeated := arguments.keys() & named.keys():
        raise UnreadableReply("twice", name=min(repeated))
    return arguments | named


def from_text(tool: ToolSpec, text: str) -> Json:
    """Arguments given as an object, or as one bare or quoted value."""
    names, required = parameters(tool)
    if text.startswith("{") or text in ("", "null", "None"):
        return from_object(text)
    if text[0] in "\"'":
        cursor = Literals(text)
        quoted = cursor.value()
        if cursor.at == len(text):
            if re.match(r"""\s*+(\{\s*+["'}]|"\{|\Z)""", quoted):
                return from_object(quoted)
            text = quoted
    if not required and text.lower() in ("none", "null", "n/a", "无", "[]", "()"):
        return {}
    if len(required or names) != 1:
        raise UnreadableReply("not_object")
    return {(required or names)[0]: text}


# Converting values to a schema's types, where that loses nothing. Constraints are not checked.


_KINDS: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    Real: "number",
    list: "array",
    tuple: "array",
    dict: "object",
    type(None): "null",
}


def alternatives(schema: Any, root: Json, depth: int = 0) -> list[Json]:
    """The schemas that a value may fit, each with at most one `type`."""
    schema = resolved(schema, root)
    kind = schema.get("type")
    branches = schema.get("anyOf") or schema.get("oneOf")
    if branches and depth < 4 and not schema.get("properties"):
        shared = {"type": kind} if kind else {}
        merged = (shared | resolved(branch, root) for branch in branches)
        return [option for branch in merged for option in alternatives(branch, root, depth + 1)]
    if isinstance(kind, str):
        return [schema, {"type": "null"}] if schema.get("nullable") else [schema]
    if kind is None:
        values = [schema["const"]] if "const" in schema else schema.get("enum", ())
        kind = ["object"] if schema.get("properties") else [_KINDS.get(type(v)) for v in values]
    return [schema | {"type": one} for one in dict.fromkeys(kind)] or [schema]


class Coercion:
    """Converts arguments to the types in their schema.

    One is made for each reply, so that its calls share the limit on the number of values.
    """

    def __init__(self) -> None:
        self._root: Json = {}
        self._left = MAX_VALUES

    def arguments(self, values: Json, schema: Json) -> Json:
        self._root = schema
        return self._object(values, resolved(schema, schema), ())

    def _value(self, value: Any, schema: Any, path: tuple[object, ...]) -> Any:
        options = alternatives(schema, self._root)
        kind = _KINDS.get(type(value))
        if len(options) > 1:
            options.sort(key=lambda option: _distance(value, kind, option))
        first: UnreadableReply | None = None
        for option in options:
            self._left -= 1
            if self._left < 0:
                raise UnreadableReply("too_many", limit=MAX_VALUES)
            if len(path) > MAX_DEPTH:
                raise UnreadableReply("too_deep", limit=MAX_DEPTH)
            try:
                return self._convert(value, kind, option, path)
            except UnreadableReply as problem:
                first = first or problem
            except TypeError:
                continue
        raise first or UnreadableReply(
            "wrong_type",
            name=_dotted(path),
            wanted=" | ".join(dict.fromkeys(str(option.get("type")) for option in options)),
            found=clip(json.dumps(plain(value), ensure_ascii=False, default=str), _MAX_QUOTED),
        )

    def _convert(self, value: Any, kind: str | None, schema: Json, path: tuple[object, ...]) -> Any:
        """Raises `TypeError` when the value is of another kind."""
        wanted = schema.get("type") or kind
        if kind == "string" and wanted != "string":
            value = _parsed(value, wanted)
            kind = _KINDS[type(value)]
        if kind in ("integer", "number") and wanted in ("integer", "number", "string"):
            return _number(value, wanted)
        if kind is None:  # an object from the user's own parser, which the tool will check
            return value
        if kind != wanted:
            raise TypeError
        if kind == "object":
            return self._object(value, schema, path)
        if kind == "array":
            rest = schema.get("items")
            heads = rest if isinstance(rest, list) else schema.get("prefixItems", ())
            return [
                self._value(item, heads[n] if n < len(heads) else rest, (*path, n))
                for n, item in enumerate(value)
            ]
        return value

    def _object(self, values: Json, schema: Json, path: tuple[object, ...]) -> Json:
        properties, required = schema.get("properties", {}), schema.get("required", ())
        if missing := [_dotted((*path, name)) for name in required if name not in values]:
            raise UnreadableReply("missing", names=", ".join(missing))
        result = {}
        for name, value in values.items():
            declared = properties[name] if name in properties else _undeclared(name, schema)
            if value is None and name in properties and name not in required:
                kinds = {option.get("type") for option in alternatives(declared, self._root)}
                if not kinds & {"null", None}:
                    continue  # a model's way of leaving an optional value out
            result[name] = self._value(value, declared, (*path, name))
        return result


def _undeclared(name: str, schema: Json) -> Any:
    """The schema for a key that is not among the `properties`."""
    for pattern, declared in schema.get("patternProperties", {}).items():
        if matches(pattern, name):
            return declared
    return schema.get("additionalProperties")


def _distance(value: Any, kind: str | None, option: Json) -> tuple[bool, ...]:
    """A sort key for a union's members: those that the value fits best come first."""
    wanted = option.get("type", kind)
    fields = option.get("properties", {})
    given = value if kind == "object" and fields else {}
    return (
        not _allowed(value, option) or not all(_allowed(given[k], fields.get(k)) for k in given),
        wanted != kind,
        wanted == "string",
        not given.keys() <= fields.keys(),
    )


def _allowed(value: Any, schema: Any) -> bool:
    if not isinstance(schema, dict):
        return True
    return bool(value == schema.get("const", value) and value in schema.get("enum", [value]))


def _parsed(text: str, wanted: str | None) -> Any:
    text = text.strip()
    if wanted in ("integer", "number"):
        if len(text) > 1000 or not re.fullmatch(NUMBER, text):
            raise TypeError
        return int(text) if text.lstrip("+-").isdigit() else Real(text)
    try:
        value = decode(text.lower() if wanted in ("boolean", "null") and text != "None" else text)
        return decode(value) if isinstance(value, str) else value
    except UnreadableReply:
        raise TypeError from None


def _number(value: float, wanted: str) -> float | str:
    if isinstance(value, int):
        return str(value) if wanted == "string" else value
    text = value.text if isinstance(value, Real) else repr(value)
    if wanted == "string":
        return text
    if not math.isfinite(value):
        raise UnreadableReply("syntax", found=clip(text, _MAX_QUOTED))
    if wanted == "number":
        return value
    try:
        if (exact := Decimal(text)) == int(exact):
            return int(exact)
    except ArithmeticError:
        pass
    raise TypeError


def _dotted(path: tuple[object, ...]) -> str:
    return clip(".".join(map(str, path)), 120)
