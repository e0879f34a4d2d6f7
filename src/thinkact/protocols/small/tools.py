"""Which tool a small model should have called, going by the words that describe the tools."""

from __future__ import annotations

import re
from collections.abc import Sequence

from thinkact.core.model import ToolSpec
from thinkact.protocols.reading.calls import parameters

_WORDS = re.compile("[a-z0-9]+")
ARITHMETIC = re.compile(
    r"calc|comput|multipl|divide|subtract|arithmetic|math|^(?:sum|add)(?:_num|$)"
)
_LOOKS_UP = re.compile(
    r"(?i)(?:get|list|find|search|look|query|fetch|show)|按?.{0,3}?(?:查|搜索|列出)"
)
_GENERAL = {"id", "ids", "name", "number", "no", "code", "to", "of", "date", "time", "text"}


def meant_by(name: str, tools: Sequence[ToolSpec]) -> ToolSpec | None:
    """The tool whose name is inside a wrong one, or else the first that has all of its words."""
    if named := [tool for tool in tools if tool.name.lower() in name]:
        return max(named, key=lambda tool: len(tool.name))
    if ARITHMETIC.search(name):
        return next((tool for tool in tools if ARITHMETIC.search(tool.name)), None)
    wanted = set(_WORDS.findall(name)) - {"use", "call", "get", "tool"}
    return next((tool for tool in tools if wanted and wanted <= _words_of(tool)), None)


def finders(tool: ToolSpec, parameter: str, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
    """The look-ups that speak of a parameter's value, and can be called without it."""
    wanted = set(_WORDS.findall(parameter.lower())) - _GENERAL
    schema = tool.parameters.get("properties", {}).get(parameter)
    label = schema.get("description") if isinstance(schema, dict) else None
    return [
        other
        for other in tools
        if (_LOOKS_UP.match(other.name) or _LOOKS_UP.match(other.description))
        and parameter not in parameters(other)[0]
        and ((wanted and wanted <= _words_of(other)) or (label and label in other.description))
    ]


def _words_of(tool: ToolSpec) -> set[str]:
    words = set(_WORDS.findall(f"{tool.name} {tool.description}".lower()))
    return words | {word.removesuffix("s") for word in words}
