"""Reads a callable's parameters as a JSON Schema, and turns JSON arguments into Python values."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import linecache
import re
import types
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any
from weakref import WeakKeyDictionary

from pydantic_core import ValidationError

from thinkact.core.errors import ToolError, UsageError
from thinkact.core.messages import Json
from thinkact.tools.context import Context
from thinkact.tools.docstrings import read_docstring
from thinkact.tools.forms import Parameter, PlainForm, describe_errors

if TYPE_CHECKING:
    from thinkact.tools.model_form import ModelForm


def layers(function: Any) -> list[Any]:
    """A callable, then whatever each partial in it wraps."""
    inner = layers(function.func) if isinstance(function, functools.partial) else []
    return [function, *inner]


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        *partials, origin = layers(function)
        self.name: str = getattr(origin, "__name__", type(origin).__name__)
        body = origin if hasattr(origin, "__name__") else type(origin).__call__
        parameters = _parameters(function, self.name)
        docstring = inspect.getdoc(body if body.__doc__ else origin) or ""
        named = [name for name, p in parameters.items() if p.kind is not p.VAR_KEYWORD]
        self.description, notes = read_docstring(docstring, named)
        # Values fixed by a partial are the programmer's, and not for the model to override.
        self._fixed = {name for partial in partials for name in partial.keywords}
        self._context: list[str] = []
        shown, takes_more = [], False
        for name, parameter in parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                takes_more = True
            elif name not in self._fixed and parameter.kind is not parameter.VAR_POSITIONAL:
                hint = _resolve(parameter, body, self.name)
                default = ... if parameter.default is parameter.empty else parameter.default
                if _is_context(hint):
                    self._context.append(name)
                else:
                    shown.append(Parameter(name, hint, default, notes.get(name)))
        self._form = _form_of(self.name, shown, takes_more)
        self.takes_context = bool(self._context) or not isinstance(self._form, PlainForm)
        self.schema = self._form.schema
        self.whole_schema = self._form.whole_schema
        """With its references, so that a recursive type is not cut short."""

    def bind(self, arguments: Json, context: Context[Any]) -> Json:
        try:
            values = self._form.values(arguments, context)
        except ValidationError as error:
            raise ToolError(describe_errors(error)) from error
        for name in self._fixed:
            values.pop(name, None)
        return values | dict.fromkeys(self._context, context) if self._context else values

    def converted(self, arguments: Json, context: Context[Any] | None) -> Json:
        try:
            return self._form.converted(arguments, context)
        except ValidationError as error:
            raise ToolError(describe_errors(error)) from error

    def canonical(
        self, arguments: Json, context: Context[Any] | None, fallback: Callable[[Any], str] = repr
    ) -> Json:
        try:
            return self._form.canonical(arguments, context, fallback)
        except ValidationError as error:
            raise ToolError(describe_errors(error)) from error


def _form_of(owner: str, parameters: list[Parameter], takes_more: bool) -> PlainForm | ModelForm:
    if not takes_more and all(parameter.is_plain for parameter in parameters):
        return PlainForm(parameters)
    from thinkact.tools.model_form import ModelForm

    return ModelForm(owner, parameters, takes_more=takes_more)


_signatures: WeakKeyDictionary[object, dict[type, Signature]] = WeakKeyDictionary()


def signature_of(function: Callable[..., Any]) -> Signature:
    """A callable's `Signature`. Cached: it takes 1 ms, and an agent may be built per request."""
    plain = getattr(function, "__func__", function)
    if not isinstance(plain, types.FunctionType):
        return Signature(function)
    forms = _signatures.setdefault(plain, {})  # bound and unbound differ by `self`
    if type(function) not in forms:
        forms[type(function)] = Signature(function)
    return forms[type(function)]


def _parameters(function: Callable[..., Any], name: str) -> dict[str, inspect.Parameter]:
    try:
        parameters = dict(inspect.signature(function).parameters)
    except ValueError as error:
        raise UsageError(f"{name} has no signature. Wrap it in a function of your own.") from error
    for parameter in parameters.values():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise UsageError(f"{name} must take {parameter.name!r} by keyword to be a tool.")
    return parameters


def _resolve(parameter: inspect.Parameter, body: Any, owner: str) -> Any:
    """Evaluate one type hint. The return type, and that of `deps`, need not be importable."""
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    if isinstance(hint, str):
        hint = re.sub(r"\bContext\[.*\]", "Context", hint)
    elif _is_context(hint):
        return hint
    module = getattr(inspect.unwrap(body), "__globals__", {})
    try:
        try:
            return _evaluated(hint, module, None)
        except NameError:
            return _evaluated_with_imports(hint, module)
    except Exception as error:
        raise UsageError(
            f"Cannot read the type of {owner}'s parameter {parameter.name!r}: {error}. "
            "Define or import the types that it names at the top of its module."
        ) from error


def _evaluated(hint: Any, module: Json, names: Json | None) -> Any:
    holder = types.SimpleNamespace(__annotations__={"hint": hint})
    return typing.get_type_hints(holder, module, names, include_extras=True)["hint"]


def _evaluated_with_imports(hint: Any, module: Json) -> Any:
    """Evaluate a hint that names local types, or ones imported only under `TYPE_CHECKING`."""
    names = _locals_in(module)
    while True:
        try:
            return _evaluated(hint, module, names)
        except NameError as error:
            name = error.name or ""
            if name in names or (found := _imported(name, module)) is None:
                raise
            names[name] = found
            if found is Context and isinstance(hint, str):
                hint = re.sub(rf"\b{name}\[.*\]", name, hint)


def _imported(name: str, module: Json) -> Any:
    """What an import in the module's source would bind to `name`, or `None`."""
    source = "".join(linecache.getlines(module.get("__file__") or "", module))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                if (alias.asname or alias.name.partition(".")[0]) != name:
                    continue
                if isinstance(node, ast.Import):
                    found = importlib.import_module(alias.name)
                    return found if alias.asname else importlib.import_module(name)
                path = node.module or ""
                found = __import__(path, module, fromlist=[alias.name], level=node.level)
                return getattr(found, alias.name)
    return Context if name == "Context" else None  # a notebook has no source file


def _locals_in(module: Json) -> Json:
    """The local names of the module's running functions, one of which may define a hint's type."""
    names: Json = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is module:
            names = dict(frame.f_locals) | names
    return names


def _is_context(hint: Any) -> bool:
    origin = typing.get_origin(hint)
    if origin in (Annotated, typing.Union, types.UnionType):
        return any(map(_is_context, typing.get_args(hint)))
    return (origin or hint) is Context
