"""From a name and arguments as a model wrote them to a call of a real tool."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from thinkact.core.messages import Json
from thinkact.core.model import ToolSpec
from thinkact.protocols.literals import Literals, decode
from thinkact.protocols.reading.coercion import resolved
from thinkact.protocols.wording import Unreadable, clip

_MAX_NAMED = 40


class Toolbox:
    def __init__(self, tools: Iterable[ToolSpec]) -> None:
        self._exact = {tool.name: tool for tool in tools}
        self._folded: dict[str, ToolSpec | None] = {}
        for name, tool in self._exact.items():
            self._folded[name.lower()] = None if name.lower() in self._folded else tool

    def get(self, name: str) -> ToolSpec | None:
        """The tool meant by a decorated name. A merely similar one is never guessed."""
        if name in self._exact:
            return self._exact[name]
        name = name.partition("<|channel|>")[0].replace("\\_", "_").strip().strip("`*[] ")
        bare = re.sub(r"(?i)\Afunctions\.", "", re.sub(r"\A__(.+)__\Z", r"\1", name)).strip("`*")
        return self._exact.get(name) or self._exact.get(bare) or self._folded.get(bare.lower())

    def find(self, name: object) -> ToolSpec:
        if isinstance(name, str) and (tool := self.get(name)):
            return tool
        if not self._exact:
            raise Unreadable("no_tools")
        names = list(self._exact)
        listed = ", ".join(names[:_MAX_NAMED]) + (", …" if len(names) > _MAX_NAMED else "")
        raise Unreadable("unknown_tool", name=clip(str(name or "").strip()), tools=listed)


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
    raise Unreadable("not_object")


def from_positions(tool: ToolSpec, values: Sequence[Any], named: Json) -> Json:
    names, _ = parameters(tool)
    if len(values) > len(names):
        raise Unreadable("too_many_values", count=len(values), names=", ".join(names))
    arguments = dict(zip(names, values, strict=False))
    if repeated := arguments.keys() & named.keys():
        raise Unreadable("twice", name=min(repeated))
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
        raise Unreadable("not_object")
    return {(required or names)[0]: text}
