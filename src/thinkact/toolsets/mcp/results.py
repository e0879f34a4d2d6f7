"""What a server returned, as text and images."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from mcp import types

from thinkact.core.messages import Image

_VIEWABLE = ("image/png", "image/jpeg", "image/gif", "image/webp")
_VALUES_COMPARED = 50


def parts_of(result: types.CallToolResult) -> list[str | Image]:
    parts = [_part(block) for block in result.content]
    text = "\n".join(part for part in parts if isinstance(part, str))
    data = result.structured_content
    # Most servers say the same in both forms, and the model should pay for it once.
    values = islice(_values(data), _VALUES_COMPARED)
    if data is not None and not (parts and all(_mentions(text, value) for value in values)):
        parts.append(json.dumps(data, ensure_ascii=False))
    return parts


def _part(block: Any) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource():
            return _part(block.resource)
        case types.TextResourceContents():
            return f"[{block.uri}]\n{block.text}"
        case types.ResourceLink():
            return f"[{block.name}]({block.uri}) {block.description or ''}".rstrip()
    if block.mime_type in _VIEWABLE:
        data = block.data if isinstance(block, types.ImageContent) else block.blob
        return Image(f"data:{block.mime_type};base64,{data}")
    return f"[{block.mime_type or 'Binary'} content, which cannot be shown]"


def _values(data: Any) -> Iterator[Any]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _values(item)
    elif data is not None:
        yield data


def _mentions(text: str, value: Any) -> bool:
    forms = (str(value), json.dumps(value), json.dumps(value, ensure_ascii=False))
    return any(form in text for form in forms)
