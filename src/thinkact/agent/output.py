"""Typed answers: the schema that the model is shown, and the validation of what it writes."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from pydantic_core import ValidationError

from thinkact.core.errors import UsageError
from thinkact.protocols.literals import read_json
from thinkact.tools.context import Context
from thinkact.tools.schema import describe_errors, portable_schema
from thinkact.tools.typed_dicts import for_pydantic


class OutputType:
    def __init__(self, kind: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter  # slow to import

        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(for_pydantic(kind))
            self.schema = portable_schema(self._adapter.json_schema())
        except PydanticUserError as error:
            raise UsageError(
                f"The output type {kind!r} has no JSON Schema. Use plain types, dataclasses or "
                f"pydantic models. ({error.message.partition('. ')[0]})"
            ) from error

    def read(self, answer: str, context: Context[Any]) -> Any:
        """Raises `ValueError` with words for the model."""
        try:
            value = read_json(answer)
        except ValueError:
            if not _allows_text(self.schema):
                raise
            value = answer
        if self.schema.get("type") == "string" and not isinstance(value, str):
            value = answer  # such as a postcode, which reads as a number
        try:
            return self._adapter.validate_json(json.dumps(value), context=context)
        except ValidationError as error:
            raise ValueError(describe_errors(error)) from error


def _allows_text(schema: dict[str, Any]) -> bool:
    """Whether an answer that is not JSON may be a bare string."""
    with suppress(KeyError):
        return any(map(_allows_text, schema["anyOf"]))
    return bool(schema.get("type", "string") == "string") and "oneOf" not in schema
