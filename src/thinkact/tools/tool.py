"""`Tool`, the `@tool` decorator, and `FunctionTool`, which makes a `Tool` of a function."""

from __future__ import annotations

import copy
import functools
import hashlib
import inspect
import json
import types
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, overload

from thinkact.core.defaults import missing_keys, with_defaults
from thinkact.core.errors import ToolError, UsageError
from thinkact.core.messages import Call, Json
from thinkact.core.model import ToolSpec
from thinkact.core.observation import as_stored
from thinkact.tools.context import Context
from thinkact.tools.digits import with_digits
from thinkact.tools.secret_defaults import (
    hide_secret_defaults,
    without_placeholders,
    without_secret_defaults,
)
from thinkact.tools.signature import layers, signature_of

if TYPE_CHECKING:
    from thinkact.tools.validation import Checker


Approval = bool | Callable[[Call, Context[Any]], bool | str | Awaitable[bool | str]]
Enabled = Callable[[Context[Any]], bool | Awaitable[bool]]

OPTIONS = "__thinkact_tool__"
"""The attribute in which `@tool` leaves its options."""

F = TypeVar("F", bound=Callable[..., Any])


class Tool:
    """A tool described by a JSON Schema. Its function gets the arguments by keyword.

    With `function=None` the run pauses, and whoever called the agent runs the tool.

    Args:
        approval: Whether a call waits for a decision, or a function of the call and its context.
            The function may return the reason, as text, for the approver to read.
        idempotent: Whether a call that was interrupted may run again, with the same key.
        exclusive: Whether a call runs alone, after the calls before it in the reply.
        timeout: Seconds after which a call is abandoned.
        read_only: Whether it changes nothing. Its calls are repeated freely, and are never held
            up because an earlier one has an unknown outcome.
        enabled: A function of the context: whether this turn has the tool at all.
        untrusted: Whether its results may hold a stranger's text.
        reveals_keys: Whether it exists to hand on a known key, which is then not hidden.
    """

    listed = True
    """Whether the prompt lists it. If not, the model can still call it once it hears of it."""
    discovered = False
    """Whether it came from `Toolset.discover`, and so was not picked by hand."""
    inner_names: Sequence[str] = ()
    """For a sub-agent, the names of its own tools."""

    independent = False
    """Whether only an equal call can repeat an earlier one's effect, as in a sandbox with no
    network. After an unknown outcome, only that call then waits for approval."""

    resumable = False
    """Whether a call has a thread inside it, and so can carry on from where it stopped."""

    contained = False
    """Whether it acts only on what can be undone or on the thread's own things, and sends nothing
    out. A stranger's text then holds up none of its calls."""

    moves_to: str | None = None
    """For a hand-off, the name of the agent that gets the conversation, or "" for a person."""

    intercepted = True
    """Whether the agent's interceptors wrap its calls."""

    takes_context = True
    """Whether its function or a validator may read the `Context`. If not, a call makes none."""

    def __init__(
        self,
        name: str,
        description: str,
        parameters: Json,
        function: Callable[..., Any] | None = None,
        *,
        approval: Approval = False,
        idempotent: bool = False,
        exclusive: bool = False,
        timeout: float | None = None,
        read_only: bool = False,
        enabled: Enabled | None = None,
        untrusted: bool = False,
        reveals_keys: bool = False,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise UsageError(f"A tool's name must be some text, not {name!r}.")
        if isinstance(parameters, dict):
            parameters = self._normalised(parameters, name)
        if not isinstance(parameters, dict) or parameters.get("type", "object") != "object":
            raise UsageError(
                f"The parameters of tool {name!r} must be the JSON Schema of an object, "
                'such as {"type": "object", "properties": {"city": {"type": "string"}}}.'
            )
        marked = _options_of(function)
        timeout = marked.get("timeout") if timeout is None else timeout
        if timeout is not None and not timeout > 0:
            raise UsageError(f"The timeout of tool {name!r} must be above 0 seconds, or None.")
        self.name = name
        self.description = description
        self._schema: Json = {"type": "object", "properties": {}, **parameters}
        self.parameters = without_secret_defaults(self._schema)
        self._whole_schema = self._schema
        self.function = function
        self.approval: Approval = approval or marked.get("approval", False)
        self.read_only: bool = read_only or marked.get("read_only", False)
        self.idempotent: bool = self.read_only or idempotent or marked.get("idempotent", False)
        self.exclusive: bool = exclusive or marked.get("exclusive", False)
        self.untrusted: bool = untrusted or marked.get("untrusted", False)
        self.reveals_keys: bool = reveals_keys or marked.get("reveals_keys", False)
        self.timeout = timeout
        self.enabled: Enabled | None = marked.get("enabled") if enabled is None else enabled
        if not (self.enabled is None or callable(self.enabled)):
            raise UsageError(f"`enabled` of tool {name!r} takes a function of the Context.")

    def _normalised(self, schema: Json, name: str) -> Json:
        from thinkact.tools.normal_schema import normalised

        return normalised(schema, name)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)

    @property
    def external(self) -> bool:
        """Whether the agent's caller runs it."""
        return self.function is None

    def unlisted(self) -> Tool:
        """A copy that the prompt does not list."""
        twin = copy.copy(self)
        twin.listed = False
        return twin

    def resolve(self, call: Call, tools: Mapping[str, Tool]) -> Call:
        """The call to record for one that the model wrote. `call_tool` gives its inner call."""
        arguments = with_digits(call.arguments, self._whole_schema)
        return call if arguments is call.arguments else replace(call, arguments=arguments)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the parameters, to notice that they changed while a call was waiting."""
        schema = json.dumps(self.parameters, default=str)
        return hashlib.sha256(schema.encode()).hexdigest()[:16]

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function) or inspect.iscoroutinefunction(
            type(self.function).__call__
        )

    @cached_property
    def _checker(self) -> Checker:
        from thinkact.tools.validation import Checker  # most agents have only function tools

        return Checker(self.parameters)

    def check(self) -> None:
        """Raise `UsageError` if the schema is past mending, and so would fail every call."""
        if problem := self._schema_problem:
            raise UsageError(f"The schema of tool {self.name!r} is wrong at {problem}")

    @cached_property
    def _schema_problem(self) -> str | None:
        from thinkact.tools.validation import schema_problem

        return schema_problem(self.parameters)

    def bind(self, arguments: Json, context: Context[Any]) -> Json:
        """The keywords for the function. Raises `ToolError` if the arguments do not fit."""
        arguments = without_placeholders(arguments, self.complete)
        if problems := self._checker.problems(arguments):
            raise ToolError("; ".join(problems))
        return copy.deepcopy(arguments)  # so that the tool cannot change the log's copy

    def converted(self, arguments: Json, context: Context[Any] | None) -> Json:
        """The arguments as the tool will take them: converted, and with defaults filled in."""
        return self._with_defaults(arguments)

    def _with_defaults(self, arguments: Json) -> Json:
        listed = self._schema["properties"].items()
        defaults = {k: s["default"] for k, s in listed if isinstance(s, dict) and "default" in s}
        return copy.deepcopy(defaults | arguments)

    def complete(self, arguments: Json) -> Json:
        """The arguments as they were written, plus the defaults that will apply, at any depth.

        This is what an approver sees, so a default that holds a secret is shown as `HIDDEN`.
        """
        try:
            full = as_stored(self._as_json(arguments))
        except Exception:  # a user's validator, which needs a context or rejects an old call
            full = self._with_defaults(arguments)
        completed: Json = hide_secret_defaults(with_defaults(arguments, full), arguments)
        return completed

    def ignored(self, arguments: Json) -> list[str]:
        """The paths of the fields that the tool would accept and then throw away."""
        try:
            return list(missing_keys(arguments, as_stored(self._as_json(arguments))))
        except Exception:  # as in `complete`
            return []

    def _as_json(self, arguments: Json) -> Json:
        return self._with_defaults(arguments)

    def same(self, first: Json, second: Json) -> bool:
        """Whether two sets of arguments come to the same call.

        Both forms are compared, since a default such as the time differs on each conversion.
        """
        if self._with_defaults(first) == self._with_defaults(second):
            return True
        try:
            return self.converted(first, None) == self.converted(second, None)
        except Exception:  # a user's validator, which needs a context or rejects an old call
            return False


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: Approval | None = None,
    idempotent: bool | None = None,
    exclusive: bool | None = None,
    timeout: float | None = None,
    read_only: bool | None = None,
    enabled: Enabled | None = None,
    untrusted: bool | None = None,
    reveals_keys: bool | None = None,
) -> Callable[[F], F]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: Approval | None = None,
    idempotent: bool | None = None,
    exclusive: bool | None = None,
    timeout: float | None = None,
    read_only: bool | None = None,
    enabled: Enabled | None = None,
    untrusted: bool | None = None,
    reveals_keys: bool | None = None,
) -> Any:
    """Mark a function or method as a tool, with the options of `Tool`. It stays callable.

    Options that are not given stay as an earlier `@tool` set them.
    """
    options = {
        "name": name,
        "description": description,
        "approval": approval,
        "idempotent": idempotent,
        "exclusive": exclusive,
        "timeout": timeout,
        "read_only": read_only,
        "enabled": enabled,
        "untrusted": untrusted,
        "reveals_keys": reveals_keys,
    }

    def mark(target: Any) -> Any:
        if isinstance(target, staticmethod | classmethod):
            return type(target)(mark(target.__func__))
        if not callable(target):
            raise UsageError(f"@tool takes keywords only, as in @tool(name={target!r}).")
        marked = _copy(target)
        given = {option: value for option, value in options.items() if value is not None}
        setattr(marked, OPTIONS, _options_of(target) | given)
        return marked

    return mark if function is None else mark(function)


class FunctionTool(Tool):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._signature = signature = signature_of(function)
        options = _options_of(function)
        name = options.get("name") or signature.name
        if name == "<lambda>":
            raise UsageError("A lambda has no name. Use a def, or tool(name=...)(the_lambda).")
        description = options.get("description") or signature.description
        super().__init__(name, description, signature.schema, function)
        self._whole_schema = signature.whole_schema
        self.takes_context = signature.takes_context
        origin = layers(function)[-1]
        self.is_async = self.is_async or inspect.iscoroutinefunction(type(origin).__call__)

    def _normalised(self, schema: Json, name: str) -> Json:
        return schema  # pydantic writes 2020-12

    def check(self) -> None:
        """Pydantic made the schema, so it is sound."""

    def bind(self, arguments: Json, context: Context[Any]) -> Json:
        return self._signature.bind(without_placeholders(arguments, self.complete), context)

    def converted(self, arguments: Json, context: Context[Any] | None) -> Json:
        return self._signature.converted(arguments, context)

    def _as_json(self, arguments: Json) -> Json:
        # An object with no JSON form goes by its type, since its repr may differ in each process.
        return self._signature.canonical(arguments, None, lambda value: f"<{type(value).__name__}>")


def _options_of(function: object) -> Json:
    """A callable's `@tool` options. A partial keeps those of what it wraps, such as `approval`."""
    options: Json = {}
    for layer in reversed(layers(function)):
        options |= getattr(type(layer).__call__, OPTIONS, {}) | getattr(layer, OPTIONS, {})
    return options


def _copy(target: Callable[..., Any]) -> Callable[..., Any]:
    """Copy a callable to put options on, so that one function can be two different tools."""
    if isinstance(target, types.FunctionType):
        copy: Any = types.FunctionType(
            target.__code__, target.__globals__, None, target.__defaults__, target.__closure__
        )
        copy.__kwdefaults__ = target.__kwdefaults__
    elif hasattr(target, "__wrapped__") and len(layers(target)) == 1:

        def copy(*positional: Any, **named: Any) -> Any:  # unlike a partial, it can be a method
            return target(*positional, **named)

    else:
        return functools.partial(target)
    return functools.update_wrapper(copy, target)
