"""Pydantic's schemas and errors, trimmed to what helps a model."""

from __future__ import annotations

from typing import Any

from pydantic_core import ValidationError

from thinkact.core.messages import Json

MAX_PROBLEMS = 5

_SCHEMA_MAPS = {"properties", "patternProperties"}
_LITERALS = {"default", "const", "enum", "examples"}
_NOISE = {"title", "$defs", "discriminator"}


def portable_schema(schema: Json) -> Json:
    """Inline every `$ref`, which some providers refuse, and drop generated titles.

    Where a type contains itself, the inner one is left as a bare object.
    """
    definitions = schema.get("$defs", {})

    def walk(node: Any, inside: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [walk(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        clean: Json = {}
        for key, value in node.items():
            if key == "$ref":
                name = value.rpartition("/")[2]
                target = {"type": "object"} if name in inside else definitions[name]
                clean = walk(target, (*inside, name)) | clean
            elif key in _SCHEMA_MAPS:
                clean[key] = {name: walk(item, inside) for name, item in value.items()}
            elif key not in _NOISE:
                clean[key] = value if key in _LITERALS else walk(value, inside)
        return clean

    result: Json = walk(schema, ())
    return result


def describe_errors(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors(include_url=False, include_input=False)[:MAX_PROBLEMS]
    )
