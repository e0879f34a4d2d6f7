"""Whatever a tool returns, as text and images that a model can read."""

from __future__ import annotations

import json
from typing import Any

from pydantic_core import to_jsonable_python

from thinkact.core.messages import Image

MAX_CHARACTERS = 8_000_000
NOTHING = "(no output)"


def observe(value: Any) -> tuple[str, tuple[Image, ...]]:
    """An `Image`, alone or in a list, is shown to the model as one."""
    images: tuple[Image, ...] = ()
    if isinstance(value, Image):
        value = [value]
    if isinstance(value, list | tuple) and any(isinstance(item, Image) for item in value):
        images = tuple(item for item in value if isinstance(item, Image))
        text = "\n".join(_text(item) for item in value if not isinstance(item, Image))
    else:
        text = _text(value)
    if len(text) > MAX_CHARACTERS:
        text = f"{text[:MAX_CHARACTERS]}\n[{len(text) - MAX_CHARACTERS} more characters were lost]"
    return text or ("(image)" if images else NOTHING), images


def _text(value: Any) -> str:
    if type(value) is str:
        return value
    if value is None:
        return ""
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    try:
        plain = to_jsonable_python(value, fallback=_plain, inf_nan_mode="strings")
    except ValueError:  # a cycle, or bytes that are not text
        return repr(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _plain(value: Any) -> Any:
    kind: Any = type(value)
    if kind.__str__ is not object.__str__ or kind.__repr__ is not object.__repr__:
        return str(value)
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):  # such as sqlite3.Row
        return dict(value)
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    return public or f"<{kind.__name__}>"
