"""The model interface: neutral messages in, a stream of text, reasoning, calls and usage out."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

from thinkact.core.messages import Json, Message, Raw, Usage
from thinkact.core.money import Pricing


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """What a model is told about a tool. `parameters` is a JSON Schema for an object."""

    name: str
    description: str
    parameters: Json


@dataclass(frozen=True, slots=True)
class Request:
    """One prompt. Within a run `tools` is the same object, and `messages` mostly just grows."""

    system: str
    messages: Sequence[Message] = ()
    tools: tuple[ToolSpec, ...] = ()
    forbid_calls: bool = False
    """Keep the tools in the prompt, for the cache's sake, but allow no call."""
    grammar: str | None = None
    """Lark, in llguidance's dialect. Set only if the model's profile takes one."""
    summarises: bool = field(default=False, kw_only=True)
    """Whether it asks for a summary, which will then stand for the thread's older messages."""
    joined: bool = field(default=False, kw_only=True, compare=False, repr=False)
    """Whether chunks of text that arrive together may be given as one piece, which is cheaper."""
    impersonal: str = field(default="", kw_only=True, compare=False, repr=False)
    """`system` without what is made for one user or message.

    A model may store the start that the two have in common.
    """


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A piece of the model's own thinking, sent apart from its text."""

    text: str


@dataclass(frozen=True, slots=True)
class Restart:
    """The attempt failed and another follows: forget all that was streamed so far."""

    reason: str
    profile: Profile | None = field(default=None, kw_only=True, compare=False)
    """Set if another model makes the next attempt, whose name and price then apply."""


@dataclass(frozen=True, slots=True)
class WireCall:
    """A native tool call as it arrived. `arguments` should be JSON, and may be anything."""

    name: str
    arguments: str
    id: str


Finish = Literal["stop", "length", "refused", "malformed"]


@dataclass(frozen=True, slots=True)
class Completion:
    """The last item of a reply's stream. No call runs unless `finish` allows it."""

    calls: tuple[WireCall, ...] = ()
    finish: Finish = "stop"
    """"length": cut by the token limit. "refused": filtered. "malformed": the server gave up."""
    detail: str = ""
    """The server's own words on a refused or malformed reply."""
    usage: Usage | None = None
    raw: Raw | None = None
    model: str = field(default="", kw_only=True, compare=False)
    """The model that replied, where one stands for several."""


Piece = str | Reasoning | Restart | Completion
Pieces = AsyncGenerator[Piece, None]
Send = Callable[[Request], Pieces]


@runtime_checkable
class Model(Protocol):
    """A language model: anything with this one method.

    It may also have a `profile` and an async `aclose`.
    """

    def stream(self, request: Request) -> AsyncGenerator[Piece, None]:
        """Yield the reply's text as strings, then one `Completion`; or raise `ModelError`.

        Closing the generator early stops the generation.
        """
        ...


@dataclass(frozen=True, slots=True)
class Profile:
    """What the engine may assume about a model."""

    name: str = "model"
    """As "provider:name"."""
    window: int | None = None
    """The context size in tokens, where known."""
    protocol: str = "native"
    """What `protocol="auto"` starts with."""
    grammar: bool = False
    """Whether `Request.grammar` is honoured."""
    needs_grammar: bool = False
    """Whether `react` measures better on it with a grammar, and so has one by default."""
    leaks_calls: bool = True
    """Whether a call may arrive as text in place of a native one."""
    small: bool = field(default=False, kw_only=True)
    """Whether it makes up values so often that they are checked by default."""
    price: Pricing | None = field(default=None, kw_only=True, compare=False)
    scripted: bool = field(default=False, kw_only=True)
    """Whether it stands in for a model in a test, so that a limit on money needs no price."""


_UNKNOWN = Profile()


def profile_of(model: Model) -> Profile:
    return getattr(model, "profile", None) or _UNKNOWN


def result_tokens(profile: Profile) -> int:
    """The tokens that one tool's result may take in a prompt."""
    return min(6000, max(profile.window // 4, 256)) if profile.window else 6000
