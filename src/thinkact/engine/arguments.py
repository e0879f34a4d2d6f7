"""From an `Agent`'s arguments to what the engine needs. A programmer's mistake fails here."""

from __future__ import annotations

import functools
import inspect
import json
import os
import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_core import ValidationError

from thinkact import protocols
from thinkact.core.errors import UsageError, needs_extra
from thinkact.core.journal import Journal
from thinkact.core.messages import Image
from thinkact.core.model import Model, profile_of
from thinkact.core.observation import observe
from thinkact.core.protocol import Protocol, runs_code
from thinkact.engine.log import ThreadStore
from thinkact.engine.run import ProtocolChoice
from thinkact.journal import InMemoryJournal, open_journal
from thinkact.protocols.literals import read_json
from thinkact.tools.context import Context
from thinkact.tools.digits import with_digits
from thinkact.tools.forms import describe_errors
from thinkact.tools.schema import portable_schema
from thinkact.tools.tool import FunctionTool, Tool
from thinkact.tools.toolset import Toolset, marked_methods

if TYPE_CHECKING:
    from thinkact.engine.agent import Agent


_CONSTRAINED_REACT = protocols.ReactProtocol(grammar=True)


F = TypeVar("F", bound=Callable[..., Any])


def choose_protocol(protocol: str | Protocol, model: Model) -> ProtocolChoice:
    """The protocol to use and, under "auto", the one to fall back on."""
    profile = profile_of(model)
    chosen = profile.protocol if protocol == "auto" else protocol
    if chosen == "react" and profile.needs_grammar:
        return ProtocolChoice(_CONSTRAINED_REACT)
    fallback = protocols.resolve("react") if protocol == "auto" and chosen == "native" else None
    return ProtocolChoice(protocols.resolve(chosen), fallback)


def code_block(protocol: Protocol) -> Tool | None:
    if not runs_code(protocol):
        return None
    with needs_extra("code", "The code protocol"):
        from thinkact.engine.code_block import CodeBlock
    return CodeBlock()


def open_store(journal: str | os.PathLike[str] | Journal | ThreadStore | None) -> ThreadStore:
    if isinstance(journal, ThreadStore):
        return journal
    if journal is None:
        return ThreadStore(InMemoryJournal(), in_memory=True, user_configured=False)
    opened = journal if isinstance(journal, Journal) else open_journal(journal)
    return ThreadStore(opened, in_memory=type(opened) is InMemoryJournal, user_configured=True)


def listed(items: Any, what: str) -> Sequence[Any]:
    if isinstance(items, str | dict) or not isinstance(items, Iterable | None):
        raise UsageError(f"`{what}` takes a list, as in {what}=[...], not {items!r:.60}.")
    return tuple(items or ())


def callables(items: Any, what: str) -> Sequence[Any]:
    found = listed(items, what)
    for item in found:
        if not callable(item):
            raise UsageError(f"`{what}` takes functions, not {item!r:.60}.")
    return found


def tools_of(item: object) -> Sequence[Tool]:
    """The tools that one item of `tools=` stands for."""
    if isinstance(item, Tool):
        return [item]
    if isinstance(item, Toolset):
        tools = item.tools()
        if wrong := [each for each in tools if not isinstance(each, Tool)]:
            raise UsageError(
                f"{type(item).__name__}.tools() gave {wrong[0]!r:.60}, which is no Tool. Wrap a "
                "function with tool(...), and give an Agent in the agent's own `tools`."
            )
        return tools
    if inspect.isclass(item):
        raise UsageError(f"{item.__name__} is a class. Give an instance: {item.__name__}().")
    if methods := marked_methods(item):
        return methods
    if callable(item):
        return [FunctionTool(item)]
    raise UsageError(
        f"{item!r:.60} is not a tool. Give a function, a Tool, a toolset, an Agent, "
        "or an object whose methods are marked with @tool."
    )


class OutputType:
    """A typed answer: the schema that the model is shown, and the check of what it writes."""

    def __init__(self, kind: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter  # slow to import

        from thinkact.tools.model_form import SchemaWriter, for_pydantic

        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(for_pydantic(kind))
            self._whole_schema = self._adapter.json_schema(schema_generator=SchemaWriter)
            self.schema = portable_schema(self._whole_schema)
        except PydanticUserError as error:
            raise UsageError(
                f"The output type {kind!r} has no JSON Schema. Use plain types, dataclasses or "
                f"pydantic models. ({error.message.partition('. ')[0]})"
            ) from error

    def read(self, answer: str, context: Context[Any]) -> Any:
        """Validate an answer. A wrong one raises `ValueError`, with words for the model."""
        try:
            value = with_digits(read_json(answer), self._whole_schema)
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


def as_function(agent: Agent[Any], stub: F) -> F:
    """Turn a function that has only a docstring and type hints into one that runs the agent."""
    task, signature = inspect.getdoc(stub), inspect.signature(stub)
    if not task:
        raise UsageError(f"{stub.__name__} needs a docstring, which tells the agent what to do.")
    try:
        output = typing.get_type_hints(stub, include_extras=True).get("return", str)
    except NameError as error:
        raise UsageError(f"Cannot read the type hints of {stub.__name__}: {error}.") from error
    worker = agent.replace(output=output, ask_user=False)

    def message(*positional: Any, **named: Any) -> list[str | Image]:
        bound = signature.bind(*positional, **named)
        bound.apply_defaults()
        values = {k: v for k, v in bound.arguments.items() if k not in ("self", "cls")}
        images = [value for value in values.values() if isinstance(value, Image)]
        data = {k: v for k, v in values.items() if not isinstance(v, Image)}
        return [f"{task}\n\n{observe(data).text}" if data else task, *images]

    def call(*positional: Any, **named: Any) -> Any:
        return worker.run(message(*positional, **named)).output

    async def acall(*positional: Any, **named: Any) -> Any:
        return (await worker.arun(message(*positional, **named))).output

    body = acall if inspect.iscoroutinefunction(stub) else call
    return typing.cast(F, functools.wraps(stub)(body))
