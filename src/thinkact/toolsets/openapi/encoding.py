"""Puts a call's arguments in a request, so that no value can leave its place."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote

import aiohttp

from thinkact.core.errors import ToolError
from thinkact.core.messages import Json
from thinkact.core.wording import say
from thinkact.tools.context import Context
from thinkact.toolsets.openapi.operations import (
    FILE,
    FORM,
    MULTIPART,
    PLACEHOLDER,
    ApiOperation,
    UrlParameter,
    is_json,
)
from thinkact.toolsets.support import fits_a_header

_SEPARATORS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
# Escaping a slash is not enough: many servers, FastAPI's too, unescape a path before routing it.
_LEAVES_ITS_SEGMENT = re.compile(r"[/\\\x00-\x1f\x7f]|\A\.{0,2}\s*\Z|\A\.\.;")


class Encoder:
    """Writes the parts of one call's request."""

    def __init__(self, operation: ApiOperation, arguments: Json, context: Context[Any]) -> None:
        self._operation = operation
        self._arguments = arguments
        self._context = context

    def path(self, template: str, others: Iterable[str]) -> str:
        """The path with its values in it. It must not be one of the `others`, which it could be
        if a value is a fixed word there, as in /orders/{id} and /orders/export."""
        values = {each.name: _in_path(each, value) for each, value in self._given("path")}

        def filled(found: re.Match[str]) -> str:
            value = values.get(found[1], "")
            if _LEAVES_ITS_SEGMENT.search(unquote(value)):
                raise self._error("bad_in_path", name=found[1])
            return value

        parts = re.split(r"(\{[^{}/]+\})", template)
        parts[::2] = [quote(part, safe="/%:@!$&'()*+,;=") for part in parts[::2]]
        path = PLACEHOLDER.sub(filled, "".join(parts))
        for other in others:
            if _fixed(other) > _fixed(template) and _fits(other, unquote(path)):
                raise self._error("other_operation", path=other)
        return path

    def query(self, fixed: Collection[str]) -> list[str]:
        """Its `name=value` pairs. An object's fields may not stand in for the `fixed` names."""
        pairs = [pair for each, value in self._given("query") for pair in _pairs(each, value)]
        for name, _ in pairs:
            if name in fixed:
                raise self._error("set_already", name=name)
        return [f"{_escaped(name)}={value}" for name, value in pairs]

    def headers(self) -> dict[str, str]:
        headers = {
            each.name.lower(): unquote(_joined(each, value))
            for each, value in self._given("header")
        }
        for name, value in headers.items():
            if not fits_a_header(value):
                raise self._error("bad_in_header", name=name)
        return headers

    def cookies(self) -> list[str]:
        return [f"{each.name}={_joined(each, value)}" for each, value in self._given("cookie")]

    def body(self) -> aiohttp.Payload | None:
        operation, kind = self._operation, self._operation.media_type
        value: Any = {k: v for k, v in self._arguments.items() if k not in operation.parameters}
        if not (value or operation.body_required):
            return None
        if operation.body_argument:
            value = value[operation.body_argument]
        if is_json(kind):
            data = json.dumps(value, separators=(",", ":")).encode()
        elif kind == MULTIPART and isinstance(value, dict):
            return self._multipart(value)
        elif kind == FORM and isinstance(value, dict):
            pairs = (pair for name, each in value.items() for pair in _nested(name, each))
            data = "&".join(f"{_escaped(name)}={each}" for name, each in pairs).encode()
        elif _is_file(operation.body_schema):
            data = self._context.file(value).read()
        else:
            data = _text(value).encode()
        return aiohttp.BytesPayload(data, content_type=kind)

    def _multipart(self, fields: Json) -> aiohttp.Payload:
        form = aiohttp.MultipartWriter("form-data")
        schemas = self._operation.body_schema.get("properties", {})
        for name, value in fields.items():
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, str) and _is_file(schemas.get(name)):
                    file = self._context.file(each)
                    part = form.append(file.read(), {"Content-Type": file.media_type})
                    disposition = {"name": name, "filename": file.name}
                elif each is not None:
                    part, disposition = form.append(_text(each)), {"name": name}
                else:
                    continue
                # As a browser writes them. aiohttp would percent-encode a Chinese name.
                part.headers["Content-Disposition"] = "form-data" + "".join(
                    f'; {key}="{_quoted(text)}"' for key, text in disposition.items()
                )
        return form

    def _given(self, place: str) -> Iterator[tuple[UrlParameter, Any]]:
        for argument, parameter in self._operation.parameters.items():
            if parameter.place == place and self._arguments.get(argument) is not None:
                yield parameter, self._arguments[argument]

    def _error(self, key: str, **values: str) -> ToolError:
        return ToolError(say(self._context.language, f"web.{key}", **values))


def _is_file(schema: Any) -> bool:
    """Whether it asks for a file, or for a list or a choice of them."""
    if not isinstance(schema, dict):
        return False
    inner = [schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return schema.get("format") == FILE["format"] or any(map(_is_file, inner))


def _fixed(template: str) -> int:
    """How many characters of a path are not placeholders."""
    return len(PLACEHOLDER.sub("", template))


def _fits(template: str, path: str) -> bool:
    fixed = PLACEHOLDER.split(template)[::2]
    if not (path.lower().startswith(fixed[0].lower()) and path.count("/") == template.count("/")):
        return False
    return re.fullmatch("[^/]+".join(map(re.escape, fixed)), path, re.I) is not None


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():  # JSON Schema takes 7.0 as an integer
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _escaped(value: Any) -> str:
    return quote(_text(value), safe="")


def _quoted(name: str) -> str:
    return re.sub(r'["\\\x00-\x1f\x7f]', lambda found: quote(found[0]), name)


def _joined(parameter: UrlParameter, value: Any, separator: str = ",") -> str:
    """A value as one escaped text, with the items of a list or an object in a row."""
    if parameter.style == "json":
        return _escaped(json.dumps(value))
    if isinstance(value, dict):
        between = "=" if parameter.explode else separator
        return separator.join(_escaped(k) + between + _escaped(v) for k, v in value.items())
    return separator.join(map(_escaped, value if isinstance(value, list) else [value]))


def _in_path(parameter: UrlParameter, value: Any) -> str:
    if parameter.style == "label":
        return "." + _joined(parameter, value, "." if parameter.explode else ",")
    if parameter.style == "matrix":
        return "".join(f";{_escaped(name)}={each}" for name, each in _pairs(parameter, value))
    return _joined(parameter, value)


def _pairs(parameter: UrlParameter, value: Any) -> Iterator[tuple[str, str]]:
    """Names and escaped values, in the parameter's style."""
    if parameter.style == "deepObject":
        yield from _nested(parameter.name, value)
    elif parameter.explode and parameter.style != "json":
        for name, each in value.items() if isinstance(value, dict) else [(parameter.name, value)]:
            yield from _nested(name, each)
    else:
        yield parameter.name, _joined(parameter, value, _SEPARATORS.get(parameter.style, ","))


def _nested(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """As forms write them: a list repeats its name, and an object's fields go in brackets."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _nested(f"{name}[{key}]", each)
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _nested(f"{name}[{index}]" if isinstance(each, dict | list) else name, each)
    elif value is not None:
        yield name, _escaped(value)
