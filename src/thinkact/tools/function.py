"""Tools from plain Python: the schema comes from type hints and the docstring."""

from __future__ import annotations

import functools
import inspect
import json
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, overload
from weakref import WeakKeyDictionary

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model

from thinkact.core.errors import ToolError, UsageError
from thinkact.core.messages import Json
from thinkact.tools.context import Context
from thinkact.tools.schema import describe_errors, portable_schema
from thinkact.tools.tool import Approval, Tool

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS = "__thinkact_tool__"


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: Approval = False,
    idempotent: bool = False,
    exclusive: bool = False,
    timeout: float | None = None,
) -> Callable[[F], F]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: Approval = False,
    idempotent: bool = False,
    exclusive: bool = False,
    timeout: float | None = None,
) -> Any:
    """Mark a function or method as a tool, with the options of `Tool`. It stays callable."""
    options = {
        "name": name,
        "description": description,
        "approval": approval,
        "idempotent": idempotent,
        "exclusive": exclusive,
        "timeout": timeout,
    }

    def mark(target: Any) -> Any:
        if isinstance(target, staticmethod | classmethod):
            return type(target)(mark(target.__func__))
        if not callable(target):
            raise UsageError(f"@tool takes keywords only, as in @tool(name={target!r}).")
        marked = _copy(target)
        setattr(marked, OPTIONS, options)
        return marked

    return mark if function is None else mark(function)


def _copy(target: Callable[..., Any]) -> Callable[..., Any]:
    """Options go on a copy, so that one function can be two tools with different rules."""
    if not isinstance(target, types.FunctionType):
        return functools.partial(target)
    copy = types.FunctionType(
        target.__code__, target.__globals__, None, target.__defaults__, target.__closure__
    )
    copy.__kwdefaults__ = target.__kwdefaults__
    return functools.update_wrapper(copy, target)


def _origin(function: Callable[..., Any]) -> Any:
    """The object that holds a callable's name and docstring."""
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _is_context(annotation: Any) -> bool:
    origin = typing.get_origin(annotation)
    if origin in (Annotated, typing.Union, types.UnionType):
        return any(map(_is_context, typing.get_args(annotation)))
    return (origin or annotation) is Context


class Signature:
    """A callable's parameters as a JSON Schema, and the way back from JSON to Python values."""

    def __init__(self, function: Callable[..., Any]) -> None:
        origin = _origin(function)
        self.name: str = getattr(origin, "__name__", type(origin).__name__)
        doc = docstring_parser.parse(inspect.getdoc(origin) or "")
        self.description = (doc.description or "").strip()
        try:
            self.signature = inspect.signature(function, eval_str=True)
        except (NameError, ValueError) as error:
            raise UsageError(
                f"Cannot read the type hints of {self.name}: {error}. "
                "Define or import the types that it names at the top of its module."
            ) from error
        notes = {note.arg_name: note.description for note in doc.params}
        # Values fixed by a partial are the programmer's, and not for the model to override.
        fixed = function.keywords if isinstance(function, functools.partial) else {}
        self._context: list[str] = []
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise UsageError(f"{self.name} must take {name!r} by keyword to be a tool.")
            if name in fixed or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if _is_context(parameter.annotation):
                self._context.append(name)
                continue
            # Aliases keep names like `json` or `_id` clear of pydantic's own.
            field = f"field{len(fields)}"
            self._names[field] = name
            hint = Any if parameter.annotation is parameter.empty else parameter.annotation
            note = Field(description=notes[name]) if notes.get(name) else None
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (Annotated[hint, note, Field(alias=name)], default)
        try:
            self._model = create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = portable_schema(self._model.model_json_schema())
        except PydanticUserError as error:
            raise UsageError(
                f"A parameter of {self.name} has a type with no JSON Schema. Use plain types, "
                "dataclasses or pydantic models, and pass other objects through `deps` and a "
                f"`Context` parameter. ({error.message.partition('. ')[0]})"
            ) from error
        self.schema.pop("additionalProperties", None)  # enforced here; in a prompt it is noise

    def bind(self, arguments: Json, context: Context[Any]) -> Json:
        try:
            # From JSON, since strict types accept a date or an enum only there.
            values = self._model.model_validate_json(json.dumps(arguments), context=context)
        except ValidationError as error:
            raise ToolError(describe_errors(error)) from error
        keywords = {name: getattr(values, field) for field, name in self._names.items()}
        return keywords | dict.fromkeys(self._context, context)


_signatures: WeakKeyDictionary[object, dict[type, Signature]] = WeakKeyDictionary()


def signature_of(function: Callable[..., Any]) -> Signature:
    """Remembered, as it takes a millisecond and a server may build an agent for each request."""
    plain = getattr(function, "__func__", function)
    if not isinstance(plain, types.FunctionType):
        return Signature(function)
    forms = _signatures.setdefault(plain, {})  # bound and unbound differ by `self`
    if type(function) not in forms:
        forms[type(function)] = Signature(function)
    return forms[type(function)]


class FunctionTool(Tool):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._signature = signature = signature_of(function)
        options = dict(getattr(function, OPTIONS, {}))
        name = options.pop("name", None) or signature.name
        if name == "<lambda>":
            raise UsageError("A lambda has no name. Use a def, or tool(name=...)(the_lambda).")
        description = options.pop("description", None) or signature.description
        super().__init__(name, description, signature.schema, function, **options)
        origin = _origin(function)
        self._is_async = self._is_async or inspect.iscoroutinefunction(type(origin).__call__)

    def _check_definition(self) -> None:
        """Pydantic made the schema, so it is sound."""

    def _bind(self, arguments: Json, context: Context[Any]) -> Json:
        return self._signature.bind(arguments, context)
