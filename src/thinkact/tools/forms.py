"""The schema and validator of parameters that are all strings, numbers and flags, as most are.

`PlainForm` gives the same schema and errors as `ModelForm`, using only pydantic_core. The rest of
pydantic takes longer to import than all of thinkact.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic_core import SchemaValidator, ValidationError, core_schema, to_json

from thinkact.core.messages import Json

_TYPES: dict[type, tuple[str, core_schema.CoreSchema]] = {
    str: ("string", core_schema.str_schema()),
    int: ("integer", core_schema.int_schema()),
    float: ("number", core_schema.float_schema()),
    bool: ("boolean", core_schema.bool_schema()),
}


MAX_PROBLEMS = 5


class Parameter(NamedTuple):
    name: str
    hint: Any
    default: Any
    """`...` if there is none."""
    note: str | None

    @property
    def is_plain(self) -> bool:
        default = self.default
        finite = type(default) is not float or math.isfinite(default)
        simple = default is ... or default is None or (type(default) in _TYPES and finite)
        return simple and type(self.hint) is type and self.hint in _TYPES


class PlainForm:
    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.schema: Json = {"properties": {p.name: _describe(p) for p in parameters}}
        if required := [p.name for p in parameters if p.default is ...]:
            self.schema["required"] = required
        self.schema["type"] = "object"
        self.whole_schema = self.schema
        self._defaults = {p.name: p.default for p in parameters}
        fields = {
            p.name: core_schema.typed_dict_field(_TYPES[p.hint][1], required=p.default is ...)
            for p in parameters
        }
        self._validator = SchemaValidator(
            core_schema.typed_dict_schema(fields, extra_behavior="forbid")
        )

    def values(self, arguments: Json, context: object) -> Json:
        values: Json = self._validator.validate_json(_to_json(arguments))
        return values

    def canonical(self, arguments: Json, context: object, fallback: object) -> Json:
        return self.converted(arguments, context)

    def converted(self, arguments: Json, context: object) -> Json:
        return self._defaults | self.values(arguments, context)


def _to_json(arguments: Json) -> bytes | str:
    try:
        return to_json(arguments, inf_nan_mode="constants")  # ten times as fast as `json`
    except ValueError:  # half a surrogate pair, which the validator is to report
        return json.dumps(arguments)


def _describe(parameter: Parameter) -> Json:
    default = {} if parameter.default is ... else {"default": parameter.default}
    note = {"description": parameter.note} if parameter.note else {}
    return {**default, **note, "type": _TYPES[parameter.hint][0]}


def describe_errors(error: ValidationError) -> str:
    """Pydantic's first few errors on one line, without the links and input values."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors(include_url=False, include_input=False)[:MAX_PROBLEMS]
    )
